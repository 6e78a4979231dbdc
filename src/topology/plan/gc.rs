//! Garbage collection: finds the objects that can be deleted without losing a message.
//!
//! Quorum queues do not support `if-empty`, and their message counts lag by up to 7.5 s. So a queue
//! is deleted only after it has been unreachable and reported empty for the whole settle time.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use super::history::{EmptyStartTimes, PlanHistory};
use crate::{
    naming::GRACE_ROLE,
    rabbitmq::{
        model::{
            ALTERNATE_EXCHANGE, Arguments, Binding, DEAD_LETTER_EXCHANGE_ARGUMENT, TopologyNode,
            get_string_argument,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::state::{DesiredObject, DesiredState},
        routing::traversal::traverse_nodes,
    },
};

/// Every edge along which a message can leave one owner's objects, now or once the spec is applied.
pub(super) struct RouteGraph {
    /// Pairs of source and destination.
    edges: Vec<(TopologyNode, TopologyNode)>,
}

impl RouteGraph {
    /// Combines the edges from the objects in `desired` with those from `owned_nodes` on the
    /// broker.
    pub fn new(
        desired: &DesiredState,
        owned_nodes: &BTreeSet<TopologyNode>,
        snapshot: &VhostSnapshot,
    ) -> Self {
        let mut graph = Self { edges: Vec::new() };
        for object in &desired.objects {
            let bindings = match object {
                DesiredObject::Exchange(_, bindings) => bindings.as_slice(),
                DesiredObject::Queue(_) => &[],
            };
            graph.add_edges(&object.to_node(), object.get_arguments(), bindings);
        }
        for node in owned_nodes {
            let Some(arguments) = snapshot.get_arguments(node) else {
                continue;
            };
            let bindings = match node {
                TopologyNode::Exchange(name) => snapshot.get_bindings_from(name),
                TopologyNode::Queue(_) => &[],
            };
            graph.add_edges(node, arguments, bindings);
        }
        graph
    }

    /// Returns `start_nodes` and every node that is reachable from them.
    pub fn find_reachable_nodes(
        &self,
        start_nodes: impl IntoIterator<Item = TopologyNode>,
    ) -> BTreeSet<TopologyNode> {
        traverse_nodes(start_nodes, |node| self.list_successors(node))
            .into_iter()
            .collect()
    }

    fn add_edges(&mut self, source: &TopologyNode, arguments: &Arguments, bindings: &[Binding]) {
        for key in [ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE_ARGUMENT] {
            if let Some(exchange) = get_string_argument(arguments, key) {
                self.edges
                    .push((source.clone(), TopologyNode::Exchange(exchange.into())));
            }
        }
        self.edges.extend(
            bindings
                .iter()
                .map(|binding| (source.clone(), binding.destination.clone())),
        );
    }

    fn list_successors(&self, node: &TopologyNode) -> Vec<TopologyNode> {
        self.edges
            .iter()
            .filter(|(source, _)| source == node)
            .map(|(_, destination)| destination.clone())
            .collect()
    }

    /// Returns whether a message that leaves `node` can be routed back to it.
    fn is_on_cycle(&self, node: &TopologyNode) -> bool {
        self.find_reachable_nodes(self.list_successors(node))
            .contains(node)
    }
}

#[derive(Default)]
pub(super) struct GcPlan {
    /// Ordered from upstream to downstream.
    pub removable_nodes: Vec<TopologyNode>,
    pub empty_start_times: EmptyStartTimes,
}

/// An owned node that no new message can reach.
struct UnreachableNode<'a> {
    node: &'a TopologyNode,
    /// The node itself, and every node that is reachable from it.
    downstream_nodes: BTreeSet<TopologyNode>,
}

/// Returns which of `owned_nodes` can be deleted, given that new messages can enter only at
/// `ingress_nodes`.
pub(super) fn plan_garbage_collection(
    owned_nodes: &BTreeSet<TopologyNode>,
    ingress_nodes: &BTreeSet<TopologyNode>,
    graph: &RouteGraph,
    snapshot: &VhostSnapshot,
    history: PlanHistory,
) -> GcPlan {
    let reachable_nodes = graph.find_reachable_nodes(ingress_nodes.iter().cloned());
    let mut candidates: Vec<_> = owned_nodes
        .difference(&reachable_nodes)
        .map(|node| UnreachableNode {
            node,
            downstream_nodes: graph.find_reachable_nodes([node.clone()]),
        })
        .collect();
    // This puts each node before the nodes that are downstream of it.
    candidates.sort_by_key(|candidate| Reverse(candidate.downstream_nodes.len()));
    let has_been_empty_for =
        |empty_start_times: &EmptyStartTimes, node: &TopologyNode, duration: Duration| {
            empty_start_times
                .get(node)
                .is_some_and(|since| history.read_started_at - *since >= duration)
        };

    let mut plan = GcPlan::default();
    for &UnreachableNode { node, .. } in &candidates {
        let upstream_queues: Vec<_> = candidates
            .iter()
            .filter(|other| other.node != node && other.downstream_nodes.contains(node))
            .map(|other| other.node)
            .filter(|other| snapshot.can_store_messages(other))
            .collect();
        if snapshot.can_store_messages(node) {
            // An upstream queue that has been empty for longer than counts can lag has nothing left
            // to send, so this queue's interval can start before that queue is deleted.
            let is_upstream_empty = upstream_queues.iter().all(|queue| {
                has_been_empty_for(&plan.empty_start_times, queue, history.settle_time / 2)
            });
            if is_upstream_empty && snapshot.is_reported_empty(node) {
                let since = history
                    .empty_start_times
                    .get(node)
                    .copied()
                    .unwrap_or(history.read_ended_at);
                plan.empty_start_times.insert(node.clone(), since);
            }
            // Downstream exchanges route back to the grace queue until its bindings are removed.
            let is_bound_grace_queue = node.name().ends_with(GRACE_ROLE) && graph.is_on_cycle(node);
            if is_bound_grace_queue
                || !has_been_empty_for(&plan.empty_start_times, node, history.settle_time)
            {
                continue;
            }
        }
        if upstream_queues
            .iter()
            .all(|queue| plan.removable_nodes.contains(queue))
        {
            plan.removable_nodes.push(node.clone());
        }
    }
    plan
}
