//! Invariants that must hold for any input. `cargo xtask fuzz` searches for a counterexample.

use bytes::Bytes;
use dormouse::{
    amqp::{
        Message,
        codec::{content::ContentHeader, frame::Frame, method::Method, properties::Properties},
        json,
    },
    message::{
        dead_letter, delay_request,
        delay_request::{DelayRequest, DeliveryTime, RequestLimits},
    },
    naming::OwnerId,
    store::{
        ladder::hop,
        redis::{compression::DictionaryDecompressor, record},
    },
    util::duration::DurationMs,
};

const NOW_MS: i64 = 1_800_000_000_000;
const MAX_DELAY: DurationMs = DurationMs::from_millis(366 * 86_400_000);

pub type FuzzTarget = fn(Bytes);

/// Each target has its corpus in `tests/fuzz/<name>/`.
pub const TARGETS: [(&str, FuzzTarget); 5] = [
    ("frame", check_frames),
    ("headers", check_headers),
    ("duration", check_duration),
    ("hop", check_hop),
    ("record", check_record),
];

fn decode_message(mut input: Bytes) -> Option<Message> {
    Some(Message {
        properties: Properties::decode(&mut input).ok()?,
        body: input,
        ..Message::default()
    })
}

/// The gateway encodes each frame that it relays, and each method that it translates.
fn check_frames(input: Bytes) {
    let mut remainder = &input[..];
    while let Ok(Some(frame)) = Frame::decode(remainder, 131_072) {
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        assert_eq!(
            remainder.split_off(..frame.encoded_len()),
            Some(&encoded[..])
        );

        if let Ok(header) = ContentHeader::decode(frame.payload) {
            delay_request::is_due_on_arrival(&header.properties.headers);
        }
        if let Ok(method) = Method::decode(frame.payload) {
            let mut encoded = Vec::new();
            method.encode_frame(frame.channel, &mut encoded);
            assert_eq!(encoded.len(), frame.encoded_len());
            let decoded = Frame::decode(&encoded, usize::MAX).ok().flatten();
            assert_eq!(
                decoded.map(|frame| Method::decode(frame.payload)),
                Some(Ok(method))
            );
        }
    }
}

fn check_headers(input: Bytes) {
    let Some(mut message) = decode_message(input) else {
        return;
    };
    json::message_to_json(&message);
    dead_letter::parse_failure(&OwnerId::for_delay_queue("in"), &message);
    delay_request::sanitize_properties(&mut message.properties);
    let limits = RequestLimits {
        default_delay: None,
        max_delay: MAX_DELAY,
        max_properties_bytes: 131_072,
        is_redis_store: true,
    };
    match delay_request::parse_delay_request(&message, limits, NOW_MS) {
        Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(delay_ms))) => {
            assert!(delay_ms <= MAX_DELAY.as_millis())
        }
        Ok(DelayRequest::Deliver(DeliveryTime::AtEpochMillis(due_at_unix_ms))) => {
            assert!(due_at_unix_ms <= NOW_MS + MAX_DELAY.as_millis().cast_signed())
        }
        Ok(DelayRequest::Cancel) | Err(_) => return,
    }
    // A delivered message can be republished, and is then not delayed.
    delay_request::strip_delay_headers(&mut message.properties.headers);
    let second_request = delay_request::parse_delay_request(&message, limits, NOW_MS);
    assert!(
        matches!(
            second_request,
            Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(0)))
                | Err(delay_request::RejectReason::UnreadableHeader(..))
        ),
        "{second_request:?}"
    );
    let mut encoded = Vec::new();
    message.properties.encode(&mut encoded);
    assert_eq!(encoded.len(), message.properties.encoded_len());
    assert_eq!(
        Properties::decode(&mut encoded.into()),
        Ok(message.properties)
    );
}

fn check_duration(input: Bytes) {
    let Ok(duration) = String::from_utf8_lossy(&input).parse::<DurationMs>() else {
        return;
    };
    // The broker's longest TTL is ten years.
    assert!((1..315_360_000_000).contains(&duration.as_millis()));
    assert_eq!(duration.to_string().parse(), Ok(duration));
}

fn check_hop(input: Bytes) {
    let Some(scheduled) = decode_message(input).as_ref().and_then(hop::decode_hop) else {
        return;
    };
    assert_eq!(
        hop::decode_hop(&hop::encode_hop(&scheduled, DurationMs::from_millis(700))).as_ref(),
        Some(&scheduled)
    );
    // A longer key would be truncated at release.
    assert!(scheduled.envelope.message.routing_key.len() <= 255);
}

fn check_record(input: Bytes) {
    record::decode_routing_key(input.clone());
    // Provide a dictionary under whichever id the record names.
    let mut decompressor = DictionaryDecompressor::new(Vec::from_iter(
        input
            .get(2..10)
            .map(|id| (id.into(), b"some shared text".into())),
    ));
    let Ok(envelope) = record::decode_record("id".into(), input, &mut decompressor) else {
        return;
    };
    assert_eq!(
        record::decode_record(
            "id".into(),
            record::encode_record(&envelope, None).into(),
            &mut decompressor
        ),
        Ok(envelope)
    );
}
