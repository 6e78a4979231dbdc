//! Tests of byte streams that contain frames of several channels.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use fastrand::Rng;

use crate::amqp::{
    Message,
    codec::{
        content::{Content, ContentAssembler, encode_content},
        frame::{Frame, FrameError, FrameType, HEARTBEAT_FRAME},
        method::Method,
        properties::Properties,
        table::{Field, FieldTable},
    },
};

/// Smaller than the protocol allows, so that short bodies span several frames.
const FRAME_MAX: usize = 64;
const CHANNELS: [u16; 2] = [1, 0x1234];

type MessagesByChannel = BTreeMap<u16, Vec<Message>>;

fn generate_bytes(random: &mut Rng, length: usize) -> Bytes {
    (0..length).map(|_| random.u8(..)).collect()
}

fn generate_message(random: &mut Rng) -> Message {
    let routing_key_size = random.usize(..10);
    // A body frame holds 56 bytes.
    let body_size = random.choice([0, 1, 55, 56, 57, 112, 150]).unwrap();
    let headers = FieldTable::from_fields([("x-delay", Field::from_integer(random.i64(..)))]);
    Message {
        routing_key: generate_bytes(random, routing_key_size),
        properties: Properties::new_persistent(headers),
        body: generate_bytes(random, body_size),
    }
}

/// Encodes `message` with a random one of the methods that have content, and returns its frames.
fn encode_frames(random: &mut Rng, channel: u16, message: &Message) -> Vec<Bytes> {
    let exchange = b"events";
    let routing_key = &message.routing_key;
    let methods = [
        Method::BasicPublish {
            ticket: 0,
            exchange,
            routing_key,
            mandatory: true,
            immediate: false,
        },
        Method::BasicReturn {
            reply_code: 312,
            reply_text: b"NO_ROUTE",
            exchange,
            routing_key,
        },
        Method::BasicDeliver {
            consumer_tag: b"tag",
            delivery_tag: 1,
            redelivered: false,
            exchange,
            routing_key,
        },
        Method::BasicGetOk {
            delivery_tag: 1,
            redelivered: true,
            exchange,
            routing_key,
            message_count: 2,
        },
    ];
    let method = random.choice(methods).unwrap();
    assert!(method.has_content());
    let mut encoded = BytesMut::new();
    encode_content(
        channel,
        &method,
        &message.properties,
        &message.body,
        FRAME_MAX,
        |chunk| encoded.extend(chunk),
    );
    let mut frames = Vec::new();
    while !encoded.is_empty() {
        let frame_size = Frame::decode(&encoded, FRAME_MAX)
            .unwrap()
            .unwrap()
            .encoded_len();
        frames.push(encoded.split_to(frame_size).freeze());
    }
    frames
}

/// Returns random messages, and a stream that interleaves their frames and heartbeats.
fn generate_stream(seed: u64) -> (MessagesByChannel, Vec<u8>) {
    let mut random = Rng::with_seed(seed);
    let mut messages = MessagesByChannel::new();
    let mut frame_queues = vec![VecDeque::from(vec![Bytes::from_static(HEARTBEAT_FRAME); 3])];
    for channel in CHANNELS {
        let mut frames = VecDeque::new();
        for _ in 0..3 {
            let message = generate_message(&mut random);
            frames.extend(encode_frames(&mut random, channel, &message));
            messages.entry(channel).or_default().push(message);
        }
        frame_queues.push(frames);
    }
    let mut stream = Vec::new();
    while !frame_queues.is_empty() {
        let index = random.usize(..frame_queues.len());
        stream.extend(frame_queues[index].pop_front().unwrap());
        frame_queues.retain(|frames| !frames.is_empty());
    }
    (messages, stream)
}

fn decode_routing_key(payload: &[u8]) -> Bytes {
    match Method::decode(payload).unwrap() {
        Method::BasicPublish { routing_key, .. }
        | Method::BasicReturn { routing_key, .. }
        | Method::BasicDeliver { routing_key, .. }
        | Method::BasicGetOk { routing_key, .. } => Bytes::copy_from_slice(routing_key),
        method => panic!("unexpected method {method:?}"),
    }
}

/// Returns the messages in `chunks`, and the stream that results from encoding each frame again.
fn decode_stream<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (MessagesByChannel, Vec<u8>) {
    let mut assembler = ContentAssembler::new(FRAME_MAX);
    let mut messages = MessagesByChannel::new();
    let mut reencoded = Vec::new();
    let mut input = BytesMut::new();
    for chunk in chunks {
        input.extend_from_slice(chunk);
        while let Some(frame) = Frame::decode(&input, FRAME_MAX).unwrap() {
            frame.encode(&mut reencoded);
            match frame.frame_type {
                FrameType::Heartbeat => {}
                FrameType::Method => assembler
                    .start_content(frame.channel, decode_routing_key(frame.payload))
                    .unwrap(),
                FrameType::ContentHeader | FrameType::ContentBody => {
                    if let Some(Content {
                        context: routing_key,
                        properties,
                        body,
                    }) = assembler.add_frame(frame).unwrap()
                    {
                        messages.entry(frame.channel).or_default().push(Message {
                            routing_key,
                            properties,
                            body,
                        });
                    }
                }
            }
            input.advance(frame.encoded_len());
        }
    }
    assert!(input.is_empty());
    (messages, reencoded)
}

#[test]
fn interleaved_content_on_two_channels_round_trips() {
    for seed in 0..200 {
        let (messages, stream) = generate_stream(seed);
        let chunk_size = 1 + seed as usize;
        assert_eq!(
            decode_stream(stream.chunks(chunk_size)),
            (messages, stream),
            "seed {seed}"
        );
    }
}

#[test]
fn result_is_the_same_for_input_split_at_any_byte() {
    for seed in 0..3 {
        let expected = generate_stream(seed);
        let (_, stream) = &expected;
        for offset in 0..=stream.len() {
            let (first, second) = stream.split_at(offset);
            assert_eq!(
                decode_stream([first, second]),
                expected,
                "seed {seed}, offset {offset}"
            );
        }
    }
}

#[test]
fn encoded_content_shares_the_body() {
    let body = Bytes::from(vec![0; 150]);
    let method = Method::BasicPublish {
        ticket: 0,
        exchange: b"",
        routing_key: b"",
        mandatory: true,
        immediate: false,
    };
    let mut shared_bytes = 0;
    encode_content(
        1,
        &method,
        &Properties::default(),
        &body,
        FRAME_MAX,
        |chunk| {
            if body.as_ptr_range().contains(&chunk.as_ptr()) {
                shared_bytes += chunk.len();
            }
        },
    );
    assert_eq!(shared_bytes, body.len());
}

#[test]
fn frame_over_frame_max_is_rejected_before_its_payload_arrives() {
    assert_eq!(Frame::decode(&[3, 0, 1, 0, 0, 0, 56], FRAME_MAX), Ok(None));
    let expected = FrameError::TooLarge {
        frame_size: 65,
        frame_max: FRAME_MAX,
    };
    assert_eq!(
        Frame::decode(&[3, 0, 1, 0, 0, 0, 57], FRAME_MAX),
        Err(expected)
    );
}

#[test]
fn unknown_frame_type_and_invalid_end_byte_are_rejected() {
    assert_eq!(
        Frame::decode(b"HTTP/1.1 400", FRAME_MAX),
        Err(FrameError::UnknownType(b'H'))
    );
    assert_eq!(
        Frame::decode(&[8, 0, 0, 0, 0, 0, 0, 1], FRAME_MAX),
        Err(FrameError::InvalidEnd(1))
    );
}
