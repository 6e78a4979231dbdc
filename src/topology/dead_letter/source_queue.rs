//! Builds the overlay policy for a source queue, which is a queue that a DeadLetterPolicy lists,
//! and finds the settings under which that queue can lose messages.

use serde_json::Value;

use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{
            Arguments, DEAD_LETTER_EXCHANGE_ARGUMENT, OWNER_ARGUMENT, Policy, Queue, TopologyNode,
            get_string_argument,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{AT_LEAST_ONCE, REJECT_PUBLISH, argument, policy_key, queue_type},
        desired::policies,
        policy_match,
        settings::{self, is_at_least_once},
    },
};

pub(super) struct SourceQueueResult {
    /// With `None`, the policy on the broker is left unchanged.
    pub overlay: Option<Policy>,
    pub findings: Vec<Finding>,
    /// True if Dormouse must not set the queue's dead-letter exchange.
    pub is_unsupported: bool,
}

/// The policy definition that a queue needs, or why it gets none.
pub(super) enum QueueDefinition {
    /// With the findings about a weaker guarantee.
    Supported(Arguments, Vec<Finding>),
    /// Dormouse must not set the queue's dead-letter exchange.
    Unsupported(Finding),
    /// The queue cannot be evaluated at present.
    Unknown(Finding),
}

/// Builds the definition that makes the queue `name` dead-letter to `exchange`, at least once where
/// that does not change the queue's other behaviour. With `should_adopt`, the queue may already
/// have a dead-letter exchange.
pub(super) fn build_queue_definition(
    name: &str,
    exchange: &str,
    delivery_limit: Option<i32>,
    should_adopt: bool,
    snapshot: &VhostSnapshot,
) -> QueueDefinition {
    let Some(queue) = snapshot.queues.get(name) else {
        let finding = Finding::new(
            Reason::QueueNotFound,
            format!("queue {name} does not exist yet"),
        );
        return QueueDefinition::Unknown(finding.with_remedy("it is covered once it is declared"));
    };
    let node = queue.to_node();
    let inherited = match policy_match::get_inherited_definition(snapshot, &node) {
        Ok(definition) => definition,
        Err(finding) => return QueueDefinition::Unknown(finding),
    };
    let own_exchange_finding = check_own_exchange(queue, &inherited).filter(|_| !should_adopt);
    if let Some(finding) = check_queue_support(queue).or(own_exchange_finding) {
        return QueueDefinition::Unsupported(finding);
    }
    let mut findings = Vec::from_iter(check_queue_durability(queue));
    findings.extend(check_queue_expiry(snapshot, &node));

    let is_quorum = queue.kind == queue_type::QUORUM;
    let mut definition =
        add_dead_letter_keys(inherited, exchange, delivery_limit.filter(|_| is_quorum));
    let effective_settings = settings::merge_settings(snapshot, &node, Some(&definition));
    if let Some(mut finding) = check_at_least_once_support(queue, &effective_settings, snapshot) {
        if !is_quorum && delivery_limit.is_some() {
            finding.cause.push_str(", and has no deliveryLimit");
        }
        findings.push(finding);
    } else {
        enable_at_least_once(&mut definition);
    }
    QueueDefinition::Supported(definition, findings)
}

/// Returns `definition` with the dead-letter exchange `exchange`. A lower delivery limit in it
/// stays.
pub(super) fn add_dead_letter_keys(
    mut definition: Arguments,
    exchange: &str,
    delivery_limit: Option<i32>,
) -> Arguments {
    definition.remove(policy_key::DEAD_LETTER_ROUTING_KEY);
    definition.insert(policy_key::DEAD_LETTER_EXCHANGE.into(), exchange.into());
    if let Some(limit) = delivery_limit {
        let inherited_limit = definition
            .get(policy_key::DELIVERY_LIMIT)
            .and_then(Value::as_i64);
        let limit = inherited_limit
            .filter(|limit| *limit >= 0)
            .unwrap_or(i64::MAX)
            .min(limit.into());
        definition.insert(policy_key::DELIVERY_LIMIT.into(), limit.into());
    }
    definition
}

pub(super) fn enable_at_least_once(definition: &mut Arguments) {
    definition.insert(
        policy_key::DEAD_LETTER_STRATEGY.into(),
        AT_LEAST_ONCE.into(),
    );
    definition.insert(policy_key::OVERFLOW.into(), REJECT_PUBLISH.into());
}

