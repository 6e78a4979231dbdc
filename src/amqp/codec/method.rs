//! Methods: the payloads of method frames, from a client or from a server.
//!
//! The IDs, names and argument order are those of `amqp-rabbitmq-0.9.1.json` in RabbitMQ's source.

use bytes::{Buf, BufMut};

pub use super::arguments::{EncodedTable, LongString, ShortString};
use super::{
    arguments::{Argument, ArgumentReader, ArgumentWriter},
    frame::{self, FRAME_OVERHEAD_BYTES, FrameType},
    wire::DecodeError,
};

/// The size of the class ID and the method ID.
const ID_BYTES: usize = 4;

/// Defines [`Method`], its decoder and its encoder from one list, so that they cannot disagree.
/// Each entry is `(class ID, method ID) => Variant { arguments in wire order }`.
macro_rules! define_methods {
    ($(
        $(#[$attribute:meta])*
        ($class_id:literal, $method_id:literal) => $variant:ident
        $({ $($name:ident: $argument_type:ty),* $(,)? })?,
    )*) => {
        /// A method that borrows its strings and tables, so decoding it does not allocate.
        ///
        /// Reserved arguments such as `ticket` are included. Encoding a decoded method therefore
        /// reproduces the input, except that the unused bits of a flags byte become 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($(#[$attribute])* $variant $({ $($name: $argument_type),* })?,)*
            /// Any other method, preserved byte for byte.
            Unknown { class_id: u16, method_id: u16, arguments: &'a [u8] },
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            pub fn decode(mut payload: &'a [u8]) -> Result<Self, DecodeError> {
                let class_id = payload.try_get_u16()?;
                let method_id = payload.try_get_u16()?;
                let mut reader = ArgumentReader::new(payload);
                let method = match (class_id, method_id) {
                    $(($class_id, $method_id) => Self::$variant $({
                        $($name: Argument::decode(&mut reader)?),*
                    })?,)*
                    _ => return Ok(Self::Unknown { class_id, method_id, arguments: payload }),
                };
                reader.expect_end()?;
                Ok(method)
            }

            /// Returns the class ID and the method ID.
            pub fn id(&self) -> (u16, u16) {
                match *self {
                    $(Self::$variant { .. } => ($class_id, $method_id),)*
                    Self::Unknown { class_id, method_id, .. } => (class_id, method_id),
                }
            }

            fn encode_arguments(&self, output: &mut Vec<u8>) {
                let mut writer = ArgumentWriter::new(output);
                match *self {
                    $(Self::$variant $({ $($name),* })? => { $($($name.encode(&mut writer);)*)? })*
                    Self::Unknown { arguments, .. } => output.put_slice(arguments),
                }
            }

            fn max_arguments_len(&self) -> usize {
                match *self {
                    $(Self::$variant $({ $($name),* })? => 0 $($(+ $name.max_encoded_len())*)?,)*
                    Self::Unknown { arguments, .. } => arguments.len(),
                }
            }
        }
    };
}

define_methods! {
    (10, 10) => ConnectionStart {
        version_major: u8,
        version_minor: u8,
        server_properties: EncodedTable<'a>,
        mechanisms: LongString<'a>,
        locales: LongString<'a>,
    },
    (10, 11) => ConnectionStartOk {
        client_properties: EncodedTable<'a>,
        mechanism: ShortString<'a>,
        response: LongString<'a>,
        locale: ShortString<'a>,
    },
    /// `heartbeat` is in seconds. A `channel_max` or `frame_max` of 0 means no limit.
    (10, 30) => ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 },
    (10, 31) => ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 },
    (10, 40) => ConnectionOpen {
        virtual_host: ShortString<'a>,
        capabilities: ShortString<'a>,
        insist: bool,
    },
    (10, 41) => ConnectionOpenOk { known_hosts: ShortString<'a> },
    (10, 50) => ConnectionClose {
        reply_code: u16,
        reply_text: ShortString<'a>,
        class_id: u16,
        method_id: u16,
    },
    (10, 51) => ConnectionCloseOk,
    (10, 60) => ConnectionBlocked { reason: ShortString<'a> },
    (10, 61) => ConnectionUnblocked,

    (20, 10) => ChannelOpen { out_of_band: ShortString<'a> },
    (20, 11) => ChannelOpenOk { channel_id: LongString<'a> },
    (20, 40) => ChannelClose {
        reply_code: u16,
        reply_text: ShortString<'a>,
        class_id: u16,
        method_id: u16,
    },
    (20, 41) => ChannelCloseOk,

    /// `kind` is the specification's `type`.
    (40, 10) => ExchangeDeclare {
        ticket: u16,
        exchange: ShortString<'a>,
        kind: ShortString<'a>,
        passive: bool,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    (40, 11) => ExchangeDeclareOk,
    (40, 20) => ExchangeDelete {
        ticket: u16,
        exchange: ShortString<'a>,
        if_unused: bool,
        nowait: bool,
    },
    (40, 21) => ExchangeDeleteOk,
    (40, 30) => ExchangeBind {
        ticket: u16,
        destination: ShortString<'a>,
        source: ShortString<'a>,
        routing_key: ShortString<'a>,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    (40, 31) => ExchangeBindOk,
    (40, 40) => ExchangeUnbind {
        ticket: u16,
        destination: ShortString<'a>,
        source: ShortString<'a>,
        routing_key: ShortString<'a>,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    /// Its method ID is 51, not 41.
    (40, 51) => ExchangeUnbindOk,

    (50, 10) => QueueDeclare {
        ticket: u16,
        queue: ShortString<'a>,
        passive: bool,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    (50, 11) => QueueDeclareOk { queue: ShortString<'a>, message_count: u32, consumer_count: u32 },
    (50, 20) => QueueBind {
        ticket: u16,
        queue: ShortString<'a>,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    (50, 21) => QueueBindOk,
    (50, 40) => QueueDelete {
        ticket: u16,
        queue: ShortString<'a>,
        if_unused: bool,
        if_empty: bool,
        nowait: bool,
    },
    (50, 41) => QueueDeleteOk { message_count: u32 },
    /// Unlike the other binding methods, it has no `nowait`.
    (50, 50) => QueueUnbind {
        ticket: u16,
        queue: ShortString<'a>,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
        arguments: EncodedTable<'a>,
    },
    (50, 51) => QueueUnbindOk,

    (60, 10) => BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool },
    (60, 11) => BasicQosOk,
    (60, 20) => BasicConsume {
        ticket: u16,
        queue: ShortString<'a>,
        consumer_tag: ShortString<'a>,
        no_local: bool,
        no_ack: bool,
        exclusive: bool,
        nowait: bool,
        arguments: EncodedTable<'a>,
    },
    (60, 21) => BasicConsumeOk { consumer_tag: ShortString<'a> },
    /// The broker also sends it, for example when the queue is deleted.
    (60, 30) => BasicCancel { consumer_tag: ShortString<'a>, nowait: bool },
    (60, 31) => BasicCancelOk { consumer_tag: ShortString<'a> },
    (60, 40) => BasicPublish {
        ticket: u16,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
        mandatory: bool,
        immediate: bool,
    },
    (60, 50) => BasicReturn {
        reply_code: u16,
        reply_text: ShortString<'a>,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
    },
    (60, 60) => BasicDeliver {
        consumer_tag: ShortString<'a>,
        delivery_tag: u64,
        redelivered: bool,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
    },
    (60, 70) => BasicGet { ticket: u16, queue: ShortString<'a>, no_ack: bool },
    (60, 71) => BasicGetOk {
        delivery_tag: u64,
        redelivered: bool,
        exchange: ShortString<'a>,
        routing_key: ShortString<'a>,
        message_count: u32,
    },
    (60, 72) => BasicGetEmpty { cluster_id: ShortString<'a> },
    /// From the broker, it is a publisher confirm.
    (60, 80) => BasicAck { delivery_tag: u64, multiple: bool },
    (60, 90) => BasicReject { delivery_tag: u64, requeue: bool },
    /// From the broker, it is a negative publisher confirm.
    (60, 120) => BasicNack { delivery_tag: u64, multiple: bool, requeue: bool },

    (85, 10) => ConfirmSelect { nowait: bool },
    (85, 11) => ConfirmSelectOk,
}

impl Method<'_> {
    /// Appends the method to `output`, as a whole frame on `channel`.
    pub fn encode_frame(&self, channel: u16, output: &mut Vec<u8>) {
        let (class_id, method_id) = self.id();
        frame::encode_frame(FrameType::Method, channel, output, |output| {
            output.put_u16(class_id);
            output.put_u16(method_id);
            self.encode_arguments(output);
        });
    }

    /// Returns an upper bound of the number of bytes that [`Self::encode_frame`] appends.
    pub fn max_frame_len(&self) -> usize {
        FRAME_OVERHEAD_BYTES + ID_BYTES + self.max_arguments_len()
    }

    /// True if a content header and a body follow the method.
    pub fn has_content(&self) -> bool {
        matches!(
            self,
            Self::BasicPublish { .. }
                | Self::BasicReturn { .. }
                | Self::BasicDeliver { .. }
                | Self::BasicGetOk { .. }
        )
    }
}
