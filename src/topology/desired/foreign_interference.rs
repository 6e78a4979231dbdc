//! Finds foreign operator policies, consumers and bindings that weaken an owner's guarantees.
//! Dormouse reports these, and does not remove them.

use std::collections::BTreeSet;

use super::{
    operator_policies::{self, CheckedQueue},
    state::DesiredObject,
};
use crate::{
    diagnostic::{Finding, Reason},
    naming::{NAME_PREFIX, OwnerId},
    rabbitmq::{
        model::{Binding, Queue, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::constants::argument,
};

/// Checks `objects` and every existing object of `owner`, including those from before an edit.
///
/// If `objects` is empty, the spec is unknown, and every existing queue is treated as part of it.
pub fn check_queue_risks(
    owner: &OwnerId,
    objects: &[DesiredObject],
    snapshot: &VhostSnapshot,
) -> Vec<Finding> {
    let owned_nodes = owner.list_owned_nodes(snapshot);
    let mut findings = check_operator_policies(owner, objects, &owned_nodes, snapshot);

    let all_nodes: BTreeSet<_> = owned_nodes
        .iter()
        .cloned()
        .chain(objects.iter().map(DesiredObject::to_node))
        .collect();
    findings.extend(list_existing_queues(&all_nodes, snapshot).filter_map(check_foreign_consumer));

    // Applications may bind to the entry exchange and the DLQ, whose names have no prefix.
    let internal_nodes = owned_nodes
        .iter()
        .filter(|node| node.name().starts_with(NAME_PREFIX));
    let foreign_bindings =
        internal_nodes.filter_map(|node| snapshot.get_index().foreign_bindings.get(node));
    findings.extend(
        foreign_bindings
            .flatten()
            .map(build_foreign_binding_finding),
    );
    findings
}

fn list_existing_queues<'a>(
    nodes: &BTreeSet<TopologyNode>,
    snapshot: &'a VhostSnapshot,
) -> impl Iterator<Item = &'a Queue> {
    nodes
        .iter()
        .filter(|node| matches!(node, TopologyNode::Queue(_)))
        .filter_map(|node| snapshot.queues.get(node.name()))
}

fn check_operator_policies(
    owner: &OwnerId,
    objects: &[DesiredObject],
    owned_nodes: &BTreeSet<TopologyNode>,
    snapshot: &VhostSnapshot,
) -> Vec<Finding> {
    if snapshot.operator_policies.is_empty() {
        return Vec::new();
    }
    let mut checked_queues = Vec::new();
    for object in objects {
        if let DesiredObject::Queue(queue) = object {
            checked_queues.push(CheckedQueue {
                queue,
                is_in_spec: true,
            });
        }
    }
    for queue in list_existing_queues(owned_nodes, snapshot) {
        if checked_queues
            .iter()
            .all(|checked| checked.queue.name != queue.name)
        {
            checked_queues.push(CheckedQueue {
                queue,
                is_in_spec: objects.is_empty(),
            });
        }
    }
    operator_policies::find_risks(owner, &checked_queues, snapshot)
}

fn check_foreign_consumer(queue: &Queue) -> Option<Finding> {
    let is_ttl_queue = queue.arguments.contains_key(argument::MESSAGE_TTL);
    let has_consumer = queue.statistics.consumers > Some(0);
    (is_ttl_queue && has_consumer).then(|| {
        let node = queue.to_node();
        Finding::new(
            Reason::ForeignConsumer,
            format!("{node} has a consumer, which takes messages before they are due"),
        )
        .with_remedy("stop it")
        .with_drift(node, "no consumer", "consumed from")
    })
}

fn build_foreign_binding_finding(binding: &Binding) -> Finding {
    let cause = format!(
        "the {binding} routes messages to an internal object, and is kept because they may have no \
         other route"
    );
    Finding::new(Reason::ForeignBinding, cause)
        .with_remedy("remove it")
        .with_drift(binding, "absent", "present")
}
