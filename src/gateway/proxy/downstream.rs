//! Relays the broker's frames to the client.

use std::io;

use super::{
    close_reason::CloseReason,
    frame_io::{FrameReader, FrameWriter},
    login::filter_mechanisms,
    session::{BARRIER_TAG, ChannelState, REFUSAL_EXCHANGE, Session},
};
use crate::{
    amqp::codec::{
        frame::{CONTROL_CHANNEL, Frame, FrameType},
        method::{LongString, Method},
    },
    gateway::{exchange_name::parse_message_origin, vhost::ExchangeState},
    topology::gateway::{exchanges::get_routing_exchange_name, migration::get_standby_entry_name},
};

/// The broker exceeds the negotiated limit when it adds headers to a message.
const MAX_FRAME_BYTES: usize = 64 << 20;
const BASIC_PUBLISH_ID: (u16, u16) = (60, 40);

pub struct Downstream<'a> {
    session: &'a Session,
    writer: FrameWriter,
}

impl<'a> Downstream<'a> {
    pub fn new(session: &'a Session, writer: FrameWriter) -> Self {
        Self { session, writer }
    }

    /// Returns when the broker's input has ended, or the client's socket has failed.
    pub async fn relay_frames(mut self, mut reader: FrameReader) {
        // Either peer sees an I/O error as a closed socket.
        let _ = self.relay_until_close_request(&mut reader).await;
        if let Some(refusal) = self.session.read_state(|state| state.close_request.clone()) {
            self.writer
                .write_method(CONTROL_CHANNEL, &refusal.to_connection_close());
            let _ = self.writer.flush().await;
            reader.discard_input().await;
        }
        self.writer.shut_down().await;
    }

    async fn relay_until_close_request(&mut self, reader: &mut FrameReader) -> io::Result<()> {
        let session = self.session;
        let mut close_request =
            std::pin::pin!(session.wait_for_state(|state| state.close_request.is_some()));
        loop {
            let has_input = tokio::select! {
                result = reader.read_input() => result?,
                () = &mut close_request => false,
            };
            if !has_input {
                return Ok(());
            }
            while let Some(frame) = reader
                .peek_frame(MAX_FRAME_BYTES)
                .map_err(io::Error::other)?
            {
                self.writer.reserve(reader.get_buffered_byte_count());
                let method =
                    (frame.frame_type == FrameType::Method).then(|| Method::decode(frame.payload));
                match method {
                    Some(Ok(method)) => self.relay_method(frame, method).await,
                    _ => self.writer.write_frame(frame),
                }
                reader.advance(frame.encoded_len());
            }
            self.writer.flush().await?;
        }
    }

    async fn relay_method(&mut self, frame: Frame<'_>, mut method: Method<'_>) {
        let session = self.session;
        let channel = frame.channel;
        let is_private = |state: Option<&ChannelState>| state.is_some_and(|state| state.is_private);
        match &mut method {
            Method::BasicDeliver { exchange, .. }
            | Method::BasicGetOk { exchange, .. }
            | Method::BasicReturn { exchange, .. } => {
                if let Some(name) = find_delayed_exchange(session, exchange).await {
                    *exchange = name.as_bytes();
                    return self.writer.write_method(channel, &method);
                }
            }
            Method::BasicCancelOk {
                consumer_tag: BARRIER_TAG,
            } => {
                session.update_channel(channel, |state| state.is_barrier_pending = false);
                return;
            }
            Method::QueueUnbindOk => {
                let consume_reply = |state: &mut ChannelState| {
                    let is_inserted = state.inserted_unbind_count > 0;
                    state.inserted_unbind_count -= usize::from(is_inserted);
                    is_inserted
                };
                if session.update_channel(channel, consume_reply) == Some(true) {
                    return;
                }
            }
            Method::ChannelOpenOk { .. } => {
                if session.read_state(|state| is_private(state.channels.get(&channel))) {
                    return;
                }
            }
            Method::ChannelCloseOk => {
                if is_private(session.remove_channel(channel).as_ref()) {
                    return;
                }
            }
            &mut Method::ChannelClose {
                reply_code,
                reply_text,
                class_id,
                method_id,
            } => {
                let reason = CloseReason::from_reply(reply_code, reply_text);
                let relay_close = |state: &mut ChannelState| {
                    if !state.is_private {
                        let (refusal, request_id) =
                            translate_close(state, &reason, (class_id, method_id));
                        self.writer
                            .write_method(channel, &refusal.to_channel_close(request_id));
                    }
                    if (class_id, method_id) == BASIC_PUBLISH_ID
                        && let Some(name) = &state.rewritten_exchange_name
                    {
                        refresh_catalog(session, name);
                    }
                    state.close_reason = Some(reason);
                };
                if session.update_channel(channel, relay_close).is_some() {
                    return;
                }
            }
            Method::ConnectionStart { .. } => return self.relay_start(method),
            Method::ConnectionOpenOk { .. } => session.update_state(|state| state.is_open = true),
            Method::ConnectionCloseOk
                if session.read_state(|state| state.is_closing_broker_first) =>
            {
                return session.request_close(CloseReason::new_shutdown());
            }
            Method::ConnectionClose { .. } => {
                session.update_state(|state| state.is_closed_by_broker = true)
            }
            _ => {}
        }
        self.writer.write_frame(frame);
    }

    fn relay_start(&mut self, method: Method<'_>) {
        let relayable_mechanisms;
        let mut method = method;
        if let Method::ConnectionStart { mechanisms, .. } = &mut method {
            relayable_mechanisms = filter_mechanisms(mechanisms.0);
            *mechanisms = LongString(&relayable_mechanisms);
        }
        self.writer.write_method(CONTROL_CHANNEL, &method);
    }
}

/// Returns the error that the client gets for the broker's `reason`, with the class and method ID
/// of the request that caused it.
fn translate_close(
    state: &ChannelState,
    reason: &CloseReason,
    request_id: (u16, u16),
) -> (CloseReason, (u16, u16)) {
    match (&state.refusal, &state.rewritten_exchange_name) {
        (Some(refusal), _) if reason.text().contains(REFUSAL_EXCHANGE) => refusal.clone(),
        (_, Some(name)) => {
            let reason = reason
                .rename_exchange(&get_routing_exchange_name(name), name)
                .rename_exchange(&get_standby_entry_name(name), name);
            (reason, request_id)
        }
        _ => (reason.clone(), request_id),
    }
}

/// Looks up `exchange_name` in the background. A publish to its routing exchange has failed, so
/// another gateway may have deleted it.
fn refresh_catalog(session: &Session, exchange_name: &str) {
    if let Some(vhost) = session.vhost.get().cloned() {
        let name = exchange_name.to_owned();
        tokio::spawn(async move { vhost.catalog.fetch_state(&name).await });
    }
}

/// Returns the delayed exchange that a message with the exchange `raw_name` was published to.
async fn find_delayed_exchange<'a>(session: &Session, raw_name: &'a [u8]) -> Option<&'a str> {
    let catalog = &session.vhost.get()?.catalog;
    let origin = parse_message_origin(raw_name)?;
    // A released message can still be in a queue after its delayed exchange has been deleted.
    let is_match = |state: &ExchangeState| {
        state.can_delay_messages() || (origin.is_released && *state == ExchangeState::Missing)
    };
    let name = origin.exchange_name;
    let is_delayed = match catalog.read_last_known(name, is_match) {
        Some(is_delayed) => is_delayed,
        None => is_match(&Box::pin(catalog.get_state_or_assume_missing(name)).await),
    };
    is_delayed.then_some(name)
}
