//! Republishes dead letters to where they failed.
//!
//! A message is removed from the dead-letter queue only after the broker has confirmed that its
//! copy was routed.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use anyhow::{Context, Result};
use futures::future::{OptionFuture, join_all};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    queue::DeadLetterQueue,
    scan::{DeadLetter, Scan},
};
use crate::{
    admin::session::AMQP_CONNECTION_PURPOSE,
    amqp::client::{
        browser::Acknowledger,
        publisher::{PublishOutcome, Publisher},
    },
    message::{dead_letter::prepare_redrive, delay_request::parse_delay_id, id::IdGenerator},
    naming::OwnerKind,
};

/// Under a rate limit, messages are published in this many bursts per second.
const BURSTS_PER_SECOND: u32 = 50;
/// The most that the schedule may lag behind the clock. It bounds the catch-up after a pause.
const MAX_SCHEDULE_LAG: Duration = Duration::from_millis(1000 / BURSTS_PER_SECOND as u64);

/// The settings of [`redrive_messages`].
#[derive(Clone, Copy, Default)]
pub struct RedriveOptions {
    /// The maximum number of messages per second. A dry run ignores it.
    pub max_messages_per_second: Option<NonZeroU32>,
    /// Whether to only count the messages, and to publish and remove none.
    pub is_dry_run: bool,
    /// Whether to also redrive messages that the scheduler rejected and that have an `x-delay-id`.
    /// Each replaces or cancels the pending message with that ID, which may be newer.
    pub include_delay_ids: bool,
}

/// What happened to the matching messages.
#[derive(Default, Serialize)]
pub struct RedriveReport {
    #[serde(rename = "dryRun")]
    pub is_dry_run: bool,
    /// The number of redriven messages for each destination.
    #[serde(rename = "redriven")]
    pub redriven_counts: BTreeMap<String, u32>,
    /// The number of messages that stay in the queue, for each explanation.
    #[serde(rename = "left")]
    pub retained_counts: BTreeMap<&'static str, u32>,
    /// The number of messages that entered the queue during the redrive.
    #[serde(rename = "arrived")]
    pub arrived_count: u32,
}

/// The result of a redrive that has started.
pub struct RedriveOutcome {
    /// Also valid after an error, for the messages that were settled before it.
    pub report: RedriveReport,
    pub result: Result<()>,
}

/// Why a matching message stays in the dead-letter queue.
#[derive(Clone, Copy)]
enum RetentionReason {
    /// The dead letter is incomplete, so [`prepare_redrive`] cannot restore the message.
    MissingHeadersOrBody,
    /// The message would return to the scheduler as a command, and `include_delay_ids` is false.
    HasDelayId,
    MissingExchange,
    Unroutable,
    Nacked,
}

impl RetentionReason {
    /// Returns the key in [`RedriveReport::retained_counts`], which is part of the JSON output.
    fn as_str(self) -> &'static str {
        match self {
            Self::MissingHeadersOrBody => "they are not whole; export them",
            Self::HasDelayId => {
                "they could replace or cancel a newer message with their id; --with-ids sends them"
            }
            Self::MissingExchange => {
                "their exchange is missing; see `dormouse status`, or apply the resource again"
            }
            Self::Unroutable => "there is still no route for them",
            Self::Nacked => "a queue that they go to is full or down",
        }
    }
}

/// What happens to one message of a burst.
enum RedriveAction {
    /// The message does not match the filter.
    Skipped,
    Retained(RetentionReason),
    /// The message is published to `exchange`, or would be in a dry run.
    Redriven {
        exchange: String,
    },
}

