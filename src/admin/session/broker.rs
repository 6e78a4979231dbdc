//! Creates management and AMQP clients for one vhost, with port forwarding where needed.

use anyhow::Result;
use url::Url;

use crate::{
    amqp::client::connection::BrokerAddress,
    config::rabbitmq::Credentials,
    kubernetes::port_forward::PortForwarder,
    rabbitmq::{management::ManagementClient, snapshot::VhostSnapshot},
    util::version::Version,
};

/// The purpose that appears in the name of each AMQP connection.
pub const AMQP_CONNECTION_PURPOSE: &str = "command line";

/// The vhost of a [`BrokerSelector`] that has a `source` and no `vhost`.
pub const DEFAULT_VHOST: &str = "/";

/// Selects the vhosts that a request applies to.
#[derive(Default)]
pub struct BrokerSelector {
    /// `None` selects the brokers that the resources in the session's scope refer to.
    pub source: Option<BrokerSource>,
    /// With a `source`, the vhost to connect to. Without one, a filter on the resources.
    pub vhost: Option<String>,
}

impl BrokerSelector {
    /// Returns true if `self.vhost` is unset or equals `vhost`.
    pub fn matches_vhost(&self, vhost: &str) -> bool {
        self.vhost
            .as_deref()
            .is_none_or(|selected_vhost| selected_vhost == vhost)
    }
}

/// The credentials of a broker that is not found through a resource.
pub enum BrokerSource {
    /// The name of a Secret in the session's namespace.
    Secret(String),
    /// Credentials that are used without Kubernetes.
    Credentials(Box<Credentials>),
}

/// Equal for two [`VhostAccess`] values that have the same credentials and vhost.
#[derive(PartialEq, Eq, Hash)]
pub struct VhostAccessKey {
    credentials_fingerprint: String,
    vhost: String,
}

/// A vhost and the credentials for it.
#[derive(Clone)]
pub struct VhostAccess {
    credentials: Credentials,
    pub vhost: String,
    port_forwarder: Option<PortForwarder>,
}

impl VhostAccess {
    pub(super) fn new(credentials: Credentials, vhost: String) -> Self {
        Self {
            credentials,
            vhost,
            port_forwarder: None,
        }
    }

    pub(super) fn with_port_forwarder(self, port_forwarder: PortForwarder) -> Self {
        Self {
            port_forwarder: Some(port_forwarder),
            ..self
        }
    }

    /// Returns a copy that reaches the management API at `url`, such as that of one node.
    pub fn with_management_url(&self, url: &Url) -> Self {
        let mut access = self.clone();
        access.credentials.management_url = url.clone();
        access
    }

    pub fn compute_key(&self) -> VhostAccessKey {
        VhostAccessKey {
            credentials_fingerprint: self.credentials.compute_fingerprint(),
            vhost: self.vhost.clone(),
        }
    }

    /// Returns a client for the management API, after opening a port-forward if that is needed.
    pub async fn create_management_client(&self) -> Result<ManagementClient> {
        let credentials = self
            .build_tunneled_credentials(&self.credentials.management_url)
            .await?;
        Ok(ManagementClient::new(credentials, &self.vhost)?)
    }

    /// Reads the objects of the vhost. Fails if the broker is older than the supported versions.
    pub async fn fetch_snapshot(&self) -> Result<VhostSnapshot> {
        let management = self.create_management_client().await?;
        Ok(management
            .fetch_snapshot(Version::MIN_SUPPORTED_RABBITMQ)
            .await?)
    }

    /// Returns the address for AMQP connections, after opening a port-forward if that is needed.
    pub async fn resolve_amqp_address(&self) -> Result<BrokerAddress> {
        let credentials = self
            .build_tunneled_credentials(&self.credentials.amqp_url)
            .await?;
        Ok(BrokerAddress {
            credentials,
            vhost: self.vhost.clone(),
        })
    }

    /// Returns the credentials with `tunnel_port` set to the local port that forwards to `url`.
    async fn build_tunneled_credentials(&self, url: &Url) -> Result<Credentials> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let tunnel_port = match &self.port_forwarder {
            Some(port_forwarder) => port_forwarder.resolve_local_port(host, port).await?,
            None => None,
        };
        Ok(Credentials {
            tunnel_port,
            ..self.credentials.clone()
        })
    }
}
