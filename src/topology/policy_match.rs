//! Determines which policy applies to a queue or exchange.
//!
//! RabbitMQ applies at most one policy and one operator policy to each object: the one with the
//! highest priority among those that match.

use std::cmp::Reverse;

use serde_json::Value;

use super::constants::{APPLY_TO_QUORUM_QUEUES, policy_key, queue_type};
use crate::{
    diagnostic::{Finding, Reason},
    naming::NAME_PREFIX,
    rabbitmq::{
        capabilities::Capability,
        model::{Arguments, Policy, TopologyNode},
        snapshot::VhostSnapshot,
    },
    util::version::Version,
};

/// The policy keys that only streams or JMS queues support.
const STREAM_ONLY_KEYS: &[&str] = &[
    "max-age",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
    "selector-fields",
    "selector-field-max-bytes",
];
const CLASSIC_ONLY_KEYS: &[&str] = &[
    "max-priority",
    "queue-mode",
    policy_key::QUEUE_MASTER_LOCATOR,
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
];
const QUORUM_ONLY_KEYS: &[&str] = &[
    policy_key::DELIVERY_LIMIT,
    policy_key::DEAD_LETTER_STRATEGY,
    "max-in-memory-length",
    "max-in-memory-bytes",
    "target-group-size",
];

/// Whether a policy applies to an object, apart from its pattern.
pub struct PolicyScope {
    /// The `apply-to` values that include the object.
    apply_to_values: &'static [&'static str],
    /// The object ignores a whole policy that has one of these keys.
    pub unsupported_keys: Vec<&'static str>,
}

impl PolicyScope {
    /// A queue that is not in `snapshot` is treated as a quorum queue.
    pub fn for_node(snapshot: &VhostSnapshot, node: &TopologyNode) -> Self {
        let TopologyNode::Queue(name) = node else {
            return Self {
                apply_to_values: &["all", "exchanges"],
                unsupported_keys: Vec::new(),
            };
        };
        let queue = snapshot.queues.get(name);
        let is_quorum = queue.is_none_or(|queue| queue.kind != queue_type::CLASSIC);
        Self::for_queue_type(is_quorum, snapshot.version)
    }

    /// Returns the scope for a quorum queue, or else for a classic queue.
    pub fn for_queue_type(is_quorum: bool, version: Version) -> Self {
        if !is_quorum {
            let mut unsupported_keys = [STREAM_ONLY_KEYS, QUORUM_ONLY_KEYS].concat();
            if !Capability::ClassicQueueLeaderLocator.is_present_in(version) {
                unsupported_keys.push("queue-leader-locator");
            }
            return Self {
                apply_to_values: &["all", "queues", "classic_queues"],
                unsupported_keys,
            };
        }
        Self {
            apply_to_values: &["all", "queues", APPLY_TO_QUORUM_QUEUES],
            unsupported_keys: [STREAM_ONLY_KEYS, CLASSIC_ONLY_KEYS].concat(),
        }
    }

    pub fn accepts_policy(&self, policy: &Policy) -> bool {
        self.apply_to_values.contains(&policy.apply_to.as_str())
            && !self
                .unsupported_keys
                .iter()
                .any(|key| policy.definition.contains_key(*key))
    }
}

/// Returns the policies that Dormouse did not create.
pub fn list_foreign_policies(snapshot: &VhostSnapshot) -> impl Iterator<Item = &Policy> {
    snapshot
        .policies
        .values()
        .filter(|policy| !policy.name.starts_with(NAME_PREFIX))
}

/// Returns a foreign policy that can take precedence over `own_policy` where both match.
pub fn find_outranking_policy<'a>(
    own_policy: &Policy,
    snapshot: &'a VhostSnapshot,
) -> Option<&'a Policy> {
    list_foreign_policies(snapshot).find(|policy| policy.priority >= own_policy.priority)
}

/// Returns those of `policies` that match `node`, highest priority first. A policy whose pattern
/// cannot be evaluated is returned as `Err`.
pub fn list_matching_policies<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    node: &TopologyNode,
    snapshot: &VhostSnapshot,
) -> impl Iterator<Item = Result<&'a Policy, &'a Policy>> {
    let scope = PolicyScope::for_node(snapshot, node);
    let mut candidates: Vec<_> = policies
        .filter(|policy| scope.accepts_policy(policy))
        .collect();
    candidates.sort_by_key(|policy| Reverse(policy.priority));
    candidates.into_iter().filter_map(|policy| {
        match snapshot
            .pattern_cache
            .is_match(&policy.pattern, node.name())
        {
            Some(true) => Some(Ok(policy)),
            Some(false) => None,
            None => Some(Err(policy)),
        }
    })
}

/// Returns the one of `policies` that applies to `node`. Returns `Err` with a policy that might
/// apply, if its pattern cannot be evaluated.
pub fn find_effective_policy<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    node: &TopologyNode,
    snapshot: &VhostSnapshot,
) -> Result<Option<&'a Policy>, &'a Policy> {
    list_matching_policies(policies, node, snapshot)
        .next()
        .transpose()
}

/// Returns the operator policy that applies to `queue`.
pub fn find_operator_policy<'a>(
    snapshot: &'a VhostSnapshot,
    queue: &TopologyNode,
) -> Option<&'a Policy> {
    find_effective_policy(snapshot.operator_policies.iter(), queue, snapshot).ok()?
}

/// Returns the definition of the foreign policy that would apply to `node` without Dormouse's
/// policies, or an `UnreadablePolicy` finding.
pub fn get_inherited_definition(
    snapshot: &VhostSnapshot,
    node: &TopologyNode,
) -> Result<Arguments, Finding> {
    match find_effective_policy(list_foreign_policies(snapshot), node, snapshot) {
        Ok(Some(policy)) => Ok(policy.definition.clone()),
        Ok(None) => Ok(Arguments::new()),
        Err(policy) => Err(build_unreadable_finding(policy)),
    }
}

/// Returns the finding for a `policy` whose pattern cannot be evaluated.
pub fn build_unreadable_finding(policy: &Policy) -> Finding {
    let cause = format!(
        "Dormouse cannot evaluate the pattern of policy {}",
        policy.name
    );
    Finding::new(Reason::UnreadablePolicy, cause).with_remedy("write it more simply")
}

/// Returns whether the broker has `policy`. Keys that a hosted broker adds to every policy are
/// ignored, because writing the policy again would not remove them.
pub fn is_policy_stored(policy: &Policy, snapshot: &VhostSnapshot) -> bool {
    let Some(stored_policy) = snapshot.policies.get(&policy.name) else {
        return false;
    };
    if stored_policy == policy {
        return true;
    }
    let mut normalized_policy = stored_policy.clone();
    normalized_policy.definition.retain(|key, value| {
        policy.definition.contains_key(key) || !may_be_added_by_broker(policy, key, value)
    });
    normalized_policy == *policy
}

fn may_be_added_by_broker(policy: &Policy, key: &str, value: &Value) -> bool {
    let is_mirroring_default = matches!(
        (key, value.as_str()),
        ("ha-mode", Some("all")) | ("ha-sync-mode", Some("automatic"))
    );
    let is_for_other_queue_type = policy.apply_to == APPLY_TO_QUORUM_QUEUES
        && (CLASSIC_ONLY_KEYS.contains(&key) || STREAM_ONLY_KEYS.contains(&key));
    is_mirroring_default || is_for_other_queue_type
}
