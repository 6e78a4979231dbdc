//! Starts, updates and stops workers, so that they match the pool's configuration.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{panic_guard::restart_on_panic, registry::WorkerRegistry};
use crate::{
    api::pool::{PoolConfig, WorkerSpec},
    scheduler::{
        components, ladder, policy_watch, redis, secrets::SecretSources, services::SharedServices,
        vhost::Vhost, worker::Worker,
    },
    telemetry::health::{STARTING, STOPPING},
    topology::strategy::stores::StoreKind,
};

/// Shorter than Kubernetes's default termination grace period of 30 s. The broker or the store
/// redelivers whatever is still in flight after this time.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

pub struct WorkerSet {
    services: Rc<SharedServices>,
    registry: Arc<WorkerRegistry>,
    config: PoolConfig,
    /// By name. A worker stays here until its task has ended.
    workers: BTreeMap<String, RunningWorker>,
    /// Each task returns the name of its worker.
    worker_tasks: JoinSet<String>,
    /// By name, the vhosts that have a worker.
    vhosts: BTreeMap<String, MonitoredVhost>,
}

struct RunningWorker {
    worker: Rc<Worker>,
    stop_token: CancellationToken,
}

/// A vhost and the task that runs [`Vhost::run_monitors`], until `worker_count` reaches 0.
struct MonitoredVhost {
    vhost: Rc<Vhost>,
    worker_count: usize,
    _monitor_task: AbortOnDropHandle<()>,
}

impl WorkerSet {
    /// The workers report their state to `registry`. Fails if the timer's thread cannot be started.
    pub fn new(secrets: SecretSources, registry: Arc<WorkerRegistry>) -> Result<Self> {
        Ok(Self {
            services: Rc::new(SharedServices::new(secrets)?),
            registry,
            config: PoolConfig::default(),
            workers: BTreeMap::new(),
            worker_tasks: JoinSet::new(),
            vhosts: BTreeMap::new(),
        })
    }

    /// Applies each result of `wait_for_config`, which must be cancellation-safe. After
    /// `stop_token` is cancelled, it returns when every worker has drained.
    pub async fn run_until_stopped(
        &mut self,
        mut wait_for_config: impl AsyncFnMut() -> PoolConfig,
        stop_token: &CancellationToken,
    ) {
        let services = self.services.clone();
        let follow_config = async {
            loop {
                tokio::select! {
                    config = wait_for_config() => self.apply_config(config),
                    () = self.handle_next_exit() => {}
                }
            }
        };
        tokio::select! {
            () = follow_config => {}
            () = services.secrets.watch_endpoints(&services.endpoint_changed) => {}
            () = stop_token.cancelled() => {}
        }
        self.registry.mark_shutting_down();
        self.stop_all_workers().await;
    }

    /// Changes the workers to those of `config`. A worker whose store changes is stopped, and
    /// starts again after it has drained.
    pub fn apply_config(&mut self, config: PoolConfig) {
        for (name, running) in &self.workers {
            let worker = &running.worker;
            match config.get_active_spec(name) {
                Some(spec) if spec.has_same_store(&worker.spec.borrow()) => {
                    worker.spec.borrow_mut().clone_from(spec);
                }
                _ => {
                    worker.health.mark_not_ready(components::WORKER, STOPPING);
                    running.stop_token.cancel();
                }
            }
        }
        for name in config.workers.keys() {
            if !self.workers.contains_key(name)
                && let Some(spec) = config.get_active_spec(name)
            {
                self.start_worker(name, spec.clone());
            }
        }
        self.registry.set_revision(config.revision);
        self.config = config;
    }

    /// Waits until a worker has stopped, and starts it again if the configuration lists it. It is
    /// cancellation-safe.
    async fn handle_next_exit(&mut self) {
        let Some(Ok(name)) = self.worker_tasks.join_next().await else {
            return std::future::pending().await;
        };
        let stopped = self.workers.remove(&name);
        self.registry.remove_worker(&name);
        if let Some(spec) = self.config.get_active_spec(&name) {
            self.start_worker(&name, spec.clone());
        }
        if let Some(stopped) = stopped {
            self.remove_vhost_reference(&stopped.worker.vhost.name);
        }
    }

    async fn stop_all_workers(&mut self) {
        self.apply_config(PoolConfig {
            revision: self.config.revision,
            workers: BTreeMap::new(),
        });
        while !self.worker_tasks.is_empty() {
            self.handle_next_exit().await;
        }
    }

    fn start_worker(&mut self, name: &str, spec: WorkerSpec) {
        let vhost = self.add_vhost_reference(&spec.vhost);
        let worker = Rc::new(Worker::new(spec, vhost));
        worker.health.mark_not_ready(components::INTAKE, STARTING);
        self.registry.add_worker(name, &worker);
        let stop_token = CancellationToken::new();
        let running = RunningWorker {
            worker: worker.clone(),
            stop_token: stop_token.clone(),
        };
        self.workers.insert(name.into(), running);

        let span = tracing::info_span!("worker", name);
        let name = name.to_owned();
        let task = async move {
            run_worker(&worker, &stop_token).await;
            name
        };
        self.worker_tasks.spawn_local(task.instrument(span));
    }

    fn add_vhost_reference(&mut self, name: &str) -> Rc<Vhost> {
        let monitored = self.vhosts.entry(name.into()).or_insert_with(|| {
            let vhost = Rc::new(Vhost::new(name, self.services.clone()));
            let task_vhost = vhost.clone();
            let task = async move {
                restart_on_panic(async || task_vhost.run_monitors().await, || {}).await;
            };
            let task = task.instrument(tracing::info_span!("vhost", name));
            MonitoredVhost {
                vhost,
                worker_count: 0,
                _monitor_task: AbortOnDropHandle::new(tokio::task::spawn_local(task)),
            }
        });
        monitored.worker_count += 1;
        monitored.vhost.clone()
    }

    fn remove_vhost_reference(&mut self, name: &str) {
        if let Some(monitored) = self.vhosts.get_mut(name) {
            monitored.worker_count -= 1;
            if monitored.worker_count == 0 {
                self.vhosts.remove(name);
            }
        }
    }
}

/// Returns when `stop_token` is cancelled and the worker has drained, or [`DRAIN_TIMEOUT`] later.
async fn run_worker(worker: &Rc<Worker>, stop_token: &CancellationToken) {
    let run_components = async || {
        if stop_token.is_cancelled() {
            return;
        }
        worker.health.mark_ready(components::WORKER);
        let run_store = async {
            match worker.get_store_kind() {
                StoreKind::Ladder => Box::pin(ladder::run_ladder_store(worker, stop_token)).await,
                StoreKind::Redis => Box::pin(redis::run_redis_store(worker, stop_token)).await,
            }
        };
        tokio::join!(
            run_store,
            policy_watch::watch_operator_policy(worker, stop_token)
        );
    };
    let report_panic = || {
        let cause = "it panicked, and is restarting; the pod's log has the cause";
        worker.health.mark_failed(components::WORKER, cause.into());
    };
    let wait_for_drain_timeout = async {
        stop_token.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        () = restart_on_panic(run_components, report_panic) => tracing::info!("stopped"),
        () = wait_for_drain_timeout => {
            tracing::warn!("stopped with messages in flight; they will be delivered again");
        }
    }
}
