//! The queues and exchanges of the application that a DeadLetterPolicy applies to.

use std::collections::BTreeSet;

use super::group;
use crate::{
    api::{
        dead_letter_policy::{DeadLetterPolicyDetail, DeadLetterPolicySpec},
        queue_selector::matches_queue,
    },
    naming::{DLQ_SUFFIX, OwnerId},
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::desired::state::ReconcileMode,
    util::glob::Glob,
};

/// A queue or exchange for which a DeadLetterPolicy has, or will have, objects on the broker.
#[derive(Clone, Debug)]
pub struct SourceNode {
    pub node: TopologyNode,
    /// False if an edit has removed it from the spec, so that only the status lists it.
    pub is_in_spec: bool,
    /// True if it is a queue that only a pattern selects, or has selected.
    pub is_matched: bool,
}

impl SourceNode {
    /// Returns the mode for this node's objects, given the mode of the whole resource.
    ///
    /// A node that an edit removed is drained whatever the deletion policy, because an edit must
    /// not destroy messages.
    pub fn select_mode(&self, resource_mode: ReconcileMode) -> ReconcileMode {
        match resource_mode {
            ReconcileMode::Active if !self.is_in_spec => ReconcileMode::Drain,
            mode => mode,
        }
    }
}

/// Returns the nodes in `spec`, followed by those that only `status_detail` lists.
pub fn list_source_nodes(
    spec: &DeadLetterPolicySpec,
    status_detail: Option<&DeadLetterPolicyDetail>,
) -> Vec<SourceNode> {
    let selector = spec.build_queue_selector();
    let mut seen_nodes = BTreeSet::from_iter(list_spec_nodes(spec));
    let in_spec = list_spec_nodes(spec).map(|node| SourceNode {
        node,
        is_in_spec: true,
        is_matched: false,
    });
    let status_nodes = status_detail.into_iter().flat_map(list_status_nodes);
    let others = status_nodes
        .filter(|node| seen_nodes.insert(node.clone()))
        .map(|node| {
            let is_matched =
                matches!(&node, TopologyNode::Queue(name) if selector.matches_pattern(name));
            SourceNode {
                node,
                is_in_spec: is_matched,
                is_matched,
            }
        });
    in_spec.chain(others).collect()
}

/// Like [`list_source_nodes`], but a queue that only a pattern selects is a source exactly if it
/// has a DLQ in `snapshot`. A worker declares that DLQ for the first message.
pub fn list_existing_sources(
    spec: &DeadLetterPolicySpec,
    status_detail: &DeadLetterPolicyDetail,
    snapshot: &VhostSnapshot,
) -> Vec<SourceNode> {
    let selector = spec.build_queue_selector();
    let mut sources = list_source_nodes(spec, Some(status_detail));
    sources.retain(|source| !source.is_matched);
    let mut names = BTreeSet::new();
    for dlq_name in snapshot
        .queues
        .keys()
        .filter(|_| !selector.patterns.is_empty())
    {
        let name = dlq_name
            .strip_suffix(DLQ_SUFFIX)
            .filter(|name| selector.matches_pattern(name));
        let has_marker = |name: &&str| {
            let marker = snapshot.get_owner_marker(&TopologyNode::Queue(dlq_name.clone()));
            marker == Some(&OwnerId::for_retries(name).to_marker())
        };
        names.extend(name.filter(has_marker).map(str::to_owned));
    }
    if let Some(group_name) = &status_detail.retry_exchange {
        names.extend(group::list_bound_dlq_sources(
            &OwnerId::for_retry_group(group_name),
            snapshot,
        ));
    }
    let listed_nodes = BTreeSet::from_iter(sources.iter().map(|source| source.node.clone()));
    let nodes = names
        .into_iter()
        .map(TopologyNode::Queue)
        .filter(|node| !listed_nodes.contains(node));
    sources.extend(nodes.map(|node| SourceNode {
        is_in_spec: selector.matches_pattern(node.name()),
        is_matched: true,
        node,
    }));
    sources
}

/// Returns the nodes that `spec` lists, and the queues in `snapshot` that its patterns match.
pub fn list_covered_nodes(
    spec: &DeadLetterPolicySpec,
    snapshot: &VhostSnapshot,
) -> Vec<TopologyNode> {
    let selector = spec.build_queue_selector();
    let matched_names = snapshot
        .queues
        .keys()
        .filter(|name| selector.matches_pattern(name) && !selector.names.contains(*name));
    list_spec_nodes(spec)
        .chain(matched_names.cloned().map(TopologyNode::Queue))
        .collect()
}

/// True if `spec` lists `node`, or has a pattern that matches it.
pub fn selects_node(spec: &DeadLetterPolicySpec, node: &TopologyNode) -> bool {
    match node {
        TopologyNode::Queue(name) => {
            let mut patterns = spec.queue_patterns.iter();
            spec.queues.iter().any(|queue| queue.0 == *name)
                || patterns.any(|pattern| matches_queue(&Glob(pattern.0.clone()), name))
        }
        TopologyNode::Exchange(name) => spec
            .capture_unroutable
            .iter()
            .any(|exchange| exchange.0 == *name),
    }
}

/// Returns the nodes in `spec.queues` and `spec.captureUnroutable`.
pub fn list_spec_nodes(spec: &DeadLetterPolicySpec) -> impl Iterator<Item = TopologyNode> {
    let queues = spec
        .queues
        .iter()
        .map(|name| TopologyNode::Queue(name.0.clone()));
    let exchanges = spec
        .capture_unroutable
        .iter()
        .map(|name| TopologyNode::Exchange(name.0.clone()));
    queues.chain(exchanges)
}

/// Returns the nodes in `status.queues` and `status.exchanges`.
pub fn list_status_nodes(
    status_detail: &DeadLetterPolicyDetail,
) -> impl Iterator<Item = TopologyNode> {
    let queues = status_detail
        .queues
        .iter()
        .map(|queue| TopologyNode::Queue(queue.name.clone()));
    let exchanges = status_detail
        .exchanges
        .iter()
        .map(|exchange| TopologyNode::Exchange(exchange.name.clone()));
    queues.chain(exchanges)
}
