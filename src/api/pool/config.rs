//! The list of a pool's workers, which the operator writes to a ConfigMap that the pods mount.
//!
//! Pods of the previous version read it during an upgrade, so only add optional fields.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{api::queue_selector::QueueSelector, naming::OwnerId};

/// The name of a DeadLetterPolicy's worker is this prefix, and then the name of the resource.
pub const RETRY_WORKER_PREFIX: &str = "dlp/";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolConfig {
    /// When it was last changed, in epoch milliseconds. Each change increases it.
    pub revision: i64,
    /// By the name of the DelayQueue. See also [`RETRY_WORKER_PREFIX`].
    pub workers: BTreeMap<String, WorkerEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerEntry {
    /// The [`PoolConfig::revision`] in which this entry was last changed.
    pub revision: i64,
    /// If true, the pods stop the worker. The entry is removed once they all have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stopping: bool,
    pub spec: WorkerSpec,
}

/// The settings of one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerSpec {
    pub vhost: String,
    /// The entry exchange, from which the names of the other broker objects are derived.
    pub exchange: String,
    /// If set, it replaces the routing key of each released message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<String>,
    /// The delay of a message without a delay header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_delay_ms: Option<u64>,
    /// A message that requests a longer delay is dead-lettered.
    pub max_delay_ms: u64,
    /// The id in the names of the Redis keys. `None` selects the Ladder store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis_id: Option<String>,
    /// `status.redis.ownerGeneration`: how many times the Redis keys have been transferred between
    /// DelayQueues. The worker refuses keys that have a higher generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis_owner_generation: Option<u32>,
    /// If it is set, `exchange` is that of a DeadLetterPolicy's retry group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetrySettings>,
    /// True if a gateway owns the exchange, and false if a DelayQueue does.
    #[serde(skip)]
    pub is_gateway_exchange: bool,
}

/// How a worker retries the dead letters of a DeadLetterPolicy's queues.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetrySettings {
    pub queues: QueueSelector,
    /// The delay before each retry.
    pub delays_ms: Vec<u64>,
    pub jitter_percent: u8,
    /// The queues of the application from which the worker takes the dead letters of `queues`.
    pub sinks: BTreeSet<String>,
}

impl WorkerSpec {
    pub fn get_owner(&self) -> OwnerId {
        if self.is_gateway_exchange {
            OwnerId::for_gateway(&self.exchange)
        } else if self.retry.is_some() {
            OwnerId::for_retry_group(&self.exchange)
        } else {
            OwnerId::for_delay_queue(&self.exchange)
        }
    }

    /// True if `other` uses the same queues and keys, so that a running worker can switch to it.
    pub fn has_same_store(&self, other: &Self) -> bool {
        self.vhost == other.vhost
            && self.exchange == other.exchange
            && self.redis_id == other.redis_id
            && self.redis_owner_generation == other.redis_owner_generation
    }
}

impl PoolConfig {
    /// Returns the spec of the worker `name`, unless it is absent or stopping.
    pub fn get_active_spec(&self, name: &str) -> Option<&WorkerSpec> {
        let entry = self.workers.get(name)?;
        (!entry.is_stopping).then_some(&entry.spec)
    }

    /// Adds, changes or resumes the worker `name`. `now_ms` is the time in epoch milliseconds.
    pub fn set_worker(&mut self, name: &str, spec: &WorkerSpec, now_ms: i64) {
        if self.get_active_spec(name) != Some(spec) {
            let entry = WorkerEntry {
                revision: self.advance_revision(now_ms),
                is_stopping: false,
                spec: spec.clone(),
            };
            self.workers.insert(name.into(), entry);
        }
    }

    /// Marks the worker `name` as stopping, if it is active.
    pub fn stop_worker(&mut self, name: &str, now_ms: i64) {
        if self.get_active_spec(name).is_none() {
            return;
        }
        let revision = self.advance_revision(now_ms);
        if let Some(entry) = self.workers.get_mut(name) {
            entry.revision = revision;
            entry.is_stopping = true;
        }
    }

    /// Removes the entry `name`, if there is one.
    pub fn remove_worker(&mut self, name: &str, now_ms: i64) {
        if self.workers.remove(name).is_some() {
            self.advance_revision(now_ms);
        }
    }

    /// The revision follows the clock, so that it also increases if the ConfigMap is recreated.
    fn advance_revision(&mut self, now_ms: i64) -> i64 {
        self.revision = now_ms.max(self.revision + 1);
        self.revision
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_increases_the_revision_even_if_the_clock_goes_back() {
        let spec = WorkerSpec::default();
        let mut config = PoolConfig::default();
        config.set_worker("first", &spec, 1000);
        config.set_worker("second", &spec, 500);
        config.stop_worker("first", 500);
        assert_eq!(config.revision, 1002);
        assert_eq!(config.workers["second"].revision, 1001);
        assert_eq!(config.get_active_spec("first"), None);

        config.set_worker("first", &spec, 2000);
        assert_eq!(config.get_active_spec("first"), Some(&spec));
    }

    #[test]
    fn repeated_edit_changes_nothing() {
        let spec = WorkerSpec::default();
        let mut config = PoolConfig::default();
        config.set_worker("active", &spec, 1);
        config.set_worker("stopping", &spec, 2);
        config.stop_worker("stopping", 3);

        let expected = config.clone();
        config.set_worker("active", &spec, 4);
        config.stop_worker("stopping", 5);
        config.stop_worker("absent", 6);
        config.remove_worker("absent", 7);
        assert_eq!(config, expected);
    }
}
