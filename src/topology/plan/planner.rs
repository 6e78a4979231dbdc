//! Combines the operations of each owner and the shared policies into one plan.

use super::{
    diff::{self, DiffBuilder},
    history::PlanHistory,
    model::{OwnerPlan, Plan},
    queue_faults,
    retention::RetentionDecision,
    stall,
};
use crate::{
    diagnostic::{Finding, Reason, Severity},
    rabbitmq::{
        model::{Policy, TopologyNode},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::desired::{
        clock, shared_policies,
        state::{DesiredObject, DesiredState, ReconcileMode},
    },
};

/// Builds the plan for `states`, one for each owner. A blocked owner does not block the others.
///
/// Altered exchanges that can be replaced safely are deleted first, and then declared again.
pub fn build_plan(states: &[DesiredState], snapshot: &VhostSnapshot, history: PlanHistory) -> Plan {
    let active_states = states
        .iter()
        .filter(|desired| desired.mode == ReconcileMode::Active);
    let replaceable_nodes: Vec<_> = active_states
        .flat_map(|desired| &desired.objects)
        .filter(|object| diff::is_replaceable(object, snapshot))
        .map(DesiredObject::to_node)
        .collect();
    if !replaceable_nodes.is_empty() {
        let deletions: Vec<_> = replaceable_nodes
            .iter()
            .cloned()
            .map(Operation::DeleteNode)
            .collect();
        let mut snapshot_after_deletions = snapshot.clone();
        for deletion in &deletions {
            snapshot_after_deletions.apply_operation(deletion);
        }
        let mut plan = build_plan_without_replacements(states, &snapshot_after_deletions, history);
        // If another finding blocks their owner, they would be deleted and not declared again.
        if replaceable_nodes
            .iter()
            .all(|node| declares_exchange(&plan, node))
        {
            plan.changes.splice(0..0, deletions);
            return plan;
        }
    }
    build_plan_without_replacements(states, snapshot, history)
}

/// Returns the findings for resource alarms and disabled statistics.
pub fn list_broker_warnings(snapshot: &VhostSnapshot) -> Vec<Finding> {
    let mut warnings = Vec::new();
    for resource in &snapshot.alarms {
        let cause = format!(
            "the broker has a {resource} alarm, which blocks publishers and schedulers, so \
             messages will be late"
        );
        let finding = Finding::new(Reason::BrokerAlarm, cause)
            .with_remedy(format!("give it more {resource}, or drain its queues"))
            .with_drift("the broker", "no alarm", format!("in a {resource} alarm"));
        warnings.push(finding);
    }
    if snapshot.is_statistics_disabled {
        let cause = "the broker's management statistics are off, so no count is known and no old \
                     queue can be removed";
        warnings.push(Finding::new(Reason::NoStatistics, cause).with_remedy("turn them on"));
    }
    warnings
}

fn declares_exchange(plan: &Plan, node: &TopologyNode) -> bool {
    plan.changes
        .iter()
        .any(|change| matches!(change, Operation::DeclareExchange(exchange) if exchange.to_node() == *node))
}

fn build_plan_without_replacements(
    states: &[DesiredState],
    snapshot: &VhostSnapshot,
    history: PlanHistory,
) -> Plan {
    let mut planner = Planner {
        snapshot,
        history,
        current_shared_policies: shared_policies::build_current_policies(snapshot),
        plan: Plan {
            warnings: list_broker_warnings(snapshot),
            ..Plan::default()
        },
        needs_override_policies: false,
        has_required_inbox: false,
    };
    for desired in states {
        planner.add_owner(desired);
    }
    planner.keep_required_fallbacks(states);
    planner.add_clock();
    planner.add_shared_policies();
    planner.plan
}

struct Planner<'a> {
    snapshot: &'a VhostSnapshot,
    history: PlanHistory<'a>,
    /// The shared policies that the existing queues should have.
    current_shared_policies: Vec<Policy>,
    plan: Plan,
    /// True once an owner that is not blocked requires any object.
    needs_override_policies: bool,
    /// True once an owner that is not blocked requires an inbox.
    has_required_inbox: bool,
}

