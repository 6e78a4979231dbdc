//! Finds the queues that a queue's dead letters can reach. A route that cannot be excluded counts
//! as possible.

use std::collections::{BTreeMap, BTreeSet};

use super::traversal::{list_next_nodes, traverse_nodes};
use crate::{
    rabbitmq::{
        model::{Arguments, TopologyNode, get_string_argument},
        routing::matches_topic,
        snapshot::VhostSnapshot,
    },
    topology::constants::{argument, exchange_type, policy_key},
};

/// The routing keys that a queue's messages can have.
#[derive(Clone)]
pub enum RoutingKeys {
    Any,
    OneOf(BTreeSet<String>),
}

impl RoutingKeys {
    fn from_key(key: &str) -> Self {
        Self::OneOf([key.to_owned()].into())
    }
}

pub struct DeadLetterRoute {
    /// The names of the queues that the dead letters can reach.
    pub queues: BTreeSet<String>,
    pub routing_keys: RoutingKeys,
}

/// Returns the routing keys for each queue that has a binding, by queue name.
pub fn group_routing_keys_by_queue(snapshot: &VhostSnapshot) -> BTreeMap<&str, RoutingKeys> {
    let mut keys_by_queue = BTreeMap::new();
    for binding in snapshot.bindings.values().flatten() {
        let TopologyNode::Queue(queue_name) = &binding.destination else {
            continue;
        };
        let matches_one_key = match snapshot
            .exchanges
            .get(&binding.source)
            .map(|exchange| exchange.kind.as_str())
        {
            Some(exchange_type::DIRECT) => true,
            Some(exchange_type::TOPIC) => !binding.routing_key.contains(['*', '#']),
            _ => false,
        };
        let routing_keys = keys_by_queue
            .entry(queue_name.as_str())
            .or_insert(RoutingKeys::OneOf(BTreeSet::new()));
        match routing_keys {
            RoutingKeys::OneOf(keys) if matches_one_key => {
                keys.insert(binding.routing_key.clone());
            }
            _ => *routing_keys = RoutingKeys::Any,
        }
    }
    keys_by_queue
}

/// Returns the route of the dead letters of the queue `queue_name` with the effective `settings`,
/// or `None` if it has no dead-letter exchange.
///
/// `keys_by_queue` is the result of [`group_routing_keys_by_queue`].
pub fn find_dead_letter_route(
    queue_name: &str,
    settings: &Arguments,
    keys_by_queue: &BTreeMap<&str, RoutingKeys>,
    snapshot: &VhostSnapshot,
) -> Option<DeadLetterRoute> {
    let exchange = get_string_argument(settings, policy_key::DEAD_LETTER_EXCHANGE)?;
    let routing_keys = match get_string_argument(settings, policy_key::DEAD_LETTER_ROUTING_KEY) {
        Some(key) => RoutingKeys::from_key(key),
        // A queue with no binding receives its messages through the default exchange.
        None => keys_by_queue
            .get(queue_name)
            .cloned()
            .unwrap_or_else(|| RoutingKeys::from_key(queue_name)),
    };
    let queues = match (exchange, &routing_keys) {
        // The default exchange can route to any queue. The empty name stands for an unknown one.
        ("", RoutingKeys::Any) => [String::new()].into(),
        ("", RoutingKeys::OneOf(keys)) => keys
            .iter()
            .filter(|key| snapshot.queues.contains_key(*key))
            .cloned()
            .collect(),
        _ => find_reachable_queues(exchange, &routing_keys, snapshot),
    };
    Some(DeadLetterRoute {
        queues,
        routing_keys,
    })
}

fn find_reachable_queues(
    start_exchange: &str,
    routing_keys: &RoutingKeys,
    snapshot: &VhostSnapshot,
) -> BTreeSet<String> {
    let nodes = traverse_nodes([TopologyNode::Exchange(start_exchange.into())], |node| {
        let TopologyNode::Exchange(name) = node else {
            return Vec::new();
        };
        let Some(exchange) = snapshot.exchanges.get(name) else {
            return Vec::new();
        };
        let routing_type = get_string_argument(&exchange.arguments, argument::DELAYED_TYPE)
            .unwrap_or(&exchange.kind);
        list_next_nodes(snapshot, name, |binding| {
            match (routing_type, routing_keys) {
                (exchange_type::DIRECT, RoutingKeys::OneOf(keys)) => {
                    keys.contains(&binding.routing_key)
                }
                (exchange_type::TOPIC, RoutingKeys::OneOf(keys)) => keys
                    .iter()
                    .any(|key| matches_topic(binding.routing_key.as_bytes(), key.as_bytes())),
                _ => true,
            }
        })
    });
    nodes
        .iter()
        .filter(|node| matches!(node, TopologyNode::Queue(_)))
        .map(|queue| queue.name().to_owned())
        .collect()
}
