//! The `DelayQueue` resource, and the validated form of its spec.

#![expect(
    clippy::duplicated_attributes,
    reason = "the lint reports printer columns of the same type as duplicates"
)]

use std::collections::BTreeSet;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    duration::DurationText,
    scheduler::{RedisSpec, SchedulerSpec},
    schema::{
        MAX_NAME_BYTES, NO_CONTROL_CHARACTERS, build_immutable_rule, build_internal_prefix_rule,
        build_name_rules, build_reserved_prefix_rule, build_rule,
    },
    shared_fields::{DeletionPolicy, DriftPolicy, RabbitMq},
    status::{DelayQueueDetail, Status},
};
use crate::{
    naming::UNDELIVERABLE_SUFFIX,
    util::duration::{DurationMs, InvalidDuration},
};

type DelayQueueStatus = Status<DelayQueueDetail>;

/// The exchange that accepts messages, how they are delayed, and where they are delivered.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "dormouse.dev", version = "v1alpha1", kind = "DelayQueue")]
#[kube(namespaced, status = "DelayQueueStatus")]
#[kube(
    shortname = "dq",
    category = "dormouse",
    doc = "A RabbitMQ exchange that delivers each message after a delay."
)]
#[kube(printcolumn(name = "Strategy", type_ = "string", json_path = ".spec.strategy"))]
#[kube(printcolumn(name = "Exchange", type_ = "string", json_path = ".spec.exchange"))]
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
pub struct DelayQueueSpec {
    /// The broker and virtual host in which Dormouse creates its objects.
    pub rabbitmq: RabbitMq,
    /// The name of the exchange that publishers send messages to.
    /// Dormouse creates this exchange.
    /// It also creates the dead-letter queue <exchange>.undeliverable.
    /// This field is immutable.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = build_exchange_rules()))]
    pub exchange: String,
    /// The exchange or queue that receives each message when its delay has elapsed.
    pub target: TargetSpec,
    /// How messages are stored until they are due.
    /// Ladder: supports any delay, stores messages in RabbitMQ, and runs scheduler pods.
    /// Redis: supports any delay, stores messages in Redis, and runs scheduler pods.
    /// Only Redis lets publishers replace or cancel a message by its ID.
    /// Fixed: applies spec.delay to every message, and runs no pods.
    /// Tiers: lets the x-delay header select one of spec.tiers, and runs no pods.
    /// Plugin: uses the archived delayed-message plugin, which the broker must have.
    #[serde(default)]
    pub strategy: StrategyName,
    /// A delay, such as 500ms, 90s, 1h30m or 7d.
    /// With strategy Fixed, it is required and applies to every message.
    /// With Ladder and Redis, it applies to messages that have no delay header.
    pub delay: Option<DurationText>,
    /// The delays that publishers can request, such as [10s, 1m, 30m].
    /// Only strategy Tiers accepts this field, and requires it.
    #[schemars(length(min = 1, max = 30))]
    pub tiers: Option<Vec<DurationText>>,
    /// The Redis server that stores the pending messages.
    /// Only strategy Redis accepts this field, and requires it.
    pub redis: Option<RedisSpec>,
    /// Settings of the scheduler pods, which deliver each message when it is due.
    /// Only the strategies Ladder and Redis accept this field.
    pub scheduler: Option<Box<SchedulerSpec>>,
    /// What to do when an object on the broker differs from the spec.
    /// Correct: repair the object.
    /// Report: leave the object unchanged, and list it in status.drift.
    #[serde(default)]
    pub drift_policy: DriftPolicy,
    /// What happens on the broker when this resource is deleted.
    /// Drain: accept no new messages, deliver the pending ones, then remove the objects.
    /// Retain: leave all objects on the broker unchanged.
    /// Delete: remove the objects immediately, with their messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_target_rules()))]
pub struct TargetSpec {
    /// The name of the exchange to deliver to.
    /// Set exactly one of exchange and queue.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = build_target_name_rules()))]
    pub exchange: Option<String>,
    /// The name of the queue to deliver to.
    /// Set exactly one of exchange and queue.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = build_target_name_rules()))]
    pub queue: Option<String>,
    /// The routing key to deliver with.
    /// By default, each message keeps the routing key that it was published with.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = build_routing_key_rules()))]
    pub routing_key: Option<String>,
    /// Whether Dormouse creates the target if it does not exist.
    /// It creates a topic exchange or a quorum queue.
    /// It never changes or deletes the target.
    #[serde(default)]
    pub create: bool,
}

fn build_spec_rules() -> Vec<Value> {
    vec![
        build_rule(
            "self.strategy != 'Fixed' || has(self.delay)",
            "strategy Fixed needs a delay; write for example delay: 30m",
        ),
        build_rule(
            "self.strategy != 'Tiers' || has(self.tiers)",
            "strategy Tiers needs tiers; write for example tiers: [10s, 1m, 30m]",
        ),
        build_rule(
            "self.strategy == 'Tiers' || !has(self.tiers)",
            "only strategy Tiers reads tiers; write strategy: Tiers, or remove tiers",
        ),
        build_rule(
            "self.strategy != 'Tiers' || !has(self.delay)",
            "strategy Tiers does not read delay; add the value to tiers and remove delay",
        ),
        build_rule(
            "self.strategy != 'Plugin' || !has(self.delay)",
            "strategy Plugin does not read delay; write strategy: Ladder, or remove delay",
        ),
        build_rule(
            "self.strategy != 'Redis' || has(self.redis)",
            "strategy Redis needs a server; write redis: {secretRef: {name: redis}}",
        ),
        build_rule(
            "self.strategy == 'Redis' || !has(self.redis)",
            "only strategy Redis reads redis; write strategy: Redis, or remove redis",
        ),
        build_rule(
            "self.strategy in ['Ladder', 'Redis'] || !has(self.scheduler)",
            "only Ladder and Redis run a scheduler; write strategy: Ladder, or remove scheduler",
        ),
        build_rule(
            "!has(self.target.exchange) || self.target.exchange != self.exchange",
            "the target cannot be the exchange that publishers send to; write another name for \
             one of them",
        ),
    ]
}

fn build_exchange_rules() -> Value {
    let extra_rules = [
        build_reserved_prefix_rule("amq.", "RabbitMQ"),
        build_internal_prefix_rule(),
        build_immutable_rule("exchange"),
    ];
    build_name_rules(MAX_NAME_BYTES - UNDELIVERABLE_SUFFIX.len(), &extra_rules)
}

fn build_target_rules() -> Vec<Value> {
    vec![
        build_rule(
            "has(self.exchange) != has(self.queue)",
            "write exactly one of target.exchange and target.queue",
        ),
        build_rule(
            "!self.create || !(has(self.exchange) && self.exchange.startsWith('amq.') \
             || has(self.queue) && self.queue.startsWith('amq.'))",
            "only RabbitMQ can create names that start with 'amq.'; write another name, or \
             remove create",
        ),
    ]
}

fn build_target_name_rules() -> Value {
    build_name_rules(MAX_NAME_BYTES, &[build_internal_prefix_rule()])
}

fn build_routing_key_rules() -> Vec<Value> {
    vec![
        build_rule(
            "size(bytes(self)) <= 255",
            "this is too long for AMQP; write a routing key of at most 255 bytes",
        ),
        build_rule(
            NO_CONTROL_CHARACTERS,
            "write the routing key on one line, without control characters",
        ),
    ]
}

// The `strategy` field of the spec describes the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyName {
    Fixed,
    Tiers,
    #[default]
    Ladder,
    Redis,
    Plugin,
}

