//! Reads a whole queue, and removes only selected messages.
//!
//! The other messages stay unacknowledged, so the broker requeues them however the process ends.
//! Each batch with such messages keeps its own channel, because the broker searches a channel's
//! deliveries for each ack, and requeues them in order only when the channel closes.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    connection::{BrokerAddress, Connection, QueueCounts, RequestChannel},
    event::Event,
    request::{ChannelRequest, format_consumer_tag},
    sender::{DEFAULT_CHANNEL, FrameSender},
};
use crate::amqp::Message;

const MAX_BATCH_SIZE: usize = 1000;
/// The batch size adapts to this size in bytes. A batch ends early at twice this size.
const TARGET_BATCH_BYTES: usize = 4 << 20;
/// The batch size while the message sizes are unknown.
const INITIAL_BATCH_SIZE: usize = 16;
/// After this long without a delivery, check whether another client has emptied the queue.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for requeued messages to appear in the queue's message count.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Delivery {
    pub handle: DeliveryHandle,
    pub message: Message,
}

/// Identifies a delivery to [`Acknowledger::settle_deliveries`].
#[derive(Clone, Copy)]
pub struct DeliveryHandle {
    channel: u16,
    delivery_tag: u64,
}

#[derive(Clone, Default)]
struct ChannelState {
    /// The number of the latest subscription on this channel.
    subscription_number: u32,
    unacknowledged_count: u32,
    /// Every tag up to and including this one is acknowledged.
    acknowledged_through_tag: u64,
    /// The first delivery that is to stay in the queue.
    first_skipped_tag: Option<u64>,
}

/// Reads the messages that a queue has when it is opened, in batches.
pub struct QueueBrowser {
    connection: Connection,
    queue: String,
    acknowledger: Acknowledger,
    /// The number of ready messages at the start. At most this many are read.
    pub initial_message_count: u32,
    /// The number of other consumers at the start. Messages delivered to them are not seen.
    pub consumer_count: u32,
    unread_count: usize,
    subscription_number: u32,
    /// The channel of the current subscription.
    channel: u16,
    /// The number of deliveries that are still expected from the current subscription.
    expected_delivery_count: usize,
    batch_size: usize,
}

/// Removes messages from the queue. It can be used while the next batch is being read.
#[derive(Clone)]
pub struct Acknowledger {
    sender: FrameSender,
    /// The state of channel `n` is at index `n - 1`.
    channels: Rc<RefCell<Vec<ChannelState>>>,
}

impl Acknowledger {
    /// Acknowledges each delivery that is paired with true, and leaves the others to be requeued.
    /// `decisions` must be in delivery order.
    pub fn settle_deliveries(&self, decisions: impl IntoIterator<Item = (DeliveryHandle, bool)>) {
        let mut channels = self.channels.borrow_mut();
        let mut unsent_cumulative_ack = None::<DeliveryHandle>;
        let send_ack = |handle: DeliveryHandle, multiple| {
            let DeliveryHandle {
                channel,
                delivery_tag,
            } = handle;
            self.sender.send_on_channel(
                channel,
                &ChannelRequest::Ack {
                    delivery_tag,
                    multiple,
                },
            )
        };
        let send_individual_ack = |handle| send_ack(handle, false);
        let send_cumulative_ack = |handle| send_ack(handle, true);
        for (handle, should_remove) in decisions {
            let state = &mut channels[usize::from(handle.channel) - 1];
            if !should_remove {
                state.first_skipped_tag.get_or_insert(handle.delivery_tag);
                continue;
            }
            state.unacknowledged_count -= 1;
            if handle.delivery_tag != state.acknowledged_through_tag + 1 {
                send_individual_ack(handle);
                continue;
            }
            state.acknowledged_through_tag += 1;
            if let Some(previous) = unsent_cumulative_ack
                && previous.channel != handle.channel
            {
                send_cumulative_ack(previous);
            }
            unsent_cumulative_ack = Some(handle);
        }
        if let Some(handle) = unsent_cumulative_ack {
            send_cumulative_ack(handle);
        }
    }
}

