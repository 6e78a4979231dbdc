//! Connects to a Service or a pod from outside its cluster, through the API server.

mod dns_name;
mod resolver;
mod tunnel;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use kube::Client;
use tokio::sync::Mutex;

use self::resolver::PodResolver;
pub use self::tunnel::TunnelErrorHandler;

/// Opens port-forwards on demand. Clones share the open ones.
#[derive(Clone)]
pub struct PortForwarder {
    client: Client,
    on_error: TunnelErrorHandler,
    state: Arc<Mutex<State>>,
}

struct State {
    resolver: PodResolver,
    /// The result of [`PortForwarder::resolve_local_port`] for each host and port.
    local_ports: HashMap<(String, u16), Option<u16>>,
}

impl PortForwarder {
    /// Creates a forwarder that looks up unqualified Service names in `default_namespace`.
    pub fn new(client: &Client, default_namespace: &str, on_error: TunnelErrorHandler) -> Self {
        let state = State {
            resolver: PodResolver::new(client, default_namespace),
            local_ports: HashMap::new(),
        };
        Self {
            client: client.clone(),
            on_error,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Returns a loopback port that forwards to `host` and `port` in the cluster. Returns `None` if
    /// the caller should connect directly, because the address is reachable or not in the cluster.
    pub async fn resolve_local_port(&self, host: &str, port: u16) -> Result<Option<u16>> {
        let mut state = self.state.lock().await;
        let address = (host.to_owned(), port);
        if let Some(local_port) = state.local_ports.get(&address) {
            return Ok(*local_port);
        }
        let local_port = match state.resolver.resolve_pod(host, port).await? {
            Some(target) => {
                Some(tunnel::start_tunnel(&self.client, &target, self.on_error.clone()).await?)
            }
            None => None,
        };
        state.local_ports.insert(address, local_port);
        Ok(local_port)
    }
}
