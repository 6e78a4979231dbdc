//! The policies that keep a foreign catch-all policy from applying to Dormouse's queues. All
//! resources in a vhost share them.
//!
//! There are normally only two, because each policy write makes the broker match every policy
//! against every object. Foreign queues that are named like Dormouse's are excluded by name. If
//! those names do not fit in one pattern, each owner gets a policy of its own instead.

use std::collections::BTreeSet;

use fancy_regex::escape;

use super::policies::{build_extended_override_policy, build_override_policy};
use crate::{
    naming::{NAME_PREFIX, OwnerId, UNDELIVERABLE_SUFFIX, get_role},
    rabbitmq::{
        model::{
            MAX_PATTERN_BYTES, OWNER_ARGUMENT, Policy, Queue, TopologyNode, build_arguments,
            get_string_argument,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{constants::policy_key, policy_match},
};

/// The `message-ttl` of an inbox. A message that no scheduler consumes within this time is
/// dead-lettered to the store's `expired` queue, and the broker records the time in `x-death`.
pub const INBOX_TTL_MS: u64 = 500;

/// The name of the policy for the schedulers' inboxes.
pub(in crate::topology) const INBOX_POLICY_NAME: &str = "dormouse.inboxes";
/// The name of the policy for Dormouse's other queues.
const OVERRIDE_POLICY_NAME: &str = "dormouse.shield";
/// The roles of the per-owner policies that replace those two.
const OWNER_INBOX_POLICY_ROLE: &str = "owner-inboxes";
const OWNER_OVERRIDE_POLICY_ROLE: &str = "owner-shield";

const INBOX_SUFFIXES: [&str; 2] = [".ladder-inbox", ".redis-inbox"];
const INBOX_ROLE_PATTERN: &str = "(?:ladder|redis)-inbox";

/// Returns whether `queue_name` has the form of a scheduler's inbox.
pub(in crate::topology) fn is_inbox_name(queue_name: &str) -> bool {
    queue_name.starts_with(NAME_PREFIX)
        && INBOX_SUFFIXES
            .iter()
            .any(|suffix| queue_name.ends_with(suffix))
}

/// Returns the queues with an owner marker that exist or that `changes` declares.
pub(in crate::topology) fn list_owned_queues<'a>(
    snapshot: &'a VhostSnapshot,
    changes: &'a [Operation],
) -> impl Iterator<Item = &'a Queue> + Clone {
    let declared_queues = changes.iter().filter_map(|operation| match operation {
        Operation::DeclareQueue(queue) => Some(queue),
        _ => None,
    });
    declared_queues
        .chain(snapshot.queues.values())
        .filter(|queue| queue.arguments.contains_key(OWNER_ARGUMENT))
}

/// Returns the distinct owners of `queues`, ordered by marker.
pub(in crate::topology) fn list_owners<'a>(
    queues: impl Iterator<Item = &'a Queue>,
) -> impl Iterator<Item = OwnerId> {
    let markers: BTreeSet<_> = queues
        .filter_map(|queue| get_string_argument(&queue.arguments, OWNER_ARGUMENT))
        .collect();
    markers.into_iter().filter_map(OwnerId::from_marker)
}

/// Builds the override policies for `queues`, which must be all of Dormouse's queues in the vhost.
pub(in crate::topology) fn build_override_policies<'a>(
    snapshot: &VhostSnapshot,
    queues: impl Iterator<Item = &'a Queue>,
) -> Vec<Policy> {
    let mut queues = queues.peekable();
    if queues.peek().is_none() {
        return Vec::new();
    }
    let build_shared_policy =
        |pattern| build_override_policy(snapshot, OVERRIDE_POLICY_NAME, pattern);
    let prefix = escape(NAME_PREFIX);
    let full_pattern = format!("(?:{prefix}|.*{}$)", escape(UNDELIVERABLE_SUFFIX));
    if let Some(pattern) = exclude_foreign_queues(snapshot, &full_pattern, |_| true) {
        return vec![build_shared_policy(pattern)];
    }
    let internal_pattern =
        exclude_foreign_queues(snapshot, &prefix, |name| name.starts_with(NAME_PREFIX));
    // The DLQs of a DeadLetterPolicy always have their own override policies.
    let needs_own_policy =
        |owner: &OwnerId| internal_pattern.is_none() || owner.kind.has_entry_exchange();
    let build_owner_policy = |owner: OwnerId| {
        let pattern = format!(
            "^(?:{}[^.]*|{})$",
            escape(&owner.get_name_prefix()),
            escape(&owner.get_dlq_name())
        );
        build_override_policy(
            snapshot,
            &owner.get_kind_scoped_name(OWNER_OVERRIDE_POLICY_ROLE),
            pattern,
        )
    };
    let mut policies: Vec<_> = list_owners(queues)
        .filter(needs_own_policy)
        .map(build_owner_policy)
        .collect();
    // The shared policy is narrowed last, so that every queue always has an override policy.
    policies.extend(internal_pattern.map(build_shared_policy));
    policies
}

