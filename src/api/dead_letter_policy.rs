//! The `DeadLetterPolicy` resource.

#![expect(
    clippy::duplicated_attributes,
    reason = "the lint reports printer columns of the same type as duplicates"
)]

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    queue_selector::QueueSelector,
    retry::Retry,
    scheduler::SchedulerSpec,
    schema::{MAX_NAME_BYTES, build_internal_prefix_rule, build_name_rules, build_rule},
    shared_fields::{DeletionPolicy, DriftPolicy, RabbitMq},
    status::{Status, StatusDetail},
};
use crate::{
    naming::{DLQ_SUFFIX, UNROUTABLE_SUFFIX},
    util::{
        duration::{DurationMs, InvalidDuration},
        glob::Glob,
    },
};

type DeadLetterPolicyStatus = Status<DeadLetterPolicyDetail>;

/// The queues and exchanges that get a dead-letter queue, and how messages are retried.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "dormouse.dev",
    version = "v1alpha1",
    kind = "DeadLetterPolicy"
)]
#[kube(namespaced, status = "DeadLetterPolicyStatus")]
#[kube(
    shortname = "dlp",
    category = "dormouse",
    doc = "Retries and a dead-letter queue for the RabbitMQ queues of applications."
)]
#[kube(printcolumn(
    name = "Strategy",
    type_ = "string",
    json_path = ".spec.strategy",
    priority = "1"
))]
#[kube(printcolumn(name = "Retries", type_ = "string", json_path = ".spec.retry.delays"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(name = "Pending", type_ = "integer", json_path = ".status.pending"))]
#[kube(printcolumn(name = "DLQ", type_ = "integer", json_path = ".status.dlqDepth"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = "1"
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_spec_rules()))]
pub struct DeadLetterPolicySpec {
    /// The broker and virtual host in which Dormouse creates its objects.
    pub rabbitmq: RabbitMq,
    /// The names of the application's existing queues.
    /// Each must be a quorum queue or a classic queue.
    /// Dormouse creates the dead-letter queue <queue>.dlq for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), extend("x-kubernetes-list-type" = "set"))]
    pub queues: Vec<QueueName>,
    /// Patterns for the names of further queues, which need not exist yet.
    /// In a pattern, * matches any text, ? matches one character, and the rest is literal.
    /// A pattern never matches a dead-letter queue, or another of Dormouse's queues.
    /// Only strategy Ladder accepts this field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    pub queue_patterns: Vec<QueuePattern>,
    /// Where a rejected message waits for its retry.
    /// Ladder: in queues that all covered queues share. A scheduler pod returns it.
    /// Tiers: in one TTL queue for each covered queue and delay. It needs no pod.
    #[serde(default)]
    pub strategy: RetryStrategy,
    /// How a message that a consumer rejects is retried.
    /// After the last retry, the message goes to the dead-letter queue.
    /// Without this field, it goes there after the first rejection.
    pub retry: Option<Retry>,
    /// The maximum number of times that a message can be requeued in a quorum queue.
    /// RabbitMQ dead-letters a message that exceeds the limit.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub delivery_limit: Option<i32>,
    /// The names of the application's existing exchanges whose unroutable messages are kept.
    /// A message is unroutable if it matches no binding.
    /// Dormouse routes such messages to the queue <exchange>.unroutable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "set"))]
    pub capture_unroutable: Vec<ExchangeName>,
    /// What to do with a queue that already has a dead-letter exchange.
    /// Keep: leave the queue unchanged, and report it.
    /// Adopt: retry its dead letters. Dormouse consumes the queue that receives them, if there is
    /// one. Only strategy Ladder accepts Adopt.
    #[serde(default)]
    pub existing_dead_letter_exchange: ExistingDeadLetterExchange,
    /// Settings of the scheduler pods. Only strategy Ladder uses them, except for maxDelay.
    pub scheduler: Option<Box<SchedulerSpec>>,
    /// What to do when an object on the broker differs from the spec.
    /// Correct: repair the object.
    /// Report: leave the object unchanged, and list it in status.drift.
    #[serde(default)]
    pub drift_policy: DriftPolicy,
    /// What happens on the broker when this resource is deleted.
    /// Drain: accept no new messages, deliver the pending retries, then remove the objects.
    /// Retain: leave all objects on the broker unchanged.
    /// Delete: remove the objects immediately, with their messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn build_spec_rules() -> [Value; 5] {
    [
        build_rule(
            "has(self.queues) && size(self.queues) > 0 \
             || has(self.queuePatterns) && size(self.queuePatterns) > 0 \
             || has(self.captureUnroutable) && size(self.captureUnroutable) > 0",
            "write at least one name in queues, queuePatterns or captureUnroutable",
        ),
        build_rule(
            "self.strategy == 'Ladder' || !has(self.queuePatterns) || size(self.queuePatterns) == 0",
            "only strategy Ladder covers queues that do not exist yet; write strategy: Ladder, or list the names in queues",
        ),
        build_rule(
            "self.strategy == 'Ladder' || self.existingDeadLetterExchange == 'Keep'",
            "only strategy Ladder can adopt a dead-letter exchange; write strategy: Ladder",
        ),
        build_rule(
            "self.strategy == 'Ladder' || !has(self.retry) || !has(self.retry.jitter)",
            "only strategy Ladder reads retry.jitter; write strategy: Ladder, or remove it",
        ),
        build_rule(
            "self.strategy == 'Ladder' || !has(self.retry) || !has(self.retry.backoff) \
             || self.retry.backoff.retries <= 30",
            "strategy Tiers has at most 30 retries; write strategy: Ladder, or fewer retries",
        ),
    ]
}

