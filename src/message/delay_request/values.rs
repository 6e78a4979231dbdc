//! Parses the value of a single header, in each of the types that client libraries send.

use bytes::Bytes;

use crate::{
    amqp::codec::table::{Field, FieldTable, FieldValue},
    message::{
        headers::{
            CANCEL_HEADER, DELAY_HEADER, DELAY_ID_HEADER, DELIVER_AT_HEADER,
            NATIVE_DELIVERY_TIME_HEADER,
        },
        reject_reason::RejectReason,
    },
};

const MAX_DELAY_ID_BYTES: usize = 255;
/// A smaller time is assumed to be in seconds. As milliseconds this value is in 1973, and as
/// seconds it is in the year 5138.
const MIN_EPOCH_MS: f64 = 1e11;
const MAX_EXPIRATION_DIGITS: usize = 11;

/// Returns the header `name`, unless it is null. Clients send null for an option that is not set.
pub fn get_non_null<'a>(headers: &'a FieldTable, name: &str) -> Option<&'a Field> {
    headers
        .get(name)
        .filter(|field| field.decode_value() != FieldValue::Void)
}

fn parse_text(field: &Field) -> Option<&str> {
    let text = str::from_utf8(field.as_text()?).ok()?;
    Some(text.trim())
}

/// Parses a finite number or a numeric string. An `f64` is exact for every valid time and delay.
pub fn parse_number(field: &Field) -> Option<f64> {
    let number = match field.decode_value() {
        FieldValue::Integer(number) => number as f64,
        FieldValue::Float(number) => number,
        _ => parse_text(field)?.parse().ok()?,
    };
    number.is_finite().then_some(number)
}

/// Parses `x-delay-id`. An integer is converted to its decimal text.
pub fn parse_delay_id(headers: &FieldTable) -> Result<Option<Bytes>, RejectReason> {
    let Some(field) = get_non_null(headers, DELAY_ID_HEADER) else {
        return Ok(None);
    };
    let id = field
        .as_text()
        .cloned()
        .or_else(|| Some(field.as_integer()?.to_string().into()));
    match id {
        Some(id) if (1..=MAX_DELAY_ID_BYTES).contains(&id.len()) => Ok(Some(id)),
        _ => Err(RejectReason::UnreadableHeader(
            DELAY_ID_HEADER,
            "an integer, or a string of 1 to 255 bytes",
        )),
    }
}

/// Parses `x-delay-cancel`. Returns false if the header is absent.
pub fn parse_cancel_flag(headers: &FieldTable) -> Result<bool, RejectReason> {
    let Some(field) = get_non_null(headers, CANCEL_HEADER) else {
        return Ok(false);
    };
    let text = parse_text(field).map(str::to_ascii_lowercase);
    match (field.decode_value(), text.as_deref()) {
        (FieldValue::Bool(true) | FieldValue::Integer(1), _) | (_, Some("true" | "1")) => Ok(true),
        (FieldValue::Bool(false) | FieldValue::Integer(0), _) | (_, Some("false" | "0")) => {
            Ok(false)
        }
        _ => Err(RejectReason::UnreadableHeader(
            CANCEL_HEADER,
            "true or false",
        )),
    }
}

/// Parses the value of `x-delay` to milliseconds, rounded up. A negative value yields 0.
pub fn parse_delay(field: &Field) -> Result<u64, RejectReason> {
    const EXPECTED: &str = "a number of milliseconds, such as 30000";
    let delay_ms =
        parse_number(field).ok_or(RejectReason::UnreadableHeader(DELAY_HEADER, EXPECTED))?;
    Ok(delay_ms.ceil() as u64)
}

/// Parses the value of `x-deliver-at` to epoch milliseconds, rounded up.
pub fn parse_deliver_at(field: &Field) -> Result<f64, RejectReason> {
    const EXPECTED: &str = "epoch milliseconds, an AMQP timestamp, or RFC 3339 with an offset, \
                            such as 2030-01-31T09:00:00Z";
    if let FieldValue::Timestamp(seconds) = field.decode_value() {
        return Ok(seconds as f64 * 1000.0);
    }
    if let Some(time_ms) = parse_number(field) {
        return if time_ms < MIN_EPOCH_MS {
            Err(RejectReason::DeliverAtInSeconds)
        } else {
            Ok(time_ms.ceil())
        };
    }
    let timestamp = parse_text(field).and_then(|text| text.parse::<jiff::Timestamp>().ok());
    let timestamp = timestamp.ok_or(RejectReason::UnreadableHeader(DELIVER_AT_HEADER, EXPECTED))?;
    Ok((timestamp.as_nanosecond() + 999_999).div_euclid(1_000_000) as f64)
}

/// Parses the value of `x-opt-delivery-time` to epoch milliseconds, rounded up.
pub fn parse_native_delivery_time(field: &Field) -> Result<f64, RejectReason> {
    let time_ms = parse_deliver_at(field).map_err(|reason| {
        let expected = match reason {
            RejectReason::UnreadableHeader(_, expected) => expected,
            _ => "milliseconds since 1970, not seconds",
        };
        RejectReason::UnreadableHeader(NATIVE_DELIVERY_TIME_HEADER, expected)
    })?;
    // The broker truncates an AMQP 1.0 timestamp to seconds, so the end of that second is used.
    let is_truncated = matches!(field.decode_value(), FieldValue::Timestamp(_));
    Ok(if is_truncated {
        time_ms + 999.0
    } else {
        time_ms
    })
}

/// Returns the value of `field` if it is a valid `expiration` property.
///
/// A publisher can forge the header, and the broker closes the channel on an invalid `expiration`.
pub fn parse_expiration(field: Option<&Field>) -> Option<Bytes> {
    let value = field?.as_text()?;
    let is_valid =
        (1..=MAX_EXPIRATION_DIGITS).contains(&value.len()) && value.iter().all(u8::is_ascii_digit);
    is_valid.then(|| value.clone())
}
