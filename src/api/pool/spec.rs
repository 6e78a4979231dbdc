//! The settings that DelayQueues must have in common to share a pool.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{
        delay_queue::DelayQueue,
        scheduler::SchedulerSpec,
        shared_fields::{CredentialSource, RabbitMq},
    },
    util::digest::compute_digest,
};

/// The length of the digest in a pool's name.
const NAME_DIGEST_LENGTH: usize = 10;

/// It is stored in the pool's ConfigMap, and its digest is the pool's name. So a change to its
/// serialisation moves every DelayQueue to a new pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    pub broker: PoolBroker,
    /// The name of the Redis Secret. It is `None` for a pool of Ladder workers.
    pub redis_secret: Option<String>,
    /// The pod settings. `max_delay` belongs to each worker, and always has its default here.
    pub scheduler: SchedulerSpec,
    /// The name of the only DelayQueue that may use the pool, under `scheduler.dedicated`.
    pub dedicated_to: Option<String>,
}

/// Where a pool's pods get their credentials for the broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolBroker {
    /// The name of the user's Secret.
    Secret(String),
    /// A RabbitmqCluster, on which the pool has its own user with access to one vhost.
    Cluster {
        namespace: String,
        name: String,
        vhost: String,
    },
}

impl PoolBroker {
    /// Returns the broker in `rabbitmq`, for a resource in `resource_namespace`.
    pub fn from_spec(rabbitmq: &RabbitMq, resource_namespace: &str) -> Self {
        match rabbitmq.get_credential_source(resource_namespace) {
            CredentialSource::Secret(name) => Self::Secret(name.into()),
            CredentialSource::Cluster { namespace, name } => Self::Cluster {
                namespace: namespace.into(),
                name: name.into(),
                vhost: rabbitmq.vhost.clone(),
            },
        }
    }
}

impl PoolSpec {
    /// Returns the pool for a worker of `resource` that has the settings `scheduler`.
    pub fn new(
        resource: &DelayQueue,
        scheduler: SchedulerSpec,
        redis_secret: Option<&str>,
    ) -> Self {
        Self::from_fields(resource, &resource.spec.rabbitmq, scheduler, redis_secret)
    }

    /// Like [`Self::new`], for a `resource` of any kind that has the broker `rabbitmq`.
    pub fn from_fields(
        resource: &impl ResourceExt,
        rabbitmq: &RabbitMq,
        scheduler: SchedulerSpec,
        redis_secret: Option<&str>,
    ) -> Self {
        let resource_namespace = resource.namespace().unwrap_or_default();
        Self {
            broker: PoolBroker::from_spec(rabbitmq, &resource_namespace),
            redis_secret: redis_secret.map(str::to_owned),
            dedicated_to: scheduler.dedicated.then(|| resource.name_any()),
            scheduler: SchedulerSpec {
                max_delay: SchedulerSpec::default().max_delay,
                ..scheduler
            },
        }
    }

    /// Returns the name of the pool's Deployment, PodDisruptionBudget and ConfigMap.
    pub fn compute_name(&self) -> String {
        let digest = &compute_digest([json!(self).to_string()])[..NAME_DIGEST_LENGTH];
        let prefix = self.dedicated_to.as_deref().unwrap_or("pool");
        // The digest makes the name unique, so the prefix can be truncated to fit in a label.
        let prefix: String = prefix.replace('.', "-").chars().take(36).collect();
        format!("dormouse-{prefix}-{digest}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn compute_pool_name(resource_name: &str, changes: Value) -> String {
        let mut spec = json!({
            "rabbitmq": {"secretRef": {"name": "rabbitmq"}},
            "exchange": resource_name,
            "target": {"queue": resource_name},
        });
        for (key, value) in changes.as_object().unwrap() {
            spec[key] = value.clone();
        }
        let resource = DelayQueue::new(resource_name, serde_json::from_value(spec).unwrap());
        PoolSpec::new(&resource, resource.spec.get_scheduler_spec(), None).compute_name()
    }

    /// If the name changes, an upgrade moves every DelayQueue to a new pool.
    #[test]
    fn default_pool_keeps_its_name() {
        assert_eq!(
            compute_pool_name("a", json!({})),
            "dormouse-pool-0d99e8e051"
        );
    }

    #[test]
    fn worker_settings_and_explicit_defaults_do_not_select_another_pool() {
        let changes = json!({
            "rabbitmq": {"secretRef": {"name": "rabbitmq"}, "vhost": "other"},
            "delay": "1h",
            "scheduler": {"maxDelay": "1d", "replicas": 2, "dedicated": false},
        });
        assert_eq!(
            compute_pool_name("a", json!({})),
            compute_pool_name("b", changes)
        );
    }

    #[test]
    fn other_secret_or_pod_setting_selects_another_pool() {
        let default_name = compute_pool_name("a", json!({}));
        for changes in [
            json!({"rabbitmq": {"secretRef": {"name": "other"}}}),
            json!({"scheduler": {"replicas": 3}}),
            json!({"scheduler": {"nodeSelector": {"disk": "fast"}}}),
        ] {
            assert_ne!(compute_pool_name("a", changes), default_name);
        }
    }

    #[test]
    fn dedicated_pools_have_distinct_names_that_are_valid_label_values() {
        let changes = json!({"scheduler": {"dedicated": true}});
        let [first, second] = ["x", "y"].map(|suffix| {
            let resource_name = format!("a.{}{suffix}", "n".repeat(250));
            compute_pool_name(&resource_name, changes.clone())
        });
        assert_ne!(first, second);
        assert!(first.len() <= 63 && !first.contains('.'), "{first}");
    }
}
