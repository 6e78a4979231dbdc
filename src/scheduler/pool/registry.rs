//! The health and the metrics of every worker, for the HTTP server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use prometheus_client::registry::Registry;

use crate::{
    api::pool::{PoolReport, WorkerReport},
    scheduler::{
        metrics::{WorkerMetrics, WorkerMetricsEncoder},
        worker::Worker,
    },
    telemetry::health::{HealthState, Readiness},
    util::sync::lock_mutex,
};

#[derive(Default)]
pub struct WorkerRegistry(Mutex<RegistryState>);

#[derive(Default)]
struct RegistryState {
    /// The revision of the configuration that has been applied.
    revision: i64,
    workers: BTreeMap<String, WorkerState>,
    /// True once the pod has been ready.
    has_started: bool,
    is_shutting_down: bool,
}

struct WorkerState {
    health: Arc<HealthState>,
    metrics: Arc<WorkerMetrics>,
}

impl WorkerRegistry {
    pub fn add_worker(&self, name: &str, worker: &Worker) {
        let state = WorkerState {
            health: worker.health.clone(),
            metrics: worker.metrics.clone(),
        };
        lock_mutex(&self.0).workers.insert(name.into(), state);
    }

    pub fn remove_worker(&self, name: &str) {
        lock_mutex(&self.0).workers.remove(name);
    }

    pub fn set_revision(&self, revision: i64) {
        lock_mutex(&self.0).revision = revision;
    }

    pub fn mark_shutting_down(&self) {
        lock_mutex(&self.0).is_shutting_down = true;
    }

    /// Returns why the pod is not ready, as [`find_unready_reason`] decides.
    pub fn get_unready_reason(&self) -> Option<String> {
        let mut state = lock_mutex(&self.0);
        if state.is_shutting_down {
            return Some("process: stopping".into());
        }
        let workers = state.workers.values();
        let readiness = Vec::from_iter(workers.map(|worker| worker.health.get_readiness()));
        let reason = find_unready_reason(&readiness, state.has_started);
        state.has_started |= reason.is_none();
        reason
    }

    /// Returns `None` if the worker `name` is not running.
    pub fn get_worker_readiness(&self, name: &str) -> Option<Readiness> {
        let state = lock_mutex(&self.0);
        Some(state.workers.get(name)?.health.get_readiness())
    }

    pub fn build_report(&self) -> PoolReport {
        let state = lock_mutex(&self.0);
        let workers = state.workers.iter();
        PoolReport {
            revision: state.revision,
            gateway: None,
            workers: workers
                .map(|(name, worker)| (name.clone(), worker.build_report()))
                .collect(),
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let state = lock_mutex(&self.0);
        let workers = state.workers.iter();
        let metrics = workers.map(|(name, worker)| (name.clone(), worker.metrics.clone()));
        registry.register_collector(Box::new(WorkerMetricsEncoder(metrics.collect())));
    }
}

impl WorkerState {
    fn build_report(&self) -> WorkerReport {
        let readiness = self.health.get_readiness();
        WorkerReport {
            is_ready: readiness == Readiness::Ready,
            failure: match readiness {
                Readiness::Failed(cause) => Some(cause),
                _ => None,
            },
            warning: self.health.get_warning(),
            oldest_overdue_seconds: self.metrics.get_oldest_overdue_seconds(),
            clock_offset_seconds: self.metrics.clock_offset_seconds.get(),
        }
    }
}

/// Returns why a pod with `workers` is not ready.
///
/// One failing worker must not stop a rolling update, so the pod is ready if any worker is. But
/// until it `has_started`, it also waits for each worker's first attempt, so that it can replace an
/// old pod completely.
fn find_unready_reason(workers: &[Readiness], has_started: bool) -> Option<String> {
    let is_starting = workers.contains(&Readiness::Starting);
    if workers.contains(&Readiness::Ready) && (has_started || !is_starting) {
        return None;
    }
    let failure = workers.iter().find_map(|readiness| match readiness {
        Readiness::Failed(cause) => Some(cause.clone()),
        _ => None,
    });
    failure.or_else(|| is_starting.then(|| "workers: starting".into()))
}

#[cfg(test)]
mod tests {
    use super::{Readiness::*, *};

    #[test]
    fn pod_is_unready_only_if_no_worker_is_ready() {
        let failed = Failed("intake: refused".into());
        assert_eq!(find_unready_reason(&[Ready, failed.clone()], false), None);
        assert_eq!(find_unready_reason(&[Stopping], true), None);
        assert_eq!(
            find_unready_reason(&[Starting, failed], true).as_deref(),
            Some("intake: refused")
        );
    }

    #[test]
    fn only_a_new_pod_waits_for_a_starting_worker() {
        assert!(find_unready_reason(&[Ready, Starting], false).is_some());
        assert_eq!(find_unready_reason(&[Ready, Starting], true), None);
    }
}
