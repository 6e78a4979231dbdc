//! Depth-first traversal of queues and exchanges, and the edges between them on the broker.

use std::collections::BTreeSet;

use crate::{
    rabbitmq::{
        model::{ALTERNATE_EXCHANGE, Binding, TopologyNode, get_string_argument},
        snapshot::VhostSnapshot,
    },
    topology::{constants::policy_key, settings},
};

/// Returns `start_nodes` and every node that is reachable from them, each once, in depth-first
/// order. Of a node's successors, the last is visited first.
pub fn traverse_nodes(
    start_nodes: impl IntoIterator<Item = TopologyNode>,
    mut list_successors: impl FnMut(&TopologyNode) -> Vec<TopologyNode>,
) -> Vec<TopologyNode> {
    let add_label = |node| (node, ());
    traverse_labeled_nodes(start_nodes.into_iter().map(add_label), |node, ()| {
        list_successors(node).into_iter().map(add_label).collect()
    })
}

/// Like [`traverse_nodes`], but each edge has a label. `list_successors` receives the label of the
/// edge by which the node is first visited.
pub fn traverse_labeled_nodes<L>(
    start_nodes: impl IntoIterator<Item = (TopologyNode, L)>,
    mut list_successors: impl FnMut(&TopologyNode, L) -> Vec<(TopologyNode, L)>,
) -> Vec<TopologyNode> {
    let mut stack = Vec::from_iter(start_nodes);
    let mut visited = BTreeSet::new();
    let mut visit_order = Vec::new();
    while let Some((node, label)) = stack.pop() {
        if visited.insert(node.clone()) {
            stack.extend(list_successors(&node, label));
            visit_order.push(node);
        }
    }
    visit_order
}

/// Returns the destinations of the bindings from `exchange` that `is_match` accepts. If there are
/// none, returns its alternate exchange.
pub fn list_next_nodes(
    snapshot: &VhostSnapshot,
    exchange: &str,
    is_match: impl Fn(&Binding) -> bool,
) -> Vec<TopologyNode> {
    let bindings = snapshot
        .get_bindings_from(exchange)
        .iter()
        .filter(|binding| is_match(binding));
    let mut next_nodes: Vec<_> = bindings
        .map(|binding| binding.destination.clone())
        .collect();
    if next_nodes.is_empty() {
        next_nodes.extend(find_alternate_exchange(snapshot, exchange));
    }
    next_nodes
}

/// Returns the effective alternate exchange of `exchange`.
pub fn find_alternate_exchange(snapshot: &VhostSnapshot, exchange: &str) -> Option<TopologyNode> {
    find_exchange_setting(
        snapshot,
        &TopologyNode::Exchange(exchange.into()),
        ALTERNATE_EXCHANGE,
    )
}

/// Returns the effective dead-letter exchange of `queue`.
pub fn find_dead_letter_exchange(
    snapshot: &VhostSnapshot,
    queue: &TopologyNode,
) -> Option<TopologyNode> {
    find_exchange_setting(snapshot, queue, policy_key::DEAD_LETTER_EXCHANGE)
}

fn find_exchange_setting(
    snapshot: &VhostSnapshot,
    node: &TopologyNode,
    key: &str,
) -> Option<TopologyNode> {
    let settings = settings::get_effective_settings(snapshot, node);
    get_string_argument(&settings, key).map(|name| TopologyNode::Exchange(name.into()))
}
