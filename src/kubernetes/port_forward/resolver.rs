//! Finds the pod that serves an address which is reachable only inside the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{Pod, Service, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::dns_name::ServiceDnsName;
use crate::kubernetes::{pods::is_pod_ready, request::send_request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const DNS_TIMEOUT: Duration = Duration::from_secs(2);

/// The destination of a port-forward.
pub struct PodPort {
    pub pod: Pod,
    pub port: u16,
}

/// Maps Service names and pod IP addresses to pods.
pub struct PodResolver {
    client: Client,
    /// The namespace of a Service name that includes none.
    default_namespace: String,
    /// The namespaces of the Services resolved so far. Redis Sentinel reports pods by IP address,
    /// and those pods are expected in the namespace of the Sentinel's Service.
    service_namespaces: BTreeSet<String>,
}

impl PodResolver {
    pub fn new(client: &Client, default_namespace: &str) -> Self {
        Self {
            client: client.clone(),
            default_namespace: default_namespace.into(),
            service_namespaces: BTreeSet::new(),
        }
    }

    /// Returns `None` if `host` is directly reachable, or is not a Service or pod of the cluster.
    pub async fn resolve_pod(&mut self, host: &str, port: u16) -> Result<Option<PodPort>> {
        let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>() else {
            return self.resolve_service(host, port).await;
        };
        if ip.is_loopback() || is_reachable((ip, port).into()).await {
            return Ok(None);
        }
        Ok(self
            .find_pod_by_ip(ip)
            .await
            .map(|pod| PodPort { pod, port }))
    }

    async fn find_pod_by_ip(&self, ip: IpAddr) -> Option<Pod> {
        let params =
            ListParams::default().fields(&format!("status.podIP={ip},status.phase=Running"));
        for namespace in self
            .service_namespaces
            .iter()
            .chain([&self.default_namespace])
        {
            let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
            if let Ok(matching_pods) = send_request("list pods", || pods.list(&params)).await
                && let Some(pod) = matching_pods.into_iter().next()
            {
                return Some(pod);
            }
        }
        None
    }

    async fn resolve_service(&mut self, host: &str, port: u16) -> Result<Option<PodPort>> {
        let Some(dns_name) = ServiceDnsName::parse(host) else {
            return Ok(None);
        };
        let namespace = dns_name.namespace.unwrap_or(&self.default_namespace);
        let service_label = format!("Service {namespace}/{}", dns_name.service);

        let services = Api::<Service>::namespaced(self.client.clone(), namespace);
        let action = format!("read {service_label}");
        let service = match send_request(&action, || services.get_opt(dns_name.service)).await {
            Ok(service) => service,
            Err(_) if lookup_address(host, port).await.is_some() => None,
            Err(error) => return Err(error).context(format!("cannot resolve host {host}")),
        };
        let Some(spec) = service.and_then(|service| service.spec) else {
            return Ok(None);
        };
        let Some(selector) = &spec.selector else {
            return Ok(None);
        };
        self.service_namespaces.insert(namespace.into());

        // Outside the cluster, `host` may resolve to an unrelated server, which must not receive
        // the password. Connect directly only if it resolves to the Service's cluster IP.
        if let Some(address) = lookup_address(host, port).await
            && spec.cluster_ip == Some(address.ip().to_string())
            && is_reachable(address).await
        {
            return Ok(None);
        }

        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let params = ListParams::default().labels(&format_label_selector(selector));
        let action = format!("list the pods of {service_label}");
        let selected_pods = send_request(&action, || pods.list(&params)).await?;
        let pod = selected_pods
            .into_iter()
            .find(|pod| match dns_name.pod {
                Some(pod_name) => pod.name_any() == pod_name,
                None => is_pod_ready(pod),
            })
            .with_context(|| format!("{service_label} has no ready pod to forward a port to"))?;
        let target_port = find_target_port(&spec, port, &pod).unwrap_or(port);
        Ok(Some(PodPort {
            pod,
            port: target_port,
        }))
    }
}

async fn is_reachable(address: SocketAddr) -> bool {
    matches!(
        timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await,
        Ok(Ok(_))
    )
}

/// Returns the first address that the local resolver finds for `host`.
async fn lookup_address(host: &str, port: u16) -> Option<SocketAddr> {
    let Ok(Ok(mut addresses)) = timeout(DNS_TIMEOUT, lookup_host((host, port))).await else {
        return None;
    };
    addresses.next()
}

fn format_label_selector(labels: &BTreeMap<String, String>) -> String {
    let requirements: Vec<_> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    requirements.join(",")
}

/// Returns the container port of `pod` that the Service maps `service_port` to.
fn find_target_port(spec: &ServiceSpec, service_port: u16, pod: &Pod) -> Option<u16> {
    let mapping = spec
        .ports
        .iter()
        .flatten()
        .find(|mapping| mapping.port == i32::from(service_port))?;
    let target_port = match mapping.target_port.as_ref()? {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let containers = &pod.spec.as_ref()?.containers;
            let mut ports = containers
                .iter()
                .flat_map(|container| container.ports.iter().flatten());
            ports
                .find(|port| port.name.as_ref() == Some(name))?
                .container_port
        }
    };
    target_port.try_into().ok()
}
