//! The stages of a reconcile that hold the vhost's write lock: observe, plan and apply.

use std::time::{Duration, Instant};

use super::{
    applied_state::AppliedState,
    broker_change::identity,
    delay_bypass,
    diff::{self, ApplyScope, TopologyDiff},
    run::ReconcileRun,
};
use crate::{
    api::status::IncidentReason,
    config::rabbitmq::Credentials,
    diagnostic::{Finding, Reason},
    operator::{
        finalizer, resource::ManagedResource, state::ResourceTimers, vhost_lock::VhostGuard,
    },
    rabbitmq::{
        model::{Binding, TopologyNode},
        operation::Operation,
    },
    topology::{
        desired::{revision::get_topology_revision, state::DesiredState},
        plan::{Plan, history::PlanHistory, incomplete_queues, incomplete_queues::QueueHistory},
    },
    util::text::to_single_line,
};

/// Building the topology for hundreds of queues takes long. After this duration the lock is
/// released for the other resources in the vhost, and the next reconcile continues.
const MAX_LOCK_DURATION: Duration = Duration::from_secs(3);

/// One resource's lock on its vhost.
pub struct VhostSession {
    pub vhost: VhostGuard,
    /// Taken out of the state store, and put back only after the counts have been read. A failed
    /// read therefore restarts the settle time of an empty queue.
    pub timers: ResourceTimers,
}

