//! Tests of request parsing and header rewriting.

use proptest::prelude::*;

use super::*;
use crate::amqp::codec::properties::{Properties, Property};

const NOW_MS: i64 = 1_800_000_000_000;
const DAY_MS: u64 = 86_400_000;
const LIMITS: RequestLimits = RequestLimits {
    default_delay: None,
    max_delay: DurationMs::from_millis(30 * DAY_MS),
    max_properties_bytes: 4096,
    is_redis_store: true,
};

fn decode_field(type_tag: u8, data: &[u8]) -> Field {
    Field::decode(&mut [&[type_tag], data].concat().into()).unwrap()
}

fn create_message<const N: usize>(headers: [(&'static str, Field); N]) -> Message {
    Message {
        properties: Properties::new_persistent(FieldTable::from_fields(headers)),
        ..Message::default()
    }
}

fn parse_headers<const N: usize>(
    headers: [(&'static str, Field); N],
) -> Result<DelayRequest, &'static str> {
    parse_delay_request(&create_message(headers), LIMITS, NOW_MS)
        .map_err(|reason| reason.get_code().as_str())
}

fn deliver_after(millis: u64) -> Result<DelayRequest, &'static str> {
    Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(millis)))
}

fn arbitrary_field() -> impl Strategy<Value = Field> {
    prop_oneof![
        (
            proptest::sample::select(b"tbBsuIifDlLdTV".to_vec()),
            any::<[u8; 8]>()
        )
            .prop_map(|(type_tag, data)| decode_field(type_tag, &data)),
        "[-+ ]?[0-9]{0,14}(\\.[0-9]{0,3})?(e[0-9]{1,3})?|true|inf|NaN|\
         20[0-9]{2}-01-3[0-9]T09:00:00(Z|\\+01:00)?"
            .prop_map(Field::from_text),
        any::<Vec<u8>>().prop_map(Field::from_binary),
    ]
}

proptest! {
    #[test]
    fn all_numeric_encodings_yield_the_same_delay(delay_ms in 0..=127_u8) {
        let to_bytes = |width: usize| u64::from(delay_ms).to_be_bytes()[8 - width..].to_vec();
        let decimal = [&[2][..], &(i32::from(delay_ms) * 100).to_be_bytes()].concat();
        let encodings = [
            decode_field(b'b', &to_bytes(1)),
            decode_field(b'B', &to_bytes(1)),
            decode_field(b's', &to_bytes(2)),
            decode_field(b'u', &to_bytes(2)),
            decode_field(b'I', &to_bytes(4)),
            decode_field(b'i', &to_bytes(4)),
            decode_field(b'l', &to_bytes(8)),
            decode_field(b'L', &to_bytes(8)),
            decode_field(b'f', &f32::from(delay_ms).to_be_bytes()),
            decode_field(b'd', &f64::from(delay_ms).to_be_bytes()),
            decode_field(b'D', &decimal),
            Field::from_text(format!(" {delay_ms}\n")),
            Field::from_text(format!("{delay_ms}.0")),
            Field::from_binary(delay_ms.to_string()),
        ];
        for encoding in encodings {
            let request = parse_headers([(DELAY_HEADER, encoding)]);
            prop_assert_eq!(request, deliver_after(delay_ms.into()));
        }
    }

    #[test]
    fn accepted_delay_is_rounded_up_and_within_max_delay(
        delay in prop_oneof![any::<f64>(), 0.0..4e9],
    ) {
        match parse_headers([(DELAY_HEADER, decode_field(b'd', &delay.to_be_bytes()))]) {
            Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(millis))) => {
                prop_assert!(millis as f64 >= delay);
                prop_assert!((millis as f64) < delay.max(0.0) + 1.001);
                prop_assert!(millis <= 30 * DAY_MS);
            }
            other => {
                prop_assert!(delay > (30 * DAY_MS) as f64);
                prop_assert_eq!(other, Err("delay-too-long"));
            }
        }
    }

    #[test]
    fn stripped_message_requests_no_further_delay(
        fields in proptest::array::uniform4(proptest::option::of(arbitrary_field())),
    ) {
        let names = [DELAY_HEADER, DELIVER_AT_HEADER, DELAY_ID_HEADER, CANCEL_HEADER];
        let mut message = create_message([]);
        for (name, field) in names.into_iter().zip(fields) {
            if let Some(field) = field {
                message.properties.headers.set(name, field);
            }
        }
        match parse_delay_request(&message, LIMITS, NOW_MS) {
            Ok(_) => {
                strip_delay_headers(&mut message.properties.headers);
                prop_assert_eq!(parse_delay_id(&message.properties.headers), Ok(None));
                let second_request = parse_delay_request(&message, LIMITS, NOW_MS);
                let has_no_delay = matches!(
                    second_request,
                    Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(0)))
                        | Err(RejectReason::UnreadableHeader(DELAY_HEADER, _))
                );
                prop_assert!(has_no_delay, "{:?}", second_request);
            }
            Err(reason) => {
                let expected_prefix = format!("{}: ", reason.get_code().as_str());
                prop_assert!(reason.to_string().starts_with(&expected_prefix));
            }
        }
    }
}

