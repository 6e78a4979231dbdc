//! Routes a message to its next TTL queue, or releases it if it is due.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;

use super::steps::StepDeclarer;
use crate::{
    amqp::{Message, client::publisher::PublishOutcome},
    message::{
        delay_request::{self, DelayRequest, DeliveryTime},
        envelope::{Envelope, ScheduledMessage},
        reject_reason::RejectReason,
    },
    naming::OwnerKind,
    scheduler::{
        clock::TimeBounds,
        intake::{MessageStore, StoreCommand},
        memory_budget::{MemoryBudget, MemoryReservation},
        publisher::MessagePublisher,
        release::ReleaseOutcome,
    },
    store::ladder::hop,
    topology::strategy::{
        ladder::{self, NextHop},
        stores::StoreKind,
    },
    util::duration::DurationMs,
};

/// Hops are published at multiples of this interval, so that the broker writes, expires and
/// forwards them in batches.
const BATCH_INTERVAL_MICROS: i64 = 20_000;
/// A hop waits for the next batch only if its remaining delay is longer than this.
const MIN_DELAY_FOR_BATCHING: Duration = Duration::from_millis(900);
/// The delay before a hop is repeated that its step has refused.
const NACK_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a message stays in memory before it passes through the due queue again, while no step
/// can be declared for it.
const FALLBACK_HOP_INTERVAL: Duration = Duration::from_secs(2);

/// Publishes the hops and releases of one session.
pub struct LadderRouter<'a> {
    publisher: &'a MessagePublisher<'a>,
    steps: &'a StepDeclarer,
    hop_exchange: String,
}

impl<'budget> MessageStore<'budget> for LadderRouter<'_> {
    const KIND: StoreKind = StoreKind::Ladder;

    /// All replicas write to the ladder concurrently, so it has no epoch.
    async fn acquire_epoch(&self) -> Result<bool> {
        Ok(true)
    }

    async fn apply_command(&self, command: StoreCommand<'budget>) -> Result<()> {
        let StoreCommand {
            envelope,
            request,
            arrival_time,
            reservation,
        } = command;
        let DelayRequest::Deliver(delivery_time) = request else {
            // A message in a TTL queue cannot be cancelled. `parse_delay_request` already rejects
            // such a request for the same reason, and the command must never reach the target.
            return Box::pin(
                self.publisher
                    .publish_dead_letter(envelope, RejectReason::IdRequiresRedis),
            )
            .await;
        };
        let worker = self.publisher.worker;
        if worker.owner.kind == OwnerKind::RetryGroup {
            Box::pin(self.publisher.prepare_destination(&envelope.message)).await;
        }
        // The age is read before the broker's time, so the computed arrival can only be too late.
        let age_micros = arrival_time.elapsed().as_micros() as i64;
        let now = worker.vhost.clock.get_time_bounds().await;
        let due_micros = compute_due_micros(delivery_time, now, age_micros);
        worker.metrics.accepted_count.inc();
        self.route_message(
            ScheduledMessage {
                envelope,
                due_micros,
                failed_release_count: 0,
            },
            reservation,
        )
        .await
    }
}

impl<'a> LadderRouter<'a> {
    pub fn new(publisher: &'a MessagePublisher<'a>, steps: &'a StepDeclarer) -> Self {
        Self {
            publisher,
            steps,
            hop_exchange: publisher.worker.owner.get_object_name(ladder::HOP_ROLE),
        }
    }

    /// Routes a `message` from the due queue, or dead-letters it if it is not a valid hop.
    pub fn handle_due_delivery(
        &self,
        budget: &MemoryBudget,
        mut message: Message,
    ) -> impl Future<Output = Result<()>> {
        if let Some(scheduled) = hop::decode_hop(&message) {
            let reservation = budget.reserve_bytes(&scheduled.envelope.message);
            return self.route_message(scheduled, reservation).left_future();
        }
        let reservation = budget.reserve_bytes(&message);
        // The hop's headers are kept, because a user or another version may be able to decode them.
        delay_request::preserve_internal_headers(&mut message.properties.headers);
        delay_request::sanitize_properties(&mut message.properties);
        let id = self.publisher.worker.services.id_generator.generate_id();
        let envelope = Envelope {
            id,
            has_delay_id: false,
            message,
        };
        let publish = self
            .publisher
            .publish_dead_letter(envelope, RejectReason::UnreadableRecord);
        Box::pin(reservation.hold_during(publish)).right_future()
    }

