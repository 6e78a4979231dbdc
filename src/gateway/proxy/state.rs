//! What all connections share.

use std::{collections::BTreeMap, sync::Arc};

use prometheus_client::{metrics::gauge::ConstGauge, registry::Registry};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::tls::ServerCertificate;
use crate::{
    gateway::vhost::GatewayVhost,
    scheduler::SecretSources,
    telemetry::health::{HealthState, Readiness},
};

pub struct Proxy {
    /// By name.
    pub vhosts: BTreeMap<String, Arc<GatewayVhost>>,
    /// Only the broker's address and TLS settings are used for a client's connection.
    pub(super) secrets: SecretSources,
    /// If it is set, clients must use TLS.
    pub(super) certificate: Option<ServerCertificate>,
    pub(super) connection_tasks: TaskTracker,
    /// It limits the rate of warnings that clients can cause.
    pub(super) health: HealthState,
    pub(super) stop_token: CancellationToken,
}

impl Proxy {
    pub fn new(
        secrets: SecretSources,
        certificate: Option<ServerCertificate>,
        vhosts: BTreeMap<String, Arc<GatewayVhost>>,
        stop_token: CancellationToken,
    ) -> Self {
        Self {
            vhosts,
            secrets,
            certificate,
            connection_tasks: TaskTracker::new(),
            health: HealthState::default(),
            stop_token,
        }
    }

    /// The gateway is ready once it has read any of its vhosts.
    pub fn get_unready_reason(&self) -> Option<String> {
        if self.stop_token.is_cancelled() {
            return Some("process: stopping".into());
        }
        let reasons = self
            .vhosts
            .values()
            .map(|vhost| vhost.health.get_unready_reason());
        reasons.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Returns why a vhost cannot be read, and the recent warnings.
    pub fn list_failures(&self) -> Vec<String> {
        let mut failures = Vec::from_iter(self.health.get_warning());
        for (name, vhost) in &self.vhosts {
            let cause = match vhost.health.get_readiness() {
                Readiness::Failed(cause) => Some(cause),
                _ => vhost.health.get_warning(),
            };
            failures.extend(cause.map(|cause| format!("vhost {name}: {cause}")));
        }
        failures
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let connection_count = ConstGauge::new(self.connection_tasks.len() as i64);
        registry.register("gateway_connections", "Connected clients", connection_count);
    }
}
