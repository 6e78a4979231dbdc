//! The channels of one connection, with the events that they have not read yet. It does no I/O.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::amqp::client::event::Event;

/// How long a connection stays reserved after its channel last needed that.
pub const RESERVATION_DURATION: Duration = Duration::from_secs(60);
/// A channel is congested while its unread deliveries exceed this size.
const MAX_CHANNEL_BUFFER_BYTES: usize = 256 << 10;
/// Above this total, a congested channel that cannot be isolated yet is stopped in the way that its
/// [`OverflowAction`] selects.
const MAX_CONNECTION_BUFFER_BYTES: usize = 12 << 20;

/// What happens to a channel that fills the buffer of a shared connection.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OverflowAction {
    /// It loses all further deliveries. They are never acknowledged, so the broker requeues them
    /// when the channel closes.
    #[default]
    Discard,
    /// The whole connection waits for it. This is for a consumer that must see every delivery.
    Wait,
}

/// What the reader must do after it has queued an event.
#[derive(Debug, PartialEq)]
pub enum Congestion {
    None,
    /// Reserve the connection for the channel, or request its isolation, unless it reads soon.
    Started,
    /// Stop reading until the channel has read its deliveries.
    Overflowing,
}

/// The state that a connection's reader shares with its channels.
#[derive(Default)]
pub struct ConnectionState {
    open_channels: HashMap<u16, ChannelState>,
    /// The channels whose `channel.close-ok` is outstanding. Their numbers cannot be reused yet.
    pub closing_channels: Vec<u16>,
    last_channel_number: u16,
    buffered_bytes: usize,
    /// Why the connection cannot be used any more.
    pub failure: Option<String>,
    /// True during a resource alarm, when the broker does not read from the connection.
    pub is_blocked: bool,
    /// True while the reader waits for a channel to read its deliveries.
    pub is_paused: bool,
    /// Until this time, the connection accepts no new channel.
    pub reserved_until: Option<Instant>,
}

/// The state of one open channel.
#[derive(Default)]
pub struct ChannelState {
    events: VecDeque<Event>,
    buffered_bytes: usize,
    /// True once [`OverflowAction::Discard`] has taken effect.
    is_discarding: bool,
    pub overflow_action: OverflowAction,
    /// Why the broker has ended the channel or its subscription.
    pub failure: Option<String>,
    /// True if the broker has sent `channel.close`, and awaits `channel.close-ok`.
    pub is_closed_by_broker: bool,
    /// True while a synchronous request awaits its reply.
    pub is_awaiting_reply: bool,
    /// Notified after each new event and failure.
    pub changed: Arc<Notify>,
    /// Cancelled to request that the channel be replaced with one on a reserved connection.
    pub isolation_token: CancellationToken,
}

impl ChannelState {
    pub fn new(isolation_token: CancellationToken) -> Self {
        Self {
            isolation_token,
            ..Self::default()
        }
    }

    /// True if the reader need not wait for this channel any longer.
    pub fn is_below_low_watermark(&self) -> bool {
        self.buffered_bytes <= MAX_CHANNEL_BUFFER_BYTES / 2
    }
}

impl ConnectionState {
    /// True if a new channel may share the connection at `now`.
    pub fn accepts_channels(&self, channel_max: u16, now: Instant) -> bool {
        let is_reserved = self.reserved_until.is_some_and(|until| now < until);
        let channel_count = self.open_channels.len() + self.closing_channels.len();
        self.failure.is_none()
            && !self.is_blocked
            && !self.is_paused
            && !is_reserved
            && channel_count < channel_max.into()
    }

    pub fn get_channel_count(&self) -> usize {
        self.open_channels.len()
    }

    /// A closing channel counts too, because it waits for the broker's reply.
    fn is_unshared(&self) -> bool {
        self.open_channels.len() <= 1 && self.closing_channels.is_empty()
    }

    /// Reserves the connection from `now`, unless it has several channels. Returns whether it did.
    pub fn try_reserve(&mut self, now: Instant) -> bool {
        let is_unshared = self.is_unshared();
        if is_unshared {
            self.reserved_until = Some(now + RESERVATION_DURATION);
        }
        is_unshared
    }

    /// Registers `channel`, and returns its number. A number up to `channel_max` must be unused.
    pub fn add_channel(&mut self, channel: ChannelState, channel_max: u16) -> u16 {
        loop {
            let number = self.last_channel_number % channel_max + 1;
            self.last_channel_number = number;
            if !self.open_channels.contains_key(&number) && !self.closing_channels.contains(&number)
            {
                self.open_channels.insert(number, channel);
                return number;
            }
        }
    }

    /// Unregisters channel `number`, and drops its unread events.
    pub fn remove_channel(&mut self, number: u16) -> Option<ChannelState> {
        let channel = self.open_channels.remove(&number)?;
        self.buffered_bytes -= channel.buffered_bytes;
        Some(channel)
    }

    pub fn get_channel(&mut self, number: u16) -> Option<&mut ChannelState> {
        self.open_channels.get_mut(&number)
    }

