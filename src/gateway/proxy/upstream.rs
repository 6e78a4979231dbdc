//! Relays the client's frames to the broker.

use std::{collections::BTreeMap, io, pin::pin, sync::Arc};

use super::{
    broker_link::BrokerLink,
    close_reason::{CloseReason, RelayError, ReplyCode},
    frame_io::{FrameReader, FrameWriter},
    login::check_login,
    publish::{HeldPublish, HeldPublishes},
    request::TopologyRequest,
    session::{ChannelState, Session},
    topology::is_topology_request,
};
use crate::{
    amqp::codec::{
        frame::{CONTROL_CHANNEL, Frame, FrameType},
        method::Method,
    },
    gateway::vhost::{ExchangeState, GatewayVhost},
};

/// The limit until the client has logged in. It leaves space for a large OAuth 2.0 token.
const MAX_HANDSHAKE_FRAME_BYTES: usize = 128 << 10;
/// The limit afterwards. The broker enforces the negotiated one, which is 128 KiB by default.
const MAX_FRAME_BYTES: usize = 16 << 20;

pub struct Upstream<'a> {
    link: BrokerLink<'a>,
    vhosts: &'a BTreeMap<String, Arc<GatewayVhost>>,
    /// True if the broker takes the client for a local one, although it is not.
    is_remote_client_via_loopback: bool,
    max_frame_bytes: usize,
    held_publishes: HeldPublishes,
}

impl<'a> Upstream<'a> {
    pub fn new(
        session: &'a Session,
        vhosts: &'a BTreeMap<String, Arc<GatewayVhost>>,
        writer: FrameWriter,
        is_remote_client_via_loopback: bool,
    ) -> Self {
        Self {
            link: BrokerLink {
                session,
                writer,
                channel_max: u16::MAX,
            },
            vhosts,
            is_remote_client_via_loopback,
            max_frame_bytes: MAX_HANDSHAKE_FRAME_BYTES,
            held_publishes: HeldPublishes::default(),
        }
    }

    /// Returns when the client's input has ended or has been refused.
    pub async fn relay_frames(mut self, reader: &mut FrameReader) {
        if let Err(RelayError::Connection(refusal)) = self.try_relay_frames(reader).await {
            self.link.session.request_close(refusal);
        }
        self.link.writer.shut_down().await;
    }

    async fn try_relay_frames(&mut self, reader: &mut FrameReader) -> Result<(), RelayError> {
        let refuse_frame =
            |error| RelayError::Connection(CloseReason::new(ReplyCode::FrameError, error));
        let session = self.link.session;
        let mut shutdown = pin!(session.wait_for_state(|state| state.is_closing_broker_first));
        loop {
            tokio::select! {
                has_input = reader.read_input() => if !has_input? { return Ok(()) },
                () = &mut shutdown => return self.close_broker_side(reader).await,
            }
            while let Some(frame) = reader
                .peek_frame(self.max_frame_bytes)
                .map_err(refuse_frame)?
            {
                self.link.writer.reserve(reader.get_buffered_byte_count());
                self.relay_frame(frame).await?;
                reader.advance(frame.encoded_len());
            }
            self.link.writer.flush().await?;
        }
    }

    /// Sends `connection.close`. The socket stays open until the client has disconnected, so that
    /// the broker sends everything that it has delivered.
    async fn close_broker_side(&mut self, reader: &mut FrameReader) -> Result<(), RelayError> {
        let reason = CloseReason::new_shutdown();
        self.link
            .writer
            .write_method(CONTROL_CHANNEL, &reason.to_connection_close());
        self.link.writer.flush().await?;
        reader.discard_input().await;
        Ok(())
    }

    async fn relay_frame(&mut self, frame: Frame<'_>) -> Result<(), RelayError> {
        self.held_publishes
            .forward_held_publish(frame, &mut self.link);
        // The broker refuses a malformed method itself.
        let is_replaced = match frame.frame_type {
            FrameType::Method => match Method::decode(frame.payload) {
                Ok(method) if frame.channel == CONTROL_CHANNEL => {
                    Box::pin(self.handle_connection_method(method)).await?
                }
                Ok(method) => self.handle_channel_method(frame.channel, method).await?,
                Err(_) => false,
            },
            _ => false,
        };
        if !is_replaced {
            self.link.writer.write_frame(frame);
        }
        Ok(())
    }

