//! Detects queues whose dead letters are not being confirmed, and makes them redeliver.
//!
//! The broker redelivers a dead letter that had no route only after 3 minutes, or when the queue's
//! policy changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::history::{PlanHistory, StallTimer, StallTimers};
use crate::{
    diagnostic::{Finding, Reason},
    naming::REDELIVERY_POLICY_ROLE,
    rabbitmq::{
        model::{DEAD_LETTER_EXCHANGE_ARGUMENT, Policy, TopologyNode, get_string_argument},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECT_PUBLISH, exchange_type, policy_key},
        desired::{policies, state::DesiredState},
        policy_match,
        routing::traversal::{find_dead_letter_exchange, list_next_nodes, traverse_nodes},
        settings,
        strategy::stores::recovery,
    },
};

/// The `found` value in the drift entry of a stalled queue.
const STALLED_DRIFT_VALUE: &str = "jammed";

/// The number of unconfirmed dead letters at which a queue stops sending further ones.
const MAX_UNCONFIRMED_DEAD_LETTERS: i64 = 32;

#[derive(Default)]
pub(super) struct StallReport {
    pub timers: StallTimers,
    /// True if a queue is at [`MAX_UNCONFIRMED_DEAD_LETTERS`], and its stall threshold has not
    /// passed.
    pub is_stall_suspected: bool,
    pub finding: Option<Finding>,
    pub redelivery_operations: Vec<Operation>,
}

/// Why the dead letters of a queue cannot be confirmed.
enum StallCause {
    NoRoute,
    QueueDown(TopologyNode),
    QueueFull(TopologyNode),
}

/// Checks each queue of `desired` that dead-letters at least once.
///
/// `is_repairing` is true if the plan restores a route of this owner. Any of its queues may be
/// waiting for that route, so all of them are made to redeliver. `shared_policies` are the vhost's
/// override and inbox policies.
pub(super) fn detect_stalls(
    desired: &DesiredState,
    is_repairing: bool,
    shared_policies: &[Policy],
    snapshot: &VhostSnapshot,
    history: PlanHistory,
) -> StallReport {
    let PlanHistory {
        read_started_at: now,
        settle_time,
        ..
    } = history;
    let mut report = StallReport::default();
    let mut redelivering_queues = Vec::new();
    for queue in list_dead_lettering_queues(desired, snapshot) {
        let dead_letter_count = snapshot.queues[queue.name()]
            .statistics
            .messages_dlx
            .unwrap_or(0);
        let mut timer = match history.timers.stall_timers.get(&queue) {
            Some(timer) if timer.dead_letter_count <= dead_letter_count => StallTimer {
                dead_letter_count,
                ..*timer
            },
            _ => StallTimer {
                dead_letter_count,
                started_at: now,
                last_redelivery_at: now,
            },
        };
        let is_at_unconfirmed_limit = dead_letter_count >= MAX_UNCONFIRMED_DEAD_LETTERS;

        // The backoff doubles each time, because redelivery has no effect on a full destination.
        let min_backoff = if is_at_unconfirmed_limit {
            settle_time / 2
        } else {
            settle_time * 2
        };
        let backoff = min_backoff.max(timer.last_redelivery_at - timer.started_at);
        if is_repairing || now - timer.last_redelivery_at >= backoff {
            timer.last_redelivery_at = now;
            redelivering_queues.push(queue.clone());
        }

        let stall_threshold = if is_at_unconfirmed_limit {
            settle_time / 2
        } else {
            settle_time * 8
        };
        let is_past_threshold = now - timer.started_at >= stall_threshold;
        report.is_stall_suspected |= is_at_unconfirmed_limit && !is_past_threshold;
        // If `find_stall_cause` returns a cause, report the stall without waiting for the
        // threshold.
        let cause = if dead_letter_count > 0 {
            find_stall_cause(&queue, is_at_unconfirmed_limit, snapshot)
        } else {
            None
        };
        if cause.is_some() || is_past_threshold {
            report.finding = Some(build_stall_finding(&queue, cause));
        }
        if dead_letter_count > 0 {
            report.timers.insert(queue, timer);
        }
    }
    report.redelivery_operations =
        plan_redelivery(desired, &redelivering_queues, shared_policies, snapshot);
    report
}

/// Returns the queues that keep a dead letter until it is confirmed: the owner's, and its source
/// queue.
fn list_dead_lettering_queues(
    desired: &DesiredState,
    snapshot: &VhostSnapshot,
) -> Vec<TopologyNode> {
    let protected_collectors = recovery::list_protected_collectors(&desired.owner, snapshot);
    let has_dead_letter_exchange = |node: &TopologyNode| {
        snapshot
            .get_arguments(node)
            .is_some_and(|arguments| arguments.contains_key(DEAD_LETTER_EXCHANGE_ARGUMENT))
            || protected_collectors.contains(node)
    };
    let mut queues: Vec<_> = desired
        .owner
        .list_owned_nodes(snapshot)
        .into_iter()
        .filter(has_dead_letter_exchange)
        .collect();
    if let Some(policy) = &desired.source_queue_policy
        && snapshot.policies.contains_key(&policy.name)
        && settings::is_quorum_queue(snapshot, &policy.queue)
    {
        queues.push(policy.queue.clone());
    }
    queues
}

