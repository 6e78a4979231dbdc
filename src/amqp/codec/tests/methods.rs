//! Tests of every method, with lapin's `amq-protocol` as the reference implementation.

use std::collections::BTreeSet;

use fastrand::Rng;
use lapin::{
    protocol::{AMQPClass, basic, channel, confirm, connection, exchange, parse_class, queue},
    types as reference,
};

use crate::amqp::codec::{
    frame::{Frame, FrameType},
    method::{EncodedTable, LongString, Method, ShortString},
    wire::DecodeError,
};

/// An argument type whose random values can be converted to lapin's type.
trait TestArgument: Copy {
    type Reference;
    fn generate(random: &mut Rng) -> Self;
    fn to_reference(self) -> Self::Reference;
}

macro_rules! impl_test_argument {
    ($($primitive:ty => $generate:expr),*) => {$(
        impl TestArgument for $primitive {
            type Reference = Self;
            fn generate(random: &mut Rng) -> Self {
                $generate(random)
            }
            fn to_reference(self) -> Self {
                self
            }
        }
    )*};
}

impl_test_argument! {
    bool => Rng::bool,
    u8 => |random| Rng::u8(random, ..),
    u16 => |random| Rng::u16(random, ..),
    u32 => |random| Rng::u32(random, ..),
    u64 => |random| Rng::u64(random, ..)
}

impl TestArgument for ShortString<'static> {
    type Reference = reference::ShortString;

    fn generate(random: &mut Rng) -> Self {
        &[b'a'; 255][..random.usize(..=255)]
    }

    fn to_reference(self) -> Self::Reference {
        str::from_utf8(self).unwrap().into()
    }
}

impl TestArgument for LongString<'static> {
    type Reference = reference::LongString;

    fn generate(random: &mut Rng) -> Self {
        Self(&[0xFF; 300][..random.usize(..=300)])
    }

    fn to_reference(self) -> Self::Reference {
        self.0.into()
    }
}

impl TestArgument for EncodedTable<'static> {
    type Reference = reference::FieldTable;

    fn generate(random: &mut Rng) -> Self {
        if random.bool() {
            Self(b"\x04flagt\x01")
        } else {
            Self::default()
        }
    }

    fn to_reference(self) -> Self::Reference {
        let mut table = reference::FieldTable::default();
        if !self.0.is_empty() {
            table.insert("flag".into(), reference::AMQPValue::Boolean(true));
        }
        table
    }
}

/// Builds each method in both implementations, with the same random value for arguments of the same
/// name. lapin's types omit the `reserved` arguments.
macro_rules! build_method_pairs {
    ($random:ident; $(
        $variant:ident = $class:ident($module:ident::$method:ident) { $($name:ident),* }
        $(reserved { $($reserved:ident),* })?,
    )*) => {
        vec![$({
            $(let $name = TestArgument::generate($random);)*
            let method = Method::$variant { $($name,)* $($($reserved: Default::default()),*)? };
            let arguments = $module::$method { $($name: TestArgument::to_reference($name)),* };
            (method, AMQPClass::$class($module::AMQPMethod::$method(arguments)))
        }),*]
    };
}

fn generate_method_pairs(random: &mut Rng) -> Vec<(Method<'static>, AMQPClass)> {
    build_method_pairs! {
        random;
        ConnectionStart = Connection(connection::Start) {
            version_major, version_minor, server_properties, mechanisms, locales
        },
        ConnectionStartOk = Connection(connection::StartOk) {
            client_properties, mechanism, response, locale
        },
        ConnectionTune = Connection(connection::Tune) { channel_max, frame_max, heartbeat },
        ConnectionTuneOk = Connection(connection::TuneOk) { channel_max, frame_max, heartbeat },
        ConnectionOpen = Connection(connection::Open) {
            virtual_host
        } reserved { capabilities, insist },
        ConnectionOpenOk = Connection(connection::OpenOk) {} reserved { known_hosts },
        ConnectionClose = Connection(connection::Close) {
            reply_code, reply_text, class_id, method_id
        },
        ConnectionCloseOk = Connection(connection::CloseOk) {},
        ConnectionBlocked = Connection(connection::Blocked) { reason },
        ConnectionUnblocked = Connection(connection::Unblocked) {},
        ChannelOpen = Channel(channel::Open) {} reserved { out_of_band },
        ChannelOpenOk = Channel(channel::OpenOk) {} reserved { channel_id },
        ChannelClose = Channel(channel::Close) { reply_code, reply_text, class_id, method_id },
        ChannelCloseOk = Channel(channel::CloseOk) {},
        ExchangeDeclare = Exchange(exchange::Declare) {
            exchange, kind, passive, durable, auto_delete, internal, nowait, arguments
        } reserved { ticket },
        ExchangeDeclareOk = Exchange(exchange::DeclareOk) {},
        ExchangeDelete = Exchange(exchange::Delete) {
            exchange, if_unused, nowait
        } reserved { ticket },
        ExchangeDeleteOk = Exchange(exchange::DeleteOk) {},
        ExchangeBind = Exchange(exchange::Bind) {
            destination, source, routing_key, nowait, arguments
        } reserved { ticket },
        ExchangeBindOk = Exchange(exchange::BindOk) {},
        ExchangeUnbind = Exchange(exchange::Unbind) {
            destination, source, routing_key, nowait, arguments
        } reserved { ticket },
        ExchangeUnbindOk = Exchange(exchange::UnbindOk) {},
        QueueDeclare = Queue(queue::Declare) {
            queue, passive, durable, exclusive, auto_delete, nowait, arguments
        } reserved { ticket },
        QueueDeclareOk = Queue(queue::DeclareOk) { queue, message_count, consumer_count },
        QueueBind = Queue(queue::Bind) {
            queue, exchange, routing_key, nowait, arguments
        } reserved { ticket },
        QueueBindOk = Queue(queue::BindOk) {},
        QueueDelete = Queue(queue::Delete) {
            queue, if_unused, if_empty, nowait
        } reserved { ticket },
        QueueDeleteOk = Queue(queue::DeleteOk) { message_count },
        QueueUnbind = Queue(queue::Unbind) {
            queue, exchange, routing_key, arguments
        } reserved { ticket },
        QueueUnbindOk = Queue(queue::UnbindOk) {},
        BasicQos = Basic(basic::Qos) { prefetch_count, global } reserved { prefetch_size },
        BasicQosOk = Basic(basic::QosOk) {},
        BasicConsume = Basic(basic::Consume) {
            queue, consumer_tag, no_local, no_ack, exclusive, nowait, arguments
        } reserved { ticket },
        BasicConsumeOk = Basic(basic::ConsumeOk) { consumer_tag },
        BasicCancel = Basic(basic::Cancel) { consumer_tag, nowait },
        BasicCancelOk = Basic(basic::CancelOk) { consumer_tag },
        BasicPublish = Basic(basic::Publish) {
            exchange, routing_key, mandatory, immediate
        } reserved { ticket },
        BasicReturn = Basic(basic::Return) { reply_code, reply_text, exchange, routing_key },
        BasicDeliver = Basic(basic::Deliver) {
            consumer_tag, delivery_tag, redelivered, exchange, routing_key
        },
        BasicGet = Basic(basic::Get) { queue, no_ack } reserved { ticket },
        BasicGetOk = Basic(basic::GetOk) {
            delivery_tag, redelivered, exchange, routing_key, message_count
        },
        BasicGetEmpty = Basic(basic::GetEmpty) {} reserved { cluster_id },
        BasicAck = Basic(basic::Ack) { delivery_tag, multiple },
        BasicReject = Basic(basic::Reject) { delivery_tag, requeue },
        BasicNack = Basic(basic::Nack) { delivery_tag, multiple, requeue },
        ConfirmSelect = Confirm(confirm::Select) { nowait },
        ConfirmSelectOk = Confirm(confirm::SelectOk) {},
    }
}

