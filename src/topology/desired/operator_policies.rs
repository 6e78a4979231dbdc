//! Finds the harmful effects of operator policies on Dormouse's queues. An operator policy
//! overrides arguments and policies, so its effects can only be reported.

use std::collections::BTreeSet;

use serde_json::Value;

use super::queues;
use crate::{
    diagnostic::{Finding, Reason},
    naming::{
        DLQ_GATE_ROLE, GATE_ROLE_PREFIX, GRACE_ROLE, NAME_PREFIX, OwnerId, PLUGIN_SINK_ROLE,
        REDELIVER_ROLE, RETRY_ROLE_PREFIX, TTL_ROLE_PREFIX,
    },
    rabbitmq::{
        model::{DEAD_LETTER_EXCHANGE_ARGUMENT, Policy, Queue, TopologyNode, get_string_argument},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECT_PUBLISH, policy_key},
        policy_match,
        routing::traversal::find_dead_letter_exchange,
    },
};

/// One of an owner's queues, which [`find_risks`] checks against the operator policies.
pub struct CheckedQueue<'a> {
    pub queue: &'a Queue,
    /// False for a queue from before an edit. If it is a delay queue, it is checked only until it
    /// is empty.
    pub is_in_spec: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum QueuePurpose {
    /// Only the broker moves its messages, so nothing can correct an early release.
    Delay,
    /// A scheduler consumes it, or checks the due time of the messages that it releases.
    Scheduler,
    Dlq,
}

/// The harm that one key of an operator policy does to one queue.
struct PolicyKeyEffect {
    key: &'static str,
    consequence: &'static str,
    /// True if a pending message can be released early or lost.
    is_unsafe: bool,
}

/// Returns one finding for each operator policy, key and queue purpose with a harmful effect on
/// `checked_queues`, which belong to `owner`.
pub fn find_risks(
    owner: &OwnerId,
    checked_queues: &[CheckedQueue],
    snapshot: &VhostSnapshot,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut reported_effects = BTreeSet::new();
    for CheckedQueue { queue, is_in_spec } in checked_queues {
        let node = queue.to_node();
        let Some(policy) = policy_match::find_operator_policy(snapshot, &node) else {
            continue;
        };
        let Some(purpose) = classify_queue(owner, &queue.name) else {
            continue;
        };
        if !is_in_spec && purpose == QueuePurpose::Delay && snapshot.is_reported_empty(&node) {
            continue;
        }
        for effect in list_effects(policy, queue, purpose, owner, snapshot) {
            if reported_effects.insert((&policy.name, effect.key, purpose)) {
                findings.push(build_finding(owner, policy, &node, &effect));
            }
        }
    }
    findings
}

/// Returns `None` for a queue that keeps no application messages.
fn classify_queue(owner: &OwnerId, queue_name: &str) -> Option<QueuePurpose> {
    if queue_name == owner.get_dlq_name() {
        return Some(QueuePurpose::Dlq);
    }
    let delay_prefixes = [TTL_ROLE_PREFIX, GATE_ROLE_PREFIX, RETRY_ROLE_PREFIX];
    match queue_name.strip_prefix(&owner.get_name_prefix())? {
        PLUGIN_SINK_ROLE => None,
        DLQ_GATE_ROLE => Some(QueuePurpose::Delay),
        role if delay_prefixes.iter().any(|prefix| role.starts_with(prefix)) => {
            Some(QueuePurpose::Delay)
        }
        _ => Some(QueuePurpose::Scheduler),
    }
}

