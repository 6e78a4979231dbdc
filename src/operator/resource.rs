//! Uniform access to the fields of every kind of resource.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, core::DeserializeGuard};
use serde::de::DeserializeOwned;

use crate::{
    api::{
        dead_letter_policy::{DeadLetterPolicy, DeadLetterPolicyDetail},
        delay_gateway::{DelayGateway, DelayGatewayDetail},
        delay_queue::DelayQueue,
        shared_fields::{DeletionPolicy, DriftPolicy, RabbitMq},
        status::{DelayQueueDetail, Status, StatusDetail},
    },
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    topology::{dead_letter, gateway::exchanges::list_exchange_names},
};

/// A watched resource, or the error from deserialising it. One invalid object must not end the
/// watch for all the others.
pub type WatchedResource<K> = DeserializeGuard<K>;

/// The bounds that [`kube::Api`] and the watcher require of a namespaced object.
pub trait NamespacedObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Returns `metadata.namespace`, which the API server sets on every namespaced object.
    fn get_namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }
}

impl<K> NamespacedObject for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// A custom resource that the operator reconciles.
pub trait ManagedResource: NamespacedObject {
    /// The status fields that only this kind has.
    type Detail: StatusDetail;

    fn get_rabbitmq(&self) -> &RabbitMq;
    fn get_rabbitmq_mut(&mut self) -> &mut RabbitMq;
    fn get_drift_policy(&self) -> DriftPolicy;
    fn get_deletion_policy(&self) -> DeletionPolicy;
    fn get_status(&self) -> Option<&Status<Self::Detail>>;

    /// Returns the owners whose objects this resource may have in the vhost of `snapshot`.
    fn list_owners(&self, snapshot: &VhostSnapshot) -> Vec<OwnerId>;

    /// Returns a vhost that the spec uses, through which the broker can be identified.
    fn get_main_vhost(&self) -> &str {
        &self.get_rabbitmq().vhost
    }

    /// False if this resource and `other` have no vhost in common.
    fn may_share_vhost(&self, other: &Self) -> bool {
        self.get_rabbitmq().vhost == other.get_rabbitmq().vhost
    }

    /// Describes the vhosts that have this resource's objects, for an Event.
    fn describe_vhosts(&self) -> String {
        format!("vhost {}", self.get_rabbitmq().vhost)
    }

    /// Returns what an application should do instead of binding to an exchange before the delay.
    fn describe_bypass_remedy(&self) -> String;

    /// Describes this resource's objects in its vhost, for an Event.
    fn describe_broker_objects(&self) -> String;

    /// Describes this resource's data outside its vhost, for an Event.
    fn describe_external_objects(&self) -> Option<String> {
        None
    }
}

impl ManagedResource for DelayQueue {
    type Detail = DelayQueueDetail;

    fn get_rabbitmq(&self) -> &RabbitMq {
        &self.spec.rabbitmq
    }

    fn get_rabbitmq_mut(&mut self) -> &mut RabbitMq {
        &mut self.spec.rabbitmq
    }

    fn get_drift_policy(&self) -> DriftPolicy {
        self.spec.drift_policy
    }

    fn get_deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn get_status(&self) -> Option<&Status<DelayQueueDetail>> {
        self.status.as_ref()
    }

    fn list_owners(&self, _snapshot: &VhostSnapshot) -> Vec<OwnerId> {
        vec![OwnerId::for_delay_queue(&self.spec.exchange)]
    }

    fn describe_bypass_remedy(&self) -> String {
        match &self.spec.target.exchange {
            Some(exchange) => {
                format!("make the application bind to the target, exchange {exchange}, instead")
            }
            None => format!(
                "make the application consume the target, queue {}, or bind to an exchange that \
                 you name in target.exchange",
                self.spec.target.queue.as_deref().unwrap_or_default()
            ),
        }
    }