/// Encodes `method` as a frame on `channel`, checks the frame, and returns its payload.
fn encode_payload(method: &Method, channel: u16) -> Vec<u8> {
    let mut encoded = Vec::new();
    method.encode_frame(channel, &mut encoded);
    let frame = Frame::decode(&encoded, method.max_frame_len())
        .unwrap()
        .unwrap();
    assert_eq!(frame.frame_type, FrameType::Method);
    assert_eq!(frame.channel, channel);
    assert_eq!(frame.encoded_len(), encoded.len());
    frame.payload.to_vec()
}

#[test]
fn every_method_round_trips_and_matches_the_reference_implementation() {
    for seed in 0..50 {
        let mut random = Rng::with_seed(seed);
        for (method, expected) in generate_method_pairs(&mut random) {
            let payload = encode_payload(&method, random.u16(..));
            assert_eq!(Method::decode(&payload), Ok(method), "seed {seed}");
            let (remainder, parsed) = parse_class(payload.as_slice()).unwrap();
            assert_eq!(parsed, expected, "seed {seed}");
            assert!(remainder.is_empty(), "seed {seed}: {method:?}");
        }
    }
}

#[test]
fn every_other_method_is_preserved_byte_for_byte() {
    let mut random = Rng::with_seed(0);
    let known_ids = BTreeSet::from_iter(
        generate_method_pairs(&mut random)
            .iter()
            .map(|(method, _)| method.id()),
    );
    for class_id in 0..=100_u16 {
        for method_id in (0..=130).filter(|&method_id| !known_ids.contains(&(class_id, method_id)))
        {
            let mut payload = [class_id.to_be_bytes(), method_id.to_be_bytes()].concat();
            payload.extend((0..random.usize(..20)).map(|_| random.u8(..)));
            let method = Method::decode(&payload).unwrap();
            assert_eq!(
                method,
                Method::Unknown {
                    class_id,
                    method_id,
                    arguments: &payload[4..]
                }
            );
            assert_eq!(encode_payload(&method, 1), payload);
        }
    }
}

#[test]
fn truncated_arguments_and_trailing_bytes_are_rejected() {
    for (method, _) in generate_method_pairs(&mut Rng::with_seed(0)) {
        let mut payload = encode_payload(&method, 1);
        for length in 0..payload.len() {
            assert_eq!(
                Method::decode(&payload[..length]),
                Err(DecodeError),
                "{length} bytes of {method:?}"
            );
        }
        payload.push(0);
        assert_eq!(Method::decode(&payload), Err(DecodeError), "{method:?}");
    }
}

#[test]
fn reserved_arguments_and_invalid_utf8_are_preserved() {
    // `basic.publish` with ticket 9.
    let payload = b"\0\x3c\0\x28\0\x09\x01\xff\x02\xc3\x28\x01";
    assert_eq!(
        encode_payload(&Method::decode(payload).unwrap(), 1),
        payload
    );
}

#[test]
fn debug_output_omits_the_sasl_response() {
    let format_method = |response| {
        let method = Method::ConnectionStartOk {
            client_properties: EncodedTable::default(),
            mechanism: b"PLAIN",
            response: LongString(response),
            locale: b"en_US",
        };
        format!("{method:?}")
    };
    assert_eq!(
        format_method(b"\0user\0first"),
        format_method(b"\0user\0other")
    );
}
