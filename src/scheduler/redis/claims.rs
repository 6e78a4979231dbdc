//! Releases messages from Redis: claims those that are nearly due, publishes each at its due time,
//! and then deletes it.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};

use super::poll_timer::PollTimer;
use crate::{
    amqp::Message,
    message::{
        envelope::{Envelope, ScheduledMessage},
        reject_reason::RejectReason,
    },
    scheduler::{
        memory_budget::{MemoryBudget, MemoryReservation},
        publisher::MessagePublisher,
        release::{MAX_RETRY_DELAY, ReleaseOutcome},
        session::Session,
    },
    store::redis::{
        clock::{RedisClock, RedisTimeBounds},
        compression::DictionaryDecompressor,
        connection::RedisConnection,
        lease::{ClaimedRecord, LEASE_RENEWAL_INTERVAL, SettleBatch, Settlement},
        record,
    },
};

/// The messages that one call has leased.
struct ClaimBatch<'budget> {
    lease_token: Bytes,
    claims: Vec<Claim<'budget>>,
}

/// A leased message.
struct Claim<'budget> {
    scheduled: ScheduledMessage,
    /// If false, the message's body is the record that could not be decoded.
    is_decoded: bool,
    due_at: Instant,
    _reservation: MemoryReservation<'budget>,
}

/// The progress of one claimed message.
struct Lease {
    message_id: Bytes,
    state: LeaseState,
}

enum LeaseState {
    /// The release is in progress, so the lease must be renewed.
    Releasing,
    /// The release has ended, and its result is not in Redis yet.
    Finished(Settlement),
    Settled,
}

/// Claims and releases batches concurrently. When `session` drains, it returns once all
/// claimed messages are settled.
pub async fn run_release_loop(
    session: &Session<'_>,
    publisher: &MessagePublisher<'_>,
    redis: &RedisConnection,
    poll_timer: &PollTimer,
) -> Result<()> {
    let Session {
        budget,
        drain_token,
        ..
    } = session;
    let clock = RedisClock::default();
    let batches = futures::stream::unfold((), |()| async {
        let wait_for_next_claim = async {
            budget.wait_for_capacity().await;
            poll_timer.wait_for_poll().await;
        };
        // Only the wait can be cancelled. The messages of a cancelled claim would be delayed until
        // their lease expires.
        drain_token.run_until_cancelled(wait_for_next_claim).await?;
        let lease_token = publisher.worker.services.id_generator.generate_id();
        let result = claim_batch(redis, poll_timer, &clock, budget, lease_token).await;
        Some((result, ()))
    });
    batches
        .try_for_each_concurrent(None, |batch| release_batch(publisher, redis, batch))
        .await
}

async fn claim_batch<'budget>(
    redis: &RedisConnection,
    poll_timer: &PollTimer,
    clock: &RedisClock,
    budget: &'budget MemoryBudget,
    lease_token: Bytes,
) -> Result<ClaimBatch<'budget>> {
    let sent_at = Instant::now();
    let reply = redis.claim_messages(&lease_token).await?;
    let redis_time = clock.record_sample(sent_at, reply.now_micros, Instant::now());
    let mut decompressor = DictionaryDecompressor::new(reply.dictionaries);
    if let Some(next_due_micros) = reply.next_due_micros {
        poll_timer.schedule_poll(redis_time.to_instant(next_due_micros));
    }
    let claims = reply
        .records
        .into_iter()
        .map(|claimed| decode_claim(claimed, &mut decompressor, redis_time, budget))
        .collect();
    Ok(ClaimBatch {
        lease_token,
        claims,
    })
}

