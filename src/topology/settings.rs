//! The effective settings of a queue or exchange: its policy, its operator policy and its
//! arguments, merged as the broker merges them. The keys are those that policies use.

use serde_json::Value;

use super::{
    constants::{AT_LEAST_ONCE, REJECT_PUBLISH, policy_key, queue_type},
    policy_match,
};
use crate::rabbitmq::{
    capabilities::Capability,
    model::{Arguments, Queue, TopologyNode, get_string_argument},
    snapshot::VhostSnapshot,
};

/// The delivery limit of a quorum queue that sets none, from RabbitMQ 4.0.
const DEFAULT_DELIVERY_LIMIT: i64 = 20;

/// Returns the settings of `node` under the policies that the broker has now.
pub(super) fn get_effective_settings(snapshot: &VhostSnapshot, node: &TopologyNode) -> Arguments {
    let policy = policy_match::find_effective_policy(snapshot.policies.values(), node, snapshot)
        .ok()
        .flatten();
    merge_settings(snapshot, node, policy.map(|policy| &policy.definition))
}

/// Returns the settings that `node` has if its policy's definition is `policy_definition`.
///
/// Of two numeric limits the lower applies. Otherwise an argument overrides the operator policy,
/// which overrides the policy. The exception is `overflow` on a quorum queue, where both policies
/// override the argument.
pub(super) fn merge_settings(
    snapshot: &VhostSnapshot,
    node: &TopologyNode,
    policy_definition: Option<&Arguments>,
) -> Arguments {
    let mut settings = policy_definition.cloned().unwrap_or_default();
    if let Some(operator_policy) = policy_match::find_operator_policy(snapshot, node) {
        for (key, value) in &operator_policy.definition {
            merge_setting(&mut settings, key, value);
        }
    }
    let is_quorum = is_quorum_queue(snapshot, node);
    for (name, value) in snapshot.get_arguments(node).into_iter().flatten() {
        // The broker ignores a queue argument without the `x-` prefix. `alternate-exchange` has
        // none.
        let key = match node {
            TopologyNode::Queue(_) => name.strip_prefix("x-"),
            TopologyNode::Exchange(_) => Some(name.as_str()),
        };
        let Some(key) = key else { continue };
        let is_overridden = is_quorum && key == policy_key::OVERFLOW && settings.contains_key(key);
        if !is_overridden {
            merge_setting(&mut settings, key, value);
        }
    }
    settings
}

/// Sets `key` to `value`, unless `settings` has a stricter limit. A negative limit means no limit.
fn merge_setting(settings: &mut Arguments, key: &str, value: &Value) {
    let has_stricter_limit = value.is_number()
        && settings
            .get(key)
            .and_then(Value::as_u64)
            .is_some_and(|limit| value.as_u64().is_none_or(|new_limit| limit < new_limit));
    if !has_stricter_limit {
        settings.insert(key.into(), value.clone());
    }
}

/// Returns whether `node` exists and is a quorum queue.
pub(super) fn is_quorum_queue(snapshot: &VhostSnapshot, node: &TopologyNode) -> bool {
    let TopologyNode::Queue(name) = node else {
        return false;
    };
    snapshot
        .queues
        .get(name)
        .is_some_and(|queue| queue.kind == queue_type::QUORUM)
}

/// Returns whether `settings` has both keys that at-least-once dead-lettering requires.
pub(super) fn is_at_least_once(settings: &Arguments) -> bool {
    get_string_argument(settings, policy_key::DEAD_LETTER_STRATEGY) == Some(AT_LEAST_ONCE)
        && get_string_argument(settings, policy_key::OVERFLOW) == Some(REJECT_PUBLISH)
}

/// Returns the number of redeliveries after which `queue` drops or dead-letters a message, or
/// `None` if it has no limit.
pub fn get_delivery_limit(snapshot: &VhostSnapshot, queue: &Queue) -> Option<i64> {
    if queue.kind != queue_type::QUORUM {
        return None;
    }
    let has_default_limit = Capability::DefaultDeliveryLimit.is_present_in(snapshot.version);
    let settings = get_effective_settings(snapshot, &queue.to_node());
    match settings
        .get(policy_key::DELIVERY_LIMIT)
        .and_then(Value::as_i64)
    {
        None => has_default_limit.then_some(DEFAULT_DELIVERY_LIMIT),
        // A negative limit means no limit on 4.x, but no redelivery on 3.13.
        Some(..0) => (!has_default_limit).then_some(0),
        Some(limit) => (limit < i32::MAX.into()).then_some(limit),
    }
}
