//! The result of planning.

use super::history::{EmptyStartTimes, QueueFaultTimers};
use crate::{api::status::DrainingQueue, diagnostic::Finding, rabbitmq::operation::Operation};

/// The operations and findings for the owners of one resource.
#[derive(Debug, Default)]
pub struct Plan {
    /// Operations that make the broker match the spec. With an unchanged spec, each one is drift.
    pub changes: Vec<Operation>,
    /// Operations that track changes to the application's objects. They never count as drift, and
    /// `driftPolicy: Report` does not suppress them.
    pub maintenance_operations: Vec<Operation>,
    /// Operations that make stalled queues redeliver their dead letters. They leave no object
    /// behind.
    pub redelivery_operations: Vec<Operation>,
    /// Operations that delete what is no longer required.
    pub removals: Vec<Operation>,
    /// One for each owner, in the order of the input.
    pub owner_plans: Vec<OwnerPlan>,
    /// Findings about the whole broker.
    pub warnings: Vec<Finding>,
    /// The queues that will be deleted once they are empty.
    pub draining_queues: Vec<DrainingQueue>,
    /// For the `PlanHistory` of the next plan.
    pub empty_start_times: EmptyStartTimes,
    /// For the `PlanHistory` of the next plan.
    pub timers: QueueFaultTimers,
    /// True if a queue may be stalled, and a later snapshot is needed to determine that.
    pub is_stall_suspected: bool,
}

/// The part of a [`Plan`] that concerns one owner.
#[derive(Debug)]
pub struct OwnerPlan {
    pub findings: Vec<Finding>,
    /// True if the owner's mode is `Active`, and no finding blocks its changes.
    pub is_running: bool,
    /// True if some of [`Plan::changes`] are for this owner.
    pub has_changes: bool,
    /// True if nothing of this owner remains after the plan, except a DLQ that is in use.
    pub is_removal_complete: bool,
}

impl Plan {
    /// Returns every operation, in the order in which they must be applied.
    pub fn iter_operations(&self) -> impl Iterator<Item = &Operation> {
        self.changes
            .iter()
            .chain(&self.maintenance_operations)
            .chain(&self.redelivery_operations)
            .chain(&self.removals)
    }

    /// Returns the findings of every owner, and then the warnings.
    pub fn iter_findings(&self) -> impl Iterator<Item = &Finding> {
        self.owner_plans
            .iter()
            .flat_map(|owner_plan| &owner_plan.findings)
            .chain(&self.warnings)
    }

    /// Returns whether [`OwnerPlan::is_running`] is true for any owner.
    pub fn has_running_owner(&self) -> bool {
        self.owner_plans
            .iter()
            .any(|owner_plan| owner_plan.is_running)
    }

    /// Returns whether [`OwnerPlan::is_removal_complete`] is true for every owner.
    pub fn is_removal_complete(&self) -> bool {
        self.owner_plans
            .iter()
            .all(|owner_plan| owner_plan.is_removal_complete)
    }
}
