//! Stores, replaces and cancels messages in batches, guarded by the intake epoch.

use std::time::Duration;

use super::{
    compression::{DictionaryCompressor, MAX_COMPRESSIBLE_BYTES},
    connection::RedisConnection,
    record,
    script::{MessageState, PUT_SCRIPT, SWAP_EPOCH_SCRIPT, ScriptCall},
};
use crate::{
    diagnostic::Finding,
    message::{delay_request::DeliveryTime, envelope::Envelope},
};

/// Commands that Redis applies atomically and in order.
pub struct PutBatch(ScriptCall);

/// The result of [`RedisConnection::put_batch`].
pub enum PutOutcome {
    Applied {
        /// Redis's time in epoch microseconds.
        now_micros: i64,
        /// One result for each command, in order.
        results: Vec<PutResult>,
    },
    /// Another replica has acquired the intake epoch. Nothing was written.
    EpochChanged,
    /// Redis has reached `maxmemory`. Nothing was written.
    OutOfMemory,
}

/// The effect of one command.
pub struct PutResult {
    pub previous_state: MessageState,
    /// Epoch microseconds. It has no meaning for a cancellation.
    pub due_micros: i64,
}

impl PutBatch {
    /// Starts a batch that is applied only if `epoch` is the store's intake epoch.
    ///
    /// `sent_at_micros` is an upper bound on Redis's current time. If `uses_dictionary` is set, the
    /// dictionary of `compressor` is stored with the batch.
    pub fn new(
        redis: &RedisConnection,
        epoch: &[u8],
        sent_at_micros: i64,
        compressor: &DictionaryCompressor,
        uses_dictionary: bool,
    ) -> Self {
        let dictionary = if uses_dictionary {
            &compressor.dictionary[..]
        } else {
            &[]
        };
        let mut call = redis.build_script_call(&PUT_SCRIPT);
        call.arg(epoch)
            .arg(sent_at_micros)
            .arg(&compressor.dictionary_id[..])
            .arg(dictionary);
        Self(call)
    }

    /// Adds a command that cancels the message `id`.
    pub fn add_cancellation(&mut self, id: &[u8]) {
        self.0.arg("cancel").arg(id).arg(0).arg("");
    }

    /// Adds a command that stores `envelope`. `age` is the part of a relative delay that has
    /// already elapsed.
    ///
    /// With a `compressor`, the message is stored compactly: compressed, and inline if possible.
    pub fn add_message(
        &mut self,
        envelope: &Envelope,
        delivery_time: DeliveryTime,
        age: Duration,
        compressor: Option<&mut DictionaryCompressor>,
    ) {
        let call = &mut self.0;
        let is_compact = compressor.is_some();
        let record = record::encode_record(envelope, compressor);
        // A message without `x-delay-id` needs no lookup by id. Storing it inside the sorted-set
        // member saves a hash entry, which costs over 100 bytes.
        let is_inline =
            !envelope.has_delay_id && is_compact && record.len() <= MAX_COMPRESSIBLE_BYTES;
        if is_inline {
            call.arg("inline").arg([&envelope.id[..], &record].concat());
        } else {
            call.arg(if envelope.has_delay_id {
                "upsert"
            } else {
                "insert"
            })
            .arg(&*envelope.id);
        }
        match delivery_time {
            DeliveryTime::AtEpochMillis(time_ms) => {
                call.arg(format!("@{}", time_ms.saturating_mul(1000)))
            }
            DeliveryTime::AfterMillis(delay_ms) => {
                call.arg(delay_ms.cast_signed() * 1000 - age.as_micros() as i64)
            }
        };
        call.arg(if is_inline { &[] } else { &record[..] });
    }
}

impl RedisConnection {
    /// Applies `batch`. It does not wait until the writes are durable.
    pub async fn put_batch(&self, batch: PutBatch) -> Result<PutOutcome, Finding> {
        let reply = self
            .run_raw_script::<Option<(i64, Vec<(u8, i64)>)>>(&batch.0)
            .await;
        if reply
            .as_ref()
            .is_err_and(|error| error.code() == Some("OOM"))
        {
            return Ok(PutOutcome::OutOfMemory);
        }
        let Some((now_micros, rows)) = self.classify_result(reply)? else {
            return Ok(PutOutcome::EpochChanged);
        };
        let results = rows
            .into_iter()
            .map(|(code, due_micros)| PutResult {
                previous_state: MessageState::from_code(code),
                due_micros,
            })
            .collect();
        Ok(PutOutcome::Applied {
            now_micros,
            results,
        })
    }

    /// Sets the intake epoch to `new_epoch` if it is `expected_epoch`, and returns whether it did.
    pub async fn swap_epoch(
        &self,
        expected_epoch: &[u8],
        new_epoch: &[u8],
    ) -> Result<bool, Finding> {
        let mut call = self.build_script_call(&SWAP_EPOCH_SCRIPT);
        call.arg(expected_epoch).arg(new_epoch);
        self.run_script(&call).await
    }
}
