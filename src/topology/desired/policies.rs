//! Builds Dormouse's policies, with a priority above every foreign policy.
//!
//! An *override policy* applies to Dormouse's queues, so that no foreign policy does. An *overlay
//! policy* applies to one object of the application: it copies the keys of the foreign policy that
//! would otherwise apply, and adds Dormouse's.
//!
//! The manual and the names on the broker call an override policy a *shield*.

use fancy_regex::escape;

use crate::{
    naming::{OwnerId, TTL_ROLE_PREFIX, build_internal_name},
    rabbitmq::{
        capabilities::Capability,
        model::{Arguments, MAX_PATTERN_BYTES, Policy, TopologyNode, build_arguments},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{APPLY_TO_QUORUM_QUEUES, REJECT_PUBLISH, policy_key},
        policy_match,
    },
    util::{digest::compute_digest, version::Version},
};

/// The lowest priority of Dormouse's policies. It is high from the start, because a new catch-all
/// policy would take effect before the next reconciliation could raise the priority.
const MIN_PRIORITY: i64 = 1_000_000;
/// How long Dormouse's queues reserve messages for a consumer whose node is unreachable. The
/// broker's default is 60 s.
const CONSUMER_DISCONNECTED_TIMEOUT_MS: u64 = 2000;

/// Builds an override policy for the quorum queues that match `pattern`.
pub(in crate::topology) fn build_override_policy(
    snapshot: &VhostSnapshot,
    name: &str,
    pattern: String,
) -> Policy {
    let mut definition = build_arguments([(policy_key::OVERFLOW, REJECT_PUBLISH.into())]);
    if Capability::ConsumerDisconnectedTimeout.is_present_in(snapshot.version) {
        definition.insert(
            "consumer-disconnected-timeout".into(),
            CONSUMER_DISCONNECTED_TIMEOUT_MS.into(),
        );
    }
    Policy {
        name: name.into(),
        pattern,
        apply_to: APPLY_TO_QUORUM_QUEUES.into(),
        priority: compute_priority(snapshot),
        definition,
    }
}

/// Builds an override policy that also has `extra_keys`, and a higher priority than those without.
pub(in crate::topology) fn build_extended_override_policy(
    snapshot: &VhostSnapshot,
    name: &str,
    pattern: String,
    extra_keys: Arguments,
) -> Policy {
    let mut policy = build_override_policy(snapshot, name, pattern);
    policy.priority = policy.priority.saturating_add(1);
    policy.definition.extend(extra_keys);
    policy
}

pub(in crate::topology) fn get_routing_key_policy_name(owner: &OwnerId) -> String {
    owner.get_object_name("rekey")
}

/// Builds the policy that makes the TTL queues of `owner` dead-letter with `routing_key`. Unlike a
/// queue argument, a policy can change while messages are pending.
pub(in crate::topology) fn build_routing_key_policy(
    snapshot: &VhostSnapshot,
    owner: &OwnerId,
    routing_key: &str,
) -> Policy {
    let pattern = format!("^{}[^.]*$", escape(&owner.get_object_name(TTL_ROLE_PREFIX)));
    let extra_keys = build_arguments([(policy_key::DEAD_LETTER_ROUTING_KEY, routing_key.into())]);
    build_extended_override_policy(
        snapshot,
        &get_routing_key_policy_name(owner),
        pattern,
        extra_keys,
    )
}

/// Returns the name of the override policy that applies only to the DLQ of `owner`.
pub(in crate::topology) fn get_dlq_policy_name(owner: &OwnerId) -> String {
    owner.get_kind_scoped_name("shield")
}

pub(in crate::topology) fn get_overlay_name(node: &TopologyNode) -> String {
    match node {
        TopologyNode::Queue(name) => build_internal_name(name, "queue-overlay"),
        TopologyNode::Exchange(name) => build_internal_name(name, "exchange-overlay"),
    }
}

