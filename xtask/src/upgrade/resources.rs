//! The resources under test. Their manifests use only fields that the released commit knows.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Lab, build_list_manifest, build_resource_manifest, rabbitmq_cluster};

/// The routing key of the only binding from each application's exchange to its queue.
pub const BOUND_ROUTING_KEY: &str = "bound";
pub const FIXED_DELAY_MS: u64 = 10_000;
pub const TIER_DELAYS_MS: [u64; 3] = [1000, 5000, 25_000];
pub const RETRY_DELAYS_MS: [u64; 2] = [1000, 9000];
/// Longer than the run, so that a message with this delay is still pending at the end.
pub const LONGER_THAN_RUN_DELAY_MS: u64 = 3_600_000;
/// The resources need a Ladder pool with the Secret, one with `clusterRef`, and a Redis pool.
pub const POOL_COUNT: usize = 3;

/// The strategy of a DelayQueue, or the feature of a DeadLetterPolicy, that a resource tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Fixed,
    Tiers,
    Ladder,
    Redis,
    Plugin,
    /// A DeadLetterPolicy with `retry`.
    Retries,
    /// A DeadLetterPolicy with `captureUnroutable`.
    Capture,
}

pub struct Resource {
    /// Also the name of the application's exchange and queue.
    pub name: &'static str,
    pub mechanism: Mechanism,
    /// Top-level fields that replace those of the default spec.
    spec_overrides: Value,
}

/// Returns a resource for each mechanism, and variants for the settings that change what an upgrade
/// has to do.
pub fn list_resources(has_plugin: bool) -> Vec<Resource> {
    let build_variant = |name, mechanism, spec_overrides| Resource {
        name,
        mechanism,
        spec_overrides,
    };
    let build_default = |name, mechanism| build_variant(name, mechanism, json!({}));
    let report_drift = json!({"driftPolicy": "Report"});
    let cluster_ref = json!({"rabbitmq": {"clusterRef": {"name": rabbitmq_cluster::CLUSTER_NAME}}});
    let routing_key =
        json!({"target": {"exchange": "fixed-routing-key", "routingKey": BOUND_ROUTING_KEY}});
    let mut resources = vec![
        build_default("fixed", Mechanism::Fixed),
        build_variant("fixed-routing-key", Mechanism::Fixed, routing_key),
        build_default("tiers", Mechanism::Tiers),
        build_variant("tiers-report", Mechanism::Tiers, report_drift.clone()),
        build_default("ladder", Mechanism::Ladder),
        build_variant("ladder-report", Mechanism::Ladder, report_drift),
        build_variant("ladder-cluster-ref", Mechanism::Ladder, cluster_ref),
        build_default("redis", Mechanism::Redis),
        build_default("retries", Mechanism::Retries),
        build_default("capture", Mechanism::Capture),
    ];
    if has_plugin {
        resources.push(build_default("plugin", Mechanism::Plugin));
    }
    resources
}

impl Resource {
    pub fn is_delay_queue(&self) -> bool {
        !matches!(self.mechanism, Mechanism::Retries | Mechanism::Capture)
    }

    pub fn has_scheduler(&self) -> bool {
        matches!(self.mechanism, Mechanism::Ladder | Mechanism::Redis)
    }

    /// True if `target.routingKey` makes every message routable.
    pub fn overrides_routing_key(&self) -> bool {
        self.spec_overrides["target"]["routingKey"].is_string()
    }

    /// Returns the exchange that the application publishes to.
    pub fn get_entry_exchange(&self) -> String {
        if self.is_delay_queue() {
            format!("{}.delay", self.name)
        } else {
            self.name.into()
        }
    }

    pub fn get_dlq_name(&self) -> String {
        match self.mechanism {
            Mechanism::Retries => format!("{}.dlq", self.name),
            Mechanism::Capture => format!("{}.unroutable", self.name),
            _ => format!("{}.undeliverable", self.get_entry_exchange()),
        }
    }

    fn build_manifest(&self) -> Value {
        let format_delay = |milliseconds: u64| format!("{milliseconds}ms");
        let tiers = Vec::from_iter(
            TIER_DELAYS_MS
                .into_iter()
                .chain([LONGER_THAN_RUN_DELAY_MS])
                .map(format_delay),
        );
        let mut spec = match self.mechanism {
            Mechanism::Fixed => json!({"strategy": "Fixed", "delay": format_delay(FIXED_DELAY_MS)}),
            Mechanism::Tiers => json!({"strategy": "Tiers", "tiers": tiers}),
            Mechanism::Ladder => json!({}),
            Mechanism::Redis => {
                json!({"strategy": "Redis", "redis": {"secretRef": {"name": "redis"}}})
            }
            Mechanism::Plugin => json!({"strategy": "Plugin"}),
            Mechanism::Retries => {
                let delays = RETRY_DELAYS_MS.map(format_delay);
                json!({"queues": [self.name], "retry": {"delays": delays}})
            }
            Mechanism::Capture => json!({"captureUnroutable": [self.name]}),
        };
        spec["rabbitmq"] = json!({"secretRef": {"name": "rabbitmq"}});
        if self.is_delay_queue() {
            spec["exchange"] = self.get_entry_exchange().into();
            spec["target"] = json!({"exchange": self.name});
        }
        for (field, value) in self.spec_overrides.as_object().into_iter().flatten() {
            spec[field] = value.clone();
        }
        let kind = if self.is_delay_queue() {
            "DelayQueue"
        } else {
            "DeadLetterPolicy"
        };
        build_resource_manifest(kind, self.name, &spec)
    }
}

/// Declares the application's exchanges and queues, and applies `resources`.
pub async fn create_resources(lab: &Lab, resources: &[Resource]) -> Result<()> {
    let management = lab.broker.build_management_client();
    for Resource { name, .. } in resources {
        management
            .put(
                &["exchanges", "/", name],
                json!({"type": "direct", "durable": true}),
            )
            .await?;
        management
            .declare_quorum_queue("/", name, json!({}))
            .await?;
        management
            .post(
                &["bindings", "/", "e", name, "q", name],
                json!({"routing_key": BOUND_ROUTING_KEY}),
            )
            .await?;
    }
    rabbitmq_cluster::install_crd(&lab.cluster).await?;
    let ports = [
        ("management", lab.broker.http_port),
        ("amqp", lab.broker.amqp_port),
    ];
    let mut manifests = Vec::from(rabbitmq_cluster::build_manifests(
        &lab.broker,
        "default",
        ports,
        json!({}),
    ));
    manifests.extend(resources.iter().map(Resource::build_manifest));
    lab.cluster
        .apply_manifest(&build_list_manifest(&manifests))
        .await
}
