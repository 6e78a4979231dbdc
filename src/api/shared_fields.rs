//! Spec fields that several kinds of resource have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{
    MAX_NAME_BYTES, build_immutable_rule, build_name_rules, build_reference_rules, build_rule,
};

// `spec.rabbitmq`: the credentials and virtual host of a broker.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_rabbitmq_rules()))]
pub struct RabbitMq {
    /// The Secret that holds the broker's address and credentials.
    /// Its required keys are uri (the URL of the management API), username and password.
    /// Its optional keys are amqpUri, ca.crt, tls.crt and tls.key.
    /// Set exactly one of secretRef and clusterRef.
    pub secret_ref: Option<SecretRef>,
    /// A RabbitmqCluster that the RabbitMQ cluster operator manages.
    /// Dormouse reads the broker's address and credentials from it.
    /// Set exactly one of secretRef and clusterRef.
    pub cluster_ref: Option<ClusterRef>,
    /// The RabbitMQ virtual host.
    /// It must already exist.
    /// This field is immutable.
    #[serde(default = "get_default_vhost")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = build_vhost_rules()))]
    pub vhost: String,
}

/// The Kubernetes object that provides a broker's credentials.
pub enum CredentialSource<'a> {
    /// The name of a Secret in the resource's namespace.
    Secret(&'a str),
    /// A RabbitmqCluster.
    Cluster { namespace: &'a str, name: &'a str },
}

impl RabbitMq {
    /// Returns the reference that is set. The API server ensures that there is exactly one.
    pub fn get_credential_source<'a>(
        &'a self,
        resource_namespace: &'a str,
    ) -> CredentialSource<'a> {
        match &self.cluster_ref {
            Some(cluster) => CredentialSource::Cluster {
                namespace: cluster.namespace.as_deref().unwrap_or(resource_namespace),
                name: &cluster.name,
            },
            None => {
                CredentialSource::Secret(self.secret_ref.as_ref().map_or("", |secret| &secret.name))
            }
        }
    }
}

fn get_default_vhost() -> String {
    "/".into()
}

fn build_rabbitmq_rules() -> [Value; 1] {
    [build_rule(
        "has(self.secretRef) != has(self.clusterRef)",
        "write exactly one of rabbitmq.secretRef and rabbitmq.clusterRef",
    )]
}

fn build_vhost_rules() -> Value {
    build_name_rules(MAX_NAME_BYTES, &[build_immutable_rule("vhost")])
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of a Secret in this resource's namespace.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = build_reference_rules("a Secret in this namespace"))
    )]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRef {
    /// The name of the RabbitmqCluster.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = build_reference_rules("a RabbitmqCluster"))
    )]
    pub name: String,
    /// The namespace of the RabbitmqCluster.
    /// The default is this resource's namespace.
    /// A RabbitmqCluster in another namespace must allow this resource's namespace and vhost.
    /// It lists them in its annotation dormouse.dev/allow, as in "team-a:orders, team-b:*".
    #[schemars(
        length(max = 63),
        extend("x-kubernetes-validations" = build_reference_rules("a namespace"))
    )]
    pub namespace: Option<String>,
}

// The `drift_policy` field of each spec describes the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    #[default]
    Correct,
    Report,
}

// The `deletion_policy` field of each spec describes the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Drain,
    Retain,
    Delete,
}
