//! Derives a worker's pool and settings from a DelayQueue. It does no I/O.

use super::store_workers::StoreWorkers;
use crate::{
    api::{
        delay_queue::DelayQueue,
        duration::DurationText,
        pool::{PoolSpec, WorkerSpec},
        scheduler::SchedulerSpec,
        status::RedisStatus,
    },
    diagnostic::{Finding, Reason},
    operator::workloads::legacy,
    topology::strategy::stores::StoreKind,
};

/// Where and how the worker for one store must run.
pub struct DesiredWorker {
    pub store: StoreKind,
    pub pool_name: String,
    pub pool_spec: PoolSpec,
    pub worker_spec: WorkerSpec,
}

/// The fields of a spec that a worker keeps while it drains, after the strategy has changed.
struct RetainedSettings {
    default_delay_ms: Option<u64>,
    max_delay_ms: u64,
    scheduler: SchedulerSpec,
}

impl RetainedSettings {
    fn from_fields(
        delay: Option<&DurationText>,
        scheduler: SchedulerSpec,
    ) -> Result<Self, Finding> {
        let parse_ms = |text: &DurationText| match text.parse() {
            Ok(duration) => Ok(duration.as_millis()),
            Err(error) => Err(Finding::new(Reason::InvalidSpec, error.to_string())),
        };
        Ok(Self {
            default_delay_ms: delay.map(parse_ms).transpose()?,
            max_delay_ms: parse_ms(&scheduler.max_delay)?,
            scheduler,
        })
    }

    /// Returns the settings with which `workers` run now.
    fn from_workers(workers: &StoreWorkers) -> Option<Self> {
        let Some(membership) = workers.find_latest_membership() else {
            let settings = legacy::read_settings(&workers.legacy_workload)?;
            return Self::from_fields(settings.delay.as_ref(), settings.scheduler).ok();
        };
        let worker_spec = &membership.get_entry().spec;
        Some(Self {
            default_delay_ms: worker_spec.default_delay_ms,
            max_delay_ms: worker_spec.max_delay_ms,
            scheduler: membership.pool.spec.scheduler.clone(),
        })
    }
}

impl DesiredWorker {
    /// Returns the worker of `resource` for the store of `workers`. `is_in_spec` is false if the
    /// spec has changed to another strategy.
    pub fn new(
        resource: &DelayQueue,
        workers: &StoreWorkers,
        is_in_spec: bool,
        redis_status: Option<&RedisStatus>,
    ) -> Result<Self, Finding> {
        let spec = &resource.spec;
        let retained_settings = (!is_in_spec).then(|| RetainedSettings::from_workers(workers));
        let settings = match retained_settings.flatten() {
            Some(settings) => settings,
            None => RetainedSettings::from_fields(spec.delay.as_ref(), spec.get_scheduler_spec())?,
        };
        let redis = redis_status.filter(|_| workers.store == StoreKind::Redis);
        let redis_secret = redis.map(|redis| redis.secret_name.as_str());
        let pool_spec = PoolSpec::new(resource, settings.scheduler, redis_secret);
        Ok(Self {
            store: workers.store,
            pool_name: pool_spec.compute_name(),
            pool_spec,
            worker_spec: WorkerSpec {
                retry: None,
                is_gateway_exchange: false,
                vhost: spec.rabbitmq.vhost.clone(),
                exchange: spec.exchange.clone(),
                routing_key: spec.target.routing_key.clone(),
                default_delay_ms: settings.default_delay_ms,
                max_delay_ms: settings.max_delay_ms,
                redis_id: redis.map(|redis| redis.id.clone()),
                redis_owner_generation: redis.and_then(|redis| redis.owner_generation),
            },
        })
    }
}
