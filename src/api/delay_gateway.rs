//! The `DelayGateway` resource.

#![expect(
    clippy::duplicated_attributes,
    reason = "the lint reports printer columns of the same type as duplicates"
)]

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    scheduler::{RedisSpec, SchedulerSpec},
    schema::{MAX_NAME_BYTES, build_name_rules, build_reference_rules, build_rule},
    shared_fields::{DeletionPolicy, RabbitMq},
    status::{Status, StatusDetail},
};
use crate::util::digest::compute_digest;

/// The default of `maxExchanges`.
pub const DEFAULT_MAX_EXCHANGES: u16 = 1000;

type DelayGatewayStatus = Status<DelayGatewayDetail>;

/// The broker that the gateway relays to, and how it delays messages.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "dormouse.dev", version = "v1alpha1", kind = "DelayGateway")]
#[kube(namespaced, status = "DelayGatewayStatus")]
#[kube(
    shortname = "dgw",
    category = "dormouse",
    doc = "An AMQP proxy through which applications for the delayed-message plugin work without it."
)]
#[kube(printcolumn(name = "Address", type_ = "string", json_path = ".status.address"))]
#[kube(printcolumn(
    name = "Exchanges",
    type_ = "integer",
    json_path = ".status.exchangeCount"
))]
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
pub struct DelayGatewaySpec {
    /// The broker to which connections are relayed.
    /// The gateway uses these credentials for its own objects.
    /// Each application logs in with its own.
    pub rabbitmq: RabbitMq,
    /// The virtual hosts in which applications may declare delayed exchanges.
    /// The default is rabbitmq.vhost.
    /// Connections to other virtual hosts are relayed unchanged.
    /// The pending messages of a virtual host that is removed from the list are still delivered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "set"))]
    pub vhosts: Vec<VhostName>,
    /// How messages are stored until they are due.
    /// Ladder: in RabbitMQ.
    /// Redis: in Redis, which lets publishers replace or cancel a message by its ID.
    #[serde(default)]
    pub strategy: GatewayStrategy,
    /// The Redis server that stores the pending messages.
    /// Only strategy Redis accepts this field, and requires it.
    pub redis: Option<RedisSpec>,
    /// The maximum number of delayed exchanges in each virtual host.
    #[serde(default = "get_default_max_exchanges")]
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub max_exchanges: u16,
    /// If this field is set, applications must connect with TLS, on port 5671.
    pub tls: Option<GatewayTls>,
    /// The number of gateway pods.
    #[serde(default = "get_default_replicas")]
    #[schemars(range(min = 1, max = 20))]
    pub replicas: i32,
    /// The resource requests and limits of the gateway container.
    /// By default, it requests 10m of CPU and 32Mi of memory, and has no limits.
    pub resources: Option<ResourceRequirements>,
    /// The labels that a node must have to run the pods.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The tolerations of the pods.
    pub tolerations: Option<Vec<Toleration>>,
    /// The affinity rules of the pods.
    /// The pods are spread across nodes and zones even if this field is not set.
    pub affinity: Option<Affinity>,
    /// The name of the PriorityClass of the pods.
    pub priority_class_name: Option<String>,
    /// What happens on the broker when this resource is deleted.
    /// Drain: accept no new messages, deliver the pending ones, then remove the objects.
    /// Retain: leave all objects on the broker unchanged.
    /// Delete: remove the delayed exchanges immediately, with their messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn get_default_max_exchanges() -> u16 {
    DEFAULT_MAX_EXCHANGES
}

fn get_default_replicas() -> i32 {
    SchedulerSpec::default().replicas
}

fn build_spec_rules() -> [Value; 2] {
    [
        build_rule(
            "self.strategy != 'Redis' || has(self.redis)",
            "strategy Redis needs a server; write redis: {secretRef: {name: redis}}",
        ),
        build_rule(
            "self.strategy == 'Redis' || !has(self.redis)",
            "only strategy Redis reads redis; write strategy: Redis, or remove redis",
        ),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VhostName(
    #[schemars(length(max = 512))]
    #[schemars(extend("x-kubernetes-validations" = build_name_rules(MAX_NAME_BYTES, &[])))]
    pub String,
);

// The `strategy` field of the spec describes the variants.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum GatewayStrategy {
    #[default]
    Ladder,
    Redis,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayTls {
    /// The name of a Secret in this resource's namespace, with the keys tls.crt and tls.key.
    /// A renewed certificate takes effect without a restart.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = build_reference_rules("a Secret in this namespace"))
    )]
    pub secret_name: String,
}

