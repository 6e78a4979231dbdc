//! Consumes one queue, with batched acks and an adaptive prefetch count.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::{
    ack_tracker::AckTracker,
    event::Event,
    multiplex::Channel,
    prefetch::{MAX_PREFETCH, PrefetchController},
    queue_counts::{QueueCounts, RequestChannel},
    request::{ChannelRequest, format_consumer_tag},
};

/// Each ack is a write to the queue's Raft log, so acks are batched for this long.
pub const ACK_INTERVAL: Duration = Duration::from_millis(25);
/// How often to check whether the oldest delivery blocks later acks. It exceeds the normal
/// processing time of any delivery.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(4);

/// A consumer with manual acks, on a channel of its own.
pub struct Consumer<'a> {
    channel: Channel,
    queue: &'a str,
    prefetch_controller: &'a RefCell<PrefetchController>,
    ack_tracker: AckTracker,
    next_ack_at: Option<Instant>,
    next_stall_check_at: Instant,
    max_body_size: usize,
    should_sample_message_sizes: bool,
    is_ack_timer_enabled: bool,
    /// Counts the subscriptions on this channel, and is part of the consumer tag.
    subscription_number: u32,
    /// The number of skipped deliveries that count against the current subscription's prefetch. A
    /// delivery is skipped if it was passed to [`Self::leave_unacknowledged`].
    skipped_count: usize,
    has_skipped_deliveries: bool,
    /// The number of replaced subscriptions whose `basic.cancel-ok` has not arrived yet.
    outstanding_cancel_count: u32,
    /// The last delivery tag that was received before the current subscription began.
    last_tag_before_subscription: u64,
    is_cancelled: bool,
}