/// Follows the route of the dead letters of `queue`, and returns what blocks it.
///
/// Bindings that depend on a message's routing key or headers are followed only if
/// `is_at_unconfirmed_limit`, which means that `queue` has reached
/// [`MAX_UNCONFIRMED_DEAD_LETTERS`]. Fewer dead letters may be in transit to other queues.
fn find_stall_cause(
    queue: &TopologyNode,
    is_at_unconfirmed_limit: bool,
    snapshot: &VhostSnapshot,
) -> Option<StallCause> {
    let has_conditional_bindings = |name: &str| {
        let is_fanout = snapshot
            .exchanges
            .get(name)
            .is_some_and(|exchange| exchange.kind == exchange_type::FANOUT);
        !is_fanout && !snapshot.get_bindings_from(name).is_empty()
    };
    let route = traverse_nodes(
        [find_dead_letter_exchange(snapshot, queue)?],
        |node| match node {
            TopologyNode::Exchange(name)
                if is_at_unconfirmed_limit || !has_conditional_bindings(name) =>
            {
                list_next_nodes(snapshot, name, |_| true)
            }
            _ => Vec::new(),
        },
    );
    let may_have_route = route.iter().any(|node| match node {
        TopologyNode::Exchange(name) => has_conditional_bindings(name),
        TopologyNode::Queue(_) => true,
    });
    if !may_have_route {
        return Some(StallCause::NoRoute);
    }
    route
        .iter()
        .find_map(|node| check_destination_queue(node, snapshot))
}

/// Returns a cause if `node` is a queue that accepts no messages.
fn check_destination_queue(node: &TopologyNode, snapshot: &VhostSnapshot) -> Option<StallCause> {
    let TopologyNode::Queue(name) = node else {
        return None;
    };
    let statistics = &snapshot.queues.get(name)?.statistics;
    if matches!(
        statistics.state.as_deref(),
        Some("down" | "minority" | "crashed" | "stopped")
    ) {
        return Some(StallCause::QueueDown(node.clone()));
    }
    let settings = settings::get_effective_settings(snapshot, node);
    let reaches_limit = |key, usage: Option<i64>| {
        settings
            .get(key)
            .and_then(Value::as_i64)
            .is_some_and(|limit| usage >= Some(limit))
    };
    let is_full = reaches_limit(policy_key::MAX_LENGTH, statistics.messages)
        || reaches_limit(policy_key::MAX_LENGTH_BYTES, statistics.message_bytes);
    // The prefix also matches `reject-publish-dlx`.
    let rejects_publish = get_string_argument(&settings, policy_key::OVERFLOW)
        .is_some_and(|mode| mode.starts_with(REJECT_PUBLISH));
    (is_full && rejects_publish).then(|| StallCause::QueueFull(node.clone()))
}

fn build_stall_finding(queue: &TopologyNode, cause: Option<StallCause>) -> Finding {
    let (explanation, remedy) = match cause {
        Some(StallCause::NoRoute) => (
            ", because they have no route".into(),
            "restore the missing exchange or binding",
        ),
        Some(StallCause::QueueDown(node)) => {
            (format!(", because {node} is down"), "bring its nodes back")
        }
        Some(StallCause::QueueFull(node)) => (
            format!(", because {node} is full"),
            "consume from it, or raise its limit",
        ),
        None => (
            String::new(),
            "check whether the queue that they go to is full or down",
        ),
    };
    Finding::new(
        Reason::TargetNotAccepting,
        format!("due messages are backing up in {queue}{explanation}"),
    )
    .with_remedy(remedy)
    .with_drift(queue, "flowing", STALLED_DRIFT_VALUE)
}

/// Returns the operations that put `queues` under a temporary copy of their policy, and then delete
/// that copy. Editing a shared policy instead would affect the whole vhost.
///
/// A copy that an interrupted plan left is deleted even if `queues` is empty.
fn plan_redelivery(
    desired: &DesiredState,
    queues: &[TopologyNode],
    shared_policies: &[Policy],
    snapshot: &VhostSnapshot,
) -> Vec<Operation> {
    let stored_overlay = desired
        .source_queue_policy
        .as_ref()
        .and_then(|policy| snapshot.policies.get(&policy.name));
    let overlay = desired.get_source_queue_overlay().or(stored_overlay);
    let own_policies = overlay
        .into_iter()
        .chain(desired.iter_required_policies())
        .chain(shared_policies);
    let mut queues_by_policy: BTreeMap<&str, (&Policy, Vec<&str>)> = BTreeMap::new();
    for queue in queues {
        if let Ok(Some(policy)) =
            policy_match::find_effective_policy(own_policies.clone(), queue, snapshot)
        {
            let (_, queue_names) = queues_by_policy
                .entry(&policy.name)
                .or_insert((policy, Vec::new()));
            queue_names.push(queue.name());
        }
    }

    let copy_name = desired.owner.get_kind_scoped_name(REDELIVERY_POLICY_ROLE);
    let mut operations: Vec<_> = queues_by_policy
        .values()
        .flat_map(|(policy, queue_names)| {
            policies::build_policy_copies(policy, &copy_name, queue_names)
        })
        .map(Operation::PutPolicy)
        .collect();
    if !operations.is_empty() || snapshot.policies.contains_key(&copy_name) {
        operations.push(Operation::DeletePolicy(copy_name));
    }
    operations
}