impl<K: ManagedResource> ReconcileRun<'_, K> {
    /// Locks and observes the vhost. Fails if `credentials` lead to another broker than the one
    /// that holds the resource's topology.
    pub async fn lock_vhost(&mut self, credentials: &Credentials) -> Result<VhostSession, Finding> {
        let vhost_name = &self.resource.get_rabbitmq().vhost;
        let lock_result = self
            .context
            .vhosts
            .lock_vhost(credentials, vhost_name, self.min_read_time)
            .await;
        let timers = self
            .context
            .state_store
            .with_state(&self.resource, |state| std::mem::take(&mut state.timers));
        let vhost = lock_result?;
        let snapshot = vhost.get_snapshot()?;
        identity::verify_identity(self, credentials, snapshot)?;
        self.outcome.topology_revision = Some(get_topology_revision(snapshot.version));
        Ok(VhostSession { vhost, timers })
    }

    /// Releases the lock without applying a plan, and saves the timers.
    pub fn unlock_vhost(&self, session: VhostSession) {
        self.context
            .state_store
            .with_state(&self.resource, |state| state.timers = session.timers);
    }

    /// Plans the operations for `owners`, applies those that `driftPolicy` permits, and releases
    /// the lock. Returns the whole plan.
    pub async fn diff_and_apply(
        &mut self,
        mut session: VhostSession,
        owners: &[DesiredState],
    ) -> Result<Plan, Finding> {
        let applied = self.get_applied_state(owners);
        self.delete_incomplete_queues(&mut session.vhost, owners, &applied)
            .await?;
        let mut diff = self.compute_diff(&mut session, owners, &applied)?;
        self.outcome.record_plan(&diff.plan, self.mode);
        // The drift that is already recorded is in Kubernetes objects, which are corrected later.
        let workload_drift_count = self.outcome.uncorrected_drift.len();
        self.outcome.uncorrected_drift.append(&mut diff.drift);
        let has_drift = !self.outcome.uncorrected_drift.is_empty();
        let scope = diff::select_apply_scope(self.resource.get_drift_policy(), &applied, has_drift);

        // The finalizer is added only once there is something to clean up, so that a resource that
        // never worked can always be deleted.
        if diff.plan.has_running_owner() && !finalizer::has_finalizer(&self.resource) {
            self.outcome.needs_finalizer = true;
            return Err(Finding::new(Reason::Progressing, "setting the finalizer"));
        }

        if let Some(detail) = self.write_ahead_detail.take()
            && diff.plan.has_running_owner()
        {
            self.outcome.status_detail = detail;
            return Err(Finding::new(
                Reason::Progressing,
                "recording where messages will be stored",
            ));
        }

        let time_limit = (owners.len() > 1).then_some(MAX_LOCK_DURATION);
        let mut bypasses = std::mem::take(&mut diff.bypass_bindings);
        let operations = diff.list_operations(scope);
        let applied_count = self
            .apply_operations(&mut session.vhost, &operations, time_limit, &mut bypasses)
            .await?;
        if applied_count < operations.len() {
            if applied.is_fully_applied() && scope != ApplyScope::EditsOnly {
                // Each change is one difference. The next reconcile finds the remaining ones again.
                let drift = self.outcome.uncorrected_drift.drain(workload_drift_count..);
                self.outcome.corrected_drift = drift.take(applied_count).collect();
            }
            return Err(Finding::new(
                Reason::Progressing,
                "working through the queues and exchanges",
            ));
        }

        self.report_bypasses(&bypasses);
        self.outcome.applied_owner_fingerprints = applied.into_applied_fingerprints(&diff.plan);
        if scope == ApplyScope::EditsOnly {
            self.outcome.needs_short_requeue = !diff.edits.is_empty();
        } else {
            self.outcome.corrected_drift = self
                .outcome
                .uncorrected_drift
                .split_off(workload_drift_count);
            self.outcome.record_applied_plan(&diff.plan, self.mode);
        }
        Ok(diff.plan)
    }

    /// Deletes the queues of `owners` that an interrupted request has left unusable. The plan then
    /// declares those that are required.
    async fn delete_incomplete_queues(
        &self,
        vhost: &mut VhostGuard,
        owners: &[DesiredState],
        applied: &AppliedState,
    ) -> Result<(), Finding> {
        let history = QueueHistory {
            is_spec_applied: applied.is_fully_applied(),
            draining_queues: self
                .resource
                .get_status()
                .map_or(&[], |status| &status.draining),
        };
        for desired in owners {
            let snapshot = vhost.get_snapshot()?;
            for queue in
                incomplete_queues::list_possibly_incomplete_queues(desired, snapshot, history)
            {
                let replicas = vhost.fetch_replica_states(&queue.name).await?;
                if queue.should_delete(&replicas)? {
                    tracing::warn!(
                        queue = queue.name,
                        ?replicas,
                        "the queue has no leader and no message"
                    );
                    let deletion = Operation::DeleteNode(TopologyNode::Queue(queue.name));
                    self.apply_operation(vhost, &deletion).await?;
                }
            }
        }
        Ok(())
    }

    /// Applies one `operation` to the locked `vhost`, and logs it.
    pub async fn apply_operation(
        &self,
        vhost: &mut VhostGuard,
        operation: &Operation,
    ) -> Result<(), Finding> {
        self.context.leader_elector.check_leadership()?;
        vhost.apply_operation(operation).await?;
        self.context.metrics.broker_changes.inc();
        tracing::info!("{}", to_single_line(&operation.to_string(), usize::MAX));
        Ok(())
    }

    /// Computes the diff, and moves the updated timers from `session` to the state store.
    fn compute_diff(
        &self,
        session: &mut VhostSession,
        owners: &[DesiredState],
        applied: &AppliedState,
    ) -> Result<TopologyDiff, Finding> {
        let snapshot = session.vhost.get_snapshot()?;
        let read_interval = session.vhost.get_read_interval();
        let mut timers = std::mem::take(&mut session.timers);
        let history = PlanHistory {
            empty_start_times: &timers.empty_start_times,
            timers: &timers.fault_timers,
            is_spec_applied: applied.is_fully_applied(),
            read_started_at: read_interval.start,
            read_ended_at: read_interval.end,
            settle_time: self.context.settings.settle_time,
        };
        let diff = TopologyDiff::new(
            owners,
            applied,
            snapshot,
            history,
            self.queue_limit_error.as_ref(),
        );
        timers.empty_start_times = diff.plan.empty_start_times.clone();
        timers.fault_timers = diff.plan.timers.clone();
        self.context
            .state_store
            .with_state(&self.resource, |state| state.timers = timers);
        Ok(diff)
    }

    /// Applies `operations` in order until `time_limit` has elapsed, and returns how many it has
    /// applied. Each binding that they remove is taken out of `bypasses` and recorded as an
    /// incident.
    async fn apply_operations(
        &self,
        vhost: &mut VhostGuard,
        operations: &[&Operation],
        time_limit: Option<Duration>,
        bypasses: &mut Vec<Binding>,
    ) -> Result<usize, Finding> {
        let started_at = Instant::now();
        for (index, operation) in operations.iter().enumerate() {
            if time_limit.is_some_and(|limit| started_at.elapsed() > limit) {
                return Ok(index);
            }
            self.apply_operation(vhost, operation).await?;
            for binding in bypasses.extract_if(.., |binding| {
                delay_bypass::is_removed_by(binding, operation)
            }) {
                let message = delay_bypass::describe_removed_bypass(
                    &binding,
                    &self.resource.describe_bypass_remedy(),
                );
                self.record_incident(IncidentReason::DelayBypassed, message);
            }
        }
        Ok(operations.len())
    }

    /// Reports the `bypasses` that still exist, ahead of all other findings.
    fn report_bypasses(&mut self, bypasses: &[Binding]) {
        let build_finding = |binding| {
            delay_bypass::build_existing_bypass_finding(
                binding,
                &self.resource.describe_bypass_remedy(),
            )
        };
        self.outcome
            .findings
            .splice(0..0, bypasses.iter().map(build_finding));
    }
}
