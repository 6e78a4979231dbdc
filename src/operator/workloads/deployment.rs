//! Builds the Deployment and the PodDisruptionBudget that scheduler pools and gateways both have.

use serde_json::{Value, json};

use crate::{
    api::scheduler::SchedulerSpec,
    operator::{
        labels::{
            CHECKSUM_ANNOTATION, GATEWAY_LABEL, MANAGED_BY_LABEL, MANAGER_NAME, SCHEDULER_LABEL,
        },
        settings::PodDefaults,
    },
    telemetry::server::PROBE_PORT,
    util::digest::compute_digest,
};

pub const REDIS_VOLUME_NAME: &str = "redis";
const RABBITMQ_VOLUME_NAME: &str = "rabbitmq";

/// The subcommand that a workload runs. It also names the container and the component label.
#[derive(Clone, Copy, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    Scheduler,
    Gateway,
}

impl Component {
    /// Returns the label whose value is the name of the Deployment.
    pub fn get_selector_label(self) -> &'static str {
        match self {
            Self::Scheduler => SCHEDULER_LABEL,
            Self::Gateway => GATEWAY_LABEL,
        }
    }

    /// Returns the labels of each object of the workload `workload_name`.
    pub fn build_labels(self, workload_name: &str) -> Value {
        json!({
            MANAGED_BY_LABEL: MANAGER_NAME,
            self.get_selector_label(): workload_name,
            "app.kubernetes.io/name": "dormouse",
            "app.kubernetes.io/component": self.to_string(),
        })
    }
}

/// The manifests of one workload, for server-side apply.
pub struct WorkloadManifests {
    pub deployment: Value,
    pub disruption_budget: Value,
    /// Only a gateway has one.
    pub service: Option<Value>,
}

/// The parts of a Deployment that differ between workloads.
pub struct DeploymentSpec<'a> {
    pub component: Component,
    pub name: &'a str,
    /// The metadata of the Deployment and of the PodDisruptionBudget.
    pub metadata: Value,
    pub settings: &'a SchedulerSpec,
    /// The flags that follow the subcommand.
    pub flags: Vec<String>,
    /// Each is mounted at [`get_mount_path`].
    pub volumes: Vec<Value>,
}

pub fn get_mount_path(volume_name: &str) -> String {
    format!("/etc/dormouse/{volume_name}")
}

pub fn build_secret_volume(volume_name: &str, secret_name: &str) -> Value {
    json!({"name": volume_name, "secret": {"secretName": secret_name}})
}

/// Returns the name of the Secret with the broker user of the workload `workload_name`.
pub fn build_user_secret_name(workload_name: &str) -> String {
    format!("{workload_name}-user")
}

impl DeploymentSpec<'_> {
    /// Adds the volumes and the flags for the RabbitMQ Secret and the Redis Secret.
    pub fn mount_server_secrets(
        &mut self,
        broker_secret_name: &str,
        redis_secret_name: Option<&str>,
    ) {
        let redis_mount = redis_secret_name.map(|name| (REDIS_VOLUME_NAME, name));
        for (volume_name, secret_name) in [(RABBITMQ_VOLUME_NAME, broker_secret_name)]
            .into_iter()
            .chain(redis_mount)
        {
            self.volumes
                .push(build_secret_volume(volume_name, secret_name));
            self.flags.push(format!(
                "--{volume_name}-secret={}",
                get_mount_path(volume_name)
            ));
        }
    }

    pub fn build_selector_labels(&self) -> Value {
        json!({self.component.get_selector_label(): self.name})
    }

    /// Returns the Deployment without a checksum, so that the caller can extend it.
    pub fn build_deployment(&self, defaults: &PodDefaults) -> Value {
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": self.metadata,
            "spec": {
                "replicas": self.settings.replicas,
                "paused": false,
                "revisionHistoryLimit": 2,
                "selector": {"matchLabels": self.build_selector_labels()},
                "strategy": {
                    "type": "RollingUpdate",
                    "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1},
                },
                "template": {
                    "metadata": {"labels": self.metadata["labels"]},
                    "spec": self.build_pod_spec(defaults),
                },
            },
        })
    }

    pub fn build_disruption_budget(&self) -> Value {
        add_checksum(json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": self.metadata,
            "spec": {
                "selector": {"matchLabels": self.build_selector_labels()},
                "maxUnavailable": 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            },
        }))
    }

    fn build_pod_spec(&self, defaults: &PodDefaults) -> Value {
        let settings = self.settings;
        let spread_constraints =
            ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|topology_key| {
                json!({
                    "topologyKey": topology_key,
                    "maxSkew": 1,
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": self.build_selector_labels()},
                })
            });
        let priority_class_name = settings
            .priority_class_name
            .as_ref()
            .or(defaults.priority_class_name.as_ref());
        let mut pod_spec = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": spread_constraints,
            "imagePullSecrets": defaults.image_pull_secrets,
            "nodeSelector": settings.node_selector.as_ref().or(defaults.node_selector.as_ref()),
            "tolerations": settings.tolerations.as_ref().or(defaults.tolerations.as_ref()),
            "affinity": settings.affinity.as_ref().or(defaults.affinity.as_ref()),
            "priorityClassName": priority_class_name,
            "volumes": self.volumes,
            "containers": [self.build_container(defaults)],
        });
        if let Some(fields) = pod_spec.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        pod_spec
    }

    fn build_container(&self, defaults: &PodDefaults) -> Value {
        let resources = match &self.settings.resources {
            Some(resources) => json!(resources),
            None => json!({"requests": {"cpu": "10m", "memory": "32Mi"}}),
        };
        let build_volume_mount = |volume: &Value| {
            let name = volume["name"].as_str().unwrap_or_default();
            json!({"name": name, "mountPath": get_mount_path(name), "readOnly": true})
        };
        let mut args = vec![
            self.component.to_string(),
            format!("--log-format={}", defaults.log_format),
        ];
        args.extend(self.flags.iter().cloned());
        json!({
            "name": self.component.to_string(),
            "image": defaults.image,
            "imagePullPolicy": defaults.image_pull_policy.as_deref().unwrap_or("IfNotPresent"),
            "command": [],
            "args": args,
            "ports": [{"name": "http", "containerPort": PROBE_PORT}],
            "resources": resources,
            "readinessProbe": {
                "httpGet": {"path": "/readyz", "port": "http"},
                "periodSeconds": 2,
                "timeoutSeconds": 2,
            },
            "livenessProbe": {
                "httpGet": {"path": "/healthz", "port": "http"},
                "periodSeconds": 10,
                "timeoutSeconds": 5,
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": Vec::from_iter(self.volumes.iter().map(build_volume_mount)),
        })
    }
}

/// Adds the annotation with a digest of `manifest`.
pub fn add_checksum(mut manifest: Value) -> Value {
    manifest["metadata"]["annotations"][CHECKSUM_ANNOTATION] =
        compute_digest([manifest.to_string()]).into();
    manifest
}

/// Returns the checksum annotation of a manifest or live `object`, or null if it has none.
pub fn get_checksum(object: &Value) -> &Value {
    &object["metadata"]["annotations"][CHECKSUM_ANNOTATION]
}
