//! Builds the manifests of a pool's ConfigMap, Deployment and PodDisruptionBudget.

use serde_json::{Value, json};

use crate::{
    api::pool::{PoolBroker, PoolConfig, PoolSpec},
    operator::{
        labels::POOL_ANNOTATION,
        pool_state::Pool,
        settings::PodDefaults,
        workloads::deployment::{
            Component, DeploymentSpec, WorkloadManifests, add_checksum, build_user_secret_name,
            get_mount_path,
        },
    },
};

/// The key of the ConfigMap that holds the [`PoolConfig`].
pub const WORKERS_KEY: &str = "workers.json";
/// The key of the ConfigMap that holds the [`PoolSpec`].
pub const POOL_SPEC_KEY: &str = "pool.json";
const CONFIG_VOLUME_NAME: &str = "pool";

fn build_metadata(pool_name: &str, object_name: &str) -> Value {
    json!({
        "name": object_name,
        "labels": Component::Scheduler.build_labels(pool_name),
        "annotations": {POOL_ANNOTATION: pool_name},
    })
}

/// Returns the metadata for the object `object_name`, which the ConfigMap of `pool` owns.
pub fn build_owned_metadata(pool: &Pool, object_name: &str) -> Value {
    let mut metadata = build_metadata(&pool.name, object_name);
    metadata["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": pool.name, "uid": pool.uid}]);
    metadata
}

/// Builds the ConfigMap of the pool `pool_name`.
pub fn build_config_map(pool_name: &str, spec: &PoolSpec, config: &PoolConfig) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": build_metadata(pool_name, pool_name),
        "data": {POOL_SPEC_KEY: json!(spec).to_string(), WORKERS_KEY: json!(config).to_string()},
    })
}

/// Builds the manifests of `pool`. They do not depend on its workers, so that no change to a
/// DelayQueue restarts a pod.
pub fn build_manifests(pool: &Pool, defaults: &PodDefaults) -> WorkloadManifests {
    let broker_secret_name = match &pool.spec.broker {
        PoolBroker::Secret(name) => name.clone(),
        PoolBroker::Cluster { .. } => build_user_secret_name(&pool.name),
    };
    let mut spec = DeploymentSpec {
        component: Component::Scheduler,
        name: &pool.name,
        metadata: build_owned_metadata(pool, &pool.name),
        settings: &pool.spec.scheduler,
        flags: vec![format!(
            "--workers={}/{WORKERS_KEY}",
            get_mount_path(CONFIG_VOLUME_NAME)
        )],
        volumes: Vec::new(),
    };
    spec.mount_server_secrets(&broker_secret_name, pool.spec.redis_secret.as_deref());
    spec.volumes
        .push(json!({"name": CONFIG_VOLUME_NAME, "configMap": {"name": pool.name}}));
    WorkloadManifests {
        deployment: add_checksum(spec.build_deployment(defaults)),
        disruption_budget: spec.build_disruption_budget(),
        service: None,
    }
}
