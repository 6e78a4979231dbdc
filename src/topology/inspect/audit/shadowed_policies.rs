//! The audit check for policy keys that have no effect, because a policy with a higher priority
//! matches the same object.

use std::collections::BTreeMap;

use super::issue::AuditIssue;
use crate::{
    rabbitmq::{
        model::{Exchange, Queue, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::policy_match,
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PolicyOverlap<'a> {
    shadowed_policy: &'a str,
    effective_policy: &'a str,
    /// The keys that only `shadowed_policy` sets.
    ignored_keys: Vec<&'a str>,
}

/// Returns one issue for each pair of foreign policies (those that Dormouse did not create),
/// however many objects both match.
pub fn find_shadowed_policies(snapshot: &VhostSnapshot) -> Vec<AuditIssue> {
    let queues = snapshot.queues.values().map(Queue::to_node);
    let exchanges = snapshot.exchanges.values().map(Exchange::to_node);
    let mut nodes_by_overlap = BTreeMap::<_, Vec<TopologyNode>>::new();
    for node in queues
        .chain(exchanges)
        .filter(|node| snapshot.get_owner_marker(node).is_none())
    {
        let foreign_policies = policy_match::list_foreign_policies(snapshot);
        let mut matching_policies =
            policy_match::list_matching_policies(foreign_policies, &node, snapshot).flatten();
        let Some(effective) = matching_policies.next() else {
            continue;
        };
        for shadowed in matching_policies {
            let keys = shadowed.definition.keys().map(String::as_str);
            let ignored_keys: Vec<_> = keys
                .filter(|key| !effective.definition.contains_key(*key))
                .collect();
            if !ignored_keys.is_empty() {
                let overlap = PolicyOverlap {
                    shadowed_policy: &shadowed.name,
                    effective_policy: &effective.name,
                    ignored_keys,
                };
                nodes_by_overlap
                    .entry(overlap)
                    .or_default()
                    .push(node.clone());
            }
        }
    }
    nodes_by_overlap
        .iter()
        .map(|(overlap, nodes)| build_issue(overlap, nodes))
        .collect()
}

/// `nodes` must not be empty.
fn build_issue(overlap: &PolicyOverlap, nodes: &[TopologyNode]) -> AuditIssue {
    let PolicyOverlap {
        shadowed_policy,
        effective_policy,
        ignored_keys,
    } = overlap;
    let keys = ignored_keys.join(", ");
    let objects = match nodes.len() {
        1 => nodes[0].to_string(),
        count => format!("{} and {} more", nodes[0], count - 1),
    };
    let cause = format!(
        "policy {shadowed_policy} does not set {keys} on {objects}, because only one policy \
         applies and {effective_policy} wins"
    );
    AuditIssue::new(
        "ShadowedPolicy",
        cause,
        format!("copy those keys into {effective_policy}"),
    )
}
