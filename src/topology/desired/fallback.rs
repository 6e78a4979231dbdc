//! Builds the alternate exchange for messages that an exchange of the application cannot route.

use super::{policies, state::UnroutableFallback};
use crate::{
    diagnostic::{Finding, Reason},
    naming::{
        CAPTURE_ROLE, FALLBACK_MARKER_PREFIX, FALLBACK_ROLE, GRACE_EXCHANGE_ROLE, GRACE_ROLE,
        OwnerId, build_internal_name,
    },
    rabbitmq::{
        model::{
            ALTERNATE_EXCHANGE, Binding, Exchange, OWNER_ARGUMENT, TopologyNode, build_arguments,
            get_string_argument,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{exchange_type, header},
        policy_match,
        routing::traversal::traverse_nodes,
    },
};

/// Builds the fallback for what the queues `releasing_queues` dead-letter to the exchange `target`.
/// A TTL queue stalls once it has 32 dead letters with no route.
///
/// Returns `None` if the target's own alternate exchange routes every message, and an
/// `UnguardedTarget` finding if no fallback is possible.
pub fn build_target_fallback(
    target: &str,
    releasing_queues: &[String],
    owner: &OwnerId,
    snapshot: &VhostSnapshot,
) -> Result<Option<UnroutableFallback>, Finding> {
    let build_finding = |cause: &str| {
        let cause =
            format!("messages that exchange {target} cannot route would hold up others: {cause}");
        Finding::new(Reason::UnguardedTarget, cause)
    };
    if let Some(alternate) = find_foreign_alternate_exchange(target, snapshot) {
        if routes_every_message(&alternate, snapshot) {
            return Ok(None);
        }
        let finding = build_finding(&format!(
            "its alternate exchange {alternate} may not route them either"
        ));
        return Err(finding.with_remedy("make that a fanout with a queue, or remove it"));
    }
    let mut fallback = build_unbound_fallback(target, snapshot).map_err(|error| Finding {
        remedy: error.remedy,
        ..build_finding(&error.cause)
    })?;
    fallback.bindings =
        build_fallback_bindings(&fallback.fallback_exchange.name, owner, releasing_queues);
    Ok(Some(fallback))
}

/// Builds the fallback for `exchange`, without bindings. A message that matches no binding goes to
/// the capture exchange, if that exists. Fails with an `UnreadablePolicy` finding.
pub fn build_unbound_fallback(
    exchange: &str,
    snapshot: &VhostSnapshot,
) -> Result<UnroutableFallback, Finding> {
    let fallback_name = build_internal_name(exchange, FALLBACK_ROLE);
    let arguments = build_arguments([
        (
            OWNER_ARGUMENT,
            format!("{FALLBACK_MARKER_PREFIX}{exchange}").into(),
        ),
        (
            ALTERNATE_EXCHANGE,
            build_internal_name(exchange, CAPTURE_ROLE).into(),
        ),
    ]);
    let node = TopologyNode::Exchange(exchange.into());
    let mut definition = policy_match::get_inherited_definition(snapshot, &node)?;
    definition.insert(ALTERNATE_EXCHANGE.into(), fallback_name.as_str().into());
    Ok(UnroutableFallback {
        fallback_exchange: Exchange::new(&fallback_name, exchange_type::HEADERS, arguments),
        bindings: Vec::new(),
        overlay: policies::build_overlay_policy(snapshot, &node, definition),
    })
}

/// Builds the bindings from `source`, which receives unroutable messages. A dead letter from the
/// grace queue goes to the DLQ, and one from the other `releasing_queues` to the grace queue.
///
/// No other message matches, so other publishers still get a `basic.return`.
pub fn build_fallback_bindings(
    source: &str,
    owner: &OwnerId,
    releasing_queues: &[String],
) -> Vec<Binding> {
    let grace_queue = owner.get_object_name(GRACE_ROLE);
    let build_binding = |queue_name: &String| {
        let destination = if *queue_name == grace_queue {
            owner.get_dlq_node()
        } else {
            owner.get_exchange_node(GRACE_EXCHANGE_ROLE)
        };
        Binding::new_header_match(
            source,
            destination,
            header::LAST_DEATH_QUEUE,
            queue_name.as_str().into(),
        )
    };
    releasing_queues.iter().map(build_binding).collect()
}

/// Returns the alternate exchange that `exchange` has from its arguments or a foreign policy.
pub fn find_foreign_alternate_exchange(exchange: &str, snapshot: &VhostSnapshot) -> Option<String> {
    let node = TopologyNode::Exchange(exchange.into());
    if let Some(arguments) = snapshot.get_arguments(&node)
        && let Some(alternate) = get_string_argument(arguments, ALTERNATE_EXCHANGE)
    {
        return Some(alternate.into());
    }
    let definition = policy_match::get_inherited_definition(snapshot, &node).ok()?;
    get_string_argument(&definition, ALTERNATE_EXCHANGE).map(str::to_owned)
}

/// Returns whether `exchange`, or one in its chain of alternate exchanges, has a binding that
/// matches every message.
fn routes_every_message(exchange: &str, snapshot: &VhostSnapshot) -> bool {
    let chain = traverse_nodes([TopologyNode::Exchange(exchange.into())], |node| {
        Vec::from_iter(
            find_foreign_alternate_exchange(node.name(), snapshot).map(TopologyNode::Exchange),
        )
    });
    chain
        .iter()
        .filter_map(|node| snapshot.exchanges.get(node.name()))
        .any(|exchange| {
            snapshot
                .get_bindings_from(&exchange.name)
                .iter()
                .any(|binding| match exchange.kind.as_str() {
                    exchange_type::FANOUT => true,
                    exchange_type::TOPIC => binding.routing_key == "#",
                    exchange_type::HEADERS => binding.arguments.is_empty(),
                    _ => false,
                })
        })
}
