//! Names a retry group, and recognizes its objects on the broker.

use std::collections::BTreeSet;

use crate::{
    api::queue_selector::QueueSelector,
    naming::{OwnerId, OwnerKind, RETURN_EXCHANGE_ROLE},
    rabbitmq::{
        model::{Policy, TopologyNode, get_string_argument},
        snapshot::VhostSnapshot,
    },
    topology::{constants::policy_key, policy_match},
    util::digest::compute_digest,
};

const GROUP_NAME_PREFIX: &str = "retries-";
/// The role of each of a group's policies starts with this, and ends with a digest of its content.
pub(super) const POLICY_ROLE_PREFIX: &str = "covered-";

/// Returns the group name for the resource `name` in `namespace` that is not in `claimed_names`.
pub fn generate_group_name(
    namespace: &str,
    name: &str,
    claimed_names: &BTreeSet<String>,
) -> String {
    let mut digest = compute_digest([namespace, name]);
    loop {
        let group_name = format!("{GROUP_NAME_PREFIX}{}", &digest[..10]);
        if !claimed_names.contains(&group_name) {
            return group_name;
        }
        digest = compute_digest([digest]);
    }
}

/// Returns the groups that cover one of `queues`, and that are not in `claimed_names`.
pub(super) fn list_abandoned_groups(
    queues: &QueueSelector,
    claimed_names: &BTreeSet<String>,
    snapshot: &VhostSnapshot,
) -> Vec<OwnerId> {
    let find_group = |name: &String| {
        let marker = snapshot.get_owner_marker(&TopologyNode::Exchange(name.clone()))?;
        OwnerId::from_marker(marker)
            .filter(|owner| owner.kind == OwnerKind::RetryGroup && owner.base_name == *name)
    };
    let covers_any_queue = |group: &OwnerId| {
        let matched_names = snapshot
            .queues
            .keys()
            .filter(|name| queues.matches_pattern(name));
        queues.names.iter().chain(matched_names).any(|name| {
            let node = TopologyNode::Queue(name.clone());
            matches!(
                policy_match::find_effective_policy(
                    iter_overlays(group, snapshot),
                    &node,
                    snapshot
                ),
                Ok(Some(_))
            )
        })
    };
    let names = snapshot
        .exchanges
        .keys()
        .filter(|name| name.starts_with(GROUP_NAME_PREFIX) && !claimed_names.contains(*name));
    names
        .filter_map(find_group)
        .filter(covers_any_queue)
        .collect()
}

/// Returns the name of a group that covers one of `queues`, and that is not in `claimed_names`. A
/// renamed or restored resource finds its pending retries that way.
pub fn find_adoptable_group(
    queues: &QueueSelector,
    claimed_names: &BTreeSet<String>,
    snapshot: &VhostSnapshot,
) -> Option<String> {
    let group = list_abandoned_groups(queues, claimed_names, snapshot).pop()?;
    Some(group.base_name)
}

/// Returns the policies of `group` on the broker.
pub(super) fn iter_policies<'a>(
    group: &OwnerId,
    snapshot: &'a VhostSnapshot,
) -> impl Iterator<Item = &'a Policy> + use<'a> {
    let prefix = group.get_object_name(POLICY_ROLE_PREFIX);
    let policies = snapshot
        .policies
        .range(prefix.clone()..)
        .map(|(_, policy)| policy);
    policies.take_while(move |policy| policy.name.starts_with(&prefix))
}

/// Returns the policies on the broker that make queues dead-letter to `group`.
pub(super) fn iter_overlays<'a>(
    group: &'a OwnerId,
    snapshot: &'a VhostSnapshot,
) -> impl Iterator<Item = &'a Policy> {
    iter_policies(group, snapshot).filter(|policy| {
        get_string_argument(&policy.definition, policy_key::DEAD_LETTER_EXCHANGE)
            == Some(&group.base_name)
    })
}

/// Returns the names of the queues whose DLQ the worker of `group` has bound.
pub fn list_bound_dlq_sources(group: &OwnerId, snapshot: &VhostSnapshot) -> Vec<String> {
    let bindings = snapshot.get_bindings_from(&group.get_object_name(RETURN_EXCHANGE_ROLE));
    let owners = bindings.iter().filter_map(|binding| {
        OwnerId::from_marker(snapshot.get_owner_marker(&binding.destination)?)
    });
    owners
        .filter(|owner| owner.kind == OwnerKind::Retries)
        .map(|owner| owner.base_name)
        .collect()
}