// The field of the spec with this name describes the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ExistingDeadLetterExchange {
    #[default]
    Keep,
    Adopt,
}

// The `strategy` field of the spec describes the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RetryStrategy {
    #[default]
    Ladder,
    Tiers,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueuePattern(
    #[schemars(length(max = 512))]
    #[schemars(extend("x-kubernetes-validations" = build_source_name_rules(DLQ_SUFFIX)))]
    pub String,
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueName(
    #[schemars(length(max = 512))]
    #[schemars(extend("x-kubernetes-validations" = build_source_name_rules(DLQ_SUFFIX)))]
    pub String,
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeName(
    #[schemars(length(max = 512))]
    #[schemars(extend("x-kubernetes-validations" = build_source_name_rules(UNROUTABLE_SUFFIX)))]
    pub String,
);

/// Returns the rules for a queue or exchange whose dead-letter queue is `<name><dlq_suffix>`.
fn build_source_name_rules(dlq_suffix: &str) -> Value {
    let amq_prefix_message = format!(
        "only RabbitMQ can create a queue named amq.*{dlq_suffix}; write a name without the \
         prefix 'amq.'"
    );
    let prefix_rules = [
        build_rule("!self.startsWith('amq.')", &amq_prefix_message),
        build_internal_prefix_rule(),
    ];
    build_name_rules(MAX_NAME_BYTES - dlq_suffix.len(), &prefix_rules)
}

impl DeadLetterPolicySpec {
    /// Returns the delay before each retry, or no delays if `retry` is not set.
    pub fn parse_retry_delays(&self) -> Result<Vec<DurationMs>, InvalidDuration> {
        self.retry
            .as_ref()
            .map_or(Ok(Vec::new()), Retry::parse_delays)
    }

    /// Returns the selector for `queues` and `queuePatterns`.
    pub fn build_queue_selector(&self) -> QueueSelector {
        QueueSelector {
            names: self.queues.iter().map(|name| name.0.clone()).collect(),
            patterns: self
                .queue_patterns
                .iter()
                .map(|pattern| Glob(pattern.0.clone()))
                .collect(),
        }
    }
}

// The status fields that only a DeadLetterPolicy has. They also record which objects to clean up
// after a name is removed from the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterPolicyDetail {
    /// Under strategy Ladder, the exchange to which the covered queues dead-letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_exchange: Option<String>,
    /// The name of the Deployment whose scheduler pods return the retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The number of queues in each state, including those that a pattern matches.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub queue_counts: BTreeMap<String, i64>,
    /// The state of each queue in spec.queues, and of up to 50 other queues that need attention.
    /// A queue that was removed from the spec is listed until its retries have drained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<SourceStatus>,
    /// The state of each exchange in spec.captureUnroutable.
    /// An exchange that was removed from the spec is listed until its cleanup is complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exchanges: Vec<SourceStatus>,
}

impl StatusDetail for DeadLetterPolicyDetail {
    fn clear_counts(&mut self) {
        for source in self.queues.iter_mut().chain(&mut self.exchanges) {
            source.pending = None;
            source.dlq_depth = None;
        }
    }
}

/// The state of one of the application's queues or exchanges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// The name of the queue or exchange.
    pub name: String,
    /// One of Active, Degraded, Waiting, Stalled, Drifted, Draining and Unknown.
    pub state: String,
    /// The reasons why the state is not Active.
    /// The messages in status.conditions give the remedies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// The number of messages that are waiting for a retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<i64>,
    /// The number of messages in the dead-letter queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dlq_depth: Option<i64>,
}
