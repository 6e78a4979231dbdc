//! The gateway's own access to one vhost.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::{
    amqp::client::connection::BrokerAddress, rabbitmq::management::ManagementClient,
    scheduler::SecretSources, util::sync::lock_mutex,
};

/// Follows a rotation of the credentials in the Secret.
pub struct VhostBroker {
    secrets: SecretSources,
    vhost: String,
    /// With the fingerprint of its credentials.
    management: Mutex<(String, Arc<ManagementClient>)>,
}

impl VhostBroker {
    /// It does not connect. Fails if the Secret cannot be read, or its TLS settings are invalid.
    pub fn new(secrets: SecretSources, vhost: &str) -> Result<Self> {
        let credentials = secrets.read_broker_credentials()?;
        let fingerprint = credentials.compute_fingerprint();
        let management = Arc::new(ManagementClient::new(credentials, vhost)?);
        Ok(Self {
            secrets,
            vhost: vhost.into(),
            management: Mutex::new((fingerprint, management)),
        })
    }

    pub fn get_management_client(&self) -> Arc<ManagementClient> {
        lock_mutex(&self.management).1.clone()
    }

    pub fn read_amqp_address(&self) -> Result<BrokerAddress> {
        self.secrets.read_broker_address(&self.vhost)
    }

    /// Replaces the management client if the credentials in the Secret have changed.
    pub fn reload_credentials(&self) -> Result<()> {
        let credentials = self.secrets.read_broker_credentials()?;
        let fingerprint = credentials.compute_fingerprint();
        let mut management = lock_mutex(&self.management);
        if management.0 != fingerprint {
            let client = ManagementClient::new(credentials, &self.vhost)?;
            *management = (fingerprint, Arc::new(client));
        }
        Ok(())
    }
}