/// True if a queue with `settings` has a length limit, and accepts publishes at that limit.
pub(super) fn drops_oldest_messages(settings: &Arguments) -> bool {
    let has_length_limit = settings.contains_key(policy_key::MAX_LENGTH)
        || settings.contains_key(policy_key::MAX_LENGTH_BYTES);
    has_length_limit && get_string_argument(settings, policy_key::OVERFLOW) != Some(REJECT_PUBLISH)
}

/// Builds the overlay policy of strategy Tiers from [`build_queue_definition`].
pub(super) fn evaluate_source_queue(
    name: &str,
    exchange: &str,
    delivery_limit: Option<i32>,
    snapshot: &VhostSnapshot,
) -> SourceQueueResult {
    let should_adopt = false;
    let build_failure = |finding, is_unsupported| SourceQueueResult {
        overlay: None,
        findings: vec![finding],
        is_unsupported,
    };
    let (definition, mut findings) =
        match build_queue_definition(name, exchange, delivery_limit, should_adopt, snapshot) {
            QueueDefinition::Supported(definition, findings) => (definition, findings),
            QueueDefinition::Unsupported(finding) => return build_failure(finding, true),
            QueueDefinition::Unknown(finding) => return build_failure(finding, false),
        };
    let node = TopologyNode::Queue(name.into());
    let stored_overlay = snapshot.policies.get(&policies::get_overlay_name(&node));
    let was_at_least_once =
        stored_overlay.is_some_and(|policy| is_at_least_once(&policy.definition));
    if was_at_least_once && !is_at_least_once(&definition) && may_hold_dead_letters(name, snapshot)
    {
        findings.push(build_held_dead_letters_finding(name));
        return SourceQueueResult {
            overlay: None,
            findings,
            is_unsupported: false,
        };
    }
    let overlay = policies::build_overlay_policy(snapshot, &node, definition);
    SourceQueueResult {
        overlay: Some(overlay),
        findings,
        is_unsupported: false,
    }
}

/// Returns whether `name` is a quorum queue whose `messages_dlx` is nonzero or unknown. Leaving
/// at-least-once mode would discard those unconfirmed dead letters.
pub(super) fn may_hold_dead_letters(name: &str, snapshot: &VhostSnapshot) -> bool {
    let Some(queue) = snapshot.queues.get(name) else {
        return false;
    };
    let has_no_dead_letters =
        queue.get_message_count().is_some() && queue.statistics.messages_dlx == Some(0);
    queue.kind == queue_type::QUORUM && !has_no_dead_letters
}

pub(super) fn build_held_dead_letters_finding(name: &str) -> Finding {
    let cause = format!(
        "queue {name} may hold dead letters that a change of policy would destroy, so Dormouse's \
         policy stays on it for now"
    );
    Finding::new(Reason::HeldDeadLetters, cause).with_remedy(
        "check that it, its retry queues and its dead-letter queue are running and not full",
    )
}

/// Returns the finding for a `queue` that has a consumer in auto-ack mode.
pub fn build_auto_ack_finding(queue: &TopologyNode) -> Finding {
    let cause =
        format!("{queue} has a consumer in auto-ack mode, which can never reject a message");
    Finding::new(Reason::AutoAck, cause).with_remedy("make it acknowledge manually")
}

/// Returns a `NotDurable` finding if `queue` is transient or auto-delete.
pub(in crate::topology) fn check_queue_durability(queue: &Queue) -> Option<Finding> {
    (!queue.durable || queue.auto_delete).then(|| {
        let name = &queue.name;
        let cause = format!(
            "queue {name} is deleted with its messages when the broker restarts or its consumers \
             leave"
        );
        Finding::new(Reason::NotDurable, cause)
            .with_remedy("redeclare it as durable, without auto-delete")
    })
}

/// Returns a finding if an operator policy sets `expires` on `queue`. Unlike a TTL or a length
/// limit, that removes messages without dead-lettering them.
pub(in crate::topology) fn check_queue_expiry(
    snapshot: &VhostSnapshot,
    queue: &TopologyNode,
) -> Option<Finding> {
    let Policy {
        name, definition, ..
    } = policy_match::find_operator_policy(snapshot, queue)?;
    definition.contains_key(policy_key::EXPIRES).then(|| {
        let cause = format!(
            "operator policy {name} sets expires on {queue}, which deletes it without \
             dead-lettering its messages"
        );
        let finding = Finding::new(Reason::OperatorPolicy, cause).with_remedy("change its pattern");
        finding.with_drift(queue, "no expiry", format!("under operator policy {name}"))
    })
}