#[test]
fn default_delay_applies_only_without_a_delay_header() {
    let limits = RequestLimits {
        default_delay: Some(DurationMs::from_millis(500)),
        ..LIMITS
    };
    let parse = |message| {
        parse_delay_request(&message, limits, NOW_MS).map_err(|reason| reason.get_code().as_str())
    };
    assert_eq!(parse(create_message([])), deliver_after(500));
    assert_eq!(
        parse(create_message([(DELAY_HEADER, decode_field(b'V', &[]))])),
        deliver_after(500)
    );
    assert_eq!(
        parse(create_message([(DELAY_HEADER, Field::from_integer(-5000))])),
        deliver_after(0)
    );
}

#[test]
fn deliver_at_accepts_three_formats_and_overrides_the_delay() {
    let encodings = [
        Field::from_integer(NOW_MS + 1000),
        Field::from_text((NOW_MS + 1000).to_string()),
        decode_field(b'T', &(NOW_MS / 1000 + 1).to_be_bytes()),
        Field::from_text("2027-01-15T08:00:01Z"),
        Field::from_text("2027-01-15 09:00:00.999001+01:00"),
    ];
    for encoding in encodings {
        assert_eq!(
            parse_headers([
                (DELAY_HEADER, Field::from_text("soon")),
                (DELIVER_AT_HEADER, encoding)
            ]),
            Ok(DelayRequest::Deliver(DeliveryTime::AtEpochMillis(
                NOW_MS + 1000
            )))
        );
    }
}

#[test]
fn limits_are_inclusive() {
    assert_eq!(
        parse_headers([(DELAY_HEADER, Field::from_integer(30 * DAY_MS as i64))]),
        deliver_after(30 * DAY_MS)
    );
    assert_eq!(
        parse_headers([(DELAY_HEADER, Field::from_integer(30 * DAY_MS as i64 + 1))]),
        Err("delay-too-long")
    );
    assert_eq!(
        parse_headers([(
            DELIVER_AT_HEADER,
            Field::from_integer(NOW_MS + 30 * DAY_MS as i64 + 1)
        )]),
        Err("delay-too-long")
    );
    assert_eq!(
        parse_headers([(DELAY_ID_HEADER, Field::from_text("i".repeat(255)))]),
        deliver_after(0)
    );
    assert_eq!(
        parse_headers([(DELAY_ID_HEADER, Field::from_text("i".repeat(256)))]),
        Err("unreadable-header")
    );
}

#[test]
fn ambiguous_header_values_are_rejected() {
    for value in [
        Field::from_text(""),
        Field::from_text("5s"),
        Field::from_text("1,000"),
        Field::from_text("inf"),
        Field::new_true(),
    ] {
        assert_eq!(
            parse_headers([(DELAY_HEADER, value)]),
            Err("unreadable-header")
        );
    }
    assert_eq!(
        parse_headers([(DELIVER_AT_HEADER, Field::from_text("2027-01-15T08:00:01"))]),
        Err("unreadable-header")
    );
    assert_eq!(
        parse_headers([(DELIVER_AT_HEADER, Field::from_integer(NOW_MS / 1000))]),
        Err("deliver-at-in-seconds")
    );
    assert_eq!(
        parse_headers([
            (DELAY_ID_HEADER, Field::from_integer(7)),
            (CANCEL_HEADER, Field::from_text("yes"))
        ]),
        Err("unreadable-header")
    );
    assert_eq!(
        parse_headers([
            (DELAY_ID_HEADER, Field::from_integer(7)),
            (CANCEL_HEADER, Field::from_text("True"))
        ]),
        Ok(DelayRequest::Cancel)
    );
}

#[test]
fn delay_in_encoded_amqp_1_0_properties_is_rejected_unless_it_is_also_a_header() {
    let build_encoded_header = |pairs: &[u8]| {
        (
            "x-amqp-1.0-app-properties",
            Field::from_binary([b"\x00\x53\x74\xc1\x0c\x02", pairs].concat()),
        )
    };
    let delay = b"\xa1\x07x-delay\x55\x64";
    assert_eq!(
        parse_headers([build_encoded_header(delay)]),
        Err("unreadable-header")
    );
    assert_eq!(
        parse_headers([
            build_encoded_header(delay),
            (DELAY_HEADER, Field::from_integer(100))
        ]),
        deliver_after(100)
    );
    assert_eq!(
        parse_headers([build_encoded_header(b"\xa1\x09x-delayed\x41")]),
        deliver_after(0)
    );
}

#[test]
fn values_that_would_close_the_channel_are_moved_to_other_headers() {
    let mut properties = create_message([("CC", Field::from_text("not a list"))]).properties;
    properties.set(Property::ReplyTo, Some("amq.rabbitmq.reply-to".into()));
    sanitize_properties(&mut properties);
    let renamed_headers = [
        ("x-original-cc", Field::from_text("not a list")),
        (
            "x-original-reply-to",
            Field::from_text("amq.rabbitmq.reply-to"),
        ),
    ];
    let expected = create_message(renamed_headers).properties;
    assert!(
        expected
            .headers
            .0
            .iter()
            .all(|field| properties.headers.0.contains(field))
    );
    assert_eq!(properties.headers.0.len(), 2);
    assert_eq!(properties.get(Property::ReplyTo), None);
}
