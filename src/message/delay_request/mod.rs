//! Parses the delay that a message requests. `docs/reference/headers.md` describes the headers for
//! users.

mod rewrite;
#[cfg(test)]
mod tests;
mod values;

pub(super) use self::{
    rewrite::{move_to_header, rename_header},
    values::parse_expiration,
};
pub use self::{
    rewrite::{
        preserve_internal_headers, remove_negated_delay, replace_routing_key, sanitize_properties,
        strip_delay_headers,
    },
    values::{parse_delay_id, parse_deliver_at},
};
use super::headers::{
    AMQP_1_0_PROPERTIES_HEADER, CANCEL_HEADER, DELAY_HEADER, DELAY_ID_HEADER, DELIVER_AT_HEADER,
    NATIVE_DELIVERY_TIME_HEADER,
};
pub use super::reject_reason::RejectReason;
use crate::{
    amqp::{
        Message,
        codec::table::{Field, FieldTable},
    },
    util::duration::DurationMs,
};

const MAX_REDIS_BODY_BYTES: usize = 16 << 20;
/// Space for the headers that a scheduler adds to a hop or to a released message.
const INTERNAL_HEADER_RESERVE_BYTES: usize = 1024;

/// The settings and limits that a request is validated against.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    /// Applies to a message without a delay header. Without it, such a message is due immediately.
    pub default_delay: Option<DurationMs>,
    pub max_delay: DurationMs,
    /// The largest encoded size of properties that fits in a frame.
    pub max_properties_bytes: usize,
    /// Only the Redis store supports ids and cancellation, and only it limits the body size.
    pub is_redis_store: bool,
}

/// When a message is to be delivered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeliveryTime {
    /// Milliseconds from the message's arrival.
    AfterMillis(u64),
    /// Epoch milliseconds.
    AtEpochMillis(i64),
}

impl DeliveryTime {
    /// Whether this time is more than `max_delay` after `now_ms`, which is in epoch milliseconds.
    pub fn exceeds_max_delay(self, max_delay: DurationMs, now_ms: i64) -> bool {
        let delay_ms = match self {
            Self::AfterMillis(delay_ms) => delay_ms,
            Self::AtEpochMillis(time_ms) => time_ms.saturating_sub(now_ms).max(0).cast_unsigned(),
        };
        delay_ms > max_delay.as_millis()
    }
}

/// What a message's headers ask the scheduler to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DelayRequest {
    Deliver(DeliveryTime),
    /// Cancel the pending message that has the same `x-delay-id`.
    Cancel,
}

/// Parses and validates the request of a `message` that has passed through [`sanitize_properties`].
///
/// `now_ms` is in epoch milliseconds. Fractions of a millisecond are rounded up.
pub fn parse_delay_request(
    message: &Message,
    limits: RequestLimits,
    now_ms: i64,
) -> Result<DelayRequest, RejectReason> {
    let headers = &message.properties.headers;
    check_amqp_1_0_properties(headers)?;
    let has_delay_id = parse_delay_id(headers)?.is_some();
    let is_cancel = values::parse_cancel_flag(headers)?;
    if (has_delay_id || is_cancel) && !limits.is_redis_store {
        return Err(RejectReason::IdRequiresRedis);
    }
    if is_cancel {
        return if has_delay_id {
            Ok(DelayRequest::Cancel)
        } else {
            Err(RejectReason::CancelWithoutId)
        };
    }
    check_size(message, limits)?;
    let Some(delivery_time) = parse_delivery_time(headers)? else {
        let default_delay_ms = limits.default_delay.map_or(0, DurationMs::as_millis);
        return Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(
            default_delay_ms,
        )));
    };
    if delivery_time.exceeds_max_delay(limits.max_delay, now_ms) {
        return Err(RejectReason::DelayTooLong(limits.max_delay));
    }
    Ok(DelayRequest::Deliver(delivery_time))
}

/// True if `headers` ask for no delay and for nothing else that only a scheduler can do or refuse.
pub fn is_due_on_arrival(headers: &FieldTable) -> bool {
    let scheduler_headers = [DELAY_ID_HEADER, CANCEL_HEADER, AMQP_1_0_PROPERTIES_HEADER];
    scheduler_headers
        .iter()
        .all(|name| headers.get(name).is_none())
        && matches!(
            parse_delivery_time(headers),
            Ok(None | Some(DeliveryTime::AfterMillis(0)))
        )
}

/// Parses the delay header with the highest precedence. Returns `None` if there is none.
fn parse_delivery_time(headers: &FieldTable) -> Result<Option<DeliveryTime>, RejectReason> {
    let delivery_time = if let Some(field) = values::get_non_null(headers, DELIVER_AT_HEADER) {
        DeliveryTime::AtEpochMillis(parse_deliver_at(field)? as i64)
    } else if let Some(field) = values::get_non_null(headers, NATIVE_DELIVERY_TIME_HEADER) {
        DeliveryTime::AtEpochMillis(values::parse_native_delivery_time(field)? as i64)
    } else if let Some(field) = values::get_non_null(headers, DELAY_HEADER) {
        DeliveryTime::AfterMillis(values::parse_delay(field)?)
    } else {
        return Ok(None);
    };
    Ok(Some(delivery_time))
}

/// Fails if `message` is too large to be stored.
pub fn check_size(message: &Message, limits: RequestLimits) -> Result<(), RejectReason> {
    let max_bytes = limits.max_properties_bytes - INTERNAL_HEADER_RESERVE_BYTES;
    if message.properties.encoded_len() > max_bytes {
        return Err(RejectReason::HeadersTooLarge(max_bytes));
    }
    if limits.is_redis_store && message.body.len() > MAX_REDIS_BODY_BYTES {
        return Err(RejectReason::BodyTooLarge);
    }
    Ok(())
}

/// Fails if a delay header is present only among the encoded AMQP 1.0 application properties.
///
/// By default, RabbitMQ 3.13 encodes those into one header. Ignoring a delay there would deliver
/// the message early.
fn check_amqp_1_0_properties(headers: &FieldTable) -> Result<(), RejectReason> {
    const EXPECTED: &str = "a header; set amqp1_0.convert_app_props_to_amqp091_headers = true in \
                            rabbitmq.conf, and send a signed type";
    let Some(encoded_properties) = headers
        .get(AMQP_1_0_PROPERTIES_HEADER)
        .and_then(Field::as_text)
    else {
        return Ok(());
    };
    for name in [
        DELAY_HEADER,
        DELIVER_AT_HEADER,
        NATIVE_DELIVERY_TIME_HEADER,
        DELAY_ID_HEADER,
        CANCEL_HEADER,
    ] {
        let encoded_name = [&[name.len() as u8], name.as_bytes()].concat();
        let mut windows = encoded_properties.windows(encoded_name.len());
        if headers.get(name).is_none() && windows.any(|bytes| bytes == encoded_name) {
            return Err(RejectReason::UnreadableHeader(name, EXPECTED));
        }
    }
    Ok(())
}