    /// Releases the message or publishes its next hop, and waits for the broker's confirm.
    ///
    /// Each step is selected from the absolute due time, so timing errors do not accumulate.
    async fn route_message(
        &self,
        mut scheduled: ScheduledMessage,
        reservation: MemoryReservation<'_>,
    ) -> Result<()> {
        let worker = self.publisher.worker;
        let mut has_waited_for_batch = false;
        loop {
            let now_micros = worker.vhost.clock.get_time_bounds().await.min_micros;
            let now = Instant::now();
            let time_difference = Duration::from_micros(scheduled.due_micros.abs_diff(now_micros));
            if now_micros >= scheduled.due_micros {
                let due_at = now.checked_sub(time_difference).unwrap_or(now);
                match self
                    .publisher
                    .release_message(&mut scheduled, due_at)
                    .await?
                {
                    ReleaseOutcome::Done => return Ok(()),
                    ReleaseOutcome::Retry { delay, .. } => {
                        scheduled.failed_release_count =
                            scheduled.failed_release_count.saturating_add(1);
                        return Box::pin(self.publish_retry_hop(&scheduled, delay)).await;
                    }
                }
            }
            let remaining = time_difference;
            let is_available = |step| self.steps.is_available(step);
            let sleep_duration = match ladder::select_next_hop(
                remaining,
                reservation.may_block_deliveries(),
                is_available,
            ) {
                NextHop::InMemory => remaining,
                NextHop::Unavailable => {
                    return Box::pin(self.publish_fallback_hop(&scheduled)).await;
                }
                NextHop::Step(_) if remaining > MIN_DELAY_FOR_BATCHING && !has_waited_for_batch => {
                    has_waited_for_batch = true;
                    compute_time_to_next_batch(now_micros)
                }
                NextHop::Step(step) => {
                    let deadline = now + ladder::get_max_hop_postponement(remaining, step);
                    if self.try_publish_hop(&scheduled, step, deadline).await? {
                        return Ok(());
                    }
                    continue;
                }
            };
            worker
                .services
                .timer
                .sleep_until(now + sleep_duration)
                .await;
        }
    }

    /// Publishes a hop through `step`, and declares the step if it is missing. Returns false if the
    /// step has not accepted the hop, at `deadline` at the latest.
    async fn try_publish_hop(
        &self,
        scheduled: &ScheduledMessage,
        step: DurationMs,
        deadline: Instant,
    ) -> Result<bool> {
        loop {
            let sent_at = Instant::now();
            // The copy of the message is dropped before the wait for the confirm.
            let confirm = self
                .publisher
                .channel
                .publish_message(&self.hop_exchange, &hop::encode_hop(scheduled, step));
            match confirm.await? {
                PublishOutcome::Routed => {
                    self.steps.record_use(step);
                    return Ok(true);
                }
                PublishOutcome::Returned(_) => {}
                PublishOutcome::Nacked => {
                    self.publisher
                        .log_throttled_warning(&format!("the step for {step} is full; retrying"));
                    let retry_at = deadline.min(Instant::now() + NACK_RETRY_DELAY);
                    Box::pin(tokio::time::sleep_until(retry_at.into())).await;
                    return Ok(false);
                }
            }
            let declare = self.steps.declare_step(step, sent_at);
            let result = Box::pin(tokio::time::timeout_at(deadline.into(), declare)).await;
            if result != Ok(true) || Instant::now() > deadline {
                return Ok(false);
            }
        }
    }

    /// Publishes a hop that returns a message for another release after about `delay`.
    async fn publish_retry_hop(&self, scheduled: &ScheduledMessage, delay: Duration) -> Result<()> {
        let deadline = Instant::now() + delay;
        while Instant::now() < deadline
            && let Some(step) =
                ladder::select_retry_step(delay, |step| self.steps.is_available(step))
        {
            if self.try_publish_hop(scheduled, step, deadline).await? {
                return Ok(());
            }
        }
        self.publish_fallback_hop(scheduled).await
    }

    /// Publishes a hop straight to the due queue. That stores its due time without a step.
    async fn publish_fallback_hop(&self, scheduled: &ScheduledMessage) -> Result<()> {
        tokio::time::sleep(FALLBACK_HOP_INTERVAL).await;
        let due_exchange = self
            .publisher
            .worker
            .owner
            .get_object_name(ladder::DUE_ROLE);
        let hop = hop::encode_hop(scheduled, DurationMs::ZERO);
        self.publisher.publish_with_retry(&due_exchange, &hop).await
    }
}

/// Returns the due time, in epoch microseconds, of a message that arrived `age_micros` before
/// `now`.
fn compute_due_micros(delivery_time: DeliveryTime, now: TimeBounds, age_micros: i64) -> i64 {
    let min_arrival_micros = now.min_micros - age_micros;
    let max_arrival_micros = now.max_micros - age_micros;
    match delivery_time {
        DeliveryTime::AfterMillis(0) => min_arrival_micros,
        DeliveryTime::AfterMillis(delay_ms) => max_arrival_micros + delay_ms.cast_signed() * 1000,
        DeliveryTime::AtEpochMillis(time_ms) => {
            time_ms.saturating_mul(1000).max(min_arrival_micros)
        }
    }
}

fn compute_time_to_next_batch(now_micros: i64) -> Duration {
    let wait_micros = BATCH_INTERVAL_MICROS - now_micros.rem_euclid(BATCH_INTERVAL_MICROS);
    Duration::from_micros(wait_micros.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: TimeBounds = TimeBounds {
        min_micros: 1_000_000,
        max_micros: 1_004_000,
    };

    #[test]
    fn delay_counts_from_the_latest_possible_arrival() {
        assert_eq!(
            compute_due_micros(DeliveryTime::AfterMillis(50), NOW, 1000),
            1_053_000
        );
        assert_eq!(
            compute_due_micros(DeliveryTime::AtEpochMillis(2000), NOW, 1000),
            2_000_000
        );
    }

    #[test]
    fn zero_delay_and_past_time_are_due_at_the_earliest_possible_arrival() {
        assert_eq!(
            compute_due_micros(DeliveryTime::AfterMillis(0), NOW, 1000),
            999_000
        );
        assert_eq!(
            compute_due_micros(DeliveryTime::AtEpochMillis(1), NOW, 1000),
            999_000
        );
    }
}
