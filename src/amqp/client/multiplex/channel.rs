//! One channel of a shared connection.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    connection::{ConnectionCore, SharedConnection},
    state::{ChannelState, OverflowAction},
};
use crate::amqp::client::{
    connection::{BrokerAddress, REPLY_TIMEOUT},
    event::Event,
    queue_counts::RequestChannel,
    request::ChannelRequest,
    sender::FrameSender,
};

/// Dropping it closes the channel, and the broker requeues its unacknowledged deliveries. The
/// connection is closed with its last channel.
pub struct Channel {
    handle: ChannelHandle,
    /// Notified after each new event and failure.
    changed: Arc<Notify>,
    connection: Arc<SharedConnection>,
}

/// Refers to a [`Channel`] without keeping it open.
#[derive(Clone)]
pub struct ChannelHandle {
    pub(super) core: Arc<ConnectionCore>,
    number: u16,
}

impl ChannelHandle {
    /// Returns the channel's number, and the sender of its connection. Returns `None` once the
    /// channel has been dropped, because a frame for it would then close the connection.
    pub(in crate::amqp::client) fn get_sender(&self) -> Option<(u16, &FrameSender)> {
        let is_open = self.core.lock_state().get_channel(self.number).is_some();
        is_open.then_some((self.number, &self.core.sender))
    }

    /// See [`FrameSender::get_max_properties_size`].
    pub(in crate::amqp::client) fn get_max_properties_size(&self) -> usize {
        self.core.sender.get_max_properties_size()
    }

    /// Prevents new channels from sharing the connection. Returns false if it already has another
    /// channel.
    pub(in crate::amqp::client) fn try_reserve_connection(&self) -> bool {
        self.core.lock_state().try_reserve(Instant::now())
    }

    /// Like [`Self::try_reserve_connection`], and requests isolation if that fails.
    pub fn reserve_or_request_isolation(&self) -> bool {
        self.core.reserve_or_request_isolation(self.number)
    }
}

impl Channel {
    /// Opens a channel on a new connection, which the broker lists as `dormouse {purpose}`.
    pub async fn connect(address: &BrokerAddress, purpose: &str) -> Result<Self> {
        let connection = SharedConnection::open(address, purpose).await?;
        Self::register(connection, CancellationToken::new())
            .wait_until_open()
            .await
    }

    /// Takes a channel number on `connection`, which must accept channels. Call
    /// [`Self::wait_until_open`] next.
    pub(super) fn register(
        connection: Arc<SharedConnection>,
        isolation_token: CancellationToken,
    ) -> Self {
        let core = connection.core.clone();
        let state = ChannelState::new(isolation_token);
        let changed = state.changed.clone();
        let number = core.lock_state().add_channel(state, core.channel_max);
        let channel = Self {
            handle: ChannelHandle { core, number },
            changed,
            connection,
        };
        channel.send_request(&ChannelRequest::OpenChannel);
        channel
    }

    /// Waits for `channel.open-ok`.
    pub(super) async fn wait_until_open(mut self) -> Result<Self> {
        self.wait_for_reply().await?;
        Ok(self)
    }

    pub fn handle(&self) -> &ChannelHandle {
        &self.handle
    }

    /// True while a resource alarm blocks the connection.
    pub fn is_blocked(&self) -> bool {
        self.handle.core.lock_state().is_blocked
    }

    pub fn set_overflow_action(&self, action: OverflowAction) {
        if let Some(channel) = self
            .handle
            .core
            .lock_state()
            .get_channel(self.handle.number)
        {
            channel.overflow_action = action;
        }
    }

    /// Returns the next event, or an error once the channel has failed. It is cancellation-safe.
    pub async fn receive_event(&mut self) -> Result<Event> {
        // A channel with a backlog always has an event, and must still yield to other tasks.
        tokio::task::consume_budget().await;
        loop {
            if let Some(event) = self.try_receive_event() {
                return Ok(event);
            }
            if let Some(error) = self.get_failure() {
                return Err(error);
            }
            self.changed.notified().await;
        }
    }

    fn try_receive_event(&self) -> Option<Event> {
        let ChannelHandle { core, number } = &self.handle;
        let mut state = core.lock_state();
        let was_below_low_watermark = state.get_channel(*number)?.is_below_low_watermark();
        let event = state.pop_event(*number)?;
        if !was_below_low_watermark && state.get_channel(*number)?.is_below_low_watermark() {
            core.low_watermark_reached.notify_one();
        }
        Some(event)
    }

    fn get_failure(&self) -> Option<anyhow::Error> {
        let mut state = self.handle.core.lock_state();
        let channel_failure = state.get_channel(self.handle.number)?.failure.clone();
        let cause = channel_failure.or_else(|| state.failure.clone())?;
        Some(anyhow!(cause))
    }

    /// Completes when the channel has failed, without reading its events.
    pub async fn wait_for_failure(&mut self) -> anyhow::Error {
        loop {
            if let Some(error) = self.get_failure() {
                return error;
            }
            self.changed.notified().await;
        }
    }

    async fn wait_for_reply(&mut self) -> Result<Event> {
        self.set_awaiting_reply(true);
        let receive_reply = async {
            loop {
                match self.receive_event().await? {
                    Event::Blocked(_) => {}
                    reply => return Ok(reply),
                }
            }
        };
        let reply = tokio::time::timeout(REPLY_TIMEOUT, receive_reply).await;
        self.set_awaiting_reply(false);
        reply.with_context(|| format!("the broker did not reply within {REPLY_TIMEOUT:?}"))?
    }

    fn set_awaiting_reply(&self, is_awaiting_reply: bool) {
        if let Some(channel) = self
            .handle
            .core
            .lock_state()
            .get_channel(self.handle.number)
        {
            channel.is_awaiting_reply = is_awaiting_reply;
        }
    }

    /// Closes the channel, and the connection if it has no other. It returns when the broker has
    /// processed every earlier frame.
    pub async fn close(self) -> Result<()> {
        if let Some(error) = self.get_failure() {
            return Err(error);
        }
        let connection = self.connection.clone();
        let number = self.handle.number;
        drop(self);
        connection
            .core
            .wait_for_close(|state| !state.closing_channels.contains(&number))
            .await?;
        match Arc::into_inner(connection) {
            Some(unused_connection) => unused_connection.close().await,
            None => Ok(()),
        }
    }
}

impl RequestChannel for Channel {
    fn send_request(&self, request: &ChannelRequest) {
        let ChannelHandle { core, number } = &self.handle;
        core.sender.send_on_channel(*number, request);
    }

    async fn send_and_receive_reply(&mut self, request: &ChannelRequest<'_>) -> Result<Event> {
        self.send_request(request);
        self.wait_for_reply().await
    }

    fn get_min_round_trip_time(&self) -> Duration {
        self.handle.core.min_round_trip_time
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let ChannelHandle { core, number } = &self.handle;
        let mut state = core.lock_state();
        let is_closed_by_broker = state
            .remove_channel(*number)
            .is_some_and(|channel| channel.is_closed_by_broker);
        if is_closed_by_broker {
            self.send_request(&ChannelRequest::CloseChannelOk);
        } else {
            state.closing_channels.push(*number);
            self.send_request(&ChannelRequest::CloseChannel);
        }
        core.low_watermark_reached.notify_one();
    }
}
