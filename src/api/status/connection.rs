//! `status.connection`: the broker that holds a resource's topology.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::shared_fields::{ClusterRef, CredentialSource, RabbitMq, SecretRef};

/// The broker that holds this resource's exchanges, queues and policies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerConnection {
    /// The Secret or RabbitmqCluster that the operator connects with.
    /// It differs from spec.rabbitmq until a move to another broker is complete.
    pub reference: BrokerReference,
    /// An identifier of the broker that does not depend on its address.
    pub broker: String,
    /// A digest of the address of the broker's management API.
    pub address_digest: String,
    /// The last known number of pending messages on the broker.
    /// It excludes messages in Redis.
    /// It keeps its value while the broker is unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<i64>,
    /// True while the operator removes this resource's objects from this broker.
    /// That happens when spec.rabbitmq refers to another broker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closing: bool,
}

/// A Secret or RabbitmqCluster that provides credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerReference {
    /// The kind of the object: Secret or RabbitmqCluster.
    pub kind: BrokerReferenceKind,
    /// The namespace of the object.
    pub namespace: String,
    /// The name of the object.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BrokerReferenceKind {
    Secret,
    RabbitmqCluster,
}

impl BrokerReference {
    /// Returns the reference in `rabbitmq`, for a resource in `resource_namespace`.
    pub fn from_spec(rabbitmq: &RabbitMq, resource_namespace: &str) -> Self {
        match rabbitmq.get_credential_source(resource_namespace) {
            CredentialSource::Secret(name) => Self {
                kind: BrokerReferenceKind::Secret,
                namespace: resource_namespace.into(),
                name: name.into(),
            },
            CredentialSource::Cluster { namespace, name } => Self {
                kind: BrokerReferenceKind::RabbitmqCluster,
                namespace: namespace.into(),
                name: name.into(),
            },
        }
    }

    /// Returns the `spec.rabbitmq` that names this reference and `vhost`.
    pub fn to_spec(&self, vhost: &str) -> RabbitMq {
        let mut rabbitmq = RabbitMq {
            secret_ref: None,
            cluster_ref: None,
            vhost: vhost.into(),
        };
        let name = self.name.clone();
        match self.kind {
            BrokerReferenceKind::Secret => rabbitmq.secret_ref = Some(SecretRef { name }),
            BrokerReferenceKind::RabbitmqCluster => {
                rabbitmq.cluster_ref = Some(ClusterRef {
                    name,
                    namespace: Some(self.namespace.clone()),
                });
            }
        }
        rabbitmq
    }
}

impl fmt::Display for BrokerReference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            BrokerReferenceKind::Secret => write!(formatter, "Secret {}", self.name),
            BrokerReferenceKind::RabbitmqCluster => {
                write!(
                    formatter,
                    "RabbitmqCluster {}/{}",
                    self.namespace, self.name
                )
            }
        }
    }
}
