//! Lists, reads, cancels and reschedules pending messages on behalf of a user.

use anyhow::Result;
use bytes::Bytes;

use super::{
    compression::DictionaryDecompressor,
    connection::RedisConnection,
    durability::DurabilityTracker,
    record,
    script::{FIND_SCRIPT, MessageState, PAGE_SCRIPT, UPDATE_SCRIPT},
};
use crate::{
    amqp::Message,
    message::delay_request::{DelayRequest, DeliveryTime},
};

/// The token of a lease whose message is waiting for a retry. See `scripts/common.lua`.
const RETRY_TOKEN: &str = "-";

/// A summary of a stored message.
pub struct PendingMessage {
    pub id: Bytes,
    /// Epoch milliseconds.
    pub due_at_ms: i64,
    /// Its score in the sorted set, in epoch microseconds. While the message is leased or waiting
    /// for a retry, that is later than `due_at_ms`.
    pub score_micros: i64,
    /// A description of the state, for users.
    pub state: &'static str,
    pub routing_key: Bytes,
    /// The size of the stored record.
    pub size_bytes: usize,
}

/// One page of pending messages, with counts for the whole store from the same instant.
pub struct PendingPage {
    /// Redis's time in epoch milliseconds.
    pub now_ms: i64,
    /// For each requested horizon, the number of messages that are due before it.
    pub due_counts: Vec<u64>,
    pub total_count: u64,
    /// The number of messages that are leased or waiting for a retry. `due_counts` counts them at
    /// the end of their lease or retry delay, not at their due time.
    pub leased_count: u64,
    pub messages: Vec<PendingMessage>,
}

/// The result of [`RedisConnection::update_message`].
pub enum UpdateOutcome {
    NotFound,
    /// A scheduler has claimed the message, so it was not changed.
    ReleaseInProgress,
    Updated {
        /// The new due time in epoch milliseconds, or 0 after a cancellation.
        due_at_ms: i64,
    },
}

impl PendingMessage {
    /// `lease` is `<token> <due time> <attempt count>`. `record_prefix` must include the routing
    /// key.
    fn new(
        id: &[u8],
        score_micros: i64,
        lease: Option<String>,
        size_bytes: usize,
        record_prefix: Bytes,
    ) -> Self {
        let mut lease_fields = lease.iter().flat_map(|lease| lease.split(' '));
        let state = match lease_fields.next() {
            None => "waiting",
            Some(RETRY_TOKEN) => "refused by the target",
            Some(_) => "being released",
        };
        let leased_due_ms = lease_fields
            .next()
            .and_then(|field| field.parse::<f64>().ok());
        Self {
            id: Bytes::copy_from_slice(id),
            due_at_ms: leased_due_ms.map_or(score_micros / 1000, |due_at_ms| due_at_ms as i64),
            score_micros,
            state,
            routing_key: record::decode_routing_key(record_prefix),
            size_bytes,
        }
    }
}

impl RedisConnection {
    /// Returns up to `limit` messages after `cursor`, which is a message's `score_micros` and id.
    /// `horizons_ms` are milliseconds from now, for [`PendingPage::due_counts`].
    pub async fn fetch_page(
        &self,
        cursor: (i64, &[u8]),
        limit: u32,
        horizons_ms: &[u64],
    ) -> Result<PendingPage> {
        type Row = (Vec<u8>, i64, Option<String>, usize, Vec<u8>);
        let (cursor_micros, cursor_id) = cursor;
        let mut call = self.build_script_call(&PAGE_SCRIPT);
        call.arg(cursor_micros)
            .arg(cursor_id)
            .arg(limit)
            .arg(horizons_ms);
        let (now_micros, due_counts, total_count, leased_count, rows): (i64, _, _, _, Vec<Row>) =
            self.run_script(&call).await?;
        let messages = rows
            .into_iter()
            .map(|(id, score_micros, lease, size_bytes, record_prefix)| {
                PendingMessage::new(&id, score_micros, lease, size_bytes, record_prefix.into())
            })
            .collect();
        Ok(PendingPage {
            now_ms: now_micros / 1000,
            due_counts,
            total_count,
            leased_count,
            messages,
        })
    }

    /// Returns the summary and the content of the message `id`, if it is in the store.
    pub async fn find_message(&self, id: &[u8]) -> Result<Option<(PendingMessage, Message)>> {
        let mut call = self.build_script_call(&FIND_SCRIPT);
        call.arg(id);
        let reply: Option<(_, _, Vec<u8>, _)> = self.run_script(&call).await?;
        let Some((score_micros, lease, record, dictionaries)) = reply else {
            return Ok(None);
        };
        let record = Bytes::from(record);
        let summary = PendingMessage::new(id, score_micros, lease, record.len(), record.clone());
        let mut decompressor = DictionaryDecompressor::new(dictionaries);
        let envelope = record::decode_record(Bytes::new(), record, &mut decompressor)?;
        Ok(Some((summary, envelope.message)))
    }

    /// Cancels or reschedules the message `id`, and waits until the change is durable.
    pub async fn update_message(&self, id: &[u8], request: DelayRequest) -> Result<UpdateOutcome> {
        let (action, time_ms) = match request {
            DelayRequest::Cancel => ("cancel", 0),
            DelayRequest::Deliver(DeliveryTime::AfterMillis(delay_ms)) => {
                ("set_delay", delay_ms.cast_signed())
            }
            DelayRequest::Deliver(DeliveryTime::AtEpochMillis(time_ms)) => {
                ("set_due_time", time_ms)
            }
        };
        let mut durability = DurabilityTracker::new(self.clone()).await?;
        let mut call = self.build_script_call(&UPDATE_SCRIPT);
        call.arg(action).arg(id).arg(time_ms.saturating_mul(1000));
        let (state_code, due_micros): (u8, i64) = self.run_script(&call).await?;
        match MessageState::from_code(state_code) {
            MessageState::NotFound => Ok(UpdateOutcome::NotFound),
            MessageState::Releasing => Ok(UpdateOutcome::ReleaseInProgress),
            MessageState::Pending => {
                durability.wait_until_durable().await?;
                Ok(UpdateOutcome::Updated {
                    due_at_ms: due_micros / 1000,
                })
            }
        }
    }
}
