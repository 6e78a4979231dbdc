//! The format of a hop, which is a message on its way through one of the ladder's TTL queues. Later
//! versions must read it: see `docs/reference/stored-formats.md`.
//!
//! The publisher's properties are stored as opaque bytes, so that the broker does not apply
//! `priority`, `expiration` or `CC` to a hop.

use crate::{
    amqp::{
        Message,
        codec::{
            properties::Properties,
            table::{Field, FieldTable},
        },
    },
    message::{
        envelope::{Envelope, ScheduledMessage},
        headers::{
            DUE_HEADER, HOP_ATTEMPTS_HEADER, HOP_FORMAT_HEADER, HOP_MICROS_HEADER,
            HOP_PROPERTIES_HEADER, HOP_ROUTING_KEY_HEADER, ID_HEADER,
        },
    },
    util::duration::DurationMs,
};

const FORMAT_VERSION: i64 = 1;

/// Encodes `scheduled` as a hop whose routing key selects the queue with the TTL `step_ttl`.
pub fn encode_hop(scheduled: &ScheduledMessage, step_ttl: DurationMs) -> Message {
    let ScheduledMessage {
        ref envelope,
        due_micros,
        failed_release_count,
    } = *scheduled;
    let Message {
        routing_key,
        properties,
        body,
    } = &envelope.message;
    let mut encoded_properties = Vec::with_capacity(properties.encoded_len());
    properties.encode(&mut encoded_properties);
    let mut headers = FieldTable::from_fields([
        (HOP_FORMAT_HEADER, Field::from_integer(FORMAT_VERSION)),
        (ID_HEADER, Field::from_text(envelope.id.clone())),
        (DUE_HEADER, Field::from_integer(due_micros / 1000)),
        (
            HOP_ATTEMPTS_HEADER,
            Field::from_integer(failed_release_count.into()),
        ),
        (
            HOP_ROUTING_KEY_HEADER,
            Field::from_binary(routing_key.clone()),
        ),
        (
            HOP_PROPERTIES_HEADER,
            Field::from_binary(encoded_properties),
        ),
    ]);
    let extra_micros = due_micros % 1000;
    if extra_micros != 0 {
        headers
            .0
            .push((HOP_MICROS_HEADER.into(), Field::from_integer(extra_micros)));
    }
    Message {
        routing_key: step_ttl.to_string().into(),
        properties: Properties::new_persistent(headers),
        body: body.clone(),
    }
}

/// Returns `None` if `hop` is malformed or has an unknown format version.
pub fn decode_hop(hop: &Message) -> Option<ScheduledMessage> {
    let headers = &hop.properties.headers;
    let get_integer = |name| headers.get(name)?.as_integer();
    let get_bytes = |name| headers.get(name)?.as_text().cloned();
    if get_integer(HOP_FORMAT_HEADER)? != FORMAT_VERSION {
        return None;
    }
    let properties = Properties::decode(&mut get_bytes(HOP_PROPERTIES_HEADER)?).ok()?;
    let routing_key =
        get_bytes(HOP_ROUTING_KEY_HEADER).filter(|key| key.len() <= u8::MAX.into())?;
    let message = Message {
        routing_key,
        properties,
        body: hop.body.clone(),
    };
    let envelope = Envelope {
        id: get_bytes(ID_HEADER)?,
        has_delay_id: false,
        message,
    };
    let extra_micros = get_integer(HOP_MICROS_HEADER).unwrap_or(0);
    let due_micros = get_integer(DUE_HEADER)?
        .checked_mul(1000)?
        .checked_add(extra_micros)?;
    let failed_release_count = get_integer(HOP_ATTEMPTS_HEADER)?.try_into().ok()?;
    Some(ScheduledMessage {
        envelope,
        due_micros,
        failed_release_count,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::envelope::fixtures;

    const STEP_TTL: DurationMs = DurationMs::from_millis(700);

    fn create_scheduled_message(due_micros: i64) -> ScheduledMessage {
        let envelope = Envelope {
            has_delay_id: false,
            ..fixtures::create_envelope()
        };
        ScheduledMessage {
            envelope,
            due_micros,
            failed_release_count: 2,
        }
    }

    #[test]
    fn format_1_matches_its_fixture_in_both_directions() {
        let mut bytes =
            fixtures::decode_hex_fixture(include_str!("../../../tests/fixtures/ladder-hop-v1.hex"));
        let properties = Properties::decode(&mut bytes).unwrap();
        let hop = Message {
            routing_key: "700ms".into(),
            properties,
            body: bytes,
        };
        let scheduled = create_scheduled_message(1_700_000_000_000_000);
        assert_eq!(decode_hop(&hop).as_ref(), Some(&scheduled));
        assert_eq!(encode_hop(&scheduled, STEP_TTL), hop);
    }

    #[test]
    fn due_time_keeps_its_microseconds() {
        let scheduled = create_scheduled_message(1_700_000_000_000_123);
        assert_eq!(
            decode_hop(&encode_hop(&scheduled, STEP_TTL)),
            Some(scheduled)
        );
    }
}