fn decode_claim<'budget>(
    claimed: ClaimedRecord,
    decompressor: &mut DictionaryDecompressor,
    redis_time: RedisTimeBounds,
    budget: &'budget MemoryBudget,
) -> Claim<'budget> {
    let ClaimedRecord {
        id,
        due_micros,
        failed_release_count,
        record,
    } = claimed;
    let id = Bytes::from(id);
    let record = Bytes::from(record);
    let decoded = record::decode_record(id.clone(), record.clone(), decompressor);
    let is_decoded = decoded.is_ok();
    let envelope = decoded.unwrap_or_else(|_| {
        let message = Message {
            body: record,
            ..Message::default()
        };
        Envelope {
            id,
            has_delay_id: true,
            message,
        }
    });
    Claim {
        _reservation: budget.reserve_bytes(&envelope.message),
        scheduled: ScheduledMessage {
            envelope,
            due_micros,
            failed_release_count,
        },
        is_decoded,
        due_at: redis_time.to_instant(due_micros),
    }
}

/// Releases the messages of `batch` concurrently. Their results are written to Redis when all have
/// finished, or earlier if the remaining leases must be renewed.
async fn release_batch(
    publisher: &MessagePublisher<'_>,
    redis: &RedisConnection,
    batch: ClaimBatch<'_>,
) -> Result<()> {
    let ClaimBatch {
        lease_token,
        claims,
    } = batch;
    let mut leases: Vec<_> = claims
        .iter()
        .map(|claim| Lease {
            message_id: claim.scheduled.envelope.id.clone(),
            state: LeaseState::Releasing,
        })
        .collect();
    let release_with_index =
        async |(index, claim)| anyhow::Ok((index, release_claim(publisher, claim).await?));
    let mut releases: FuturesUnordered<_> = claims
        .into_iter()
        .enumerate()
        .map(release_with_index)
        .collect();
    while !releases.is_empty() {
        let renew_at = tokio::time::Instant::now() + LEASE_RENEWAL_INTERVAL;
        while let Ok(Some(result)) = tokio::time::timeout_at(renew_at, releases.next()).await {
            let (index, settlement) = result?;
            leases[index].state = LeaseState::Finished(settlement);
        }
        settle_leases(redis, &lease_token, &mut leases).await?;
    }
    Ok(())
}

/// Settles the finished `leases`, and renews those whose release is in progress.
async fn settle_leases(
    redis: &RedisConnection,
    lease_token: &[u8],
    leases: &mut [Lease],
) -> Result<()> {
    let mut batch = SettleBatch::new(redis, lease_token);
    for Lease { message_id, state } in leases {
        match state {
            LeaseState::Releasing => batch.add_renewal(message_id),
            LeaseState::Finished(settlement) => {
                batch.add_settlement(message_id, settlement);
                *state = LeaseState::Settled;
            }
            LeaseState::Settled => {}
        }
    }
    Ok(redis.settle_batch(batch).await?)
}

async fn release_claim(
    publisher: &MessagePublisher<'_>,
    mut claim: Claim<'_>,
) -> Result<Settlement> {
    let retry_unchanged = |delay: Duration| Settlement::Retry {
        delay,
        new_record: Vec::new(),
    };
    publisher
        .worker
        .services
        .timer
        .sleep_until(claim.due_at)
        .await;
    if publisher.is_oversized(&claim.scheduled.envelope.message) {
        publisher
            .worker
            .metrics
            .record_retry(claim.due_at, MAX_RETRY_DELAY);
        return Ok(retry_unchanged(MAX_RETRY_DELAY));
    }
    if !claim.is_decoded {
        Box::pin(
            publisher.publish_dead_letter(claim.scheduled.envelope, RejectReason::UnreadableRecord),
        )
        .await?;
        return Ok(Settlement::Delete);
    }
    Ok(
        match publisher
            .release_message(&mut claim.scheduled, claim.due_at)
            .await?
        {
            ReleaseOutcome::Done => Settlement::Delete,
            ReleaseOutcome::Retry {
                delay,
                is_modified: false,
            } => retry_unchanged(delay),
            ReleaseOutcome::Retry {
                delay,
                is_modified: true,
            } => Settlement::Retry {
                delay,
                new_record: record::encode_record(&claim.scheduled.envelope, None),
            },
        },
    )
}
