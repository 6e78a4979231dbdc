//! Keeps a plan within the number of queues that the broker allows.

use std::collections::{BTreeMap, BTreeSet};

use super::{history::PlanHistory, model::Plan, planner::build_plan};
use crate::{
    diagnostic::{Finding, Reason},
    naming::CLOCK_NAME,
    rabbitmq::{
        model::{Arguments, OWNER_ARGUMENT, TopologyNode, get_string_argument},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::desired::state::{DesiredState, ReconcileMode},
};

/// What a plan declares for one owner.
#[derive(Clone, Default)]
struct Declarations {
    queues: BTreeSet<TopologyNode>,
    has_exchanges: bool,
}

/// Builds the plan for `states`. An owner whose new queues do not all fit gets none of them, and a
/// `QueueLimit` finding.
///
/// `limit_error` is the broker's error if it has just refused a queue. No further queue fits then,
/// whatever `snapshot.max_queues` is.
pub fn plan_within_queue_limit(
    states: &[DesiredState],
    snapshot: &VhostSnapshot,
    history: PlanHistory,
    limit_error: Option<&Finding>,
) -> Plan {
    let unlimited_plan = build_plan(states, snapshot, history);
    let available_queue_count = match (limit_error, snapshot.max_queues) {
        (Some(_), _) => 0,
        (None, Some(limit)) => limit.saturating_sub(snapshot.queues.len()),
        (None, None) => return unlimited_plan,
    };
    let declarations = group_declarations(states, &unlimited_plan);
    let new_queue_count: usize = declarations
        .iter()
        .map(|declared| declared.queues.len())
        .sum();
    if new_queue_count <= available_queue_count {
        return unlimited_plan;
    }

    let mut limited_states = states.to_vec();
    let mut skipped_queues = BTreeSet::new();
    let mut non_blocking_findings = Vec::new();
    // The owner markers of the owners whose changes the queue limit blocks.
    let mut blocked_markers = BTreeSet::new();
    for index in select_rejected_owners(states, &declarations, snapshot, available_queue_count) {
        let desired = &mut limited_states[index];
        let declared = &declarations[index];
        let finding = build_limit_finding(
            desired,
            declared.queues.len(),
            new_queue_count,
            snapshot,
            limit_error,
        );
        // A drain continues without the queue. So does the repair of a topology that lacks no
        // exchange, because it opens no new route to the missing queue.
        if desired.mode != ReconcileMode::Active
            || (history.is_spec_applied && !declared.has_exchanges)
        {
            skipped_queues.extend(&declared.queues);
            non_blocking_findings.push((index, finding));
        } else {
            blocked_markers.insert(desired.owner.to_marker());
            desired.findings.insert(0, finding);
        }
    }

    // With `is_spec_applied`, a skipped repair would trigger a redelivery, and so a policy write,
    // in every reconciliation.
    let mut limited_plan = build_plan(
        &limited_states,
        snapshot,
        PlanHistory {
            is_spec_applied: false,
            ..history
        },
    );
    limited_plan.changes.retain(|operation| match operation {
        Operation::DeclareQueue(queue) => !skipped_queues.contains(&queue.to_node()),
        Operation::Bind(binding) => !skipped_queues.contains(&binding.destination),
        _ => true,
    });
    for (index, finding) in non_blocking_findings {
        limited_plan.owner_plans[index].findings.insert(0, finding);
    }
    // A blocked owner's drained queues are still deleted, which may free the capacity that it
    // needs.
    let deletes_blocked_owner_queue = |operation: &Operation| {
        let Operation::DeleteNode(node @ TopologyNode::Queue(_)) = operation else {
            return false;
        };
        snapshot
            .get_owner_marker(node)
            .is_some_and(|marker| blocked_markers.contains(marker))
    };
    limited_plan.removals.splice(
        0..0,
        unlimited_plan
            .removals
            .into_iter()
            .filter(deletes_blocked_owner_queue),
    );
    limited_plan
}

/// Returns what `plan` declares for each of `states`, in their order.
fn group_declarations(states: &[DesiredState], plan: &Plan) -> Vec<Declarations> {
    let index_by_marker: BTreeMap<_, _> = states
        .iter()
        .map(|desired| desired.owner.to_marker())
        .zip(0..)
        .collect();
    let find_owner_index = |operation: &Operation, arguments: &Arguments| match get_string_argument(
        arguments,
        OWNER_ARGUMENT,
    ) {
        Some(marker) => index_by_marker.get(marker).copied(),
        None => states
            .iter()
            .position(|desired| desired.target_declaration.as_ref() == Some(operation)),
    };
    let mut declarations = vec![Declarations::default(); states.len()];
    for operation in &plan.changes {
        if let Operation::DeclareQueue(queue) = operation {
            // Only a DelayQueue needs the clock queue, and it has one owner.
            let clock_owner_index = (queue.name == CLOCK_NAME).then_some(0);
            if let Some(index) = find_owner_index(operation, &queue.arguments).or(clock_owner_index)
            {
                declarations[index].queues.insert(queue.to_node());
            }
        }
        if let Operation::DeclareExchange(exchange) = operation
            && let Some(index) = find_owner_index(operation, &exchange.arguments)
        {
            declarations[index].has_exchanges = true;
        }
    }
    declarations
}

/// Returns the indexes of the owners that do not fit in `available_queue_count` queues. Owners that
/// already have objects are served first.
fn select_rejected_owners(
    states: &[DesiredState],
    declarations: &[Declarations],
    snapshot: &VhostSnapshot,
    mut available_queue_count: usize,
) -> Vec<usize> {
    let mut indexes = Vec::from_iter(0..states.len());
    indexes.sort_by_cached_key(|index| states[*index].owner.list_owned_nodes(snapshot).is_empty());
    let mut rejected_indexes = Vec::new();
    for index in indexes {
        match available_queue_count.checked_sub(declarations[index].queues.len()) {
            Some(remaining_count) => available_queue_count = remaining_count,
            None => rejected_indexes.push(index),
        }
    }
    rejected_indexes
}

/// `owner_queue_count` is the number of new queues for `desired`, and `total_queue_count` is the
/// number for all owners in the plan.
fn build_limit_finding(
    desired: &DesiredState,
    owner_queue_count: usize,
    total_queue_count: usize,
    snapshot: &VhostSnapshot,
    limit_error: Option<&Finding>,
) -> Finding {
    let noun = if owner_queue_count == 1 {
        "queue"
    } else {
        "queues"
    };
    let requirement = format!(
        "{} needs {owner_queue_count} more {noun}",
        desired.owner.get_source_node()
    );
    if let Some(error) = limit_error {
        let finding = Finding::new(
            Reason::QueueLimit,
            format!("{requirement}, and {}", error.cause),
        );
        return Finding {
            remedy: error.remedy.clone(),
            ..finding
        };
    }
    let limit = snapshot.max_queues.unwrap_or_default();
    let required_limit = snapshot.queues.len() + total_queue_count;
    let excess_count = required_limit - limit;
    let cause = format!("{requirement}, which exceeds the vhost's max-queues limit of {limit}");
    let remedy = format!(
        "raise the limit to at least {required_limit}, or delete {excess_count} unused queues"
    );
    Finding::new(Reason::QueueLimit, cause).with_remedy(remedy)
}
