//! Rewrites the headers and properties of a message so that it can be published again.

use super::values::parse_number;
use crate::{
    amqp::{
        Message,
        codec::{
            properties::{Properties, Property},
            table::{Field, FieldTable},
        },
    },
    message::headers::{
        ACQUIRED_COUNT_HEADER, BCC_HEADER, CANCEL_HEADER, CC_HEADER, DEATH_HEADER, DELAY_HEADER,
        DELAY_ID_HEADER, DELIVER_AT_HEADER, DELIVERY_COUNT_HEADER, FIRST_DEATH_HEADER_PREFIX,
        INTERNAL_HEADER_PREFIX, LAST_DEATH_HEADER_PREFIX, NATIVE_DELIVERY_TIME_HEADER,
        ORIGINAL_BCC_HEADER, ORIGINAL_CC_HEADER, ORIGINAL_HEADER_PREFIX, ORIGINAL_REPLY_TO_HEADER,
        ORIGINAL_USER_ID_HEADER,
    },
};

/// The pseudo-queue of RabbitMQ's direct reply-to.
const DIRECT_REPLY_TO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Removes the headers that the broker or a scheduler added earlier. Values that the broker would
/// reject in a scheduler's publish are moved to `x-original-*` headers.
pub fn sanitize_properties(properties: &mut Properties) {
    properties
        .headers
        .0
        .retain(|(name, _)| !is_broker_or_internal_header(name));
    move_to_header(properties, Property::UserId, ORIGINAL_USER_ID_HEADER);
    // The broker accepts this `reply_to`, and a `CC` or `BCC` that is not an array, only from
    // publishers that use another protocol.
    if properties
        .get(Property::ReplyTo)
        .is_some_and(|queue| queue == DIRECT_REPLY_TO_QUEUE)
    {
        move_to_header(properties, Property::ReplyTo, ORIGINAL_REPLY_TO_HEADER);
    }
    for (name, field) in &mut properties.headers.0 {
        if name == CC_HEADER && !field.is_array() {
            *name = ORIGINAL_CC_HEADER.into();
        } else if name == BCC_HEADER && !field.is_array() {
            *name = ORIGINAL_BCC_HEADER.into();
        }
    }
}

fn is_broker_or_internal_header(name: &[u8]) -> bool {
    const PREFIXES: [&str; 3] = [
        INTERNAL_HEADER_PREFIX,
        FIRST_DEATH_HEADER_PREFIX,
        LAST_DEATH_HEADER_PREFIX,
    ];
    const NAMES: [&str; 3] = [DEATH_HEADER, DELIVERY_COUNT_HEADER, ACQUIRED_COUNT_HEADER];
    PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
        || NAMES.iter().any(|candidate| name == candidate.as_bytes())
}

/// Renames each `x-dormouse-*` header to `x-original-dormouse-*`, which [`sanitize_properties`]
/// does not remove.
pub fn preserve_internal_headers(headers: &mut FieldTable) {
    for (name, _) in &mut headers.0 {
        if name.starts_with(INTERNAL_HEADER_PREFIX.as_bytes()) {
            *name = [ORIGINAL_HEADER_PREFIX.as_bytes(), &name["x-".len()..]]
                .concat()
                .into();
        }
    }
}

/// Moves the value of `property`, if it is set, to the header `header_name`.
pub fn move_to_header(properties: &mut Properties, property: Property, header_name: &'static str) {
    if let Some(value) = properties.set(property, None) {
        properties.headers.set(header_name, Field::from_text(value));
    }
}

/// Renames each header called `old_name`, and keeps its position in the table.
pub fn rename_header(headers: &mut FieldTable, old_name: &str, new_name: &'static str) {
    for (name, _) in &mut headers.0 {
        if name == old_name {
            *name = new_name.into();
        }
    }
}

/// Negates a positive `x-delay` and removes the other delay headers, so that republishing the
/// message does not repeat its request.
pub fn strip_delay_headers(headers: &mut FieldTable) {
    for name in [
        DELIVER_AT_HEADER,
        NATIVE_DELIVERY_TIME_HEADER,
        DELAY_ID_HEADER,
        CANCEL_HEADER,
    ] {
        headers.remove(name);
    }
    if let Some(delay_ms) = headers.get(DELAY_HEADER).and_then(parse_number)
        && delay_ms > 0.0
    {
        headers.set(DELAY_HEADER, Field::from_integer(-(delay_ms.ceil() as i64)));
    }
}

/// Removes the negative `x-delay` that [`strip_delay_headers`] left on an earlier delivery, so that
/// the default delay applies.
pub fn remove_negated_delay(headers: &mut FieldTable) {
    if headers
        .get(DELAY_HEADER)
        .and_then(parse_number)
        .is_some_and(|delay_ms| delay_ms < 0.0)
    {
        headers.remove(DELAY_HEADER);
    }
}

/// Makes `routing_key` the only key that the broker routes `message` by.
pub fn replace_routing_key(message: &mut Message, routing_key: &str) {
    message.routing_key = routing_key.to_owned().into();
    let headers = &mut message.properties.headers;
    headers.remove(BCC_HEADER);
    if let Some(cc_keys) = headers.get(CC_HEADER).cloned() {
        headers.remove(CC_HEADER);
        headers.set(ORIGINAL_CC_HEADER, cc_keys);
    }
}
