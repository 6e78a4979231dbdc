//! Intake for a store whose commands must keep their order.
//!
//! It cannot use the common consume loop, because it reads two queues and controls when acks are
//! sent. [`super::sequencer`] explains the protocol.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

use super::{
    ack_order::AckOrder,
    parser::{DeliverySource, MessageParser, ParsedMessage},
    pipeline::{IntakePipeline, MessageStore},
    sequencer::{CommandSequencer, InboxAction},
};
use crate::{
    amqp::{
        Message,
        client::{
            connection::Event,
            consumer::{ACK_INTERVAL, Consumer},
        },
    },
    message::death_history,
    scheduler::memory_budget,
    util::digest::compute_digest,
};

/// How long to wait for the store before resubscribing with a larger prefetch. After a Redis
/// failover a write can take 10 s to be confirmed, and a few duplicates are better than no intake
/// for that long.
const RESUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a standby replica checks whether the expired queue needs a consumer.
const STANDBY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for the previous epoch's replica to stop consuming the expired queue. A working
/// replica stops within a second. The broker closes each connection of an unresponsive one
/// separately, after 10 to 15 s without a heartbeat.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(20);

/// A message that is ready for the store, with the delivery to acknowledge afterwards.
struct Submission {
    source: DeliverySource,
    delivery_tag: u64,
    parsed: ParsedMessage,
}

/// The state of the active replica's intake.
struct OrderedSession<'session, 'inbox, 'expired> {
    inbox: &'session mut Consumer<'inbox>,
    expired: &'session mut Consumer<'expired>,
    parser: &'session MessageParser<'session>,
    sequencer: CommandSequencer<Submission>,
    ack_order: AckOrder,
    /// In the order in which the store has to apply them.
    submissions: Vec<Submission>,
    /// The tag and message of a delivery from the expired queue that waits for a credit check.
    deferred_delivery: Option<(u64, Message)>,
    is_draining: bool,
    /// False once the unread deliveries can be requeued without changing their order.
    is_reading: bool,
}

/// Waits until this replica is the active one, and then submits the commands from both queues in
/// publish order. `inbox` must be subscribed, and `expired` must not be.
pub async fn consume_in_order<'budget, S: MessageStore<'budget>>(
    pipeline: &IntakePipeline<'_, 'budget, S>,
    inbox: &mut Consumer<'_>,
    expired: &mut Consumer<'_>,
) -> Result<()> {
    let IntakePipeline {
        context,
        parser,
        store,
    } = pipeline;
    inbox.disable_ack_timer();
    let Some(first_event) = context
        .drain_token
        .run_until_cancelled(wait_until_active(inbox, expired))
        .await
    else {
        return Ok(());
    };
    let first_event = first_event?;
    if !store.acquire_epoch().await? {
        return Ok(());
    }
    let worker = context.publisher.worker;
    let sequencer = CommandSequencer::new(inbox.get_prefetch(), inbox.get_min_round_trip_time());
    let mut session = OrderedSession {
        inbox,
        expired,
        parser,
        sequencer,
        ack_order: AckOrder::default(),
        submissions: Vec::new(),
        deferred_delivery: None,
        is_draining: false,
        is_reading: true,
    };
    if let Some(event) = first_event {
        // Nothing is in flight yet.
        let has_capacity = true;
        session.handle_inbox_event(event, has_capacity);
    }
    let handover_deadline = Instant::now() + HANDOVER_TIMEOUT;
    let try_subscribe = async |expired: &mut Consumer<'_>| {
        let attempt = subscribe_if_unused(expired, handover_deadline);
        worker.broker_timeout.run_with_timeout(attempt).await
    };
    let mut is_expired_subscribed = try_subscribe(session.expired).await?;

    let mut in_flight = FuturesUnordered::new();
    let mut ack_timer = tokio::time::interval(ACK_INTERVAL);
    ack_timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut stopped_reading_at = None;
    let mut skipped_delivery_guard = None;
    loop {
        session.advance_state(Instant::now());
        for Submission {
            source,
            delivery_tag,
            parsed,
        } in session.submissions.drain(..)
        {
            if parsed.envelope.has_delay_id {
                session.ack_order.record_command(source, delivery_tag);
            }
            let handler = pipeline.submit_message(parsed);
            in_flight.push(handler.map(move |result| result.map(|()| (source, delivery_tag))));
        }
        if !session.is_reading {
            let stopped_at = *stopped_reading_at.get_or_insert_with(Instant::now);
            let has_timed_out =
                session.inbox.needs_larger_prefetch() && stopped_at.elapsed() > RESUBSCRIBE_TIMEOUT;
            if in_flight.is_empty() || has_timed_out {
                return Ok(());
            }
        }
        context.track_skipped_deliveries(session.expired, &mut skipped_delivery_guard);
        if is_expired_subscribed {
            session.expired.raise_prefetch_if_exhausted();
        }
        let is_expired_prefetch_too_high = is_expired_subscribed
            && session.expired.should_resubscribe()
            && !session.expired.needs_larger_prefetch();
        if session.inbox.should_resubscribe() || is_expired_prefetch_too_high {
            context.drain_token.cancel();
        }
        let has_capacity = context.budget.has_capacity();
        let reads_inbox = session.is_reading
            && (session.sequencer.needs_marker()
                || (has_capacity && session.sequencer.has_buffer_capacity()));
        let reads_expired = is_expired_subscribed
            && session.is_reading
            && has_capacity
            && session.deferred_delivery.is_none();
        let has_unacknowledged = session.inbox.get_unacknowledged_count() > 0;
        let awaits_marker = session.sequencer.get_marker_deadline().is_some();
        let needs_tick =
            !is_expired_subscribed || has_unacknowledged || awaits_marker || session.is_draining;
        tokio::select! {
            biased;
            Some(result) = in_flight.next() => match result? {
                (DeliverySource::Inbox, tag) => session.inbox.mark_processed(tag),
                (DeliverySource::ExpiredQueue, tag) => session.expired.mark_processed(tag),
            },
            _ = ack_timer.tick(), if needs_tick => {
                session.handle_tick(Instant::now(), reads_expired);
                if !is_expired_subscribed {
                    is_expired_subscribed = try_subscribe(session.expired).await?;
                }
            }
            () = context.drain_token.cancelled(), if !session.is_draining => {
                // Cancelling the subscription would let the next replica start while this one holds
                // earlier messages.
                session.is_draining = true;
            }
            event = session.inbox.receive_event(reads_inbox) => {
                session.handle_inbox_event(event?, has_capacity);
            }
            event = session.expired.receive_event(reads_expired) => {
                session.handle_expired_event(event?);
            }
            () = context.budget.wait_for_capacity(), if !has_capacity => {}
        }
    }
}