/// Returns an `AtMostOnce` finding if `queue`, with `effective_settings`, cannot dead-letter at
/// least once without a change to its other behaviour.
pub(in crate::topology) fn check_at_least_once_support(
    queue: &Queue,
    effective_settings: &Arguments,
    snapshot: &VhostSnapshot,
) -> Option<Finding> {
    if queue.kind != queue_type::QUORUM {
        let cause = format!(
            "queue {} is a classic queue, which can lose a dead letter in a failover",
            queue.name
        );
        return Some(
            Finding::new(Reason::AtMostOnce, cause).with_remedy("redeclare it as a quorum queue"),
        );
    }
    let declared_strategy = get_string_argument(&queue.arguments, argument::DEAD_LETTER_STRATEGY);
    if declared_strategy.is_some_and(|strategy| strategy != AT_LEAST_ONCE) {
        let finding =
            build_at_most_once_finding(queue, "its x-dead-letter-strategy argument says so");
        return Some(finding.with_remedy("redeclare the queue without it"));
    }
    // The overlay must not set `overflow` on a queue with a length limit, whose publishers would
    // then be refused. It cannot override an operator policy.
    let is_set_by_operator_policy = policy_match::find_operator_policy(snapshot, &queue.to_node())
        .is_some_and(|policy| policy.definition.contains_key(policy_key::OVERFLOW));
    let rejects_publish =
        get_string_argument(effective_settings, policy_key::OVERFLOW) == Some(REJECT_PUBLISH);
    (drops_oldest_messages(effective_settings) || (is_set_by_operator_policy && !rejects_publish))
        .then(|| {
            build_at_most_once_finding(queue, "it drops its oldest messages when full")
                .with_remedy("set its overflow to reject-publish, if its publishers can be refused")
        })
}

/// Returns an `AtMostOnce` finding for a quorum `queue`, without a remedy.
pub(in crate::topology) fn build_at_most_once_finding(queue: &Queue, explanation: &str) -> Finding {
    let cause = format!(
        "queue {} can lose a dead letter in a failover, because {explanation}",
        queue.name
    );
    Finding::new(Reason::AtMostOnce, cause)
}

/// Returns a finding if `queue` cannot dead-letter, or belongs to Dormouse.
fn check_queue_support(queue: &Queue) -> Option<Finding> {
    let Queue {
        name,
        kind,
        arguments,
        ..
    } = queue;
    if arguments.contains_key(OWNER_ARGUMENT) {
        let finding = Finding::new(
            Reason::UnsupportedQueue,
            format!("queue {name} is one of Dormouse's own"),
        );
        return Some(finding.with_remedy("remove it from queues"));
    }
    if ![queue_type::QUORUM, queue_type::CLASSIC].contains(&kind.as_str()) {
        let finding = Finding::new(
            Reason::UnsupportedQueue,
            format!("queue {name} is a {kind}, which never dead-letters"),
        );
        return Some(finding.with_remedy("use a quorum queue, or remove it from queues"));
    }
    None
}

/// Returns a finding if `queue` already has a dead-letter exchange.
fn check_own_exchange(queue: &Queue, inherited_definition: &Arguments) -> Option<Finding> {
    const ADOPTION_REMEDY: &str = "write existingDeadLetterExchange: Adopt under strategy Ladder";
    let Queue {
        name, arguments, ..
    } = queue;
    let dead_letter_arguments = [
        DEAD_LETTER_EXCHANGE_ARGUMENT,
        argument::DEAD_LETTER_ROUTING_KEY,
    ];
    if let Some(key) = dead_letter_arguments
        .into_iter()
        .find(|key| arguments.contains_key(*key))
    {
        let cause = format!("queue {name} has its own {key} argument, which overrides this policy");
        return Some(
            Finding::new(Reason::OwnDeadLetterExchange, cause).with_remedy(format!(
                "{ADOPTION_REMEDY}, or redeclare the queue without it"
            )),
        );
    }
    let exchange = get_string_argument(inherited_definition, policy_key::DEAD_LETTER_EXCHANGE)?;
    let cause = format!(
        "a policy already makes queue {name} dead-letter to exchange {exchange:?}, which is left \
         alone"
    );
    let remedy = format!("{ADOPTION_REMEDY}, or remove dead-letter-exchange from that policy");
    Some(Finding::new(Reason::OwnDeadLetterExchange, cause).with_remedy(remedy))
}
