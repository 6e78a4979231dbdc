//! Protects a store's collectors from an operator policy that would drop their messages.
//!
//! A collector is declared without a dead-letter exchange. While such an operator policy applies,
//! the recovery policy gives it one that normally has no binding. The broker then holds the expired
//! messages until a scheduler binds that exchange and consumes them.

use fancy_regex::escape;

use super::kind::StoreKind;
use crate::{
    naming::OwnerId,
    rabbitmq::{
        model::{TopologyNode, build_arguments},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{AT_LEAST_ONCE, policy_key},
        desired::{policies, state::DesiredPolicy},
        policy_match,
    },
};

/// The keys of an operator policy under which a queue drops messages unless it dead-letters them.
const DROPPING_KEYS: [&str; 2] = [policy_key::MESSAGE_TTL, policy_key::DELIVERY_LIMIT];

/// Returns the collectors of `owner` that have a dead-letter exchange from a recovery policy.
pub fn list_protected_collectors(owner: &OwnerId, snapshot: &VhostSnapshot) -> Vec<TopologyNode> {
    let protected_stores = StoreKind::ALL
        .into_iter()
        .filter(|store| has_recovery_policy(owner, *store, snapshot));
    protected_stores
        .flat_map(|store| list_collectors(owner, store))
        .collect()
}

/// Returns whether an operator policy can drop messages from a collector of `store`, or the
/// messages that one expired earlier may not have been recovered yet.
pub fn is_recovery_required(owner: &OwnerId, store: StoreKind, snapshot: &VhostSnapshot) -> bool {
    let collectors = list_collectors(owner, store);
    let mut operator_policies = collectors
        .iter()
        .filter_map(|queue| policy_match::find_operator_policy(snapshot, queue));
    if operator_policies.any(|policy| {
        DROPPING_KEYS
            .iter()
            .any(|key| policy.definition.contains_key(*key))
    }) {
        return true;
    }
    if !has_recovery_policy(owner, store, snapshot) {
        return false;
    }
    // Deleting the recovery policy would discard the dead letters that a collector holds. A message
    // keeps the TTL that it was enqueued with, and without a consumer a count of 0 can be outdated.
    let may_hold_expiring_messages = |node: &TopologyNode| {
        let queue = snapshot.queues.get(node.name());
        queue.is_some_and(|queue| {
            !snapshot.is_reported_empty(node) || queue.statistics.consumers <= Some(0)
        })
    };
    let recovery_queue = owner.get_queue_node(&store.get_recovery_role());
    collectors.iter().any(may_hold_expiring_messages)
        || snapshot.get_message_count(&recovery_queue) > Some(0)
}

/// Builds the desired state of the recovery policy, which exists only while
/// [`is_recovery_required`].
pub fn build_recovery_policy(
    owner: &OwnerId,
    store: StoreKind,
    snapshot: &VhostSnapshot,
) -> DesiredPolicy {
    let name = get_policy_name(owner, store);
    let policy = is_recovery_required(owner, store, snapshot).then(|| {
        let pattern = format!(
            "^{}(?:{})$",
            escape(&owner.get_name_prefix()),
            store.list_collector_roles().join("|")
        );
        let extra_keys = build_arguments([
            (
                policy_key::DEAD_LETTER_EXCHANGE,
                owner.get_object_name(&store.get_recovery_role()).into(),
            ),
            (policy_key::DEAD_LETTER_STRATEGY, AT_LEAST_ONCE.into()),
        ]);
        policies::build_extended_override_policy(snapshot, &name, pattern, extra_keys)
    });
    DesiredPolicy {
        name,
        policy,
        depends_on: owner.get_queue_node(&store.get_expired_role()),
    }
}

fn get_policy_name(owner: &OwnerId, store: StoreKind) -> String {
    owner.get_object_name(&store.get_recovery_role())
}

fn has_recovery_policy(owner: &OwnerId, store: StoreKind, snapshot: &VhostSnapshot) -> bool {
    snapshot
        .policies
        .contains_key(&get_policy_name(owner, store))
}

fn list_collectors(owner: &OwnerId, store: StoreKind) -> Vec<TopologyNode> {
    store
        .list_collector_roles()
        .iter()
        .map(|role| owner.get_queue_node(role))
        .collect()
}
