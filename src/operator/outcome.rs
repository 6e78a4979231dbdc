//! What one reconcile has observed and done.

use crate::{
    api::status::{BrokerConnection, DrainingQueue, Incident, Status},
    diagnostic::{Drift, Finding, Reason},
    topology::{desired::state::ReconcileMode, plan::Plan},
};

/// The input for the next status and for the requeue delay. `D` is the kind's status detail.
#[derive(Default)]
pub struct ReconcileOutcome<D> {
    /// The problems to report. The first one of each severity gives a condition its reason.
    pub findings: Vec<Finding>,
    pub pending_count: Option<i64>,
    pub dlq_depth: Option<i64>,
    pub draining_queues: Vec<DrainingQueue>,
    pub broker_identity: Option<String>,
    /// The value for `status.connection`: the broker that holds the topology, and its reference.
    pub connection: Option<BrokerConnection>,
    /// Incidents that the previous status does not have.
    pub new_incidents: Vec<Incident>,
    /// The revision of the topology to build. It is known once the broker has been observed.
    pub topology_revision: Option<String>,
    /// The status fields that only this kind of resource has.
    pub status_detail: D,
    /// Drift that can be corrected but has not been.
    pub uncorrected_drift: Vec<Drift>,
    pub corrected_drift: Vec<Drift>,
    /// The fingerprints of the owners whose desired state has been applied.
    pub applied_owner_fingerprints: Vec<String>,
    /// True if nothing was applied, because the finalizer must be added first.
    pub needs_finalizer: bool,
    /// True if every operation of the plan was applied.
    pub is_plan_applied: bool,
    /// True if message counts are about to appear, or a settle timer is running.
    pub needs_short_requeue: bool,
    /// True if the deletion has nothing left to remove.
    pub is_cleanup_finished: bool,
}

impl<D: Clone + Default> ReconcileOutcome<D> {
    /// Returns an empty outcome, with the fields of `previous` that persist if a reconcile fails.
    pub fn from_previous_status(previous: Option<&Status<D>>) -> Self {
        let Status {
            broker,
            connection,
            detail,
            applied_owner_fingerprints,
            ..
        } = previous.cloned().unwrap_or_default();
        Self {
            broker_identity: broker,
            connection,
            status_detail: detail,
            applied_owner_fingerprints,
            ..Self::default()
        }
    }

    /// True if one of the findings has this `reason`.
    pub fn has_finding(&self, reason: Reason) -> bool {
        self.findings.iter().any(|finding| finding.reason == reason)
    }

    /// Records what `plan` reports, before any of it is applied.
    pub fn record_plan(&mut self, plan: &Plan, mode: ReconcileMode) {
        self.findings.splice(0..0, plan.iter_findings().cloned());
        self.draining_queues.clone_from(&plan.draining_queues);
        let may_be_drained =
            mode != ReconcileMode::Active && self.pending_count.is_none_or(|count| count == 0);
        self.needs_short_requeue =
            !plan.empty_start_times.is_empty() || plan.is_stall_suspected || may_be_drained;
    }

    /// Records that every operation of `plan` has been applied.
    pub fn record_applied_plan(&mut self, plan: &Plan, mode: ReconcileMode) {
        self.is_plan_applied = true;
        self.needs_short_requeue |= !plan.changes.is_empty() || !plan.removals.is_empty();
        self.is_cleanup_finished = mode != ReconcileMode::Active && plan.is_removal_complete();
    }
}
