//! A message together with the id and due time that a scheduler assigns to it.

use bytes::Bytes;

use crate::amqp::Message;

/// A message with its id.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub id: Bytes,
    /// Whether `id` is the publisher's `x-delay-id`. Otherwise the scheduler generated it.
    pub has_delay_id: bool,
    pub message: Message,
}

/// A message with an absolute due time.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduledMessage {
    pub envelope: Envelope,
    /// Epoch microseconds.
    pub due_micros: i64,
    /// The number of releases that have failed.
    pub failed_release_count: u32,
}

impl Envelope {
    /// Logs `event` if the message has an `x-delay-id`, so that it can be traced by that ID.
    pub fn log_event(&self, event: &str, due_micros: Option<i64>) {
        if self.has_delay_id {
            let due =
                due_micros.and_then(|micros| jiff::Timestamp::from_millisecond(micros / 1000).ok());
            let id = String::from_utf8_lossy(&self.id);
            tracing::info!(?id, due = due.map(tracing::field::display), "{event}");
        }
    }
}

#[cfg(test)]
pub mod fixtures {
    use super::*;
    use crate::amqp::codec::{
        properties::{Properties, Property},
        table::{Field, FieldTable},
    };

    /// Returns the message that each file in `tests/fixtures` encodes.
    pub fn create_envelope() -> Envelope {
        let mut properties = Properties::new_persistent(FieldTable::from_fields([(
            "x-delay",
            Field::from_integer(-5000),
        )]));
        properties.set(Property::Expiration, Some("60000".into()));
        Envelope {
            id: "order-7".into(),
            has_delay_id: true,
            message: Message {
                routing_key: "remind".into(),
                properties,
                body: "hello".into(),
            },
        }
    }

    /// Decodes hexadecimal digits. Whitespace and comments that start with `#` are ignored.
    pub fn decode_hex_fixture(text: &str) -> Bytes {
        let digits: String = text
            .lines()
            .filter_map(|line| line.split('#').next())
            .flat_map(str::split_whitespace)
            .collect();
        hex::decode(digits).unwrap().into()
    }
}