impl QueueBrowser {
    /// Connects, and counts the messages and consumers of `queue`.
    pub async fn open(address: &BrokerAddress, queue: &str) -> Result<Self> {
        let mut connection = Connection::open(address, "command line").await?;
        let QueueCounts {
            ready_count: message_count,
            consumer_count,
        } = fetch_verified_counts(&mut connection, queue).await?;
        // Channel 1 is reserved for counting. A nonzero count keeps subscriptions from reusing it.
        let reserved_channel = ChannelState {
            unacknowledged_count: 1,
            ..ChannelState::default()
        };
        let channels = Rc::new(RefCell::new(vec![reserved_channel]));
        let acknowledger = Acknowledger {
            sender: connection.sender().clone(),
            channels,
        };
        Ok(Self {
            connection,
            queue: queue.into(),
            acknowledger,
            initial_message_count: message_count,
            consumer_count,
            unread_count: message_count as usize,
            subscription_number: 0,
            channel: DEFAULT_CHANNEL,
            expected_delivery_count: 0,
            batch_size: INITIAL_BATCH_SIZE,
        })
    }

    pub fn acknowledger(&self) -> Acknowledger {
        self.acknowledger.clone()
    }

    /// Returns the next messages, at most `max_count` of them. An empty batch marks the end.
    pub async fn read_batch(&mut self, max_count: usize) -> Result<Vec<Delivery>> {
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        let mut has_received_get_empty = false;
        while self.unread_count > 0
            && batch.len() < max_count
            && batch_bytes < 2 * TARGET_BATCH_BYTES
            && (self.expected_delivery_count > 0 || batch.is_empty())
        {
            if self.expected_delivery_count == 0 {
                self.subscribe(max_count)?;
            }
            let Ok(event) =
                tokio::time::timeout(IDLE_TIMEOUT, self.connection.receive_event()).await
            else {
                self.send_request(&ChannelRequest::Get { queue: &self.queue });
                continue;
            };
            match event? {
                Event::Delivered {
                    channel,
                    delivery_tag,
                    message,
                } => {
                    batch_bytes += estimate_memory_size(&message);
                    batch.push(Delivery {
                        handle: DeliveryHandle {
                            channel,
                            delivery_tag,
                        },
                        message,
                    });
                    self.record_delivery(channel);
                    has_received_get_empty = false;
                }
                // Two empty replies are required, because deliveries may still be in transit.
                Event::GetEmpty if has_received_get_empty => self.unread_count = 0,
                Event::GetEmpty => has_received_get_empty = true,
                _ => {}
            }
        }
        self.batch_size =
            (TARGET_BATCH_BYTES * batch.len() / batch_bytes.max(1)).clamp(1, MAX_BATCH_SIZE);
        Ok(batch)
    }

    fn record_delivery(&mut self, channel: u16) {
        self.acknowledger.channels.borrow_mut()[usize::from(channel) - 1].unacknowledged_count += 1;
        self.unread_count -= 1;
        self.expected_delivery_count -= 1;
        if self.expected_delivery_count == 0 {
            self.cancel_subscription();
        }
    }

    /// Subscribes for one batch, on a channel that has no unacknowledged deliveries.
    fn subscribe(&mut self, max_count: usize) -> Result<()> {
        let mut channels = self.acknowledger.channels.borrow_mut();
        let index = channels
            .iter()
            .rposition(|state| state.unacknowledged_count == 0)
            .unwrap_or(channels.len());
        let channel_max = self.connection.channel_max;
        ensure!(
            index < channel_max.into(),
            "cannot skip more messages in one run, because the broker's channel_max is \
             {channel_max}"
        );
        self.channel = index as u16 + 1;
        self.subscription_number += 1;
        if index == channels.len() {
            channels.push(ChannelState::default());
            self.send_request(&ChannelRequest::OpenChannel);
        }
        channels[index].subscription_number = self.subscription_number;
        self.expected_delivery_count = self.batch_size.min(self.unread_count).min(max_count);
        self.send_request(&ChannelRequest::Qos {
            prefetch_count: self.expected_delivery_count as u16,
        });
        let consumer_tag = &format_consumer_tag(self.subscription_number);
        self.send_request(&ChannelRequest::Consume {
            queue: &self.queue,
            consumer_tag,
        });
        Ok(())
    }