/// Republishes the matching messages, and removes each one that the broker routes.
///
/// Fails if the publishing connection cannot be opened. A later error is in the outcome.
pub async fn redrive_messages(
    scan: &mut Scan<'_>,
    options: RedriveOptions,
) -> Result<RedriveOutcome> {
    let session = scan.session;
    let address = scan.queue.broker.resolve_amqp_address().await?;
    let (publisher, mut channel) = Publisher::connect(&address, AMQP_CONNECTION_PURPOSE).await?;
    let mut redriver = Redriver {
        queue: scan.queue,
        options,
        publisher: &publisher,
        acknowledger: scan.acknowledger.clone(),
        cancellation: scan.cancellation.clone(),
        rate_limiter: RateLimiter::new(
            options
                .max_messages_per_second
                .filter(|_| !options.is_dry_run),
        ),
        id_generator: IdGenerator::default(),
        report: RedriveReport {
            is_dry_run: options.is_dry_run,
            ..RedriveReport::default()
        },
    };
    let on_blocked = |is_blocked| session.report_connection_blocked(is_blocked);
    let mut result = tokio::select! {
        result = redriver.redrive_scan(scan) => result,
        error = publisher.listen_for_confirms(&mut channel, on_blocked) => Err(error),
    }
    .context("the remaining messages are still in the queue, and so are those that were in flight");
    if result.is_ok() {
        result = channel.close().await;
    }
    Ok(RedriveOutcome {
        report: redriver.report,
        result,
    })
}

struct Redriver<'a> {
    queue: &'a DeadLetterQueue,
    options: RedriveOptions,
    publisher: &'a Publisher,
    acknowledger: Acknowledger,
    cancellation: CancellationToken,
    rate_limiter: RateLimiter,
    id_generator: IdGenerator,
    report: RedriveReport,
}

impl Redriver<'_> {
    /// Redrives each batch while it reads the next one.
    async fn redrive_scan(&mut self, scan: &mut Scan<'_>) -> Result<()> {
        let mut next_batch = scan.read_batch().await?;
        while let Some(batch) = next_batch {
            // Not `try_join!`: a read error must not cancel the acks of the messages in flight.
            let (read_result, redrive_result) =
                tokio::join!(scan.read_batch(), self.redrive_batch(batch));
            redrive_result?;
            next_batch = read_result?;
        }
        self.report.arrived_count = scan.fetch_arrived_count().await?;
        Ok(())
    }

    /// Splits `batch` into bursts that respect the rate limit. Stops early on cancellation.
    async fn redrive_batch(&mut self, mut batch: Vec<DeadLetter>) -> Result<()> {
        while !batch.is_empty() {
            let burst_timer = sleep_until(self.rate_limiter.next_burst_at);
            if self
                .cancellation
                .run_until_cancelled(burst_timer)
                .await
                .is_none()
            {
                break;
            }
            let burst_length = find_burst_length(&batch, self.rate_limiter.get_burst_size());
            let remainder = batch.split_off(burst_length);
            let matched_count = batch
                .iter()
                .filter(|dead_letter| dead_letter.matches_filter)
                .count();
            self.rate_limiter.record_burst(matched_count);
            self.redrive_burst(batch).await?;
            batch = remainder;
        }
        Ok(())
    }

    /// Publishes the matching messages of `burst`, waits for all confirms, and settles the burst.
    async fn redrive_burst(&mut self, mut burst: Vec<DeadLetter>) -> Result<()> {
        let mut actions = Vec::with_capacity(burst.len());
        for dead_letter in &mut burst {
            actions.push(self.prepare_message(dead_letter));
        }
        let publisher = self.publisher;
        let is_dry_run = self.options.is_dry_run;
        let mut confirms = Vec::with_capacity(burst.len());
        for (dead_letter, action) in burst.iter().zip(&actions) {
            let confirm = match action {
                RedriveAction::Redriven { exchange } if !is_dry_run => {
                    Some(publisher.publish_message(exchange, &dead_letter.message))
                }
                _ => None,
            };
            confirms.push(OptionFuture::from(confirm));
        }
        let outcomes = join_all(confirms).await;

        let mut settlements = Vec::with_capacity(burst.len());
        for ((dead_letter, action), outcome) in burst.iter().zip(actions).zip(outcomes) {
            let outcome = outcome.transpose()?;
            let should_remove = matches!(outcome, Some(PublishOutcome::Routed));
            settlements.push((dead_letter.handle, should_remove));
            self.record_action(match outcome {
                Some(PublishOutcome::Returned(_)) => {
                    RedriveAction::Retained(RetentionReason::Unroutable)
                }
                Some(PublishOutcome::Nacked) => RedriveAction::Retained(RetentionReason::Nacked),
                Some(PublishOutcome::Routed) | None => action,
            });
        }
        self.acknowledger.settle_deliveries(settlements);
        Ok(())
    }

    /// Rewrites a matching message for publishing, and selects its exchange.
    fn prepare_message(&mut self, dead_letter: &mut DeadLetter) -> RedriveAction {
        if !dead_letter.matches_filter {
            return RedriveAction::Skipped;
        }
        let DeadLetterQueue {
            owner,
            target_routing_key,
            snapshot,
            ..
        } = self.queue;
        let DeadLetter {
            message, failure, ..
        } = dead_letter;
        let fallback_id = self.id_generator.generate_id();
        let Some(exchange) = prepare_redrive(
            owner,
            failure,
            message,
            fallback_id,
            target_routing_key.as_deref(),
        ) else {
            return RedriveAction::Retained(RetentionReason::MissingHeadersOrBody);
        };
        let returns_to_scheduler = owner.kind.has_entry_exchange() && exchange == owner.base_name;
        if returns_to_scheduler
            && !self.options.include_delay_ids
            && parse_delay_id(&message.properties.headers) != Ok(None)
        {
            return RedriveAction::Retained(RetentionReason::HasDelayId);
        }
        if !snapshot.exchanges.contains_key(&exchange) {
            return RedriveAction::Retained(RetentionReason::MissingExchange);
        }
        RedriveAction::Redriven { exchange }
    }

    fn record_action(&mut self, action: RedriveAction) {
        match action {
            RedriveAction::Skipped => {}
            RedriveAction::Retained(reason) => {
                *self
                    .report
                    .retained_counts
                    .entry(reason.as_str())
                    .or_default() += 1;
            }
            RedriveAction::Redriven { exchange } => {
                let owner = &self.queue.owner;
                let returns_to_entry_or_covered_queue =
                    exchange == owner.base_name || matches!(owner.kind, OwnerKind::Retries);
                let destination = if returns_to_entry_or_covered_queue {
                    owner.get_source_node().to_string()
                } else {
                    "the target".into()
                };
                *self.report.redriven_counts.entry(destination).or_default() += 1;
            }
        }
    }
}

