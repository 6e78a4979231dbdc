//! The state that the components of one DelayQueue's worker share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    sync::Arc,
};

use anyhow::Result;

use super::{
    components, destinations::DestinationResolver, metrics::WorkerMetrics,
    queue_binder::QueueBinder, services::SharedServices, timeout::AdaptiveTimeout, vhost::Vhost,
};
use crate::{
    amqp::client::{
        connection::BrokerAddress,
        multiplex::{Channel, ChannelOptions},
    },
    api::pool::WorkerSpec,
    message::delay_request::RequestLimits,
    naming::OwnerId,
    rabbitmq::management::ManagementClient,
    telemetry::health::HealthState,
    topology::strategy::stores::StoreKind,
    util::duration::DurationMs,
};

/// Outlives all of its sessions.
pub struct Worker {
    /// It is replaced while the worker runs, but only with a spec that has the same store.
    pub spec: RefCell<WorkerSpec>,
    pub owner: OwnerId,
    pub services: Rc<SharedServices>,
    pub vhost: Rc<Vhost>,
    pub destination_resolver: DestinationResolver,
    pub queue_binder: QueueBinder,
    pub broker_timeout: AdaptiveTimeout,
    /// The broker's `max_message_size`. It is `usize::MAX` until the broker rejects a message.
    pub max_body_bytes: Cell<usize>,
    /// The names of the steps that this worker has declared.
    pub declared_steps: RefCell<BTreeSet<String>>,
    pub metrics: Arc<WorkerMetrics>,
    pub health: Arc<HealthState>,
}

impl Worker {
    /// `vhost` must be the one that `spec` names.
    pub fn new(spec: WorkerSpec, vhost: Rc<Vhost>) -> Self {
        let owner = spec.get_owner();
        // Under Redis, due times follow Redis's clock, so the broker's skew is not reported.
        let clock_offset_seconds = match spec.redis_id {
            Some(_) => Default::default(),
            None => vhost.clock.skew_gauge.clone(),
        };
        Self {
            spec: RefCell::new(spec),
            services: vhost.services.clone(),
            vhost,
            destination_resolver: DestinationResolver::new(&owner),
            queue_binder: QueueBinder::new(&owner),
            broker_timeout: AdaptiveTimeout::default(),
            max_body_bytes: Cell::new(usize::MAX),
            declared_steps: RefCell::default(),
            metrics: Arc::new(WorkerMetrics::new(clock_offset_seconds)),
            health: Arc::default(),
            owner,
        }
    }

    pub fn get_store_kind(&self) -> StoreKind {
        StoreKind::from_worker_spec(&self.spec.borrow())
    }

    /// `max_properties_bytes` depends on the `frame_max` of the publishing connection.
    pub fn build_request_limits(&self, max_properties_bytes: usize) -> RequestLimits {
        let spec = self.spec.borrow();
        RequestLimits {
            default_delay: spec.default_delay_ms.map(DurationMs::from_millis),
            max_delay: DurationMs::from_millis(spec.max_delay_ms),
            max_properties_bytes,
            is_redis_store: spec.redis_id.is_some(),
        }
    }

    /// Reads the current address and credentials for the worker's vhost.
    pub fn read_broker_address(&self) -> Result<BrokerAddress> {
        self.services.secrets.read_broker_address(&self.vhost.name)
    }

    /// Creates a client with the current credentials for the worker's vhost.
    pub fn create_management_client(&self) -> Result<ManagementClient> {
        self.services
            .secrets
            .create_management_client(&self.vhost.name)
    }

    /// Opens a channel for synchronous requests, on a connection that carries no message flow.
    pub async fn open_maintenance_channel(&self) -> Result<Channel> {
        self.services
            .connections
            .open_channel(
                &self.read_broker_address()?,
                components::MAINTENANCE_CONNECTION,
                ChannelOptions::default(),
            )
            .await
    }
}
