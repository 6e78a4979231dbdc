//! What the tasks that serve one vhost share.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use tokio::sync::{Mutex, watch};

use super::{
    broker::VhostBroker, catalog::ExchangeCatalog, events::EventLog, pause::MigrationPause,
    redis::RedisStores, workers::WorkerControl,
};
use crate::{
    api::pool::PoolConfig,
    rabbitmq::snapshot::VhostSnapshot,
    scheduler::{SecretSources, WorkerRegistry},
    telemetry::health::{HealthState, STARTING},
    topology::gateway::VhostSpec,
};

/// The name under which a failure to read the vhost is reported.
pub const TOPOLOGY_COMPONENT: &str = "topology";

/// What all vhosts of a gateway share.
pub struct VhostDependencies {
    pub secrets: SecretSources,
    /// Identifies this gateway and its replicas as the owner of Redis keys.
    pub redis_owner_uid: String,
    /// It lists the workers of all vhosts.
    pub worker_config: watch::Sender<PoolConfig>,
    pub worker_registry: Arc<WorkerRegistry>,
    pub event_log: Arc<EventLog>,
}

pub struct GatewayVhost {
    pub catalog: ExchangeCatalog,
    pub health: HealthState,
    pub migration_pause: MigrationPause,
    pub(super) spec: VhostSpec,
    pub(super) broker: Arc<VhostBroker>,
    pub(super) event_log: Arc<EventLog>,
    pub(super) workers: WorkerControl,
    /// Locked while this process changes the vhost, so that its tasks take turns in order.
    pub(super) topology: Mutex<KnownTopology>,
    /// A task that needs both locks takes `topology` first.
    pub(super) redis_stores: Mutex<RedisStores>,
}

#[derive(Default)]
pub struct KnownTopology {
    /// The last snapshot, with the objects that this process has created since.
    pub(super) snapshot: Option<VhostSnapshot>,
    /// When this process last finished creating a delayed exchange.
    pub(super) last_created_at: Option<Instant>,
}

impl GatewayVhost {
    /// It does not connect. Fails if the RabbitMQ Secret cannot be used.
    pub fn new(spec: VhostSpec, dependencies: &VhostDependencies) -> Result<Self> {
        let VhostDependencies {
            secrets,
            redis_owner_uid,
            worker_config,
            worker_registry,
            event_log,
        } = dependencies;
        let health = HealthState::default();
        health.mark_not_ready(TOPOLOGY_COMPONENT, STARTING);
        let broker = Arc::new(VhostBroker::new(secrets.clone(), &spec.vhost)?);
        let redis_stores = RedisStores::new(
            secrets.clone(),
            spec.clone(),
            redis_owner_uid.clone(),
            event_log.clone(),
        );
        Ok(Self {
            catalog: ExchangeCatalog::new(broker.clone(), !spec.is_draining),
            health,
            migration_pause: MigrationPause::default(),
            broker,
            event_log: event_log.clone(),
            workers: WorkerControl::new(&spec, worker_config.clone(), worker_registry.clone()),
            topology: Mutex::default(),
            redis_stores: Mutex::new(redis_stores),
            spec,
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.vhost
    }
}