impl<'a> Consumer<'a> {
    /// Does not subscribe. `prefetch_controller` can be shared with the consumer that this one
    /// replaces.
    pub fn new(
        channel: Channel,
        queue: &'a str,
        prefetch_controller: &'a RefCell<PrefetchController>,
    ) -> Self {
        Self {
            channel,
            queue,
            prefetch_controller,
            ack_tracker: AckTracker::default(),
            next_ack_at: None,
            next_stall_check_at: Instant::now(),
            max_body_size: usize::MAX,
            should_sample_message_sizes: true,
            is_ack_timer_enabled: true,
            subscription_number: 0,
            skipped_count: 0,
            has_skipped_deliveries: false,
            outstanding_cancel_count: 0,
            last_tag_before_subscription: 0,
            is_cancelled: false,
        }
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Declares the queue passively. Call it only while not subscribed.
    pub async fn fetch_queue_counts(&mut self) -> Result<QueueCounts> {
        self.channel.fetch_queue_counts(self.queue).await
    }

    /// Excludes deliveries with a body over `byte_count` from the prefetch calculation, because the
    /// caller rejects or skips them.
    pub fn set_max_body_size(&mut self, byte_count: usize) {
        self.max_body_size = byte_count;
    }

    /// Subscribes with the full prefetch although the message sizes are unknown, unless the backlog
    /// exceeds `MAX_PREFETCH`.
    pub fn disable_size_sampling(&mut self) {
        self.should_sample_message_sizes = false;
    }

    /// Disables the ack timer. The caller must call [`Self::send_acks`].
    pub fn disable_ack_timer(&mut self) {
        self.is_ack_timer_enabled = false;
    }

    /// Selects a prefetch count for the current backlog, and starts consuming.
    pub async fn subscribe(&mut self) -> Result<()> {
        let mut backlog = self.fetch_queue_counts().await?.ready_count;
        if !self.should_sample_message_sizes && backlog as usize <= MAX_PREFETCH {
            backlog = 0;
        }
        let prefetch_count = self
            .prefetch_controller
            .borrow_mut()
            .select_prefetch(backlog);
        self.channel
            .send_and_receive_reply(&ChannelRequest::Qos { prefetch_count })
            .await?;
        let consumer_tag = &self.get_consumer_tag();
        self.channel
            .send_and_receive_reply(&ChannelRequest::Consume {
                queue: self.queue,
                consumer_tag,
            })
            .await?;
        Ok(())
    }

    /// Sends `basic.cancel`. Deliveries continue until [`Event::CancelOk`].
    pub fn cancel_subscription(&mut self) {
        self.is_cancelled = true;
        self.send_request(&ChannelRequest::Cancel {
            consumer_tag: &self.get_consumer_tag(),
        });
    }

    /// Makes the broker send [`Event::UnparsedReply`] after the deliveries that it has sent so far.
    pub fn request_delivery_barrier(&self) {
        self.send_request(&ChannelRequest::Qos {
            prefetch_count: self.get_prefetch() as u16,
        });
    }

    /// Makes the broker send [`Event::QueueDeclareOk`] after it has processed the acks sent so far.
    pub fn request_queue_counts(&self) {
        self.send_request(&ChannelRequest::DeclareQueuePassive { queue: self.queue });
    }

    /// See [`AckTracker::last_settled_tag`].
    pub fn get_last_settled_tag(&self) -> u64 {
        self.ack_tracker.last_settled_tag()
    }

    /// Returns the prefetch count of the current subscription.
    pub fn get_prefetch(&self) -> usize {
        self.prefetch_controller.borrow().prefetch()
    }

    /// Returns the shortest round-trip time measured on the connection.
    pub fn get_min_round_trip_time(&self) -> Duration {
        self.channel.get_min_round_trip_time()
    }

    /// Returns the number of deliveries that await an ack, excluding skipped ones.
    pub fn get_unacknowledged_count(&self) -> usize {
        self.ack_tracker.in_progress_count() + self.ack_tracker.processed_count()
    }

    /// True if a processed delivery has not been acknowledged yet.
    pub fn has_unsent_acks(&self) -> bool {
        self.ack_tracker.processed_count() > 0
    }

    /// True if no delivery is in progress.
    pub fn has_only_finished_deliveries(&self) -> bool {
        self.ack_tracker.in_progress_count() == 0
    }

    /// True if [`Self::leave_unacknowledged`] has been called on this channel.
    pub fn has_skipped_deliveries(&self) -> bool {
        self.has_skipped_deliveries
    }

    /// See [`PrefetchController::is_prefetch_low`].
    pub fn is_prefetch_low(&self) -> bool {
        self.prefetch_controller.borrow().is_prefetch_low()
    }

    /// See [`PrefetchController::needs_larger_prefetch`].
    pub fn needs_larger_prefetch(&self) -> bool {
        self.prefetch_controller.borrow().needs_larger_prefetch()
    }

    /// See [`PrefetchController::needs_resize`].
    pub fn should_resubscribe(&self) -> bool {
        self.prefetch_controller.borrow().needs_resize()
    }

    /// Waits for an event, and meanwhile sends acks when they are due. It is cancellation-safe.
    ///
    /// If `should_read` is false, it reads nothing and returns only when the channel fails.
    pub async fn receive_event(&mut self, should_read: bool) -> Result<Event> {
        loop {
            self.replace_subscription_if_skipped();
            let next_ack_at = self.next_ack_at;
            let ack_timer =
                async { tokio::time::sleep_until(next_ack_at.unwrap_or_else(Instant::now)).await };
            let next_event = async {
                if should_read {
                    self.channel.receive_event().await
                } else {
                    Err(self.channel.wait_for_failure().await)
                }
            };
            let event = tokio::select! {
                biased;
                () = ack_timer, if next_ack_at.is_some() => None,
                result = next_event => Some(result),
            };
            let event = event
                .transpose()
                .with_context(|| format!("cannot consume from queue {}", self.queue))?;
            if let Some(Event::Delivered { message, .. }) = &event {
                self.ack_tracker.record_delivery();
                if message.body.len() <= self.max_body_size {
                    self.prefetch_controller
                        .borrow_mut()
                        .record_delivery(message.body.len() + message.properties.encoded_len());
                }
            }
            match event {
                Some(Event::CancelOk) if self.outstanding_cancel_count > 0 => {
                    self.outstanding_cancel_count -= 1
                }
                Some(event) => return Ok(event),
                None => self.send_acks(),
            }
        }
    }

    /// Schedules the ack of a delivery.
    pub fn mark_processed(&mut self, delivery_tag: u64) {
        self.ack_tracker.mark_processed(delivery_tag);
        self.start_ack_timer();
    }

    fn start_ack_timer(&mut self) {
        if self.is_ack_timer_enabled {
            self.next_ack_at
                .get_or_insert_with(|| Instant::now() + ACK_INTERVAL);
        }
    }

    /// Rejects a delivery without requeueing it, so the broker dead-letters it.
    pub fn reject_delivery(&mut self, delivery_tag: u64) {
        self.ack_tracker.exclude_delivery(delivery_tag);
        self.send_request(&ChannelRequest::Reject { delivery_tag });
    }

    /// Leaves a delivery unacknowledged until the channel closes, without blocking others.
    pub fn leave_unacknowledged(&mut self, delivery_tag: u64) {
        self.ack_tracker.exclude_delivery(delivery_tag);
        self.has_skipped_deliveries = true;
        self.skipped_count += 1;
        self.start_ack_timer();
    }

    /// A prefetch count applies to one subscription, so the subscription is replaced when skipped
    /// deliveries use half of it.
    fn replace_subscription_if_skipped(&mut self) {
        let is_half_skipped =
            self.skipped_count > 0 && self.skipped_count >= self.get_prefetch() / 2;
        if is_half_skipped && !self.is_cancelled && self.is_prefetch_exhausted() {
            self.replace_subscription();
        }
    }

    /// Raises the prefetch count if recent message sizes allow it, without requeueing any message.
    /// It replaces the subscription, so do not use it on a queue with a single active consumer.
    pub fn raise_prefetch_if_exhausted(&mut self) {
        if !self.needs_larger_prefetch() || !self.is_prefetch_exhausted() {
            return;
        }
        let prefetch_count = self
            .prefetch_controller
            .borrow_mut()
            .select_prefetch(u32::MAX);
        self.send_request(&ChannelRequest::Qos { prefetch_count });
        self.replace_subscription();
    }

    /// True if the broker cannot send the current subscription another delivery.
    pub fn is_prefetch_exhausted(&self) -> bool {
        let has_deliveries_from_previous_subscription =
            self.get_last_settled_tag() < self.last_tag_before_subscription;
        !has_deliveries_from_previous_subscription
            && self.get_unacknowledged_count() + self.skipped_count >= self.get_prefetch()
    }

    /// Call it only while the prefetch is exhausted. The broker requeues a delivery that is in
    /// transit when its subscription is cancelled, and later messages would overtake it.
    fn replace_subscription(&mut self) {
        self.send_request(&ChannelRequest::Cancel {
            consumer_tag: &self.get_consumer_tag(),
        });
        self.outstanding_cancel_count += 1;
        self.last_tag_before_subscription = self.ack_tracker.last_delivered_tag();
        self.subscription_number += 1;
        self.skipped_count = 0;
        self.send_request(&ChannelRequest::Consume {
            queue: self.queue,
            consumer_tag: &self.get_consumer_tag(),
        });
    }

    /// Acknowledges the processed deliveries that precede the oldest one in progress. Later ones
    /// are acknowledged individually if that delivery has stalled, or if any is skipped.
    pub fn send_acks(&mut self) {
        let now = Instant::now();
        // An ack with `multiple` would include the skipped deliveries.
        let mut individual_tags = if self.has_skipped_deliveries {
            self.ack_tracker.take_processed_tags()
        } else {
            Vec::new()
        };
        if let Some(delivery_tag) = self.ack_tracker.take_cumulative_ack() {
            self.send_request(&ChannelRequest::Ack {
                delivery_tag,
                multiple: true,
            });
        }
        if now >= self.next_stall_check_at {
            self.next_stall_check_at = now + STALL_CHECK_INTERVAL;
            individual_tags.extend(self.ack_tracker.take_out_of_order_acks());
        }
        for delivery_tag in individual_tags {
            self.send_request(&ChannelRequest::Ack {
                delivery_tag,
                multiple: false,
            });
        }
        self.next_ack_at = (self.is_ack_timer_enabled && !self.ack_tracker.is_empty())
            .then_some(now + ACK_INTERVAL);
    }

    fn get_consumer_tag(&self) -> String {
        format_consumer_tag(self.subscription_number)
    }

    /// Sends the unsent acks and closes the channel. The broker requeues the other deliveries in
    /// their original order.
    pub async fn close(mut self) -> Result<()> {
        self.send_acks();
        self.channel.close().await
    }

    fn send_request(&self, request: &ChannelRequest) {
        self.channel.send_request(request);
    }
}