    fn cancel_subscription(&self) {
        self.send_request(&ChannelRequest::Cancel {
            consumer_tag: &format_consumer_tag(self.subscription_number),
        });
    }

    /// Sends `request` on the channel of the current subscription.
    fn send_request(&self, request: &ChannelRequest) {
        self.connection
            .sender()
            .send_on_channel(self.channel, request);
    }

    /// Returns the number of ready messages, which excludes this browser's unacknowledged ones.
    pub async fn fetch_ready_count(&mut self) -> Result<u32> {
        self.connection
            .send_request(&ChannelRequest::DeclareQueuePassive { queue: &self.queue });
        loop {
            if let Event::QueueDeclareOk { message_count, .. } =
                self.connection.receive_event().await?
            {
                return Ok(message_count);
            }
        }
    }

    /// Requeues the unacknowledged messages in their original order, and closes the connection.
    pub async fn close(mut self) -> Result<()> {
        if self.expected_delivery_count > 0 {
            self.cancel_subscription();
        }
        let mut channels = Vec::from_iter((1..).zip(self.acknowledger.channels.take()));
        channels.retain(|(channel, state)| {
            *channel != DEFAULT_CHANNEL && state.unacknowledged_count > 0
        });
        channels.sort_by_key(|(_, state)| state.subscription_number);
        let mut ready_count = Some(self.fetch_ready_count().await?);
        for (channel, state) in channels {
            let mut remaining_count = state.unacknowledged_count;
            // A busy channel buffers its acks in the broker, and drops them if it closes. When one
            // requeue has taken effect, so have the acks before it.
            if let Some(delivery_tag) = state.first_skipped_tag {
                self.connection
                    .sender()
                    .send_on_channel(channel, &ChannelRequest::Requeue { delivery_tag });
                ready_count = self.wait_for_requeue(ready_count, 1).await?;
                remaining_count -= 1;
            }
            self.connection
                .sender()
                .send_on_channel(channel, &ChannelRequest::CloseChannel);
            ready_count = self.wait_for_requeue(ready_count, remaining_count).await?;
        }
        self.connection.close().await
    }

    /// Waits until the ready count has risen from `previous_count` by `requeued_count`, and returns
    /// it.
    ///
    /// Returns `None` after `REQUEUE_TIMEOUT`, as when another client consumes the queue. It does
    /// not wait if `previous_count` is `None`.
    async fn wait_for_requeue(
        &mut self,
        previous_count: Option<u32>,
        requeued_count: u32,
    ) -> Result<Option<u32>> {
        let Some(previous_count) = previous_count else {
            return Ok(None);
        };
        let deadline = Instant::now() + REQUEUE_TIMEOUT;
        while Instant::now() < deadline {
            let ready_count = self.fetch_ready_count().await?;
            if ready_count >= previous_count + requeued_count {
                return Ok(Some(ready_count));
            }
        }
        Ok(None)
    }
}

/// A passive declare can wrongly report 0 messages, so that result is verified with `basic.get`.
async fn fetch_verified_counts(connection: &mut Connection, queue: &str) -> Result<QueueCounts> {
    loop {
        let counts = connection.fetch_queue_counts(queue).await?;
        if counts.ready_count > 0 || !connection.get_and_requeue_message(queue).await? {
            return Ok(counts);
        }
    }
}

fn estimate_memory_size(message: &Message) -> usize {
    let Message {
        body, properties, ..
    } = message;
    body.len() + properties.encoded_len() + size_of_val(properties.headers.0.as_slice())
}
