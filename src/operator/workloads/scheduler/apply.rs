//! Starts, updates, moves and stops the workers of a resource, with their pools.

use std::time::{Duration, Instant};

use kube::{ResourceExt, api::DeleteParams};

use super::{
    desired::DesiredWorker,
    member::PoolMember,
    set::SchedulerSet,
    store_workers::{PoolMembership, StoreWorkers},
};
use crate::{
    api::delay_queue::DelayQueue,
    config::rabbitmq::Credentials,
    diagnostic::{Drift, Finding, Reason},
    operator::{
        context::Context,
        outcome::ReconcileOutcome,
        reconcile::ReconcileRun,
        resource::NamespacedObject,
        workloads::{
            legacy,
            pool::{broker_user::PoolUser, config_map::PoolEditor, manifests},
        },
    },
    rabbitmq::snapshot::VhostSnapshot,
    topology::{
        desired::{broker_user::SchedulerUser, state::ReconcileMode},
        strategy::stores::StoreKind,
    },
    util::time::get_unix_micros,
};

/// How long a reconcile waits for running pods to apply a changed worker, before it reports that
/// they are starting.
const APPLY_TIMEOUT: Duration = Duration::from_secs(3);
const APPLY_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl SchedulerSet {
    /// Returns the broker users that the resource's pools need under `clusterRef`, and the user of
    /// commit 53e5cea once its last pod has stopped.
    pub async fn resolve_scheduler_users(
        &mut self,
        run: &ReconcileRun<'_, impl PoolMember>,
        snapshot: &VhostSnapshot,
    ) -> Result<Vec<SchedulerUser>, Finding> {
        let mut users = Vec::new();
        if run.resource.get_rabbitmq().cluster_ref.is_none() {
            return Ok(users);
        }
        for DesiredWorker {
            pool_name,
            worker_spec,
            ..
        } in &self.desired_workers
        {
            let pool_user = PoolUser {
                context: run.context,
                namespace: run.resource.get_namespace(),
                pool_name,
            };
            let user = pool_user.build_desired_user(worker_spec, run.min_read_time);
            users.push(Box::pin(user).await?);
        }
        let Some(legacy_user_name) = run.resource.get_legacy_user_name() else {
            return Ok(users);
        };
        let mut legacy_workloads = self
            .store_workers
            .iter()
            .map(|workers| &workers.legacy_workload);
        self.plan_deletes_legacy_user = snapshot.users.contains_key(&legacy_user_name)
            && !legacy_workloads.any(|workload| workload.has_deployment_or_pods());
        if self.plan_deletes_legacy_user {
            users.push(SchedulerUser::new_absent(legacy_user_name));
        }
        Ok(users)
    }

    /// Records that a plan for `users`, from [`Self::resolve_scheduler_users`], has been applied.
    /// Call it before another reconcile can lock the vhost.
    pub fn record_permission_updates(
        &self,
        context: &Context,
        resource: &impl PoolMember,
        users: &[SchedulerUser],
    ) {
        for (desired, user) in self.desired_workers.iter().zip(users) {
            if user.should_update_permissions {
                let pool_user = PoolUser {
                    context,
                    namespace: resource.get_namespace(),
                    pool_name: &desired.pool_name,
                };
                pool_user.record_permission_update(&desired.worker_spec);
            }
        }
    }

    /// Returns the drift in the pool of the current store, and records it for
    /// [`Self::apply_workloads`].
    pub fn detect_drift(&mut self, context: &Context) -> Vec<Drift> {
        let current_store = self.get_current_store();
        let Some(desired) = self
            .desired_workers
            .iter()
            .find(|desired| Some(desired.store) == current_store)
        else {
            return Vec::new();
        };
        let workers = self.get_workers(desired.store);
        let is_in_desired_pool =
            |membership: &&PoolMembership| membership.pool.name == desired.pool_name;
        if let Some(membership) = workers.memberships.iter().find(is_in_desired_pool) {
            let manifests =
                manifests::build_manifests(&membership.pool, &context.settings.pod_defaults);
            self.drift = membership.workload.detect_drift(context, &manifests);
        } else if !workers.is_configured() && !self.has_new_redis_id {
            let drift = build_missing_worker_drift(&desired.pool_name);
            self.drift.worker_entry = Some(Box::new(drift));
        }
        self.drift.iter().cloned().collect()
    }

    /// Applies the required workers, stops the others, and deletes Redis keys that are no longer
    /// used. Call it after the plan has been applied to the broker.
    pub async fn apply_workloads(
        mut self,
        run: &mut ReconcileRun<'_, DelayQueue>,
        credentials: &Credentials,
    ) -> Result<(), Finding> {
        let context = run.context;
        context.leader_elector.check_leadership()?;
        run.outcome
            .status_detail
            .redis
            .clone_from(&self.redis_status);
        let current_store = self.get_current_store();
        if current_store.is_some_and(|store| !self.required_stores.contains(&store)) {
            // Its worker cannot start yet, and creating it later must not count as a repair.
            run.outcome.applied_owner_fingerprints.clear();
        }
        self.record_pool_name(&mut run.outcome.status_detail.pool);
        self.apply_workers(run, credentials).await?;

        let ReconcileRun {
            resource, outcome, ..
        } = run;
        if self.plan_deletes_legacy_user {
            legacy::build_secret_client(context, resource.get_namespace(), &resource.name_any())
                .delete(&DeleteParams::default())
                .await?;
        }
        if self.can_delete_redis_keys() {
            self.delete_redis_keys(context, resource).await?;
            outcome.status_detail.redis = None;
        }
        outcome.is_cleanup_finished &= outcome.status_detail.redis.is_none();
        Ok(())
    }

    /// Updates `pool_name`, which is the value of `status.pool`.
    pub(super) fn record_pool_name(&self, pool_name: &mut Option<String>) {
        let current_store = self.get_current_store();
        let status_worker = self
            .desired_workers
            .iter()
            .max_by_key(|desired| Some(desired.store) == current_store);
        if let Some(desired) = status_worker {
            *pool_name = Some(desired.pool_name.clone());
        } else if !self.store_workers.iter().any(StoreWorkers::may_be_running) {
            *pool_name = None;
        }
    }

    /// Applies the required workers, and stops the others.
    pub(super) async fn apply_workers(
        &self,
        run: &mut ReconcileRun<'_, impl PoolMember>,
        credentials: &Credentials,
    ) -> Result<(), Finding> {
        for desired in &self.desired_workers {
            self.apply_worker(run, desired, credentials).await?;
        }
        let outcome = &mut run.outcome;
        for workers in &self.store_workers {
            if !self.required_stores.contains(&workers.store) {
                workers.stop_workers(run.context, None).await?;
            }
            // A draining or stopping worker keeps the finalizer in place. Once no message is
            // pending, it also keeps the requeue delay short.
            if self.get_current_store() != Some(workers.store) && workers.may_be_running() {
                outcome.needs_short_requeue |= outcome.pending_count == Some(0);
                outcome.is_cleanup_finished = false;
            }
        }
        Ok(())
    }

    /// Writes `desired` to its pool, and applies the pool's objects. Once the worker is ready
    /// there, it is stopped everywhere else.
    async fn apply_worker(
        &self,
        run: &mut ReconcileRun<'_, impl PoolMember>,
        desired: &DesiredWorker,
        credentials: &Credentials,
    ) -> Result<(), Finding> {
        let context = run.context;
        let namespace = run.resource.get_namespace();
        let name = run.resource.get_worker_name();
        let pool = PoolEditor::lock_namespace(context, namespace)
            .await?
            .set_worker(&desired.pool_spec, &name, &desired.worker_spec)
            .await?;
        if run.resource.get_rabbitmq().cluster_ref.is_some() {
            let pool_user = PoolUser {
                context,
                namespace,
                pool_name: &pool.name,
            };
            pool_user.apply_secret(&pool, credentials).await?;
        }
        let mut membership = PoolMembership::observe(context, pool, &name, run.min_read_time).await;
        let manifests =
            manifests::build_manifests(&membership.pool, &context.settings.pod_defaults);
        let has_new_generation = membership
            .workload
            .apply_manifests(context, &manifests)
            .await?;
        let outcome = &mut run.outcome;
        if self.get_current_store() == Some(desired.store) {
            // The broker's drift has been corrected, so `outcome.uncorrected_drift` holds only
            // `self.drift`.
            outcome.uncorrected_drift.clear();
            outcome
                .corrected_drift
                .extend(self.drift.list_corrected(has_new_generation));
        }

        let workers = self.get_workers(desired.store);
        // The ConfigMap can be deleted after `detect_drift` has seen it.
        let was_config_map_deleted = workers.memberships.iter().any(|previous| {
            previous.pool.name == membership.pool.name
                && previous.pool.uid != membership.pool.uid
                && previous.pool.config.get_active_spec(&name).is_some()
        });
        if was_config_map_deleted {
            let drift = build_missing_worker_drift(&desired.pool_name);
            outcome.corrected_drift.push(drift);
        }
        let is_changed = !workers
            .memberships
            .iter()
            .any(|previous| previous.get_entry() == membership.get_entry());
        if is_changed {
            membership = wait_until_applied(context, membership).await;
        }
        let is_ready = self.record_health(desired.store, &membership, outcome);
        if is_ready
            && membership
                .get_health()
                .can_take_over(get_unix_micros() / 1000)
        {
            workers
                .stop_workers(context, Some(&desired.pool_name))
                .await?;
        }
        Ok(())
    }

    /// Adds the findings about `membership` to `outcome`. Returns whether its worker is ready.
    fn record_health<D>(
        &self,
        store: StoreKind,
        membership: &PoolMembership,
        outcome: &mut ReconcileOutcome<D>,
    ) -> bool {
        let health = membership.get_health();
        let readiness_finding =
            health.check_readiness(self.stores_with_inbox_consumers.contains(&store));
        let is_ready = readiness_finding
            .as_ref()
            .is_none_or(|finding| finding.reason != Reason::SchedulerNotReady);
        // A worker cannot be ready without its Redis, which `RedisLeftBehind` already reports.
        if store != StoreKind::Redis || self.previous_redis_error.is_none() {
            outcome.findings.extend(readiness_finding);
        }
        if outcome.pending_count != Some(0) {
            outcome.findings.extend(health.check_delivery());
        }
        // Until it has stopped, the worker in another pool may act on an earlier spec.
        let mut previous_memberships = self.get_workers(store).memberships.iter();
        if let Some(previous) = previous_memberships.find(|previous| {
            previous.pool.name != membership.pool.name
                && previous.get_health().is_reported_running()
        }) && is_ready
        {
            let cause = format!("the worker is leaving Deployment {}", previous.pool.name);
            outcome
                .findings
                .push(Finding::new(Reason::SchedulerNotReady, cause));
        }
        is_ready
    }

    /// True if nothing uses the Redis keys, and they are empty or are to be destroyed.
    fn can_delete_redis_keys(&self) -> bool {
        let Some(observation) = &self.redis_observation else {
            return false;
        };
        let is_in_use = self.required_stores.contains(&StoreKind::Redis)
            || self.get_workers(StoreKind::Redis).may_be_running()
            || self.has_redis_queues;
        !is_in_use && (observation.pending_count == Some(0) || self.mode == ReconcileMode::Destroy)
    }
}

fn build_missing_worker_drift(pool_name: &str) -> Drift {
    Drift {
        object: format!("the worker in ConfigMap {pool_name}"),
        expected: "present".into(),
        found: "missing".into(),
        remedy: None,
    }
}

/// Reads the reports again until they have applied the worker, or until [`APPLY_TIMEOUT`].
async fn wait_until_applied(context: &Context, mut membership: PoolMembership) -> PoolMembership {
    let deadline = Instant::now() + APPLY_TIMEOUT;
    while membership.get_health().is_being_applied() && Instant::now() < deadline {
        let min_read_time = Instant::now();
        tokio::time::sleep(APPLY_POLL_INTERVAL).await;
        membership = PoolMembership::observe(
            context,
            membership.pool,
            &membership.worker_name,
            min_read_time,
        )
        .await;
    }
    membership
}
