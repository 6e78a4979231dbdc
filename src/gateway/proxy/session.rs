//! The state that the two halves of a connection share.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use tokio::sync::watch;

use super::close_reason::CloseReason;
use crate::gateway::vhost::GatewayVhost;

/// The consumer tag of a *barrier*: a `basic.cancel` that the gateway inserts. The broker answers
/// it with the same tag once it has handled the channel's earlier frames.
pub const BARRIER_TAG: &[u8] = b"dormouse.gateway-barrier";
/// No client can create an exchange with this name. The gateway closes a channel by declaring it
/// passively, so that the broker's state of the channel matches the client's.
pub const REFUSAL_EXCHANGE: &str = "amq.dormouse-refusal";

#[derive(Default)]
pub struct Session {
    /// Set once the broker has admitted the client to a vhost that the gateway serves.
    pub vhost: OnceLock<Arc<GatewayVhost>>,
    state: watch::Sender<SessionState>,
}

#[derive(Default)]
pub struct SessionState {
    /// True once the broker has sent `connection.open-ok`.
    pub is_open: bool,
    /// True once the broker has sent `connection.close`.
    pub is_closed_by_broker: bool,
    /// True once the client has subscribed with automatic acknowledgement.
    pub has_auto_ack_consumer: bool,
    /// True once the gateway is stopping, and closes the broker's side before the client's.
    pub is_closing_broker_first: bool,
    /// Set once the gateway itself closes the client's connection.
    pub close_request: Option<CloseReason>,
    /// By number, from `channel.open` until `channel.close-ok`.
    pub channels: BTreeMap<u16, ChannelState>,
}

#[derive(Default)]
pub struct ChannelState {
    /// True if the gateway has opened it. The client sees none of its frames.
    pub is_private: bool,
    /// Set once either side has sent `channel.close`.
    pub close_reason: Option<CloseReason>,
    pub is_barrier_pending: bool,
    /// The number of `queue.unbind` requests that the gateway has inserted, and that the broker has
    /// not answered. That method has no `nowait` flag.
    pub inserted_unbind_count: usize,
    /// The error that replaces the broker's about [`REFUSAL_EXCHANGE`], and the class and method ID
    /// of the refused request.
    pub refusal: Option<(CloseReason, (u16, u16))>,
    /// The last delayed exchange whose name was translated on this channel.
    pub rewritten_exchange_name: Option<String>,
}

impl Session {
    pub fn read_state<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        read(&self.state.borrow())
    }

    pub fn update_state(&self, update: impl FnOnce(&mut SessionState)) {
        self.state.send_modify(update);
    }

    /// Returns `None` if `channel` is not open.
    pub fn update_channel<T>(
        &self,
        channel: u16,
        update: impl FnOnce(&mut ChannelState) -> T,
    ) -> Option<T> {
        let mut output = None;
        self.update_state(|state| output = state.channels.get_mut(&channel).map(update));
        output
    }

    /// Records that a request for `exchange_name` is sent to another exchange on `channel`.
    pub fn record_exchange_rewrite(&self, channel: u16, exchange_name: &str) {
        // Nothing waits for this change, so nothing is woken.
        self.state.send_if_modified(|state| {
            if let Some(channel_state) = state.channels.get_mut(&channel) {
                exchange_name.clone_into(
                    channel_state
                        .rewritten_exchange_name
                        .get_or_insert_default(),
                );
            }
            false
        });
    }

    /// Forgets `channel`, and returns its last state.
    pub fn remove_channel(&self, channel: u16) -> Option<ChannelState> {
        let mut removed = None;
        self.update_state(|state| removed = state.channels.remove(&channel));
        removed
    }

    pub async fn wait_for_state(&self, condition: impl FnMut(&SessionState) -> bool) {
        // It cannot fail, because `self` holds the sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    /// Begins to close the connection, because the gateway is stopping.
    ///
    /// Frames that travel towards the side that is closed first are discarded. That is normally the
    /// client, whose deliveries the broker requeues. But an auto-acknowledged delivery would be
    /// lost.
    pub fn begin_shutdown(&self) {
        if self.read_state(|state| state.has_auto_ack_consumer) {
            self.update_state(|state| state.is_closing_broker_first = true);
        } else {
            self.request_close(CloseReason::new_shutdown());
        }
    }

    /// Makes the downstream half send `connection.close` to the client. Only the first call counts.
    pub fn request_close(&self, refusal: CloseReason) {
        self.update_state(|state| {
            state.close_request.get_or_insert(refusal);
        });
    }
}
