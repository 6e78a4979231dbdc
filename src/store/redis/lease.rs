//! Claims due messages under a lease, and settles them after an attempt to release them.

use std::time::Duration;

use super::{
    connection::RedisConnection,
    script::{CLAIM_SCRIPT, SETTLE_SCRIPT, ScriptCall},
};
use crate::diagnostic::Finding;

/// How long before its due time a message can be claimed. It cannot be cancelled after that.
const LOOK_AHEAD: Duration = Duration::from_millis(50);
/// How long the messages of a crashed scheduler wait before another scheduler can claim them.
const LEASE_DURATION: Duration = Duration::from_secs(6);
/// The holder of a lease must renew it at this interval.
pub const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_millis(1500);
const MAX_CLAIM_COUNT: usize = 256;
const MAX_CLAIM_BYTES: usize = 1 << 20;

/// The result of [`RedisConnection::claim_messages`]. Times are epoch microseconds on Redis's
/// clock.
pub struct ClaimReply {
    pub now_micros: i64,
    /// The earliest due time or lease expiry in the store, or `None` if the store is empty.
    pub next_due_micros: Option<i64>,
    pub records: Vec<ClaimedRecord>,
    /// The id and content of each dictionary that `records` were compressed with.
    pub dictionaries: Vec<(Vec<u8>, Vec<u8>)>,
}

/// A claimed message in its stored form.
pub struct ClaimedRecord {
    pub id: Vec<u8>,
    pub due_micros: i64,
    /// The number of releases that have failed.
    pub failed_release_count: u32,
    pub record: Vec<u8>,
}

/// What the store does with a claimed message after an attempt to release it.
pub enum Settlement {
    Delete,
    /// `new_record` is empty if the stored record is still current.
    Retry {
        delay: Duration,
        new_record: Vec<u8>,
    },
}

/// Settlements and lease renewals for messages that were claimed together.
pub struct SettleBatch(ScriptCall);

impl SettleBatch {
    /// Starts a batch that affects only messages that are still leased with `lease_token`.
    pub fn new(redis: &RedisConnection, lease_token: &[u8]) -> Self {
        let mut call = redis.build_script_call(&SETTLE_SCRIPT);
        call.arg(lease_token);
        Self(call)
    }

    /// Ends the lease of the message `id`.
    pub fn add_settlement(&mut self, id: &[u8], settlement: &Settlement) {
        match settlement {
            Settlement::Delete => self.0.arg("delete").arg(id).arg(0).arg(""),
            Settlement::Retry { delay, new_record } => self
                .0
                .arg("retry")
                .arg(id)
                .arg(delay.as_micros())
                .arg(new_record),
        };
    }

    /// Extends the lease of the message `id`.
    pub fn add_renewal(&mut self, id: &[u8]) {
        self.0
            .arg("renew")
            .arg(id)
            .arg(LEASE_DURATION.as_micros())
            .arg("");
    }
}

impl RedisConnection {
    /// Leases a batch of due or nearly due messages. `lease_token` must be unique to this call.
    pub async fn claim_messages(&self, lease_token: &[u8]) -> Result<ClaimReply, Finding> {
        type Row = (Vec<u8>, i64, u32, Vec<u8>);
        let mut call = self.build_script_call(&CLAIM_SCRIPT);
        call.arg(lease_token)
            .arg(LEASE_DURATION.as_micros())
            .arg(LOOK_AHEAD.as_micros());
        call.arg(MAX_CLAIM_COUNT).arg(MAX_CLAIM_BYTES);
        let (now_micros, next_due_micros, rows, dictionaries): (_, _, Vec<Row>, _) =
            self.run_script(&call).await?;
        let records = rows
            .into_iter()
            .map(
                |(id, due_micros, failed_release_count, record)| ClaimedRecord {
                    id,
                    due_micros,
                    failed_release_count,
                    record,
                },
            )
            .collect();
        Ok(ClaimReply {
            now_micros,
            next_due_micros,
            records,
            dictionaries,
        })
    }

    /// Applies `batch`.
    pub async fn settle_batch(&self, batch: SettleBatch) -> Result<(), Finding> {
        self.run_script(&batch.0).await
    }
}