impl OrderedSession<'_, '_, '_> {
    /// Makes the transitions that no event triggers: stopping, starting a round, and processing the
    /// deferred delivery.
    fn advance_state(&mut self, now: Instant) {
        if !self.is_reading {
            return;
        }
        if self.inbox.is_prefetch_exhausted() && !self.sequencer.has_buffered_commands() {
            if self.is_draining {
                self.is_reading = false;
                return;
            }
            // The answer to an ack barrier cannot be read while a delivery is deferred.
            let is_ack_order_kept = self.ack_order.can_acknowledge_inbox()
                || (self.deferred_delivery.is_some()
                    && self
                        .ack_order
                        .are_required_acks_sent(self.expired.get_last_settled_tag()));
            if is_ack_order_kept && self.inbox.has_only_finished_deliveries() {
                self.inbox.send_acks();
                self.sequencer.start_prefetch_round();
            }
        }
        if self.deferred_delivery.is_some() && !self.sequencer.can_read_expired_queue(now) {
            self.request_credit_check(now);
        } else if let Some((delivery_tag, message)) = self.deferred_delivery.take() {
            self.handle_expired_delivery(delivery_tag, message, now);
        }
    }

    /// Runs at each [`ACK_INTERVAL`]: expires the marker, sends acks and renews the credit check.
    fn handle_tick(&mut self, now: Instant, reads_expired: bool) {
        if !reads_expired {
            // The marker cannot arrive while the expired queue is not read, so that time does not
            // count.
            self.sequencer.extend_marker_deadline(now);
        }
        if self
            .sequencer
            .get_marker_deadline()
            .is_some_and(|deadline| now > deadline)
        {
            self.submissions.extend(self.sequencer.complete_marker());
        }
        if self
            .ack_order
            .begin_ack_barrier(self.expired.get_last_settled_tag())
        {
            self.expired.request_queue_counts();
        }
        if self.sequencer.can_acknowledge(now) && self.ack_order.can_acknowledge_inbox() {
            self.inbox.send_acks();
        }
        let is_credit_check_expiring = !self.sequencer.can_acknowledge(now + ACK_INTERVAL);
        if self.is_draining || (self.inbox.has_unsent_acks() && is_credit_check_expiring) {
            self.request_credit_check(now);
        }
    }

    fn handle_inbox_event(&mut self, event: Event, has_capacity: bool) {
        match event {
            Event::Delivered {
                delivery_tag,
                message,
                ..
            } => self.handle_inbox_delivery(delivery_tag, message, has_capacity),
            Event::UnparsedReply => {
                let unacknowledged_count = self.inbox.get_unacknowledged_count();
                self.sequencer.finish_credit_check(unacknowledged_count);
                let has_prefetch_capacity = unacknowledged_count <= self.inbox.get_prefetch() / 2;
                if self.is_draining
                    && has_prefetch_capacity
                    && !self.sequencer.has_buffered_commands()
                {
                    self.is_reading = false;
                }
            }
            _ => {}
        }
    }

    fn handle_expired_event(&mut self, event: Event) {
        match event {
            Event::Delivered {
                delivery_tag,
                message,
                ..
            } => self.deferred_delivery = Some((delivery_tag, message)),
            Event::QueueDeclareOk { .. } => self.ack_order.finish_ack_barrier(),
            _ => {}
        }
    }

    fn handle_inbox_delivery(&mut self, delivery_tag: u64, message: Message, has_capacity: bool) {
        let parsed = self.parser.parse_message(message, DeliverySource::Inbox);
        if self.is_oversized(&parsed) {
            return self.inbox.reject_delivery(delivery_tag);
        }
        match self
            .sequencer
            .classify_delivery(parsed.envelope.has_delay_id, has_capacity)
        {
            InboxAction::Submit => self.submissions.push(Submission {
                source: DeliverySource::Inbox,
                delivery_tag,
                parsed,
            }),
            InboxAction::Buffer => {
                let byte_count = memory_budget::estimate_size(&parsed.envelope.message);
                self.sequencer.buffer_command(
                    Submission {
                        source: DeliverySource::Inbox,
                        delivery_tag,
                        parsed,
                    },
                    byte_count,
                );
            }
            InboxAction::RejectAsMarker => {
                self.sequencer.insert_marker(
                    compute_fingerprint(&parsed),
                    parsed.arrival_time,
                    Instant::now(),
                );
                self.inbox.reject_delivery(delivery_tag);
            }
        }
    }

    fn handle_expired_delivery(&mut self, delivery_tag: u64, message: Message, now: Instant) {
        let death = death_history::find_death(&message.properties.headers, self.parser.inbox_name);
        let was_rejected = death.is_some_and(|death| death.is_rejection());
        let mut parsed = self
            .parser
            .parse_message(message, DeliverySource::ExpiredQueue);
        let fingerprint = was_rejected.then(|| compute_fingerprint(&parsed));
        let marker_arrival_time = self.sequencer.record_expired_delivery(fingerprint, now);
        parsed.arrival_time = marker_arrival_time.unwrap_or(parsed.arrival_time);
        if self.is_oversized(&parsed) {
            self.expired.leave_unacknowledged(delivery_tag);
        } else {
            self.submissions.push(Submission {
                source: DeliverySource::ExpiredQueue,
                delivery_tag,
                parsed,
            });
        }
        if marker_arrival_time.is_some() {
            self.submissions.extend(self.sequencer.complete_marker());
        }
    }

    fn request_credit_check(&mut self, now: Instant) {
        if !self.inbox.is_prefetch_exhausted() && self.sequencer.begin_credit_check(now) {
            self.inbox.request_delivery_barrier();
        }
    }

    /// An ordered store accepts a message without publishing it, so only one that goes to the DLQ
    /// can be too large.
    fn is_oversized(&self, parsed: &ParsedMessage) -> bool {
        parsed.request.is_err() && self.parser.publisher.is_oversized(&parsed.envelope.message)
    }
}