/// Builds the overlay policy for `node`. `definition` must include the keys from
/// [`policy_match::get_inherited_definition`].
pub(in crate::topology) fn build_overlay_policy(
    snapshot: &VhostSnapshot,
    node: &TopologyNode,
    mut definition: Arguments,
) -> Policy {
    remove_refused_keys(&mut definition, snapshot.version);
    let apply_to = match node {
        TopologyNode::Queue(_) => "queues",
        TopologyNode::Exchange(_) => "exchanges",
    };
    Policy {
        name: get_overlay_name(node),
        pattern: build_exact_pattern(node.name()),
        apply_to: apply_to.into(),
        priority: compute_priority(snapshot),
        definition,
    }
}

/// Builds copies of `policy` named `name` that match `queue_names` with a higher priority. The
/// names are split over as many copies as [`MAX_PATTERN_BYTES`] requires.
pub(in crate::topology) fn build_policy_copies(
    policy: &Policy,
    name: &str,
    queue_names: &[&str],
) -> Vec<Policy> {
    let regexes = queue_names
        .iter()
        .map(|queue_name| escape(queue_name).into_owned());
    // An escaped name has at most 510 bytes, so it fits.
    let patterns = join_alternatives("", regexes).unwrap_or_default();
    let priority = policy.priority.saturating_add(1);
    let build_copy = |pattern| Policy {
        name: name.into(),
        pattern,
        priority,
        ..policy.clone()
    };
    patterns.into_iter().map(build_copy).collect()
}

/// Returns patterns that together match what one of `regexes` matches in full. Each starts with the
/// assertion `condition`. Returns `None` if one regex does not fit in [`MAX_PATTERN_BYTES`].
pub(in crate::topology) fn join_alternatives(
    condition: &str,
    regexes: impl IntoIterator<Item = String>,
) -> Option<Vec<String>> {
    let max_list_bytes = MAX_PATTERN_BYTES.saturating_sub("^(?:)$".len() + condition.len());
    let regexes = Vec::from_iter(regexes);
    let needs_split = regexes.iter().map(|regex| regex.len() + 1).sum::<usize>() > max_list_bytes;
    // Some regexes always start a list, so that an insertion changes only the lists near it.
    let is_boundary = |regex: &str| {
        // The number is below 4,096, so there is a boundary about every 4,096 bytes.
        needs_split
            && usize::from_str_radix(&compute_digest([regex])[..3], 16)
                .is_ok_and(|number| number < regex.len())
    };
    let mut lists: Vec<String> = Vec::new();
    for regex in regexes {
        match lists.last_mut() {
            Some(list)
                if list.len() + "|".len() + regex.len() <= max_list_bytes
                    && !is_boundary(&regex) =>
            {
                list.push('|');
                list.push_str(&regex);
            }
            _ if regex.len() > max_list_bytes => return None,
            _ => lists.push(regex),
        }
    }
    Some(
        lists
            .iter()
            .map(|list| format!("^{condition}(?:{list})$"))
            .collect(),
    )
}

/// Returns a pattern that matches only `name`.
pub(in crate::topology) fn build_exact_pattern(name: &str) -> String {
    format!("^{}$", escape(name))
}

/// Returns the priority that is above every foreign policy.
pub(in crate::topology) fn compute_priority(snapshot: &VhostSnapshot) -> i64 {
    let foreign_policies = policy_match::list_foreign_policies(snapshot);
    foreign_policies
        .map(|policy| policy.priority.saturating_add(1))
        .fold(MIN_PRIORITY, i64::max)
}

/// Removes the keys for which [`is_removed_key`] is true from `definition`.
pub(in crate::topology) fn remove_refused_keys(definition: &mut Arguments, version: Version) {
    definition.retain(|key, _| !is_removed_key(key, version));
}

/// Returns whether RabbitMQ `version` refuses a new policy with `key`. An upgrade leaves such keys
/// in existing policies, where they have no effect.
fn is_removed_key(key: &str, version: Version) -> bool {
    (Capability::RejectsMirroringKeys.is_present_in(version) && key.starts_with("ha-"))
        || (Capability::RejectsQueueMasterLocator.is_present_in(version)
            && key == policy_key::QUEUE_MASTER_LOCATOR)
}
