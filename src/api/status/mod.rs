//! The status that the operator writes to each resource.

pub mod connection;
pub mod incident;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    connection::{BrokerConnection, BrokerReference, BrokerReferenceKind},
    incident::{Incident, IncidentReason},
};
use crate::diagnostic::Drift;

/// The state that the operator last observed.
/// A message count is omitted if it is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<D> {
    /// The metadata.generation that this status describes.
    /// It is -1 until the operator has reconciled the resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last metadata.generation that was completely applied to the broker.
    /// Any later difference between that generation and the broker is drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,
    /// The revision of the broker objects that were created for appliedGeneration.
    /// An upgrade of Dormouse or RabbitMQ can change the revision.
    /// The operator applies a new revision as it applies a change to the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_revision: Option<String>,
    /// While a generation is only partly applied, a fingerprint for each listed queue or exchange
    /// whose objects are up to date.
    /// It is used only with driftPolicy Report.
    #[serde(
        default,
        rename = "appliedParts",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub applied_owner_fingerprints: Vec<String>,
    /// The value of the annotation dormouse.dev/reconcile at the last reconciliation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile: Option<String>,
    /// The conditions of the resource.
    /// Their types are Ready, Reconciling, Stalled, Drifted and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The number of messages that are waiting for their delay to elapse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<i64>,
    /// The number of messages in the dead-letter queues of this resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dlq_depth: Option<i64>,
    /// The differences between the broker and the spec that were not corrected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<Drift>,
    /// The queues that no longer receive new messages.
    /// The operator deletes each one after it has confirmed that the queue is empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub draining: Vec<DrainingQueue>,
    /// An identifier of the last observed broker that does not depend on its address.
    /// Two resources can conflict only if they have the same value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<String>,
    /// The broker that holds this resource's objects, and the reference used to connect to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<BrokerConnection>,
    /// The events of the last hour that keep the resource Degraded.
    /// The newest is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<Incident>,
    #[serde(flatten)]
    pub detail: D,
}

/// The fields that one kind of resource adds to the status.
pub trait StatusDetail: Clone + Default + PartialEq + Serialize + Send + Sync {
    /// Sets each message count to `None`.
    fn clear_counts(&mut self) {}
}

impl StatusDetail for DelayQueueDetail {}

impl<D: StatusDetail> Status<D> {
    /// Returns a copy without `connection.pending`, whose change alone does not cause a write.
    pub fn without_connection_pending_count(&self) -> Self {
        let connection = self.connection.clone().map(|connection| BrokerConnection {
            pending: None,
            ..connection
        });
        Self {
            connection,
            ..self.clone()
        }
    }

    /// Returns a copy without any message count, to detect changes to the other fields.
    pub fn without_counts(&self) -> Self {
        let mut status = Self {
            pending: None,
            dlq_depth: None,
            ..self.without_connection_pending_count()
        };
        for draining_queue in &mut status.draining {
            draining_queue.messages = None;
        }
        status.detail.clear_counts();
        status
    }
}

// The status fields that only a DelayQueue has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DelayQueueDetail {
    /// The name of the scheduler Deployment that delays this resource's messages.
    /// Other DelayQueues in the namespace can use the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The Redis keys that store this resource's messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis: Option<RedisStatus>,
}

/// The Redis keys that store a DelayQueue's messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisStatus {
    /// The ID that is part of the name of each key.
    /// It is empty while the operator determines which DelayQueue owns the keys.
    pub id: String,
    /// The name of the Secret for the Redis server.
    /// The operator uses it until the keys are empty, even after spec.strategy changes.
    pub secret_name: String,
    /// The time at which the keys were created, in milliseconds since the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<i64>,
    /// The time at which the operator detected that Redis was emptied or replaced.
    /// It is removed after one hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emptied_at: Option<String>,
    /// The number of times that ownership of the keys has been transferred.
    /// The keys are transferred only from a DelayQueue whose schedulers have stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub owner_generation: Option<u32>,
    /// The time at which the operator detected that another DelayQueue owns the previous keys.
    /// It is removed after one hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_lost_at: Option<String>,
}

/// A queue that will be deleted when it is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainingQueue {
    /// The name of the queue, or of the delayed-message plugin's exchange.
    pub queue: String,
    /// The number of messages that it still holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<i64>,
}