/// Returns the length of the longest prefix of `batch` with at most `max_matches` matching
/// messages.
fn find_burst_length(batch: &[DeadLetter], max_matches: usize) -> usize {
    let mut matching_indexes = (0..batch.len()).filter(|index| batch[*index].matches_filter);
    matching_indexes.nth(max_matches).unwrap_or(batch.len())
}

/// Schedules bursts so that their average rate is at most `max_messages_per_second`.
struct RateLimiter {
    max_messages_per_second: Option<NonZeroU32>,
    next_burst_at: Instant,
}

impl RateLimiter {
    fn new(max_messages_per_second: Option<NonZeroU32>) -> Self {
        Self {
            max_messages_per_second,
            next_burst_at: Instant::now(),
        }
    }

    fn get_burst_size(&self) -> usize {
        self.max_messages_per_second.map_or(usize::MAX, |rate| {
            rate.get().div_ceil(BURSTS_PER_SECOND) as usize
        })
    }

    /// Advances `next_burst_at` by the time that `message_count` messages take at the maximum rate.
    fn record_burst(&mut self, message_count: usize) {
        let burst_duration = self.max_messages_per_second.map_or(Duration::ZERO, |rate| {
            Duration::from_secs(message_count as u64) / rate.get()
        });
        let burst_start = self.next_burst_at.max(Instant::now() - MAX_SCHEDULE_LAG);
        self.next_burst_at = burst_start + burst_duration;
    }
}