impl Planner<'_> {
    fn add_owner(&mut self, desired: &DesiredState) {
        let Self {
            snapshot, history, ..
        } = *self;
        let retention = RetentionDecision::new(desired, snapshot, history);
        let mut findings = retention.find_conflicts();
        findings.extend(desired.findings.iter().cloned());
        if desired.mode != ReconcileMode::Active {
            // A finding with the severity Stalled would suggest that the deletion waits for it.
            for finding in findings
                .iter_mut()
                .filter(|finding| finding.reason == Reason::UnsafeOperatorPolicy)
            {
                finding.reason = Reason::OperatorPolicy;
            }
        }
        // No finding blocks a deletion.
        let is_blocked =
            desired.mode == ReconcileMode::Active && findings.iter().any(blocks_changes);
        let is_running = desired.mode == ReconcileMode::Active && !is_blocked;

        let changes = if is_blocked {
            Vec::new()
        } else {
            retention.plan_changes()
        };
        let (maintenance_operations, changes): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .partition(|change| desired.is_maintenance(change));
        let has_changes = !changes.is_empty();
        let is_repairing = has_changes && history.is_spec_applied;
        let stalls = stall::detect_stalls(
            desired,
            is_repairing,
            &self.current_shared_policies,
            snapshot,
            history,
        );
        findings.extend(stalls.finding);

        let plan = &mut self.plan;
        plan.is_stall_suspected |= stalls.is_stall_suspected;
        plan.timers.stall_timers.extend(stalls.timers);
        if !is_blocked {
            plan.changes.extend(changes);
            plan.maintenance_operations.extend(maintenance_operations);
            plan.maintenance_operations
                .extend(desired.adoption_operations.iter().cloned());
            plan.removals.extend(retention.plan_removals());
            plan.redelivery_operations
                .extend(stalls.redelivery_operations);
            for user in &desired.scheduler_users {
                plan.maintenance_operations
                    .extend(user.plan_permission_update(snapshot));
            }
            let required_nodes = &retention.required_nodes;
            self.needs_override_policies |= !required_nodes.is_empty();
            self.has_required_inbox |= required_nodes
                .iter()
                .any(|node| shared_policies::is_inbox_name(node.name()));
        }
        if is_running {
            let faults = queue_faults::detect_queue_faults(
                desired,
                &self.current_shared_policies,
                snapshot,
                history,
            );
            findings.extend(faults.findings);
            plan.timers.fault_start_times.extend(faults.start_times);
        }
        plan.draining_queues
            .extend(retention.list_draining_queues());
        let is_removal_complete = retention.is_removal_complete();
        plan.owner_plans.push(OwnerPlan {
            findings,
            is_running,
            has_changes,
            is_removal_complete,
        });
        plan.empty_start_times.extend(retention.empty_start_times);
    }

    /// Cancels the removal of each fallback that an active owner requires. To the other owners, it
    /// looks unused while an interrupted plan has not declared its capture exchange.
    fn keep_required_fallbacks(&mut self, states: &[DesiredState]) {
        let active_states = states
            .iter()
            .filter(|desired| desired.mode == ReconcileMode::Active);
        for fallback in active_states.flat_map(|desired| &desired.unroutable_fallback) {
            let removals = [
                Operation::DeletePolicy(fallback.overlay.name.clone()),
                Operation::DeleteNode(fallback.fallback_exchange.to_node()),
            ];
            self.plan
                .removals
                .retain(|removal| !removals.contains(removal));
        }
    }

    /// Declares the clock before any inbox, and deletes it after the last one.
    fn add_clock(&mut self) {
        let plan = &mut self.plan;
        if self.has_required_inbox {
            let mut diff = DiffBuilder::new(self.snapshot);
            for object in clock::build_clock_objects() {
                diff.ensure_object(&object, &[]);
            }
            plan.changes.splice(0..0, diff.operations);
        } else {
            let removals = clock::plan_clock_removal(self.snapshot, &plan.changes, &plan.removals);
            plan.removals.extend(removals);
        }
    }

    /// Writes the shared policies before every other change, and deletes the obsolete ones last.
    fn add_shared_policies(&mut self) {
        let snapshot = self.snapshot;
        let plan = &mut self.plan;
        let list_owned_queues = || shared_policies::list_owned_queues(snapshot, &plan.changes);
        let mut required_policies = Vec::new();
        if self.needs_override_policies {
            required_policies.extend(shared_policies::build_override_policies(
                snapshot,
                list_owned_queues(),
            ));
        }
        if self.has_required_inbox {
            required_policies.extend(shared_policies::build_inbox_policies(
                snapshot,
                list_owned_queues(),
            ));
        }
        let mut diff = DiffBuilder::new(snapshot);
        for policy in &required_policies {
            diff.ensure_policy(policy);
        }
        plan.changes.splice(0..0, diff.operations);
        plan.removals.extend(shared_policies::plan_removals(
            snapshot,
            &plan.changes,
            &plan.removals,
        ));
    }
}

/// An unsafe operator policy ends readiness, but repairs and edits must continue, because an edit
/// can be the remedy.
fn blocks_changes(finding: &Finding) -> bool {
    finding.reason.get_severity() == Severity::Stalled
        && finding.reason != Reason::UnsafeOperatorPolicy
}
