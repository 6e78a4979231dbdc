//! Observes the workers and the Redis of a DelayQueue at the start of a reconcile.

use super::{member::PoolMember, set::SchedulerSet, store_workers::StoreWorkers};
use crate::{
    api::delay_queue::DelayQueue,
    diagnostic::{Finding, Reason},
    kubernetes::{credentials::CredentialReader, is_pod_ready},
    operator::{
        context::Context,
        reconcile::ReconcileRun,
        workloads::{
            pool::config_map::list_pools,
            redis::{
                observation,
                secret_switch::{self, SwitchError},
            },
        },
    },
    topology::{desired::state::ReconcileMode, strategy::stores::StoreKind},
};

impl SchedulerSet {
    /// Observes the worker of each store. Call it before Redis is read, so that empty keys prove
    /// that a stopped worker left no message.
    pub async fn observe_workers(
        run: &ReconcileRun<'_, impl PoolMember>,
    ) -> Result<[StoreWorkers; 2], Finding> {
        let context = run.context;
        let resource = &run.resource;
        let pools = Box::pin(list_pools(context, resource.get_namespace())).await?;
        let observe_workers = |store| {
            Box::pin(StoreWorkers::observe(
                context,
                resource,
                store,
                &pools,
                run.min_read_time,
            ))
        };
        let store_workers = [
            observe_workers(StoreKind::Ladder).await?,
            observe_workers(StoreKind::Redis).await?,
        ];
        record_ready_replicas(context, resource, &store_workers);
        Ok(store_workers)
    }

    /// Builds the set from the observed `store_workers`, applies a change of the Redis Secret, and
    /// observes Redis. `specified_store` is the store of the spec's strategy.
    ///
    /// Call it before the vhost is locked, so that a slow Redis does not block other resources.
    pub async fn observe_schedulers(
        run: &mut ReconcileRun<'_, DelayQueue>,
        store_workers: [StoreWorkers; 2],
        specified_store: Option<StoreKind>,
    ) -> Result<Self, Finding> {
        let context = run.context;
        let resource = &run.resource;
        let key_owner_heartbeats = context.state_store.with_state(resource, |state| {
            std::mem::take(&mut state.key_owner_heartbeats)
        });
        let mut schedulers = Self {
            mode: run.mode,
            specified_store,
            redis_status: run.outcome.status_detail.redis.clone(),
            key_owner_heartbeats,
            ..Self::from_observed_workers(store_workers)
        };
        let reader = run.build_credential_reader();
        let findings = &mut run.outcome.findings;
        if let Some(redis_spec) = &resource.spec.redis {
            Box::pin(schedulers.switch_redis_secret(
                &reader,
                &redis_spec.secret_ref.name,
                findings,
            ))
            .await;
        }
        schedulers.observe_redis(&reader, findings).await?;
        Ok(schedulers)
    }

    /// Switches `redis_status` to Secret `secret_name`, or adds the error to `findings`.
    async fn switch_redis_secret(
        &mut self,
        reader: &CredentialReader<'_>,
        secret_name: &str,
        findings: &mut Vec<Finding>,
    ) {
        let is_scheduler_running = self.get_workers(StoreKind::Redis).may_be_running();
        let status = self.redis_status.get_or_insert_default();
        match secret_switch::switch_secret(reader, status, secret_name, is_scheduler_running).await
        {
            Ok(()) => {}
            Err(SwitchError::Rejected(finding)) => findings.push(finding),
            Err(SwitchError::SchedulerRunning) => {
                self.is_switching_redis = true;
                let cause = "the scheduler is stopping, to move to the new Redis";
                findings.push(Finding::new(Reason::SchedulerNotReady, cause));
            }
        }
    }

    /// Observes the Redis in `redis_status`, if there is one, and adds its problems to `findings`.
    /// Fails only if the reconcile cannot continue without Redis.
    async fn observe_redis(
        &mut self,
        reader: &CredentialReader<'_>,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Finding> {
        let Some(status) = &mut self.redis_status else {
            return Ok(());
        };
        let finding = match Box::pin(observation::observe_redis(reader, status, self.mode)).await {
            Ok(mut observation) => {
                findings.append(&mut observation.findings);
                self.redis_observation = Some(Box::new(observation));
                return Ok(());
            }
            Err(finding) => finding,
        };
        if self.specified_store != Some(StoreKind::Redis) {
            self.previous_redis_error = Some(finding);
            return Ok(());
        }
        let has_key_prefix = !status.id.is_empty();
        let is_secret_missing = finding.reason == Reason::SecretNotFound;
        match self.mode {
            // No topology is created until Redis has been observed successfully once.
            ReconcileMode::Active if !has_key_prefix => return Err(finding),
            ReconcileMode::Drain | ReconcileMode::Destroy if !has_key_prefix => {
                self.redis_status = None
            }
            ReconcileMode::Destroy if is_secret_missing => self.redis_status = None,
            ReconcileMode::Drain if is_secret_missing => return Err(finding),
            // The broker's topology is still reconciled while Redis is unavailable.
            _ => findings.push(finding),
        }
        Ok(())
    }
}

/// Records the value of the metric `schedulers_ready`. While a worker moves, the pool in which it
/// has more ready replicas counts.
fn record_ready_replicas(
    context: &Context,
    resource: &impl PoolMember,
    store_workers: &[StoreWorkers],
) {
    let counts = store_workers.iter().filter_map(|workers| {
        let memberships = workers.memberships.iter();
        let active_memberships =
            memberships.filter(|membership| !membership.get_entry().is_stopping);
        let (pool_name, ready_count) = active_memberships
            .map(|membership| {
                (
                    membership.pool.name.clone(),
                    membership.get_health().count_ready_replicas(),
                )
            })
            .max_by_key(|(_, ready_count)| *ready_count)?;
        let pods_outside_pools = workers.legacy_workload.pods.iter();
        let ready_count_outside_pools = pods_outside_pools.filter(|pod| is_pod_ready(pod)).count();
        Some((
            workers.store,
            (pool_name, ready_count.max(ready_count_outside_pools)),
        ))
    });
    let counts = counts.collect();
    context
        .state_store
        .with_state(resource, |state| state.ready_replica_counts = counts);
}