/// Subscribes to the expired queue if it has no consumer, or if `deadline` has passed. Returns
/// whether it subscribed.
///
/// The replica that lost the epoch can still hold deliveries from that queue. If this replica read
/// the queue before they were requeued, later commands would be applied first.
async fn subscribe_if_unused(expired: &mut Consumer<'_>, deadline: Instant) -> Result<bool> {
    let counts = expired.fetch_queue_counts().await?;
    if counts.consumer_count > 0 && Instant::now() < deadline {
        return Ok(false);
    }
    expired.subscribe().await?;
    Ok(true)
}

/// Identifies a message across its move from the inbox to the expired queue.
fn compute_fingerprint(parsed: &ParsedMessage) -> String {
    let message = &parsed.envelope.message;
    let delay_id = if parsed.envelope.has_delay_id {
        &parsed.envelope.id[..]
    } else {
        &[]
    };
    compute_digest([delay_id, &message.routing_key, &message.body])
}

/// Waits until the broker makes this replica the active consumer, or until the expired queue has
/// messages and no consumer. Returns the inbox's first event in the former case.
async fn wait_until_active(
    inbox: &mut Consumer<'_>,
    expired: &mut Consumer<'_>,
) -> Result<Option<Event>> {
    loop {
        let counts = expired.fetch_queue_counts().await?;
        if counts.ready_count > 0 && counts.consumer_count == 0 {
            return Ok(None);
        }
        let should_read = true;
        if let Ok(event) =
            tokio::time::timeout(STANDBY_CHECK_INTERVAL, inbox.receive_event(should_read)).await
        {
            return event.map(Some);
        }
    }
}
