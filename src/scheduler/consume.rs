//! Consumes a queue within a memory budget, acknowledges handled deliveries, and drains on request.

use std::time::Instant;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::{
    memory_budget::MemoryBudget, metrics::InFlightGuard, publisher::MessagePublisher,
    session::Session,
};
use crate::amqp::{
    Message,
    client::{connection::Event, consumer::Consumer},
};

/// What to do with a delivery that is too large to publish again.
#[derive(Clone, Copy)]
pub enum OversizedAction {
    /// Dead-letter it to the next queue.
    Reject,
    /// Leave it unacknowledged until the broker's `max_message_size` is raised.
    LeaveUnacknowledged,
}

/// What the consumers of one session share.
#[derive(Clone, Copy)]
pub struct ConsumeContext<'session, 'budget> {
    pub publisher: &'session MessagePublisher<'session>,
    pub budget: &'budget MemoryBudget,
    /// Cancelled when the session must finish the deliveries in flight and end.
    pub drain_token: &'session CancellationToken,
}

impl<'session, 'budget> ConsumeContext<'session, 'budget> {
    pub fn new(session: &'budget Session, publisher: &'session MessagePublisher<'session>) -> Self
    where
        'budget: 'session,
    {
        Self {
            publisher,
            budget: &session.budget,
            drain_token: &session.drain_token,
        }
    }

    /// Subscribes the session's main `consumer`, and marks `component` as ready.
    pub async fn start_consumer(
        &self,
        consumer: &mut Consumer<'_>,
        component: &'static str,
    ) -> Result<()> {
        let worker = self.publisher.worker;
        worker
            .broker_timeout
            .run_with_timeout(consumer.subscribe())
            .await?;
        self.budget.set_prefetch_low(consumer.is_prefetch_low());
        worker.health.mark_ready(component);
        Ok(())
    }

    /// Sets `guard` once `consumer` has left an oversized delivery unacknowledged. The metrics then
    /// report an overdue message until `guard` is dropped.
    pub fn track_skipped_deliveries(
        &self,
        consumer: &Consumer<'_>,
        guard: &mut Option<InFlightGuard<'session>>,
    ) {
        if guard.is_none() && consumer.has_skipped_deliveries() {
            *guard = Some(
                self.publisher
                    .worker
                    .metrics
                    .track_in_flight(Instant::now()),
            );
        }
    }

    /// Handles deliveries concurrently, and acknowledges each when its future from `handle_message`
    /// completes.
    ///
    /// After `drain_token` is cancelled, it cancels the subscription and returns once nothing is in
    /// flight. It cancels `drain_token` itself when `consumer` needs another prefetch.
    pub async fn consume_queue<F: Future<Output = Result<()>>>(
        &self,
        consumer: &mut Consumer<'_>,
        oversized_action: OversizedAction,
        handle_message: impl FnMut(Message) -> F,
    ) -> Result<()> {
        self.consume_selected(consumer, oversized_action, |_| true, handle_message)
            .await
    }

    /// Like [`Self::consume_queue`], but leaves a delivery unacknowledged unless it `is_selected`.
    pub async fn consume_selected<F: Future<Output = Result<()>>>(
        &self,
        consumer: &mut Consumer<'_>,
        oversized_action: OversizedAction,
        is_selected: impl Fn(&Message) -> bool,
        mut handle_message: impl FnMut(Message) -> F,
    ) -> Result<()> {
        let mut in_flight = FuturesUnordered::new();
        let mut is_subscribed = true;
        let mut is_draining = false;
        let mut skipped_delivery_guard = None;
        while is_subscribed || !in_flight.is_empty() {
            let has_capacity = self.budget.has_capacity();
            tokio::select! {
                event = consumer.receive_event(has_capacity) => match event? {
                    Event::Delivered { delivery_tag, message, .. } => {
                        if !is_selected(&message) {
                            consumer.leave_unacknowledged(delivery_tag);
                            continue;
                        }
                        if self.publisher.is_oversized(&message) {
                            oversized_action.apply_to_delivery(consumer, delivery_tag);
                            self.track_skipped_deliveries(consumer, &mut skipped_delivery_guard);
                            continue;
                        }
                        let handler = handle_message(message);
                        in_flight.push(handler.map(move |result| result.map(|()| delivery_tag)));
                        if consumer.should_resubscribe() {
                            self.drain_token.cancel();
                        }
                    }
                    Event::CancelOk => is_subscribed = false,
                    _ => {}
                },
                Some(result) = in_flight.next() => consumer.mark_processed(result?),
                () = self.budget.wait_for_capacity(), if !has_capacity => {}
                () = self.drain_token.cancelled(), if !is_draining => {
                    is_draining = true;
                    consumer.cancel_subscription();
                }
            }
        }
        Ok(())
    }
}

impl OversizedAction {
    fn apply_to_delivery(self, consumer: &mut Consumer<'_>, delivery_tag: u64) {
        match self {
            Self::Reject => consumer.reject_delivery(delivery_tag),
            Self::LeaveUnacknowledged => consumer.leave_unacknowledged(delivery_tag),
        }
    }
}