/// A [`DelayQueueSpec`] whose types cannot represent an invalid combination of fields.
#[derive(Clone, Debug)]
pub struct ValidatedSpec {
    pub exchange: String,
    pub target: Target,
    pub strategy: Strategy,
}

/// The validated form of [`TargetSpec`].
#[derive(Clone, Debug)]
pub struct Target {
    pub destination: Destination,
    /// `None` keeps the publisher's routing key.
    pub routing_key: Option<String>,
    pub should_create: bool,
}

/// The exchange or queue that receives due messages.
#[derive(Clone, Debug)]
pub enum Destination {
    Exchange(String),
    Queue(String),
}

/// A [`StrategyName`] with the delays that determine its queues.
#[derive(Clone, Debug)]
pub enum Strategy {
    Fixed(DurationMs),
    Tiers(BTreeSet<DurationMs>),
    Ladder,
    Redis,
    Plugin,
}

/// An error from [`DelayQueueSpec::validate`]. The CRD rules reject all of these except
/// `DelayOverMaximum`, because they cannot compare two durations.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSpec {
    #[error("this strategy needs spec.{0}")]
    MissingField(&'static str),
    #[error("write exactly one of target.exchange and target.queue")]
    AmbiguousTarget,
    #[error("delay is longer than scheduler.maxDelay; raise maxDelay")]
    DelayOverMaximum,
    #[error(transparent)]
    Duration(#[from] InvalidDuration),
}

impl DelayQueueSpec {
    /// Returns `scheduler`, or the defaults if it is not set.
    pub fn get_scheduler_spec(&self) -> SchedulerSpec {
        *self.scheduler.clone().unwrap_or_default()
    }

    /// Returns `delay`, or `None` if it is not set.
    pub fn parse_delay(&self) -> Result<Option<DurationMs>, InvalidDuration> {
        self.delay.as_ref().map(DurationText::parse).transpose()
    }

    /// Returns `scheduler.maxDelay`, or its default.
    pub fn parse_max_delay(&self) -> Result<DurationMs, InvalidDuration> {
        self.get_scheduler_spec().max_delay.parse()
    }

    /// Parses the durations, and checks that the strategy has the fields that it requires.
    pub fn validate(&self) -> Result<ValidatedSpec, InvalidSpec> {
        let TargetSpec {
            exchange,
            queue,
            routing_key,
            create,
        } = self.target.clone();
        let destination = match (exchange, queue) {
            (Some(name), None) => Destination::Exchange(name),
            (None, Some(name)) => Destination::Queue(name),
            _ => return Err(InvalidSpec::AmbiguousTarget),
        };
        let delay = self.parse_delay()?;
        let strategy = match self.strategy {
            StrategyName::Fixed => {
                Strategy::Fixed(delay.ok_or(InvalidSpec::MissingField("delay"))?)
            }
            StrategyName::Tiers => {
                let tiers = self
                    .tiers
                    .as_ref()
                    .ok_or(InvalidSpec::MissingField("tiers"))?;
                Strategy::Tiers(
                    tiers
                        .iter()
                        .map(DurationText::parse)
                        .collect::<Result<_, _>>()?,
                )
            }
            StrategyName::Plugin => Strategy::Plugin,
            StrategyName::Ladder => {
                self.check_max_delay(delay)?;
                Strategy::Ladder
            }
            StrategyName::Redis => {
                self.check_max_delay(delay)?;
                if self.redis.is_none() {
                    return Err(InvalidSpec::MissingField("redis"));
                }
                Strategy::Redis
            }
        };
        Ok(ValidatedSpec {
            exchange: self.exchange.clone(),
            target: Target {
                destination,
                routing_key,
                should_create: create,
            },
            strategy,
        })
    }

    fn check_max_delay(&self, default_delay: Option<DurationMs>) -> Result<(), InvalidSpec> {
        let max_delay = self.parse_max_delay()?;
        if default_delay.is_some_and(|delay| delay > max_delay) {
            return Err(InvalidSpec::DelayOverMaximum);
        }
        Ok(())
    }
}
