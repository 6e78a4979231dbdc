//! Objects shaped like those of the RabbitMQ cluster operator, in front of a lab broker.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    kubernetes::KubernetesCluster, manifests::build_secret_manifest, rabbitmq::BrokerInfo,
};
use crate::wait::wait_until;

/// The name of the RabbitmqCluster that [`build_manifests`] returns.
pub const CLUSTER_NAME: &str = "prod";

/// Installs a `RabbitmqCluster` CRD that accepts any spec and status, and waits until it is served.
pub async fn install_crd(cluster: &KubernetesCluster) -> Result<()> {
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "rabbitmqclusters.rabbitmq.com"},
        "spec": {
            "group": "rabbitmq.com",
            "scope": "Namespaced",
            "names": {"kind": "RabbitmqCluster", "plural": "rabbitmqclusters"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster
        .run_kubectl_with_input(
            &["apply", "--server-side", "--filename=-"],
            &crd.to_string(),
        )
        .await?;
    wait_until("the RabbitmqCluster CRD", async || {
        cluster
            .run_kubectl(&["get", "rabbitmqclusters"])
            .await
            .map(drop)
    })
    .await
}

/// Returns the default user's Secret, a Service with the named `ports`, and a RabbitmqCluster with
/// `spec`.
pub fn build_manifests(
    broker: &BrokerInfo,
    namespace: &str,
    ports: [(&str, u16); 2],
    spec: Value,
) -> [Value; 3] {
    let secret_name = format!("{CLUSTER_NAME}-default-user");
    let secret_data = json!({
        "username": broker.username,
        "password": broker.password,
        "host": "localhost",
        "port": "5672",
    });
    let ports = ports.map(|(name, port)| json!({"name": name, "port": port}));
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": CLUSTER_NAME},
        "spec": {"clusterIP": "None", "ports": ports},
    });
    let default_user = json!({
        "secretReference": {"name": secret_name, "namespace": namespace},
        "serviceReference": {"name": CLUSTER_NAME, "namespace": namespace},
    });
    let rabbitmq_cluster = json!({
        "apiVersion": "rabbitmq.com/v1beta1",
        "kind": "RabbitmqCluster",
        "metadata": {"name": CLUSTER_NAME},
        "spec": spec,
        "status": {"defaultUser": default_user},
    });
    [
        build_secret_manifest(&secret_name, &secret_data),
        service,
        rabbitmq_cluster,
    ]
    .map(|mut manifest| {
        manifest["metadata"]["namespace"] = namespace.into();
        manifest
    })
}
