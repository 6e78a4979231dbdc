//! Reconciles a DelayQueue: its broker topology, its Redis keys and its schedulers.

use crate::{
    api::delay_queue::DelayQueue,
    diagnostic::{Finding, Reason},
    operator::{
        conflicts::ConflictDetector,
        context::Context,
        reconcile::{BrokerAccess, ReconcileRun, Reconciler},
        workloads::scheduler::{self, SchedulerSet},
    },
    topology::{
        desired::state::ReconcileMode,
        strategy::{self, stores::StoreKind},
    },
};

impl Reconciler for DelayQueue {
    async fn reconcile_topology(run: &mut ReconcileRun<'_, Self>) -> Result<(), Finding> {
        let context = run.context;
        let mode = run.mode;
        let spec = run
            .resource
            .spec
            .validate()
            .map_err(|error| Finding::new(Reason::InvalidSpec, error.to_string()))?;

        // Observe the schedulers, Redis and the vhost.
        let store_workers = SchedulerSet::observe_workers(run).await?;
        let credentials = run.read_credentials().await?;
        let mut schedulers = SchedulerSet::observe_schedulers(
            run,
            store_workers,
            StoreKind::from_strategy(&spec.strategy),
        )
        .await?;
        let mut session = match run.lock_vhost(&credentials).await {
            Err(finding)
                if finding.reason == Reason::VhostNotFound && mode == ReconcileMode::Destroy =>
            {
                schedulers.delete_redis_keys(context, &run.resource).await?;
                return Err(finding);
            }
            result => result?,
        };

        // Establish the ownership of the exchange and of the Redis keys.
        let snapshot = session.vhost.get_snapshot()?;
        ConflictDetector::new(context, &run.resource, &snapshot.broker_identity)
            .check_claim(&format!("exchange {}", spec.exchange), |other| {
                other.spec.exchange == spec.exchange
            })?;
        if let Some(request) = schedulers.plan_key_claim(context, &run.resource, snapshot) {
            // A slow Redis must not block the other resources in the vhost.
            run.unlock_vhost(session);
            schedulers.claim_keys(run, request).await?;
            session = run.lock_vhost(&credentials).await?;
        }

        // Build the desired state.
        let snapshot = session.vhost.get_snapshot()?;
        let store_inputs = schedulers.select_active_stores(
            &run.resource,
            snapshot,
            &mut session.timers.idle_start_times,
            session.vhost.get_read_interval().end,
            context.settings.settle_time,
        )?;
        schedulers.check_drainable()?;
        let mut desired = strategy::build_desired_state(&spec, &store_inputs, mode, snapshot);
        desired.scheduler_users = schedulers.resolve_scheduler_users(run, snapshot).await?;

        let broker_pending_count = desired.owner.get_pending_count(snapshot);
        let dlq_depth = desired.owner.get_dlq_depth(snapshot);
        run.outcome.pending_count = [broker_pending_count, schedulers.get_redis_pending_count()]
            .into_iter()
            .sum();
        run.outcome.dlq_depth = dlq_depth;
        run.outcome
            .findings
            .extend(schedulers.check_orphaned_redis(&run.resource));

        let desired_states = [desired];
        let was_applied = run.get_applied_state(&desired_states).is_fully_applied();
        if was_applied {
            run.outcome
                .uncorrected_drift
                .extend(schedulers.detect_drift(context));
        } else {
            run.write_ahead_detail = schedulers.build_write_ahead_detail(&run.resource);
        }

        // Apply it to the broker, and then to Kubernetes.
        let plan = run.diff_and_apply(session, &desired_states).await?;
        if mode != ReconcileMode::Active || plan.has_running_owner() {
            schedulers.record_permission_updates(
                context,
                &run.resource,
                &desired_states[0].scheduler_users,
            );
        }
        // A finding prevents this spec, which was never applied, from being built on the broker.
        let is_blocked = mode == ReconcileMode::Active && !was_applied && !plan.has_running_owner();
        if !run.outcome.is_plan_applied || is_blocked {
            return Ok(());
        }
        let result = Box::pin(schedulers.apply_workloads(run, &credentials)).await;
        if result.is_err() && !was_applied {
            // A Deployment that could not be created must not count as drift in the next reconcile.
            run.outcome.applied_owner_fingerprints.clear();
        }
        result
    }

    async fn stop_workloads(&self, context: &Context, access: BrokerAccess) -> Result<(), Finding> {
        Box::pin(scheduler::stop_schedulers(context, self, access)).await
    }
}
