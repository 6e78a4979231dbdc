//! Publishes with `mandatory` and publisher confirms.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    connection::BrokerAddress,
    event::Event,
    multiplex::{Channel, ChannelHandle},
    queue_counts::RequestChannel,
    request::ChannelRequest,
};
use crate::amqp::{
    Message,
    codec::table::{Field, FieldTable},
};

/// Correlates a `basic.return` with its publish, because a return has no delivery tag.
pub const ID_HEADER: &str = "x-dormouse-id";

/// On a shared connection, no message is sent this far after the oldest unconfirmed one. The broker
/// stops reading the whole connection when a channel is over 200 messages ahead of a slow queue.
const WINDOW_MESSAGE_COUNT: u64 = 192;
/// On a shared connection, no message is sent while the unconfirmed bodies exceed this size.
const WINDOW_BYTES: usize = 1 << 20;
/// With more messages waiting for the window, the channel requests a connection of its own.
const MAX_QUEUED_MESSAGE_COUNT: usize = 1024;

/// The broker's response to a publish.
#[derive(Debug)]
pub enum PublishOutcome {
    /// Every queue that the message was routed to has accepted it.
    Routed,
    /// The message matched no queue. It holds the headers of the returned message.
    Returned(FieldTable),
    /// A queue was full or failed.
    Nacked,
}

struct UnconfirmedPublish {
    /// The value of [`ID_HEADER`], not the `message_id` property. Empty if the header is absent.
    message_id: Bytes,
    body_bytes: usize,
    /// Set if the broker has returned the message.
    returned_headers: Option<FieldTable>,
    outcome_sender: oneshot::Sender<PublishOutcome>,
}

/// A message that waits for space in the window of unconfirmed publishes, which
/// `WINDOW_MESSAGE_COUNT` and `WINDOW_BYTES` limit.
struct QueuedPublish {
    exchange: String,
    message: Message,
}

/// Publishes on a channel in confirm mode.
pub struct Publisher {
    channel: ChannelHandle,
    /// The delivery tag of the latest publish, whether it is sent or still in `queued_publishes`.
    last_tag: Cell<u64>,
    /// The delivery tag of the latest publish that was passed to the connection.
    last_sent_tag: Cell<u64>,
    /// The total body size of the messages that are sent and not confirmed.
    unconfirmed_bytes: Cell<usize>,
    /// The messages after `last_sent_tag`, in order.
    queued_publishes: RefCell<VecDeque<QueuedPublish>>,
    unconfirmed_by_tag: RefCell<BTreeMap<u64, UnconfirmedPublish>>,
    /// The message ID and the tag of each unconfirmed publish.
    message_id_index: RefCell<BTreeSet<(Bytes, u64)>>,
    /// When the wait for the next confirm started. It is `None` while the connection is blocked.
    wait_started_at: Cell<Option<Instant>>,
}

impl Publisher {
    /// Opens a channel on a new connection. The caller must pass the channel to
    /// [`Self::listen_for_confirms`].
    pub async fn connect(address: &BrokerAddress, purpose: &str) -> Result<(Self, Channel)> {
        let mut channel = Channel::connect(address, purpose).await?;
        Ok((Self::enable_confirms(&mut channel).await?, channel))
    }

    /// Returns the publisher for `channel`, which the caller must pass to
    /// [`Self::listen_for_confirms`].
    pub async fn enable_confirms(channel: &mut Channel) -> Result<Self> {
        channel
            .send_and_receive_reply(&ChannelRequest::ConfirmSelect)
            .await?;
        Ok(Self {
            channel: channel.handle().clone(),
            last_tag: Cell::new(0),
            last_sent_tag: Cell::new(0),
            unconfirmed_bytes: Cell::new(0),
            queued_publishes: RefCell::default(),
            unconfirmed_by_tag: RefCell::default(),
            message_id_index: RefCell::default(),
            wait_started_at: Cell::new(Some(Instant::now())),
        })
    }

    /// Returns the largest encoded size of the properties that the broker accepts.
    pub fn get_max_properties_size(&self) -> usize {
        self.channel.get_max_properties_size()
    }

    /// Publishes `message` in the order of the calls, even if the returned future is not polled.
    pub fn publish_message(
        &self,
        exchange: &str,
        message: &Message,
    ) -> impl Future<Output = Result<PublishOutcome>> + use<> {
        let (outcome_sender, outcome_receiver) = oneshot::channel();
        let message_id = get_message_id(&message.properties.headers);
        if self.unconfirmed_by_tag.borrow().is_empty() {
            self.restart_wait_timer();
        }
        let tag = self.last_tag.get() + 1;
        self.last_tag.set(tag);
        self.message_id_index
            .borrow_mut()
            .insert((message_id.clone(), tag));
        let publish = UnconfirmedPublish {
            message_id,
            body_bytes: message.body.len(),
            returned_headers: None,
            outcome_sender,
        };
        self.unconfirmed_by_tag.borrow_mut().insert(tag, publish);
        if self.queued_publishes.borrow().is_empty() && self.can_send_message() {
            self.send_message(exchange, message);
        } else {
            self.queued_publishes.borrow_mut().push_back(QueuedPublish {
                exchange: exchange.into(),
                message: message.clone(),
            });
            if self.queued_publishes.borrow().len() > MAX_QUEUED_MESSAGE_COUNT {
                self.channel.reserve_or_request_isolation();
            }
        }
        async {
            outcome_receiver
                .await
                .context("the publisher was dropped before the confirm arrived")
        }
    }

