//! Detects faults in a queue's statistics. Statistics lag, so most faults are reported only if they
//! persist.

use super::history::{FaultStartTimes, PlanHistory, QueueFault};
use crate::{
    diagnostic::{Finding, Reason},
    naming::{NAME_PREFIX, OwnerId, REDELIVERY_POLICY_ROLE, RETRY_ROLE_PREFIX, TTL_ROLE_PREFIX},
    rabbitmq::{
        capabilities::Capability,
        model::{Policy, Queue, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::{queues, state::DesiredState},
        policy_match::{self, PolicyScope},
        settings,
    },
    util::version::Version,
};

/// Below this many redeliveries per second, a nack loop is indistinguishable from one message that
/// is using up its delivery limit.
const MIN_NACK_LOOP_RATE: f64 = 5.0;

#[derive(Default)]
pub struct QueueFaultReport {
    /// At most one for each reason.
    pub findings: Vec<Finding>,
    pub start_times: FaultStartTimes,
}

impl QueueFaultReport {
    /// Records `fault` on `queue`, and adds `finding` once it has lasted for twice the settle time.
    fn record_fault(
        &mut self,
        queue: &TopologyNode,
        fault: QueueFault,
        finding: Finding,
        history: PlanHistory,
    ) {
        let key = (queue.clone(), fault);
        let start_time = history
            .timers
            .fault_start_times
            .get(&key)
            .copied()
            .unwrap_or(history.read_ended_at);
        self.start_times.insert(key, start_time);
        if history.read_started_at - start_time >= history.settle_time * 2 {
            self.add_finding(finding);
        }
    }

    fn add_finding(&mut self, finding: Finding) {
        if self
            .findings
            .iter()
            .all(|other| other.reason != finding.reason)
        {
            self.findings.push(finding);
        }
    }
}

/// Checks the queues of an owner that is active and not blocked, including its source queue.
/// `shared_policies` are the vhost's override and inbox policies.
pub fn detect_queue_faults(
    desired: &DesiredState,
    shared_policies: &[Policy],
    snapshot: &VhostSnapshot,
    history: PlanHistory,
) -> QueueFaultReport {
    let mut report = QueueFaultReport::default();
    let owner = &desired.owner;
    let overlay = desired.get_source_queue_overlay();
    let source_queue = overlay.is_some().then(|| owner.get_source_node());
    let own_policies = overlay
        .into_iter()
        .chain(desired.iter_required_policies())
        .chain(shared_policies);
    let nodes = owner
        .list_owned_nodes(snapshot)
        .into_iter()
        .chain(source_queue.clone());
    for node in nodes.filter(|node| matches!(node, TopologyNode::Queue(_))) {
        let Some(queue) = snapshot.queues.get(node.name()) else {
            continue;
        };
        // A policy that is missing or altered is drift, which the plan repairs or reports.
        if let Ok(Some(expected_policy)) =
            policy_match::find_effective_policy(own_policies.clone(), &node, snapshot)
            && policy_match::is_policy_stored(expected_policy, snapshot)
        {
            if let Some(key) = find_unsupported_key(expected_policy, &node, snapshot) {
                report.add_finding(build_ignored_policy_finding(expected_policy, &node, key));
            } else if reports_other_policy(queue, expected_policy, owner) {
                let finding = build_wrong_policy_finding(expected_policy, queue);
                report.record_fault(&node, QueueFault::WrongPolicy, finding, history);
            }
        }
        if has_mixed_priorities(queue, owner, snapshot.version) {
            report.add_finding(build_mixed_priorities_finding(&node));
        }
        if source_queue.as_ref() == Some(&node) && has_nack_loop(queue, snapshot) {
            report.record_fault(
                &node,
                QueueFault::NackLoop,
                build_nack_loop_finding(&node),
                history,
            );
        }
    }
    report
}

/// Returns a key in the broker's copy of `policy` that makes `queue` ignore the whole policy.
fn find_unsupported_key(
    policy: &Policy,
    queue: &TopologyNode,
    snapshot: &VhostSnapshot,
) -> Option<&'static str> {
    let stored_policy = snapshot.policies.get(&policy.name)?;
    let unsupported_keys = PolicyScope::for_node(snapshot, queue).unsupported_keys;
    unsupported_keys
        .into_iter()
        .find(|key| stored_policy.definition.contains_key(*key))
}

