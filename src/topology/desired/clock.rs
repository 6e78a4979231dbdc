//! The clock queue, which all schedulers in a vhost share. It exists while an inbox does.

use super::{shared_policies, state::DesiredObject};
use crate::{
    naming::CLOCK_NAME,
    rabbitmq::{
        model::{
            Binding, DEAD_LETTER_EXCHANGE_ARGUMENT, Exchange, OWNER_ARGUMENT, Queue, TopologyNode,
            build_arguments,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::constants::{argument, exchange_type},
};

const OWNER_MARKER: &str = "Clock";
/// The TTL that discards a probe which a stopped scheduler left in the queue.
const PROBE_TTL_MS: u64 = 5000;

/// Returns the queue, and then the exchange through which it dead-letters to itself.
pub(in crate::topology) fn build_clock_objects() -> [DesiredObject; 2] {
    let owner_arguments = build_arguments([(OWNER_ARGUMENT, OWNER_MARKER.into())]);
    let mut queue = Queue::new_quorum(CLOCK_NAME, owner_arguments.clone());
    queue.arguments.extend(build_arguments([
        (DEAD_LETTER_EXCHANGE_ARGUMENT, CLOCK_NAME.into()),
        (argument::MESSAGE_TTL, PROBE_TTL_MS.into()),
    ]));
    let exchange = Exchange::new(CLOCK_NAME, exchange_type::FANOUT, owner_arguments);
    let binding = Binding::new_match_all(CLOCK_NAME, queue.to_node());
    [
        DesiredObject::Queue(queue),
        DesiredObject::Exchange(exchange, vec![binding]),
    ]
}

/// Returns the deletions of the clock's objects if no inbox remains once `changes` and `removals`
/// are applied.
pub(in crate::topology) fn plan_clock_removal(
    snapshot: &VhostSnapshot,
    changes: &[Operation],
    removals: &[Operation],
) -> Vec<Operation> {
    let is_remaining_inbox = |queue: &Queue| {
        shared_policies::is_inbox_name(&queue.name)
            && !removals.contains(&Operation::DeleteNode(queue.to_node()))
    };
    if shared_policies::list_owned_queues(snapshot, changes).any(is_remaining_inbox) {
        return Vec::new();
    }
    [TopologyNode::Exchange, TopologyNode::Queue]
        .map(|build_node| build_node(CLOCK_NAME.into()))
        .into_iter()
        .filter(|node| snapshot.get_owner_marker(node) == Some(OWNER_MARKER))
        .map(Operation::DeleteNode)
        .collect()
}