    /// Queues `event` for channel `number`.
    pub fn push_event(&mut self, number: u16, event: Event) -> Congestion {
        let is_unshared = self.is_unshared();
        let Some(channel) = self.open_channels.get_mut(&number) else {
            return Congestion::None;
        };
        let byte_count = estimate_delivery_size(&event);
        // Only the last deliveries are discarded, so a cumulative ack never includes one.
        if channel.is_discarding && byte_count > 0 {
            return Congestion::None;
        }
        channel.events.push_back(event);
        channel.buffered_bytes += byte_count;
        self.buffered_bytes += byte_count;
        channel.changed.notify_one();

        if channel.buffered_bytes <= MAX_CHANNEL_BUFFER_BYTES {
            Congestion::None
        } else if is_unshared || !channel.isolation_token.is_cancelled() {
            Congestion::Started
        } else if self.buffered_bytes <= MAX_CONNECTION_BUFFER_BYTES {
            Congestion::None
        } else if channel.overflow_action == OverflowAction::Wait {
            Congestion::Overflowing
        } else {
            channel.is_discarding = true;
            Congestion::None
        }
    }

    /// Removes the oldest unread event of channel `number`.
    pub fn pop_event(&mut self, number: u16) -> Option<Event> {
        let channel = self.open_channels.get_mut(&number)?;
        let event = channel.events.pop_front()?;
        let byte_count = estimate_delivery_size(&event);
        channel.buffered_bytes -= byte_count;
        self.buffered_bytes -= byte_count;
        Some(event)
    }

    /// Records the start or the end of a resource alarm, and reports it to every channel.
    pub fn set_blocked(&mut self, is_blocked: bool) {
        self.is_blocked = is_blocked;
        for channel in self.open_channels.values_mut() {
            channel.events.push_back(Event::Blocked(is_blocked));
            channel.changed.notify_one();
        }
    }

    /// Fails every channel with `cause`, unless the connection has already failed.
    pub fn record_failure(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        for channel in self.open_channels.values() {
            channel.changed.notify_one();
        }
    }

    /// Requests isolation for each channel that awaits a reply. The broker answers some failed
    /// requests by closing the connection, and does not say which channel made the request.
    pub fn isolate_requesting_channels(&self) {
        self.open_channels
            .values()
            .filter(|channel| channel.is_awaiting_reply)
            .for_each(|channel| channel.isolation_token.cancel());
    }
}

/// Returns the memory that a delivery uses, and 0 for any other event.
fn estimate_delivery_size(event: &Event) -> usize {
    let Event::Delivered { message, .. } = event else {
        return 0;
    };
    size_of::<Event>()
        + message.body.len()
        + message.properties.encoded_len()
        + size_of_val(message.properties.headers.0.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::Message;

    const CHANNEL_MAX: u16 = 3;

    fn build_state(channel_count: usize) -> ConnectionState {
        let mut state = ConnectionState::default();
        for _ in 0..channel_count {
            state.add_channel(ChannelState::default(), CHANNEL_MAX);
        }
        state
    }

    fn build_delivery(delivery_tag: u64) -> Event {
        Event::Delivered {
            channel: 1,
            delivery_tag,
            message: Message {
                body: vec![0; 1 << 20].into(),
                ..Message::default()
            },
        }
    }

    #[test]
    fn only_the_sole_channel_can_reserve_and_the_reservation_expires() {
        let now = Instant::now();
        assert!(!build_state(2).try_reserve(now));

        let mut state = build_state(1);
        assert!(state.try_reserve(now));
        assert!(!state.accepts_channels(CHANNEL_MAX, now));
        assert!(state.accepts_channels(CHANNEL_MAX, now + RESERVATION_DURATION));
    }

    #[test]
    fn number_of_a_closing_channel_is_not_reused() {
        let mut state = build_state(3);
        state.remove_channel(1);
        state.closing_channels.push(1);
        assert!(!state.accepts_channels(CHANNEL_MAX, Instant::now()));

        state.remove_channel(2);
        assert_eq!(state.add_channel(ChannelState::default(), CHANNEL_MAX), 2);
    }

    #[test]
    fn flooded_channel_that_needs_every_delivery_stops_the_reader() {
        let mut state = build_state(2);
        let channel = state.get_channel(1).unwrap();
        channel.overflow_action = OverflowAction::Wait;
        channel.isolation_token.cancel();
        let results = Vec::from_iter((1..=20).map(|tag| state.push_event(1, build_delivery(tag))));
        assert_eq!(results[10..12], [Congestion::None, Congestion::Overflowing]);
        assert_eq!(std::iter::from_fn(|| state.pop_event(1)).count(), 20);
    }

    #[test]
    fn flooded_channel_loses_only_its_last_deliveries_and_keeps_its_replies() {
        let mut state = build_state(2);
        assert_eq!(state.push_event(1, build_delivery(1)), Congestion::Started);
        state.get_channel(1).unwrap().isolation_token.cancel();
        for delivery_tag in 2..=100 {
            assert_eq!(
                state.push_event(1, build_delivery(delivery_tag)),
                Congestion::None
            );
        }
        state.push_event(2, build_delivery(1));
        assert!(state.pop_event(2).is_some());

        let mut tags = Vec::new();
        while let Some(Event::Delivered { delivery_tag, .. }) = state.pop_event(1) {
            tags.push(delivery_tag);
        }
        assert_eq!(tags, Vec::from_iter(1..=12));

        state.push_event(1, build_delivery(101));
        state.push_event(1, Event::CancelOk);
        assert!(matches!(state.pop_event(1), Some(Event::CancelOk)));
    }
}