    fn describe_broker_objects(&self) -> String {
        let owner = OwnerId::for_delay_queue(&self.spec.exchange);
        let exchange = &owner.base_name;
        let dlq = owner.get_dlq_name();
        let prefix = owner.get_name_prefix();
        let user_suffix = if self.spec.rabbitmq.cluster_ref.is_some() {
            " (a user too)"
        } else {
            ""
        };
        format!("exchange {exchange}, queue {dlq} and {prefix}*{user_suffix}")
    }

    fn describe_external_objects(&self) -> Option<String> {
        if self.spec.deletion_policy == DeletionPolicy::Delete {
            return None;
        }
        Some(describe_redis_keys(
            &self.status.as_ref()?.detail.redis.as_ref()?.id,
        ))
    }
}

/// Describes the Redis keys of the store with this `id`, for a message to the user.
pub fn describe_redis_keys(id: &str) -> String {
    format!("the Redis keys dormouse:{{{id}}}:*")
}

impl ManagedResource for DeadLetterPolicy {
    type Detail = DeadLetterPolicyDetail;

    fn get_rabbitmq(&self) -> &RabbitMq {
        &self.spec.rabbitmq
    }

    fn get_rabbitmq_mut(&mut self) -> &mut RabbitMq {
        &mut self.spec.rabbitmq
    }

    fn get_drift_policy(&self) -> DriftPolicy {
        self.spec.drift_policy
    }

    fn get_deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn get_status(&self) -> Option<&Status<DeadLetterPolicyDetail>> {
        self.status.as_ref()
    }

    fn list_owners(&self, snapshot: &VhostSnapshot) -> Vec<OwnerId> {
        let detail = self
            .status
            .as_ref()
            .map(|status| status.detail.clone())
            .unwrap_or_default();
        let sources = dead_letter::list_existing_sources(&self.spec, &detail, snapshot);
        let group = detail
            .retry_exchange
            .as_deref()
            .map(OwnerId::for_retry_group);
        sources
            .iter()
            .map(|source| OwnerId::from_source_node(&source.node))
            .chain(group)
            .collect()
    }

    fn describe_bypass_remedy(&self) -> String {
        "make the application consume the covered queue or its dead-letter queue instead".into()
    }

    fn describe_broker_objects(&self) -> String {
        "the retry queues, dead-letter queues and policies of its queues and exchanges".into()
    }
}

impl ManagedResource for DelayGateway {
    type Detail = DelayGatewayDetail;

    fn get_rabbitmq(&self) -> &RabbitMq {
        &self.spec.rabbitmq
    }

    fn get_rabbitmq_mut(&mut self) -> &mut RabbitMq {
        &mut self.spec.rabbitmq
    }

    fn get_drift_policy(&self) -> DriftPolicy {
        DriftPolicy::Correct
    }

    fn get_deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn get_status(&self) -> Option<&Status<DelayGatewayDetail>> {
        self.status.as_ref()
    }

    fn list_owners(&self, snapshot: &VhostSnapshot) -> Vec<OwnerId> {
        list_exchange_names(snapshot)
            .iter()
            .map(|name| OwnerId::for_gateway(name))
            .collect()
    }

    fn get_main_vhost(&self) -> &str {
        self.spec.list_vhosts()[0]
    }

    fn may_share_vhost(&self, other: &Self) -> bool {
        !self
            .list_used_vhosts()
            .is_disjoint(&other.list_used_vhosts())
    }

    fn describe_vhosts(&self) -> String {
        format!("vhosts {:?}", Vec::from_iter(self.list_used_vhosts()))
    }

    fn describe_bypass_remedy(&self) -> String {
        "connect the application through the gateway".into()
    }

    fn describe_broker_objects(&self) -> String {
        "the delayed exchanges and their queues".into()
    }

    fn describe_external_objects(&self) -> Option<String> {
        let secret_name = self.status.as_ref()?.detail.redis_secret_name.as_ref()?;
        Some(format!("their keys in the Redis of Secret {secret_name}"))
    }
}