/// Returns whether `queue` has statistics, and they name neither `expected_policy` nor its
/// temporary copy for a redelivery.
fn reports_other_policy(queue: &Queue, expected_policy: &Policy, owner: &OwnerId) -> bool {
    let has_statistics = queue.get_message_count().is_some();
    let reported_name = queue.statistics.policy.as_ref();
    has_statistics
        && reported_name != Some(&expected_policy.name)
        && reported_name != Some(&owner.get_kind_scoped_name(REDELIVERY_POLICY_ROLE))
}

/// On RabbitMQ 4.0 to 4.2, a pending message with a high priority keeps due messages with a normal
/// priority from expiring.
fn has_mixed_priorities(queue: &Queue, owner: &OwnerId, version: Version) -> bool {
    let statistics = &queue.statistics;
    let has_both_priorities =
        statistics.messages_ready_high > Some(0) && statistics.messages_ready_normal > Some(0);
    !Capability::ExpiresMessagesOfAnyPriority.is_present_in(version)
        && has_both_priorities
        && queues::get_declared_ttl_ms(queue) > Some(0)
        && [TTL_ROLE_PREFIX, RETRY_ROLE_PREFIX]
            .iter()
            .any(|role| queue.name.starts_with(&owner.get_object_name(role)))
}

/// From RabbitMQ 4.3, `basic.nack` with requeue does not count towards the delivery limit. Returns
/// whether `queue` has more redeliveries for each first delivery than its limit would allow.
fn has_nack_loop(queue: &Queue, snapshot: &VhostSnapshot) -> bool {
    let Some(rates) = queue.statistics.message_stats.as_ref() else {
        return false;
    };
    let redelivery_rate = rates.redeliver_details.rate;
    if !Capability::NackBypassesDeliveryLimit.is_present_in(snapshot.version)
        || redelivery_rate < MIN_NACK_LOOP_RATE
    {
        return false;
    }
    let first_delivery_rate = (rates.deliver_details.rate - redelivery_rate).max(0.0);
    // The factor 2 is a margin for sampling error.
    settings::get_delivery_limit(snapshot, queue)
        .is_some_and(|limit| redelivery_rate > 2.0 * limit as f64 * first_delivery_rate)
}

fn build_ignored_policy_finding(
    policy: &Policy,
    queue: &TopologyNode,
    unsupported_key: &str,
) -> Finding {
    let name = &policy.name;
    let cause = format!(
        "{queue} ignores policy {name}, because {unsupported_key} was added to that policy and the \
         queue's type does not support it"
    );
    let remedy = format!(
        "delete policy {name} so that it is written again, and if the key returns, ask the \
         broker's provider to stop adding it to policies that start with {NAME_PREFIX}"
    );
    let finding = Finding::new(Reason::PolicyNotInForce, cause).with_remedy(remedy);
    finding.with_drift(
        queue,
        format!("under policy {name}"),
        "ignoring that policy",
    )
}

fn build_wrong_policy_finding(expected_policy: &Policy, queue: &Queue) -> Finding {
    let Policy { name, priority, .. } = expected_policy;
    let node = queue.to_node();
    let found = match queue.statistics.policy.as_deref() {
        None | Some("") => "under no policy".to_owned(),
        Some(other_name) => format!("under policy {other_name}"),
    };
    let remedy = format!(
        "remove any policy that matches the queue with a priority of {priority} or more, or else \
         delete policy {name} so that it is written again"
    );
    Finding::new(
        Reason::PolicyNotInForce,
        format!("{node} is {found} instead of {name}"),
    )
    .with_remedy(remedy)
    .with_drift(node, format!("under policy {name}"), found)
}

fn build_mixed_priorities_finding(queue: &TopologyNode) -> Finding {
    let cause = format!(
        "{queue} holds messages with a priority above 4, and on RabbitMQ 4.0 to 4.2 they make its \
         other messages late without limit"
    );
    let remedy = "write strategy: Ladder, or publish with one priority";
    Finding::new(Reason::MixedPriorities, cause).with_remedy(remedy)
}

fn build_nack_loop_finding(queue: &TopologyNode) -> Finding {
    let cause = format!(
        "{queue} redelivers messages more often than its delivery limit allows, because from \
         RabbitMQ 4.3 basic.nack with requeue does not count towards the limit"
    );
    Finding::new(Reason::NackLoop, cause)
        .with_remedy("make its consumers use basic.reject, or nack without requeue")
}
