//! Publishes a due message to the target, and decides whether to retry or dead-letter it on
//! failure.

mod redelivery;
mod retry;
mod return_to_queue;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::retry::MAX_RETRY_DELAY;
use self::{redelivery::redeliver_message, retry::RetryState};
use super::publisher::MessagePublisher;
use crate::{
    amqp::{Message, client::publisher::PublishOutcome, codec::table::Field},
    message::{
        delay_request,
        envelope::{Envelope, ScheduledMessage},
        headers::{ATTEMPT_HEADER, DUE_HEADER, ID_HEADER, NATIVE_DELIVERY_TIME_HEADER},
        reject_reason::RejectReason,
        rejection,
    },
    naming::OwnerKind,
    util::time::get_unix_micros,
};

/// The space in a frame that a Ladder hop needs besides the message's own properties.
const HOP_OVERHEAD_BYTES: usize = 640;

/// What the store must do with a message after an attempt to release it.
pub enum ReleaseOutcome {
    /// The message is in the target or the DLQ, so the store can delete it.
    Done,
    /// Try again after `delay`. If `is_modified`, the message's headers have changed and must be
    /// stored again.
    Retry { delay: Duration, is_modified: bool },
}

impl MessagePublisher<'_> {
    /// Makes one attempt to publish a message that became due at `due_at`. On failure, the retry
    /// state in the headers of `scheduled` is updated.
    pub async fn release_message(
        &self,
        scheduled: &mut ScheduledMessage,
        due_at: Instant,
    ) -> Result<ReleaseOutcome> {
        let metrics = &self.worker.metrics;
        let _overdue_guard = metrics.track_in_flight(due_at);
        let mut state = RetryState::from_headers(&scheduled.envelope.message.properties.headers);
        let is_retry_group = self.worker.owner.kind == OwnerKind::RetryGroup;
        let outcome = if is_retry_group {
            let message = self.build_outgoing_message(scheduled);
            Box::pin(self.return_to_queue(&scheduled.envelope.id, message)).await?
        } else if state.may_be_partly_delivered(scheduled.failed_release_count) {
            Box::pin(redeliver_message(
                self,
                self.build_outgoing_message(scheduled),
                &mut state,
            ))
            .await?
        } else {
            // The copy of the message is dropped before the wait for the confirm.
            let confirm = self.channel.publish_message(
                &self.output_exchange,
                &self.build_outgoing_message(scheduled),
            );
            confirm.await?
        };
        let log_event = |event| {
            scheduled
                .envelope
                .log_event(event, Some(scheduled.due_micros))
        };
        let delay = match outcome {
            PublishOutcome::Routed => {
                metrics.record_release(due_at);
                log_event("released");
                return Ok(ReleaseOutcome::Done);
            }
            PublishOutcome::Returned(_) => {
                let now_ms = get_unix_micros() / 1000;
                let Some(delay) =
                    state.record_missing_route(scheduled.failed_release_count, now_ms)
                else {
                    let headers = &mut scheduled.envelope.message.properties.headers;
                    if is_retry_group && headers.get(ATTEMPT_HEADER).is_some() {
                        rejection::mark_queue_missing(headers, now_ms);
                        RetryState::default().write_headers(headers);
                        return Ok(ReleaseOutcome::Retry {
                            delay: Duration::ZERO,
                            is_modified: true,
                        });
                    }
                    let envelope = Envelope {
                        message: self.build_outgoing_message(scheduled),
                        ..scheduled.envelope.clone()
                    };
                    Box::pin(self.publish_dead_letter(envelope, RejectReason::NoRoute)).await?;
                    return Ok(ReleaseOutcome::Done);
                };
                log_event("returned by the target, to be tried again");
                delay
            }
            PublishOutcome::Nacked => {
                let delay = state.record_nack(scheduled.failed_release_count);
                metrics.record_retry(due_at, delay);
                log_event("refused by the target, to be tried again");
                self.log_throttled_warning(
                    "the target refuses messages, as a full queue does; they will be tried again",
                );
                delay
            }
        };
        let is_modified = self.update_retry_headers(state, &mut scheduled.envelope.message);
        Ok(ReleaseOutcome::Retry { delay, is_modified })
    }

    /// Returns the message as consumers receive it.
    fn build_outgoing_message(&self, scheduled: &ScheduledMessage) -> Message {
        let mut message = scheduled.envelope.message.clone();
        let headers = &mut message.properties.headers;
        RetryState::default().write_headers(headers);
        headers.set(ID_HEADER, Field::from_text(scheduled.envelope.id.clone()));
        headers.set(DUE_HEADER, Field::from_integer(scheduled.due_micros / 1000));
        // A message that an earlier version of Dormouse stored can still have this header.
        headers.remove(NATIVE_DELIVERY_TIME_HEADER);
        if let Some(routing_key) = &self.worker.spec.borrow().routing_key {
            delay_request::replace_routing_key(&mut message, routing_key);
        }
        message
    }

    /// Writes `state` to the headers of `message`, and returns whether they have changed.
    fn update_retry_headers(&self, mut state: RetryState, message: &mut Message) -> bool {
        let previous_state = RetryState::from_headers(&message.properties.headers);
        state.write_headers(&mut message.properties.headers);
        if message.properties.encoded_len() + HOP_OVERHEAD_BYTES
            > self.channel.get_max_properties_size()
        {
            // The list does not fit in a frame, so the next attempt goes to every destination
            // again.
            state.destination_ids.clear();
            state.write_headers(&mut message.properties.headers);
        }
        state != previous_state
    }
}