    /// True if the window has space, or if this channel can reserve the connection.
    fn can_send_message(&self) -> bool {
        let oldest_tag = self.unconfirmed_by_tag.borrow().keys().next().copied();
        let is_within_window = self.unconfirmed_bytes.get() < WINDOW_BYTES
            && oldest_tag.is_none_or(|tag| self.last_sent_tag.get() < tag + WINDOW_MESSAGE_COUNT);
        is_within_window || self.channel.try_reserve_connection()
    }

    fn send_message(&self, exchange: &str, message: &Message) {
        self.last_sent_tag.update(|tag| tag + 1);
        self.unconfirmed_bytes
            .update(|bytes| bytes + message.body.len());
        if let Some((channel_number, sender)) = self.channel.get_sender() {
            sender.publish_message(channel_number, exchange, message);
        }
    }

    fn send_queued_messages(&self) {
        let mut queued_publishes = self.queued_publishes.borrow_mut();
        while let Some(queued) = queued_publishes.pop_front_if(|_| self.can_send_message()) {
            self.send_message(&queued.exchange, &queued.message);
        }
    }

    /// Returns how long publishes have been outstanding without any confirm. It is zero if none is
    /// outstanding, or if the connection is blocked.
    pub fn get_confirm_wait_time(&self) -> Duration {
        match self.wait_started_at.get() {
            Some(started_at) if !self.unconfirmed_by_tag.borrow().is_empty() => {
                started_at.elapsed()
            }
            _ => Duration::ZERO,
        }
    }

    fn restart_wait_timer(&self) {
        self.wait_started_at
            .update(|started_at| started_at.map(|_| Instant::now()));
    }

    /// Completes the futures of [`Self::publish_message`] until `channel` fails.
    ///
    /// `on_blocked` receives true when a resource alarm blocks the connection, and false
    /// afterwards.
    pub async fn listen_for_confirms(
        &self,
        channel: &mut Channel,
        on_blocked: impl Fn(bool),
    ) -> anyhow::Error {
        let set_blocked = |is_blocked: bool| {
            self.wait_started_at.set((!is_blocked).then(Instant::now));
            on_blocked(is_blocked);
        };
        if channel.is_blocked() {
            set_blocked(true);
        }
        loop {
            match channel.receive_event().await {
                Ok(Event::Confirmed {
                    delivery_tag,
                    multiple,
                    is_ack,
                }) => {
                    let first_tag = if multiple { 0 } else { delivery_tag };
                    self.handle_confirm(first_tag..=delivery_tag, is_ack);
                    self.send_queued_messages();
                }
                Ok(Event::Returned(message)) => self.handle_return(message.properties.headers),
                Ok(Event::Blocked(is_blocked)) => set_blocked(is_blocked),
                Ok(_) => {}
                Err(error) => return error.context("cannot publish"),
            }
        }
    }

    fn handle_confirm(&self, tags: RangeInclusive<u64>, is_ack: bool) {
        self.restart_wait_timer();
        for (tag, publish) in self
            .unconfirmed_by_tag
            .borrow_mut()
            .extract_if(tags, |_, _| true)
        {
            self.message_id_index
                .borrow_mut()
                .remove(&(publish.message_id, tag));
            self.unconfirmed_bytes
                .update(|bytes| bytes - publish.body_bytes);
            let outcome = if is_ack {
                publish
                    .returned_headers
                    .map_or(PublishOutcome::Routed, PublishOutcome::Returned)
            } else {
                PublishOutcome::Nacked
            };
            let _ = publish.outcome_sender.send(outcome);
        }
    }

    /// Marks every unconfirmed publish with the message ID in `headers` as returned.
    ///
    /// Two publishes share an ID only if one message replaced the other. Marking both can add a
    /// duplicate to the DLQ, whereas choosing one could lose a message.
    fn handle_return(&self, headers: FieldTable) {
        let message_id = get_message_id(&headers);
        let index_range = (message_id.clone(), 0)..=(message_id, self.last_sent_tag.get());
        for (_, tag) in self.message_id_index.borrow().range(index_range) {
            if let Some(publish) = self.unconfirmed_by_tag.borrow_mut().get_mut(tag) {
                publish.returned_headers = Some(headers.clone());
            }
        }
    }
}

fn get_message_id(headers: &FieldTable) -> Bytes {
    headers
        .get(ID_HEADER)
        .and_then(Field::as_text)
        .cloned()
        .unwrap_or_default()
}
