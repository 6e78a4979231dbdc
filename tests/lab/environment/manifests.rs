//! Builders for DelayQueue and DeadLetterPolicy manifests, and their default names.

use serde_json::{Value, json};

use super::fixture::TestEnvironment;

/// The name of the default DelayQueue and of the default DeadLetterPolicy.
pub const RESOURCE_NAME: &str = "test";

/// The default DelayQueue, as kubectl names it.
pub const DELAY_QUEUE_RESOURCE: &str = "dq/test";
/// The default DelayQueue's `spec.exchange`.
pub const ENTRY_EXCHANGE: &str = "in";
/// The default DelayQueue's dead-letter queue.
pub const DLQ: &str = "in.undeliverable";
/// The default DelayQueue's `spec.target.queue`.
pub const TARGET_QUEUE: &str = "target";

/// The default DeadLetterPolicy, as kubectl names it.
pub const DEAD_LETTER_POLICY_RESOURCE: &str = "dlp/test";
/// The default DeadLetterPolicy's only source queue.
pub const WORK_QUEUE: &str = "work";
/// The dead-letter queue of [`WORK_QUEUE`].
pub const WORK_DLQ: &str = "work.dlq";

impl TestEnvironment {
    /// Builds a DelayQueue from [`ENTRY_EXCHANGE`] to [`TARGET_QUEUE`], with `changes` to its spec.
    pub fn build_delay_queue(&self, name: &str, changes: Value) -> Value {
        let spec = json!({
            "exchange": ENTRY_EXCHANGE,
            "target": {"queue": TARGET_QUEUE, "create": true},
        });
        self.build_resource("DelayQueue", name, spec, changes)
    }

    /// Builds a DeadLetterPolicy for [`WORK_QUEUE`], with `changes` to its spec.
    pub fn build_dead_letter_policy(&self, name: &str, changes: Value) -> Value {
        self.build_resource(
            "DeadLetterPolicy",
            name,
            json!({"queues": [WORK_QUEUE]}),
            changes,
        )
    }

    /// Builds a resource for the test's vhost from `spec`, with `changes` to that spec.
    pub fn build_resource(&self, kind: &str, name: &str, mut spec: Value, changes: Value) -> Value {
        spec["rabbitmq"] = json!({"secretRef": {"name": "rabbitmq"}, "vhost": self.vhost});
        json!({
            "apiVersion": "dormouse.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": merge_json(spec, changes),
        })
    }
}

pub fn build_fixed_spec(delay: &str) -> Value {
    json!({"strategy": "Fixed", "delay": delay})
}

pub fn build_tiers_spec(tiers: &[&str]) -> Value {
    json!({"strategy": "Tiers", "tiers": tiers})
}

pub fn build_redis_spec(secret_name: &str) -> Value {
    json!({"strategy": "Redis", "redis": {"secretRef": {"name": secret_name}}})
}

/// Builds the `retry` field of a DeadLetterPolicy's spec.
pub fn build_retry_spec(delays: &[&str]) -> Value {
    json!({"retry": {"delays": delays}})
}

/// Returns `base` with the top-level keys of `changes` replaced. A null value removes its key.
pub fn merge_json(mut base: Value, changes: Value) -> Value {
    if let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), changes) {
        fields.extend(changes);
        fields.retain(|_, value| !value.is_null());
    }
    base
}
