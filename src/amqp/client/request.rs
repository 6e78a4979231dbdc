//! The requests that the client sends on a channel, and the AMQP method for each.

use crate::amqp::codec::method::{self, EncodedTable};

pub const CONSUMER_TAG_PREFIX: &str = "dormouse-";

/// The `reply_code` of a normal close.
pub const REPLY_SUCCESS: u16 = 200;

/// A request on a channel. It has only the arguments that the client varies.
#[derive(Clone, Copy)]
pub enum ChannelRequest<'a> {
    OpenChannel,
    CloseChannel,
    CloseChannelOk,
    ConfirmSelect,
    /// Sets the prefetch count of later subscriptions.
    Qos {
        prefetch_count: u16,
    },
    /// Subscribes with manual acks.
    Consume {
        queue: &'a str,
        consumer_tag: &'a str,
    },
    Cancel {
        consumer_tag: &'a str,
    },
    /// The reply also has a `message_count` of 0 if a quorum queue is slow to respond.
    DeclareQueuePassive {
        queue: &'a str,
    },
    /// Declares a durable queue.
    DeclareQueue {
        queue: &'a str,
        arguments: EncodedTable<'a>,
    },
    /// Declares a queue that the broker deletes when this connection closes.
    DeclareExclusiveQueue {
        queue: &'a str,
    },
    /// Deletes a queue with its messages. It succeeds if the queue is missing.
    DeleteQueue {
        queue: &'a str,
    },
    BindQueue {
        queue: &'a str,
        exchange: &'a str,
        routing_key: &'a str,
    },
    /// Fetches one message, which must be acknowledged.
    Get {
        queue: &'a str,
    },
    Ack {
        delivery_tag: u64,
        multiple: bool,
    },
    /// Returns the delivery to its queue with `basic.nack`.
    Requeue {
        delivery_tag: u64,
    },
    /// Dead-letters the delivery with `basic.reject`.
    Reject {
        delivery_tag: u64,
    },
}

impl<'a> From<ChannelRequest<'a>> for method::Method<'a> {
    fn from(request: ChannelRequest<'a>) -> Self {
        match request {
            ChannelRequest::OpenChannel => Self::ChannelOpen { out_of_band: b"" },
            ChannelRequest::CloseChannel => Self::ChannelClose {
                reply_code: REPLY_SUCCESS,
                reply_text: b"",
                class_id: 0,
                method_id: 0,
            },
            ChannelRequest::CloseChannelOk => Self::ChannelCloseOk,
            ChannelRequest::ConfirmSelect => Self::ConfirmSelect { nowait: false },
            ChannelRequest::Qos { prefetch_count } => Self::BasicQos {
                prefetch_size: 0,
                prefetch_count,
                global: false,
            },
            ChannelRequest::Consume {
                queue,
                consumer_tag,
            } => Self::BasicConsume {
                ticket: 0,
                queue: queue.as_bytes(),
                consumer_tag: consumer_tag.as_bytes(),
                no_local: false,
                no_ack: false,
                exclusive: false,
                nowait: false,
                arguments: EncodedTable::default(),
            },
            ChannelRequest::Cancel { consumer_tag } => Self::BasicCancel {
                consumer_tag: consumer_tag.as_bytes(),
                nowait: false,
            },
            ChannelRequest::DeclareQueuePassive { queue } => Self::QueueDeclare {
                ticket: 0,
                queue: queue.as_bytes(),
                passive: true,
                durable: false,
                exclusive: false,
                auto_delete: false,
                nowait: false,
                arguments: EncodedTable::default(),
            },
            ChannelRequest::DeclareQueue { queue, arguments } => Self::QueueDeclare {
                ticket: 0,
                queue: queue.as_bytes(),
                passive: false,
                durable: true,
                exclusive: false,
                auto_delete: false,
                nowait: false,
                arguments,
            },
            ChannelRequest::DeclareExclusiveQueue { queue } => Self::QueueDeclare {
                ticket: 0,
                queue: queue.as_bytes(),
                passive: false,
                durable: false,
                exclusive: true,
                auto_delete: false,
                nowait: false,
                arguments: EncodedTable::default(),
            },
            ChannelRequest::DeleteQueue { queue } => Self::QueueDelete {
                ticket: 0,
                queue: queue.as_bytes(),
                if_unused: false,
                if_empty: false,
                nowait: false,
            },
            ChannelRequest::BindQueue {
                queue,
                exchange,
                routing_key,
            } => Self::QueueBind {
                ticket: 0,
                queue: queue.as_bytes(),
                exchange: exchange.as_bytes(),
                routing_key: routing_key.as_bytes(),
                nowait: false,
                arguments: EncodedTable::default(),
            },
            ChannelRequest::Get { queue } => Self::BasicGet {
                ticket: 0,
                queue: queue.as_bytes(),
                no_ack: false,
            },
            ChannelRequest::Ack {
                delivery_tag,
                multiple,
            } => Self::BasicAck {
                delivery_tag,
                multiple,
            },
            ChannelRequest::Requeue { delivery_tag } => Self::BasicNack {
                delivery_tag,
                multiple: false,
                requeue: true,
            },
            ChannelRequest::Reject { delivery_tag } => Self::BasicReject {
                delivery_tag,
                requeue: false,
            },
        }
    }
}

/// Returns the consumer tag of the subscription with `subscription_number`.
pub fn format_consumer_tag(subscription_number: u32) -> String {
    format!("{CONSUMER_TAG_PREFIX}{subscription_number}")
}