impl DelayGatewaySpec {
    /// Returns `vhosts`, or its default.
    pub fn list_vhosts(&self) -> Vec<&str> {
        if self.vhosts.is_empty() {
            return vec![&self.rabbitmq.vhost];
        }
        self.vhosts.iter().map(|name| name.0.as_str()).collect()
    }

    /// Returns the fields that configure the pods.
    pub fn get_pod_settings(&self) -> SchedulerSpec {
        SchedulerSpec {
            replicas: self.replicas,
            resources: self.resources.clone(),
            node_selector: self.node_selector.clone(),
            tolerations: self.tolerations.clone(),
            affinity: self.affinity.clone(),
            priority_class_name: self.priority_class_name.clone(),
            ..SchedulerSpec::default()
        }
    }
}

impl DelayGateway {
    /// Returns the vhosts of the spec, and those of an earlier spec that are still draining.
    pub fn list_used_vhosts(&self) -> BTreeSet<String> {
        let mut vhosts =
            BTreeSet::from_iter(self.spec.list_vhosts().into_iter().map(str::to_owned));
        vhosts.extend(
            self.status
                .iter()
                .flat_map(|status| status.detail.vhosts.clone()),
        );
        vhosts
    }

    /// Makes `vhost` the value of `spec.rabbitmq.vhost`, for code that handles one vhost. The
    /// vhosts that the spec serves stay the same.
    pub fn select_vhost(&mut self, vhost: &str) {
        let served_vhosts = self.spec.list_vhosts().into_iter();
        self.spec.vhosts = served_vhosts.map(|name| VhostName(name.into())).collect();
        self.spec.rabbitmq.vhost = vhost.into();
    }

    /// Returns the name of the gateway's Deployment, Service and PodDisruptionBudget.
    pub fn get_workload_name(&self) -> String {
        // The name of a Service has at most 63 characters, and no dot.
        const MAX_LENGTH: usize = 46;
        const DIGEST_LENGTH: usize = 8;
        let mut name = self.name_any();
        if name.len() > MAX_LENGTH || name.contains('.') {
            let digest = compute_digest([&name]);
            name = name.replace('.', "-");
            name.truncate(MAX_LENGTH - DIGEST_LENGTH - 1);
            name = format!("{name}-{}", &digest[..DIGEST_LENGTH]);
        }
        format!("dormouse-gateway-{name}")
    }
}

// The status fields that only a DelayGateway has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DelayGatewayDetail {
    /// The host and port to which applications connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The virtual hosts in which the gateway may have objects.
    /// One that was removed from the spec is listed until its messages are delivered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vhosts: Vec<String>,
    /// The name of the Secret for the Redis server.
    /// The gateway uses it until Redis is empty, even after spec.strategy changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis_secret_name: Option<String>,
    /// The number of delayed exchanges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange_count: Option<i64>,
    /// The first 1,000 delayed exchanges, in the order of their virtual hosts and names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exchanges: Vec<ExchangeStatus>,
}

impl StatusDetail for DelayGatewayDetail {
    fn clear_counts(&mut self) {
        for exchange in &mut self.exchanges {
            exchange.pending = None;
            exchange.dlq_depth = None;
        }
    }
}

/// The state of one delayed exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExchangeStatus {
    /// The virtual host of the exchange.
    pub vhost: String,
    /// The name under which applications declare the exchange.
    pub name: String,
    /// Active: it accepts messages.
    /// Migrating: it accepts messages, and is still an exchange of the plugin.
    /// Deleted: only its pending messages or its dead-letter queue remain.
    pub state: ExchangePhase,
    /// The number of messages that are waiting in Dormouse for their delay to elapse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<i64>,
    /// The number of messages in the dead-letter queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dlq_depth: Option<i64>,
}

// The `state` field of `ExchangeStatus` describes the variants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ExchangePhase {
    Active,
    Migrating,
    Deleted,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn workload_names_are_distinct_and_valid_service_names() {
        let get_name = |name: &str| {
            let spec = json!({"rabbitmq": {"secretRef": {"name": "rabbitmq"}}});
            DelayGateway::new(name, serde_json::from_value(spec).unwrap()).get_workload_name()
        };
        assert_eq!(get_name("main"), "dormouse-gateway-main");
        let long_prefix = "n".repeat(200);
        let names = [
            "a.b".into(),
            "a-b".into(),
            long_prefix.clone() + "1",
            long_prefix + "2",
        ];
        let workload_names = BTreeSet::from_iter(names.iter().map(|name| get_name(name)));
        assert_eq!(workload_names.len(), names.len());
        for name in workload_names {
            assert!(name.len() <= 63 && !name.contains('.'), "{name}");
        }
    }
}