/// Builds the policies for the inboxes among `queues`, which must be all of Dormouse's queues in
/// the vhost.
pub(in crate::topology) fn build_inbox_policies<'a>(
    snapshot: &VhostSnapshot,
    queues: impl Iterator<Item = &'a Queue>,
) -> Vec<Policy> {
    let mut inboxes = queues.filter(|queue| is_inbox_name(&queue.name)).peekable();
    if inboxes.peek().is_none() {
        return Vec::new();
    }
    let build_policy = |name: &str, pattern: String| {
        let extra_keys = build_arguments([(policy_key::MESSAGE_TTL, INBOX_TTL_MS.into())]);
        build_extended_override_policy(snapshot, name, pattern, extra_keys)
    };
    let full_pattern = format!(r"{}.*\.{INBOX_ROLE_PATTERN}$", escape(NAME_PREFIX));
    if let Some(pattern) = exclude_foreign_queues(snapshot, &full_pattern, is_inbox_name) {
        return vec![build_policy(INBOX_POLICY_NAME, pattern)];
    }
    let build_owner_policy = |owner: OwnerId| {
        let pattern = format!("^{}{INBOX_ROLE_PATTERN}$", escape(&owner.get_name_prefix()));
        build_policy(
            &owner.get_kind_scoped_name(OWNER_INBOX_POLICY_ROLE),
            pattern,
        )
    };
    list_owners(inboxes).map(build_owner_policy).collect()
}

/// Builds the override policies and the inbox policies for the queues that exist.
pub(in crate::topology) fn build_current_policies(snapshot: &VhostSnapshot) -> Vec<Policy> {
    let owned_queues = list_owned_queues(snapshot, &[]);
    let mut policies = build_override_policies(snapshot, owned_queues.clone());
    policies.extend(build_inbox_policies(snapshot, owned_queues));
    policies
}

/// Returns the deletions of the shared policies that no queue needs once `changes` and `removals`
/// are applied.
pub(in crate::topology) fn plan_removals(
    snapshot: &VhostSnapshot,
    changes: &[Operation],
    removals: &[Operation],
) -> Vec<Operation> {
    let deleted_names: BTreeSet<_> = removals
        .iter()
        .filter_map(|operation| match operation {
            Operation::DeleteNode(TopologyNode::Queue(name)) => Some(name),
            _ => None,
        })
        .collect();
    let remaining_queues =
        list_owned_queues(snapshot, changes).filter(|queue| !deleted_names.contains(&queue.name));
    let override_policies = build_override_policies(snapshot, remaining_queues.clone());
    let inbox_policies = build_inbox_policies(snapshot, remaining_queues);
    [
        plan_obsolete_removals(
            snapshot,
            &inbox_policies,
            changes,
            INBOX_POLICY_NAME,
            OWNER_INBOX_POLICY_ROLE,
        ),
        plan_obsolete_removals(
            snapshot,
            &override_policies,
            changes,
            OVERRIDE_POLICY_NAME,
            OWNER_OVERRIDE_POLICY_ROLE,
        ),
    ]
    .concat()
}

/// Returns a `DeletePolicy` for each policy named `shared_name`, or with the role `owner_role`,
/// that is not in `expected_policies`.
///
/// Returns none while an expected policy is neither stored nor in `changes`, because it is their
/// replacement.
fn plan_obsolete_removals(
    snapshot: &VhostSnapshot,
    expected_policies: &[Policy],
    changes: &[Operation],
    shared_name: &str,
    owner_role: &str,
) -> Vec<Operation> {
    let is_written = |policy: &Policy| {
        policy_match::is_policy_stored(policy, snapshot)
            || changes.contains(&Operation::PutPolicy(policy.clone()))
    };
    if !expected_policies.iter().all(is_written) {
        return Vec::new();
    }
    let has_owner_role = |name: &str| {
        name.starts_with(NAME_PREFIX)
            && get_role(name).is_some_and(|role| role.starts_with(owner_role))
    };
    snapshot
        .policies
        .keys()
        .filter(|name| *name == shared_name || has_owner_role(name))
        .filter(|name| expected_policies.iter().all(|policy| policy.name != **name))
        .map(|name| Operation::DeletePolicy(name.clone()))
        .collect()
}

/// Anchors `pattern`, and excludes the foreign queues that `is_matched` selects. Returns `None` if
/// the result is longer than [`MAX_PATTERN_BYTES`].
fn exclude_foreign_queues(
    snapshot: &VhostSnapshot,
    pattern: &str,
    is_matched: impl Fn(&str) -> bool,
) -> Option<String> {
    let foreign_names = snapshot
        .get_index()
        .unmanaged_queues_with_managed_names
        .iter()
        .filter(|name| is_matched(name));
    let escaped_names: Vec<_> = foreign_names.map(|name| escape(name)).collect();
    let anchored_pattern = if escaped_names.is_empty() {
        format!("^{pattern}")
    } else {
        format!("^(?!(?:{})$){pattern}", escaped_names.join("|"))
    };
    (anchored_pattern.len() <= MAX_PATTERN_BYTES).then_some(anchored_pattern)
}
