//! The gateway's own requests on a client's connection. They run with the client's permissions.
//!
//! The client's later frames wait meanwhile, so its requests keep their order even with `nowait`.

use std::{io, pin::pin, time::Duration};

use futures::FutureExt;

use super::{
    close_reason::{CloseReason, RelayError},
    frame_io::FrameWriter,
    session::{BARRIER_TAG, ChannelState, REFUSAL_EXCHANGE, Session, SessionState},
};
use crate::amqp::codec::{
    frame::{CONTROL_CHANNEL, Frame, FrameType},
    method::{EncodedTable, Method},
};

/// Half of the shortest heartbeat timeout that a client can negotiate.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const REPLY_SUCCESS: u16 = 200;

/// The sending side of a client's connection to the broker.
pub struct BrokerLink<'a> {
    pub session: &'a Session,
    pub writer: FrameWriter,
    /// The highest channel number that the client has negotiated.
    pub channel_max: u16,
}

impl BrokerLink<'_> {
    /// Waits until the broker has handled the frames that were written on `channel`. Returns false
    /// if the channel is closed instead.
    pub async fn wait_for_barrier(&mut self, channel: u16) -> io::Result<bool> {
        let is_open = |state: &SessionState| {
            let channel_state = state.channels.get(&channel);
            !state.is_closed_by_broker
                && state.close_request.is_none()
                && channel_state.is_some_and(|channel_state| channel_state.close_reason.is_none())
        };
        if !self.session.read_state(is_open) {
            return Ok(false);
        }
        self.session
            .update_channel(channel, |state| state.is_barrier_pending = true);
        let barrier = Method::BasicCancel {
            consumer_tag: BARRIER_TAG,
            nowait: false,
        };
        self.writer.write_method(channel, &barrier);
        let has_ended =
            |state: &SessionState| !is_open(state) || !state.channels[&channel].is_barrier_pending;
        self.run_with_heartbeats(self.session.wait_for_state(has_ended))
            .await?;
        Ok(self.session.read_state(is_open))
    }

    /// Sends `request`, which must have `nowait` set, on a temporary channel. Returns the broker's
    /// error, which therefore closes none of the client's channels.
    pub async fn send_private_request(
        &mut self,
        request: &Method<'_>,
    ) -> Result<Option<CloseReason>, RelayError> {
        let channel = self.open_private_channel()?;
        self.writer.write_method(channel, request);
        if !self.wait_for_barrier(channel).await? {
            self.writer.write_method(channel, &Method::ChannelCloseOk);
            return Ok(self
                .session
                .remove_channel(channel)
                .and_then(|state| state.close_reason));
        }
        let success = CloseReason::from_reply(REPLY_SUCCESS, b"");
        self.writer
            .write_method(channel, &success.to_channel_close((0, 0)));
        let is_closed = |state: &SessionState| !state.channels.contains_key(&channel);
        self.run_with_heartbeats(self.session.wait_for_state(is_closed))
            .await?;
        Ok(None)
    }

    /// Makes the broker close `channel`. The client gets `refusal`, as the answer to `request`.
    pub fn refuse_request(&mut self, channel: u16, request: &Method<'_>, refusal: CloseReason) {
        self.session.update_channel(channel, |state| {
            state.refusal.get_or_insert((refusal, request.id()));
        });
        self.writer
            .write_method(channel, &build_passive_declaration(REFUSAL_EXCHANGE));
    }

    /// Completes `future`, and meanwhile sends heartbeats in place of the client's, which wait.
    pub async fn run_with_heartbeats<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> io::Result<T> {
        let mut future = pin!(future);
        // A result that is ready must not flush, so that pipelined frames are written together.
        if let Some(output) = future.as_mut().now_or_never() {
            return Ok(output);
        }
        loop {
            self.writer.flush().await?;
            if let Ok(output) = tokio::time::timeout(HEARTBEAT_INTERVAL, &mut future).await {
                return Ok(output);
            }
            self.writer.write_frame(Frame {
                frame_type: FrameType::Heartbeat,
                channel: CONTROL_CHANNEL,
                payload: &[],
            });
        }
    }

    fn open_private_channel(&mut self) -> Result<u16, RelayError> {
        let find_unused = |state: &SessionState| {
            (1..=self.channel_max).rfind(|channel| !state.channels.contains_key(channel))
        };
        let channel = self.session.read_state(find_unused).ok_or_else(|| {
            RelayError::new_precondition_failure("the gateway needs one unused channel for this request; raise the client's channel_max")
        })?;
        self.session.update_state(|state| {
            state.channels.insert(
                channel,
                ChannelState {
                    is_private: true,
                    ..ChannelState::default()
                },
            );
        });
        self.writer
            .write_method(channel, &Method::ChannelOpen { out_of_band: b"" });
        Ok(channel)
    }
}

/// Builds a request that fails unless the exchange `name` exists, and has no reply otherwise.
pub fn build_passive_declaration(name: &str) -> Method<'_> {
    Method::ExchangeDeclare {
        ticket: 0,
        exchange: name.as_bytes(),
        kind: b"",
        passive: true,
        durable: false,
        auto_delete: false,
        internal: false,
        nowait: true,
        arguments: EncodedTable::default(),
    }
}
