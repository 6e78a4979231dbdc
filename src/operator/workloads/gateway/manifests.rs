//! Builds the manifests of a DelayGateway's objects.
//!
//! They have no owner reference, because a foreground deletion would stop the pods before they
//! have delivered the pending messages.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::delay_gateway::DelayGateway,
    operator::{
        labels::GATEWAY_ANNOTATION,
        resource::NamespacedObject,
        settings::PodDefaults,
        workloads::deployment::{
            Component, DeploymentSpec, WorkloadManifests, add_checksum, build_secret_volume,
            build_user_secret_name, get_mount_path,
        },
    },
};

const AMQP_PORT: u16 = 5672;
const AMQPS_PORT: u16 = 5671;
const TLS_VOLUME_NAME: &str = "tls";
/// A terminating pod accepts clients for this long, until the Service no longer selects it.
const ENDPOINT_REMOVAL_SECONDS: u32 = 3;

/// The inputs of the manifests that the spec does not determine.
pub struct GatewayConfig<'a> {
    pub served_vhosts: Vec<&'a str>,
    pub draining_vhosts: Vec<&'a str>,
    pub redis_secret_name: Option<&'a str>,
}

/// Applications change only the host name, so the Service has RabbitMQ's own port.
fn get_port(resource: &DelayGateway) -> u16 {
    match resource.spec.tls {
        Some(_) => AMQPS_PORT,
        None => AMQP_PORT,
    }
}

/// Returns the value of `status.address`.
pub fn get_address(resource: &DelayGateway) -> String {
    let service_name = resource.get_workload_name();
    format!(
        "{service_name}.{}.svc:{}",
        resource.get_namespace(),
        get_port(resource)
    )
}

/// Returns the metadata for the object `object_name` of `resource`.
pub fn build_metadata(resource: &DelayGateway, object_name: &str) -> Value {
    json!({
        "name": object_name,
        "labels": Component::Gateway.build_labels(&resource.get_workload_name()),
        "annotations": {GATEWAY_ANNOTATION: resource.name_any()},
    })
}

/// The kubelet would expand `$(NAME)` in an argument.
fn build_vhost_flag(flag_name: &str, vhost: &str) -> String {
    format!("--{flag_name}={}", vhost.replace('$', "$$"))
}

/// True if applications can declare delayed exchanges in `vhost` through `pod`.
pub fn serves_vhost(pod: &Pod, vhost: &str) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut args = containers.flat_map(|container| container.args.iter().flatten());
    args.any(|argument| *argument == build_vhost_flag("vhost", vhost))
}

pub fn build_manifests(
    resource: &DelayGateway,
    config: &GatewayConfig,
    defaults: &PodDefaults,
) -> WorkloadManifests {
    let name = resource.get_workload_name();
    let port = get_port(resource);
    let mut spec = DeploymentSpec {
        component: Component::Gateway,
        name: &name,
        metadata: build_metadata(resource, &name),
        settings: &resource.spec.get_pod_settings(),
        flags: build_flags(resource, config),
        volumes: Vec::new(),
    };
    let broker_secret_name = match &resource.spec.rabbitmq.secret_ref {
        Some(secret) => secret.name.clone(),
        None => build_user_secret_name(&name),
    };
    spec.mount_server_secrets(&broker_secret_name, config.redis_secret_name);
    if let Some(tls) = &resource.spec.tls {
        let directory = get_mount_path(TLS_VOLUME_NAME);
        spec.flags
            .push(format!("--amqp-tls-cert={directory}/tls.crt"));
        spec.flags
            .push(format!("--amqp-tls-key={directory}/tls.key"));
        spec.volumes
            .push(build_secret_volume(TLS_VOLUME_NAME, &tls.secret_name));
    }

    let mut deployment = spec.build_deployment(defaults);
    let template = &mut deployment["spec"]["template"];
    let container = &mut template["spec"]["containers"][0];
    container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": ENDPOINT_REMOVAL_SECONDS}}});
    container["ports"] = json!([container["ports"][0], {"name": "amqp", "containerPort": port}]);
    // The checksum shows which pods have the current settings.
    *template = add_checksum(template.take());
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": spec.metadata,
        "spec": {
            "selector": spec.build_selector_labels(),
            // The prefix keeps a service mesh from waiting for an HTTP request.
            "ports": [{"name": "tcp-amqp", "port": port, "targetPort": "amqp"}],
        },
    });
    WorkloadManifests {
        deployment: add_checksum(deployment),
        disruption_budget: spec.build_disruption_budget(),
        service: Some(add_checksum(service)),
    }
}

fn build_flags(resource: &DelayGateway, config: &GatewayConfig) -> Vec<String> {
    let mut flags = vec![
        format!("--amqp-listen=:{}", get_port(resource)),
        format!("--strategy={}", resource.spec.strategy),
        format!("--max-exchanges={}", resource.spec.max_exchanges),
        format!("--instance-id={}", resource.uid().unwrap_or_default()),
    ];
    for vhost in &config.served_vhosts {
        flags.push(build_vhost_flag("vhost", vhost));
    }
    for vhost in &config.draining_vhosts {
        flags.push(build_vhost_flag("drain-vhost", vhost));
    }
    flags
}