fn list_effects(
    policy: &Policy,
    queue: &Queue,
    purpose: QueuePurpose,
    owner: &OwnerId,
    snapshot: &VhostSnapshot,
) -> Vec<PolicyKeyEffect> {
    let definition = &policy.definition;
    let is_delay_queue = purpose == QueuePurpose::Delay;
    let has_dead_letter_exchange = queue.arguments.contains_key(DEAD_LETTER_EXCHANGE_ARGUMENT)
        || find_dead_letter_exchange(snapshot, &queue.to_node()).is_some();
    let declared_ttl_ms = queues::get_declared_ttl_ms(queue);
    let mut effects = Vec::new();

    if let Some(policy_ttl_ms) = definition
        .get(policy_key::MESSAGE_TTL)
        .and_then(Value::as_u64)
    {
        let key = policy_key::MESSAGE_TTL;
        // The declared TTL is one millisecond longer than the delay.
        let shortens_delay =
            declared_ttl_ms.is_some_and(|ttl_ms| policy_ttl_ms < ttl_ms.saturating_sub(1));
        if is_delay_queue && shortens_delay && queue.name != owner.get_object_name(GRACE_ROLE) {
            effects.push(PolicyKeyEffect {
                key,
                consequence: "releases its messages before they are due",
                is_unsafe: true,
            });
        } else if !has_dead_letter_exchange {
            let consequence = "discards each message that stays in it for that long";
            effects.push(PolicyKeyEffect {
                key,
                consequence,
                is_unsafe: false,
            });
        }
    }
    if definition.contains_key(policy_key::EXPIRES) {
        let is_kept_alive_by_scheduler = match purpose {
            QueuePurpose::Delay => false,
            QueuePurpose::Scheduler => true,
            // Only an owner with a scheduler has this exchange.
            QueuePurpose::Dlq => snapshot.contains_node(&owner.get_exchange_node(REDELIVER_ROLE)),
        };
        let consequence = if is_kept_alive_by_scheduler {
            "deletes it with its messages if no scheduler runs for that long"
        } else {
            "deletes it with its messages, because it has no consumer"
        };
        effects.push(PolicyKeyEffect {
            key: policy_key::EXPIRES,
            consequence,
            is_unsafe: is_delay_queue,
        });
    }
    let drops_head = get_string_argument(definition, policy_key::OVERFLOW)
        .is_some_and(|mode| mode != REJECT_PUBLISH);
    if drops_head && has_dead_letter_exchange {
        let consequence = "turns off at-least-once dead-lettering, so messages can be lost";
        effects.push(PolicyKeyEffect {
            key: policy_key::OVERFLOW,
            consequence,
            is_unsafe: is_delay_queue,
        });
    }
    for key in [policy_key::MAX_LENGTH, policy_key::MAX_LENGTH_BYTES] {
        if definition.contains_key(key) {
            let consequence = if drops_head {
                "removes its oldest messages when it is full"
            } else {
                "makes it refuse messages when it is full, so they are nacked or late"
            };
            effects.push(PolicyKeyEffect {
                key,
                consequence,
                is_unsafe: drops_head && is_delay_queue,
            });
        }
    }
    // The remaining keys affect only messages that a consumer requeues, and a TTL queue has none.
    if declared_ttl_ms.is_some() {
        return effects;
    }
    let delivery_limit = definition
        .get(policy_key::DELIVERY_LIMIT)
        .and_then(Value::as_i64);
    if !has_dead_letter_exchange
        && delivery_limit.is_some_and(|limit| (0..i32::MAX.into()).contains(&limit))
    {
        let consequence = "discards a message that is read and returned that often";
        effects.push(PolicyKeyEffect {
            key: policy_key::DELIVERY_LIMIT,
            consequence,
            is_unsafe: false,
        });
    }
    let retry_type = get_string_argument(definition, policy_key::DELAYED_RETRY_TYPE);
    if retry_type.is_some_and(|retry_type| retry_type != "disabled") {
        let consequence = "withholds and reorders messages that are read and returned";
        effects.push(PolicyKeyEffect {
            key: policy_key::DELAYED_RETRY_TYPE,
            consequence,
            is_unsafe: false,
        });
    }
    effects
}

fn build_finding(
    owner: &OwnerId,
    policy: &Policy,
    queue: &TopologyNode,
    effect: &PolicyKeyEffect,
) -> Finding {
    let PolicyKeyEffect {
        key,
        consequence,
        is_unsafe,
    } = *effect;
    let reason = if is_unsafe {
        Reason::UnsafeOperatorPolicy
    } else {
        Reason::OperatorPolicy
    };
    let cause = format!(
        "operator policy {} sets {key} on {queue}, which {consequence}",
        policy.name
    );
    let is_solved_by_ladder = is_unsafe
        && owner.kind.has_entry_exchange()
        && [policy_key::MESSAGE_TTL, policy_key::EXPIRES].contains(&key);
    let ladder_remedy = if is_solved_by_ladder {
        "write strategy: Ladder, or "
    } else {
        ""
    };
    let remedy = format!(
        "{ladder_remedy}change its pattern to exclude dead-letter queues and names that start \
         with {NAME_PREFIX}"
    );
    let found = format!("under operator policy {}", policy.name);
    Finding::new(reason, cause).with_remedy(remedy).with_drift(
        queue,
        "no limit or TTL but its own",
        found,
    )
}
