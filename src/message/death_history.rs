//! The broker's `x-death` header, which has one entry for each queue and dead-letter reason.

use bytes::Bytes;

use super::{delay_request, headers::DEATH_HEADER};
use crate::amqp::codec::table::{Field, FieldTable, FieldValue};

/// One entry of `x-death`.
pub struct DeathEntry {
    pub queue: Bytes,
    pub reason: Bytes,
    /// How often this queue has dead-lettered the message for this reason.
    pub count: i64,
    /// When the broker first forwarded the message, rounded down to a whole second.
    pub first_death_unix_seconds: Option<i64>,
    /// The `expiration` that the broker removed.
    pub original_expiration: Option<Bytes>,
    /// The entry as the broker wrote it.
    table: FieldTable,
}

impl DeathEntry {
    /// Returns the routing key that the message had in the queue.
    pub fn get_routing_key(&self) -> Option<Bytes> {
        let key = self.table.get("routing-keys")?.iter_items().next()?;
        key.as_text()
            .filter(|key| key.len() <= u8::MAX.into())
            .cloned()
    }

    pub fn is_rejection(&self) -> bool {
        self.reason == "rejected"
    }
}

fn iter_entries(headers: &FieldTable) -> impl Iterator<Item = FieldTable> {
    headers
        .get(DEATH_HEADER)
        .map(Field::iter_tables)
        .into_iter()
        .flatten()
}

/// Returns the entries, the most recent first.
pub fn list_deaths(headers: &FieldTable) -> impl Iterator<Item = DeathEntry> {
    iter_entries(headers).map(|entry| {
        let get_text = |name| entry.get(name).and_then(Field::as_text);
        let first_death_unix_seconds = match entry.get("time").map(Field::decode_value) {
            Some(FieldValue::Timestamp(seconds)) => i64::try_from(seconds).ok(),
            _ => None,
        };
        DeathEntry {
            queue: get_text("queue").cloned().unwrap_or_default(),
            reason: get_text("reason").cloned().unwrap_or_default(),
            count: entry.get("count").and_then(Field::as_integer).unwrap_or(1),
            first_death_unix_seconds,
            original_expiration: delay_request::parse_expiration(entry.get("original-expiration")),
            table: entry,
        }
    })
}

/// Returns the value of `x-death` for `deaths`, with their present counts.
pub fn encode_deaths(deaths: &[DeathEntry]) -> Field {
    Field::from_array(deaths.iter().map(|death| {
        let mut table = death.table.clone();
        table.set("count", Field::from_integer(death.count));
        Field::from_table(&table)
    }))
}

/// Returns the most recent entry for `queue`.
pub fn find_death(headers: &FieldTable, queue: &str) -> Option<DeathEntry> {
    list_deaths(headers).find(|death| death.queue == queue)
}

/// Returns the value of `x-death` without the entries for `queue`.
pub fn remove_queue_entries(headers: &FieldTable, queue: &str) -> Field {
    let entries = iter_entries(headers);
    let is_kept = |entry: &FieldTable| {
        entry
            .get("queue")
            .and_then(Field::as_text)
            .is_none_or(|name| name != queue)
    };
    Field::from_array(
        entries
            .filter(is_kept)
            .map(|entry| Field::from_table(&entry)),
    )
}
