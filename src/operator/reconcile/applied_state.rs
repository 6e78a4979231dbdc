//! Decides from the status whether a desired state is already applied. This module does no I/O.
//!
//! If it is, a difference on the broker is drift. Otherwise the difference comes from an edit of
//! the spec or from an upgrade, and is applied under every `driftPolicy`.

use crate::{
    api::{shared_fields::DriftPolicy, status::Status},
    operator::resource::ManagedResource,
    topology::{
        desired::state::{DesiredState, ReconcileMode},
        plan::Plan,
    },
};

/// Which owners of a resource have been applied in their current form.
pub struct AppliedState {
    /// True if the status records the whole generation and topology revision as applied.
    is_generation_applied: bool,
    /// One entry for each desired state, in the same order.
    owners: Vec<OwnerState>,
}

struct OwnerState {
    /// The value for `status.appliedParts`. While one owner is blocked, `driftPolicy: Report` needs
    /// it to distinguish drift in the others from an edit. It is `None` in all other cases.
    fingerprint: Option<String>,
    is_applied: bool,
}

/// True if `status` records `generation` as applied with `topology_revision`.
///
/// A status from a version without `topologyRevision` never matches a revision, so the differences
/// that the upgrade causes are not drift.
fn is_generation_applied<D>(
    status: &Status<D>,
    generation: Option<i64>,
    topology_revision: Option<&str>,
) -> bool {
    status.applied_generation == generation
        && status.topology_revision.as_deref() == topology_revision
}

impl AppliedState {
    /// Compares `owners`, which were built for `mode` and `topology_revision`, with the status of
    /// `resource`. Nothing counts as applied unless `mode` is `Active`.
    pub fn new(
        resource: &impl ManagedResource,
        mode: ReconcileMode,
        topology_revision: Option<&str>,
        owners: &[DesiredState],
    ) -> Self {
        let generation = resource.meta().generation;
        let status = resource.get_status();
        let is_active = mode == ReconcileMode::Active;
        let is_generation_applied = is_active
            && status
                .is_some_and(|status| is_generation_applied(status, generation, topology_revision));
        let needs_fingerprints = is_active
            && !is_generation_applied
            && resource.get_drift_policy() == DriftPolicy::Report;
        let is_recorded = |fingerprint: &String| {
            status.is_some_and(|status| status.applied_owner_fingerprints.contains(fingerprint))
        };
        let build_owner_state = |desired: &DesiredState| {
            let fingerprint = needs_fingerprints
                .then(|| desired.compute_fingerprint(generation, topology_revision));
            let is_applied = is_generation_applied || fingerprint.as_ref().is_some_and(is_recorded);
            OwnerState {
                fingerprint,
                is_applied,
            }
        };
        Self {
            is_generation_applied,
            owners: owners.iter().map(build_owner_state).collect(),
        }
    }

    /// True if every difference on the broker is drift.
    pub fn is_fully_applied(&self) -> bool {
        self.is_generation_applied || self.owners.iter().all(|owner| owner.is_applied)
    }

    /// True if at least one owner has been applied.
    pub fn has_applied_owner(&self) -> bool {
        self.owners.iter().any(|owner| owner.is_applied)
    }

    /// Splits `owners`, as passed to [`Self::new`], into the applied ones and the rest.
    pub fn partition_owners(
        &self,
        owners: &[DesiredState],
    ) -> (Vec<DesiredState>, Vec<DesiredState>) {
        let mut applied = Vec::new();
        let mut unapplied = Vec::new();
        for (desired, owner) in owners.iter().zip(&self.owners) {
            let group = if owner.is_applied {
                &mut applied
            } else {
                &mut unapplied
            };
            group.push(desired.clone());
        }
        (applied, unapplied)
    }

    /// Returns the value of `status.appliedParts` once `plan` has been applied.
    pub fn into_applied_fingerprints(self, plan: &Plan) -> Vec<String> {
        let owners = self.owners.into_iter().zip(&plan.owner_plans);
        owners
            .filter(|(owner, owner_plan)| owner.is_applied || owner_plan.is_running)
            .filter_map(|(owner, _)| owner.fingerprint)
            .collect()
    }
}
