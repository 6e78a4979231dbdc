//! Plans the operations for a resource, and separates drift from spec edits. This module does no
//! I/O.
//!
//! An owner is a set of broker objects with one [`crate::naming::OwnerId`] and one
//! [`DesiredState`]. It is unrelated to Kubernetes owner references.

#[cfg(test)]
mod tests;

use super::{applied_state::AppliedState, delay_bypass};
use crate::{
    api::shared_fields::DriftPolicy,
    diagnostic::{Drift, Finding},
    rabbitmq::{model::Binding, operation::Operation, snapshot::VhostSnapshot},
    topology::{
        desired::state::DesiredState,
        plan::{Plan, history::PlanHistory, queue_limit::plan_within_queue_limit},
    },
};

/// The difference between the desired state of a resource and its vhost.
pub struct TopologyDiff {
    pub plan: Plan,
    /// The differences in the owners that have been applied before.
    pub drift: Vec<Drift>,
    /// The changes for the owners whose current spec has not been applied. Empty unless some owners
    /// have been applied and others have not.
    pub edits: Vec<Operation>,
    /// The foreign bindings that bypass the delay.
    pub bypass_bindings: Vec<Binding>,
}

/// The operations of a [`TopologyDiff`] that may be applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApplyScope {
    All,
    /// `driftPolicy: Report` without drift: all but those that restart stalled dead-lettering.
    WithoutRedelivery,
    /// `driftPolicy: Report` with drift: only [`TopologyDiff::edits`] and
    /// [`Plan::maintenance_operations`], so that the drift remains.
    EditsOnly,
}

/// Selects the scope for a resource. `has_drift` includes drift in its Kubernetes objects.
pub fn select_apply_scope(
    policy: DriftPolicy,
    applied: &AppliedState,
    has_drift: bool,
) -> ApplyScope {
    if policy != DriftPolicy::Report || !applied.has_applied_owner() {
        ApplyScope::All
    } else if has_drift {
        ApplyScope::EditsOnly
    } else {
        ApplyScope::WithoutRedelivery
    }
}

impl TopologyDiff {
    /// Compares `owners` with `snapshot`. With a `queue_limit_error`, no queue is declared.
    pub fn new(
        owners: &[DesiredState],
        applied: &AppliedState,
        snapshot: &VhostSnapshot,
        history: PlanHistory,
        queue_limit_error: Option<&Finding>,
    ) -> Self {
        let build_plan = |owners: &[DesiredState]| {
            plan_within_queue_limit(owners, snapshot, history, queue_limit_error)
        };
        let describe_drift = |plan: &Plan| {
            plan.changes
                .iter()
                .map(|change| change.describe_drift(snapshot))
                .collect()
        };
        let plan = build_plan(owners);
        let mut drift = Vec::new();
        let mut edits = Vec::new();
        if applied.is_fully_applied() {
            drift = describe_drift(&plan);
        } else if applied.has_applied_owner() {
            let (applied_owners, unapplied_owners) = applied.partition_owners(owners);
            drift = describe_drift(&build_plan(&applied_owners));
            edits = build_plan(&unapplied_owners).changes;
        }
        let bypasses = owners
            .iter()
            .flat_map(|desired| delay_bypass::find_bypasses(desired, snapshot))
            .collect();
        Self {
            plan,
            drift,
            edits,
            bypass_bindings: bypasses,
        }
    }

    /// Returns the operations in `scope`, in the order in which they must be applied.
    pub fn list_operations(&self, scope: ApplyScope) -> Vec<&Operation> {
        let Plan {
            changes,
            maintenance_operations,
            removals,
            ..
        } = &self.plan;
        match scope {
            ApplyScope::All => self.plan.iter_operations().collect(),
            ApplyScope::WithoutRedelivery => changes
                .iter()
                .chain(maintenance_operations)
                .chain(removals)
                .collect(),
            ApplyScope::EditsOnly => self.edits.iter().chain(maintenance_operations).collect(),
        }
    }
}
