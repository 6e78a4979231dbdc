//! Relays connections from a loopback port to a pod, through the API server.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::Portforwarder};
use tokio::net::{TcpListener, TcpStream};

use super::resolver::PodPort;
use crate::{diagnostic::Finding, kubernetes::request::send_request};

/// Called from a background task when an accepted connection cannot be forwarded. The client of
/// that connection sees only that it was closed.
pub type TunnelErrorHandler = Arc<dyn Fn(Finding) + Send + Sync>;

struct Tunnel {
    pods: Api<Pod>,
    pod_name: String,
    pod_port: u16,
    on_error: TunnelErrorHandler,
}

/// Listens on a free loopback port, and returns its number. A background task forwards each
/// connection to `target` until the runtime shuts down.
pub async fn start_tunnel(
    client: &Client,
    target: &PodPort,
    on_error: TunnelErrorHandler,
) -> Result<u16> {
    let tunnel = Arc::new(Tunnel {
        pods: Api::namespaced(client.clone(), &target.pod.namespace().unwrap_or_default()),
        pod_name: target.pod.name_any(),
        pod_port: target.port,
        on_error,
    });
    // Test the port-forward now, so that a missing RBAC permission is reported as such and not as
    // a closed connection.
    tunnel.open_port_forward().await?.abort();

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let local_port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((local_stream, _)) = listener.accept().await {
            tokio::spawn(tunnel.clone().relay_connection(local_stream));
        }
    });
    Ok(local_port)
}

impl Tunnel {
    async fn open_port_forward(&self) -> Result<Portforwarder, Finding> {
        let action = format!("forward a port to pod {}", self.pod_name);
        let ports = [self.pod_port];
        send_request(&action, || self.pods.portforward(&self.pod_name, &ports)).await
    }

    async fn relay_connection(self: Arc<Self>, mut local_stream: TcpStream) {
        let mut port_forward = match self.open_port_forward().await {
            Ok(port_forward) => port_forward,
            Err(error) => return (self.on_error)(error),
        };
        let _ = local_stream.set_nodelay(true);
        if let Some(mut pod_stream) = port_forward.take_stream(self.pod_port) {
            let _ = tokio::io::copy_bidirectional(&mut local_stream, &mut pod_stream).await;
        }
    }
}
