//! Converts the frames that the broker sends into events.

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};

use crate::amqp::{
    Message,
    codec::{
        content::{Content, ContentAssembler},
        frame::{FRAME_OVERHEAD_BYTES, Frame, FrameType},
        method::Method,
    },
};

/// Far above any negotiated `frame_max`, which the broker exceeds when it adds headers.
const MAX_RECEIVED_FRAME_BYTES: usize = (64 << 20) + FRAME_OVERHEAD_BYTES;
/// The default `max_message_size` of RabbitMQ 4. A body up to this size is never reallocated.
const MAX_BODY_PREALLOCATION_BYTES: usize = 16 << 20;
const REPLY_CONNECTION_FORCED: u16 = 320;

/// A method from the broker, with its content if it has any.
#[derive(Debug)]
pub enum Event {
    /// `connection.tune`.
    Tune { channel_max: u16, frame_max: u32 },
    /// `basic.deliver` or `basic.get-ok`.
    Delivered {
        channel: u16,
        delivery_tag: u64,
        message: Message,
    },
    /// `basic.return`.
    Returned(Message),
    /// A publisher confirm: `basic.ack` or `basic.nack`.
    Confirmed {
        delivery_tag: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// `queue.declare-ok`.
    QueueDeclareOk {
        message_count: u32,
        consumer_count: u32,
    },
    /// `basic.get-empty`.
    GetEmpty,
    /// `basic.cancel-ok`.
    CancelOk,
    /// `connection.close-ok`.
    CloseOk,
    /// `channel.close-ok`.
    ChannelCloseOk,
    /// `connection.blocked` if true, else `connection.unblocked`. During a resource alarm, the
    /// broker does not read from a connection that publishes.
    Blocked(bool),
    /// The broker closed the connection or a channel, or cancelled a consumer. It holds the error
    /// message.
    ClosedByBroker(CloseScope, String),
    /// Any other method, such as `basic.qos-ok`.
    UnparsedReply,
}

/// What the broker has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloseScope {
    /// `is_forced` is true for a shutdown or an administrator's action, and false for an error.
    Connection {
        is_forced: bool,
    },
    Channel {
        reply_code: u16,
    },
    Subscription,
}

/// The arguments of a method whose content has not arrived yet.
struct ContentContext {
    /// `None` for a returned message.
    delivery_tag: Option<u64>,
    routing_key: Bytes,
}

/// Decodes the input of one connection.
pub struct EventDecoder {
    assembler: ContentAssembler<ContentContext>,
}

impl EventDecoder {
    pub fn new() -> Self {
        Self {
            assembler: ContentAssembler::new(MAX_BODY_PREALLOCATION_BYTES),
        }
    }

    /// Removes frames from `input` until an event is complete, and returns it with the number of
    /// its channel. Returns `None` if it needs more input.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<(u16, Event)>> {
        while let Some(frame) = Frame::decode(input, MAX_RECEIVED_FRAME_BYTES)? {
            let channel = frame.channel;
            let event = match frame.frame_type {
                FrameType::Method => {
                    self.handle_method(frame.channel, Method::decode(frame.payload)?)?
                }
                FrameType::ContentHeader | FrameType::ContentBody => self
                    .assembler
                    .add_frame(frame)?
                    .map(|content| build_content_event(frame.channel, content)),
                FrameType::Heartbeat => None,
            };
            input.advance(frame.encoded_len());
            if let Some(event) = event {
                return Ok(Some((channel, event)));
            }
        }
        Ok(None)
    }

    /// Returns `None` if content follows `method`.
    fn handle_method(&mut self, channel: u16, method: Method) -> Result<Option<Event>> {
        let (delivery_tag, routing_key) = match method {
            Method::BasicDeliver {
                delivery_tag,
                routing_key,
                ..
            }
            | Method::BasicGetOk {
                delivery_tag,
                routing_key,
                ..
            } => (Some(delivery_tag), routing_key),
            Method::BasicReturn { routing_key, .. } => (None, routing_key),
            _ => return Ok(Some(build_method_event(method))),
        };
        let routing_key = Bytes::copy_from_slice(routing_key);
        self.assembler.start_content(
            channel,
            ContentContext {
                delivery_tag,
                routing_key,
            },
        )?;
        Ok(None)
    }
}

fn build_content_event(channel: u16, content: Content<ContentContext>) -> Event {
    let Content {
        context,
        properties,
        body,
    } = content;
    let message = Message {
        routing_key: context.routing_key,
        properties,
        body,
    };
    match context.delivery_tag {
        Some(delivery_tag) => Event::Delivered {
            channel,
            delivery_tag,
            message,
        },
        None => Event::Returned(message),
    }
}

fn build_method_event(method: Method) -> Event {
    match method {
        Method::BasicAck {
            delivery_tag,
            multiple,
        } => Event::Confirmed {
            delivery_tag,
            multiple,
            is_ack: true,
        },
        Method::BasicNack {
            delivery_tag,
            multiple,
            ..
        } => Event::Confirmed {
            delivery_tag,
            multiple,
            is_ack: false,
        },
        Method::BasicCancel { .. } => {
            let cause = "the broker cancelled the consumer".into();
            Event::ClosedByBroker(CloseScope::Subscription, cause)
        }
        Method::BasicCancelOk { .. } => Event::CancelOk,
        Method::BasicGetEmpty { .. } => Event::GetEmpty,
        Method::QueueDeclareOk {
            message_count,
            consumer_count,
            ..
        } => Event::QueueDeclareOk {
            message_count,
            consumer_count,
        },
        Method::ChannelClose {
            reply_code,
            reply_text,
            ..
        } => Event::ClosedByBroker(
            CloseScope::Channel { reply_code },
            describe_close("channel", reply_text),
        ),
        Method::ChannelCloseOk => Event::ChannelCloseOk,
        Method::ConnectionClose {
            reply_code,
            reply_text,
            ..
        } => {
            let is_forced = reply_code == REPLY_CONNECTION_FORCED;
            let cause = describe_close("connection", reply_text);
            Event::ClosedByBroker(CloseScope::Connection { is_forced }, cause)
        }
        Method::ConnectionCloseOk => Event::CloseOk,
        Method::ConnectionTune {
            channel_max,
            frame_max,
            ..
        } => Event::Tune {
            channel_max,
            frame_max,
        },
        Method::ConnectionBlocked { .. } => Event::Blocked(true),
        Method::ConnectionUnblocked => Event::Blocked(false),
        _ => Event::UnparsedReply,
    }
}

/// Escapes control characters in `reply_text`, but not the single quotes that surround names.
fn describe_close(scope: &str, reply_text: &[u8]) -> String {
    let reply_text = String::from_utf8_lossy(reply_text)
        .escape_debug()
        .to_string()
        .replace("\\'", "'");
    format!("the broker closed the {scope}: {reply_text}")
}