    /// Returns false if `method` must be relayed unchanged.
    async fn handle_connection_method(&mut self, method: Method<'_>) -> Result<bool, RelayError> {
        let session = self.link.session;
        match method {
            Method::ConnectionStartOk {
                mechanism,
                response,
                ..
            } => {
                check_login(mechanism, response.0, self.is_remote_client_via_loopback)
                    .map_err(RelayError::Connection)?;
            }
            Method::ConnectionTuneOk {
                channel_max: channel_max @ 1..,
                ..
            } => self.link.channel_max = channel_max,
            Method::ConnectionOpen { virtual_host, .. }
                if !session.read_state(|state| state.is_open) =>
            {
                self.link.writer.write_method(CONTROL_CHANNEL, &method);
                self.wait_for_admission(virtual_host).await?;
                return Ok(true);
            }
            Method::ConnectionCloseOk => {
                // The client has answered the gateway's `connection.close`. A closing handshake
                // with the broker makes it handle every frame that the client has sent.
                if let Some(refusal) = session.read_state(|state| state.close_request.clone()) {
                    self.link
                        .writer
                        .write_method(CONTROL_CHANNEL, &refusal.to_connection_close());
                    return Ok(true);
                }
            }
            _ => {}
        }
        Ok(false)
    }

    /// Reads none of the client's frames until the broker has answered its `connection.open`.
    async fn wait_for_admission(&mut self, virtual_host: &[u8]) -> Result<(), RelayError> {
        let session = self.link.session;
        self.link.writer.flush().await?;
        session
            .wait_for_state(|state| state.is_open || state.is_closed_by_broker)
            .await;
        if session.read_state(|state| state.is_open) {
            self.max_frame_bytes = MAX_FRAME_BYTES;
            if let Some(vhost) = str::from_utf8(virtual_host)
                .ok()
                .and_then(|name| self.vhosts.get(name))
            {
                session.vhost.get_or_init(|| vhost.clone());
            }
        }
        Ok(())
    }

    /// Returns false if `method` must be relayed unchanged.
    async fn handle_channel_method(
        &mut self,
        channel: u16,
        method: Method<'_>,
    ) -> Result<bool, RelayError> {
        let session = self.link.session;
        if let Method::BasicConsume { no_ack: true, .. } = method {
            session.update_state(|state| state.has_auto_ack_consumer = true);
        }
        let Some(vhost) = session.vhost.get() else {
            return Ok(false);
        };
        match method {
            Method::BasicPublish {
                exchange,
                routing_key,
                mandatory,
                immediate,
                ..
            } => {
                if let Ok(name) = str::from_utf8(exchange)
                    && let Some(is_migrating) = self.classify_exchange(vhost, name).await?
                {
                    let publish = HeldPublish {
                        exchange_name: name.into(),
                        is_migrating,
                        routing_key: routing_key.into(),
                        mandatory,
                        immediate,
                    };
                    self.held_publishes.hold_publish(channel, publish);
                    return Ok(true);
                }
            }
            Method::ChannelOpen { .. } => session.update_state(|state| {
                state.channels.insert(channel, ChannelState::default());
            }),
            Method::ChannelClose {
                reply_code,
                reply_text,
                ..
            } => {
                session.update_channel(channel, |state| {
                    state.close_reason = Some(CloseReason::from_reply(reply_code, reply_text))
                });
            }
            Method::ChannelCloseOk => drop(session.remove_channel(channel)),
            _ if is_topology_request(&method) => {
                let request = TopologyRequest {
                    link: &mut self.link,
                    vhost,
                    channel,
                    method,
                };
                Box::pin(request.relay_request()).await?;
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Returns whether the exchange `name` is migrating, or `None` if the gateway does not delay
    /// its messages. It first waits until the exchange has been replaced, if that is under way.
    async fn classify_exchange(
        &mut self,
        vhost: &GatewayVhost,
        name: &str,
    ) -> io::Result<Option<bool>> {
        let catalog = &vhost.catalog;
        if catalog.read_last_known(name, ExchangeState::can_delay_messages) != Some(true) {
            return Ok(None);
        }
        if vhost.migration_pause.is_active() {
            Box::pin(
                self.link
                    .run_with_heartbeats(vhost.migration_pause.wait_until_ended()),
            )
            .await?;
        }
        let classify = |state: &ExchangeState| {
            state
                .is_handled_by_gateway()
                .then(|| *state == ExchangeState::Migrating)
        };
        Ok(catalog.read_last_known(name, classify).flatten())
    }
}
