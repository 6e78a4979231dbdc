//! Selects and applies the worker of a DeadLetterPolicy, which uses only the Ladder store.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{desired::DesiredWorker, set::SchedulerSet, store_workers::PoolMembership};
use crate::{
    api::{
        dead_letter_policy::DeadLetterPolicy,
        pool::{PoolSpec, WorkerSpec},
    },
    config::rabbitmq::Credentials,
    diagnostic::Finding,
    operator::reconcile::ReconcileRun,
    rabbitmq::snapshot::VhostSnapshot,
    topology::{
        desired::state::ReconcileMode,
        strategy::stores::{IdleStartTimes, StoreKind, StoreSelectionInputs},
    },
};

/// Returns the selection for a retry group in `mode`, from a snapshot whose read ended at `now`.
pub fn build_retry_selection(
    mode: ReconcileMode,
    now: Instant,
    settle_time: Duration,
) -> StoreSelectionInputs {
    StoreSelectionInputs {
        mode,
        specified_store: Some(StoreKind::Ladder),
        may_have_redis_messages: false,
        can_run_redis_scheduler: false,
        now,
        settle_time,
    }
}

impl SchedulerSet {
    /// Decides whether the worker with `worker_spec` must run, and updates `idle_start_times`.
    pub fn select_retry_worker(
        &mut self,
        resource: &DeadLetterPolicy,
        worker_spec: WorkerSpec,
        selection: &StoreSelectionInputs,
        snapshot: &VhostSnapshot,
        idle_start_times: &mut IdleStartTimes,
    ) {
        let owner = worker_spec.get_owner();
        self.mode = selection.mode;
        self.specified_store = selection.specified_store;
        self.select_required_stores(selection, &owner, snapshot, idle_start_times);
        if self.required_stores.contains(&StoreKind::Ladder) {
            let spec = &resource.spec;
            let scheduler = spec.scheduler.as_deref().cloned().unwrap_or_default();
            let pool_spec = PoolSpec::from_fields(resource, &spec.rabbitmq, scheduler, None);
            self.desired_workers.push(DesiredWorker {
                store: StoreKind::Ladder,
                pool_name: pool_spec.compute_name(),
                pool_spec,
                worker_spec,
            });
        }
    }

    /// Returns the sinks that the worker has in any pool.
    pub fn list_configured_sinks(&self) -> BTreeSet<String> {
        let memberships = self.get_workers(StoreKind::Ladder).memberships.iter();
        let settings = memberships.flat_map(|membership| &membership.get_entry().spec.retry);
        settings
            .flat_map(|settings| settings.sinks.clone())
            .collect()
    }

    /// Makes the required worker consume `sinks`.
    pub fn set_sinks(&mut self, sinks: &BTreeSet<String>) {
        for settings in self
            .desired_workers
            .iter_mut()
            .flat_map(|desired| &mut desired.worker_spec.retry)
        {
            settings.sinks.clone_from(sinks);
        }
    }

    /// True if the worker is required, or has not stopped yet.
    pub fn has_ladder_worker(&self) -> bool {
        !self.desired_workers.is_empty() || self.get_workers(StoreKind::Ladder).may_be_running()
    }

    pub fn has_ready_ladder_worker(&self) -> bool {
        let is_ready = |membership: &PoolMembership| {
            !membership.get_entry().is_stopping
                && membership.get_health().count_ready_replicas() > 0
        };
        self.get_workers(StoreKind::Ladder)
            .memberships
            .iter()
            .any(is_ready)
    }

    /// Applies the worker, or stops it. Call it after the plan has been applied to the broker.
    pub async fn apply_retry_worker(
        self,
        run: &mut ReconcileRun<'_, DeadLetterPolicy>,
        credentials: &Credentials,
    ) -> Result<(), Finding> {
        run.context.leader_elector.check_leadership()?;
        self.record_pool_name(&mut run.outcome.status_detail.pool);
        self.apply_workers(run, credentials).await
    }
}
