//! Recognizes a gateway's exchanges among the objects of a vhost.

use std::collections::BTreeSet;

use crate::{
    naming::{MAX_BASE_NAME_BYTES, NAME_PREFIX, OwnerId, OwnerKind, ROUTING_EXCHANGE_SUFFIX},
    rabbitmq::{
        model::{Arguments, Binding, Exchange, OWNER_ARGUMENT, TopologyNode, get_string_argument},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
};

/// The argument that distinguishes a routing exchange from another exchange with such a name.
pub const ROUTING_EXCHANGE_ARGUMENT: &str = "x-dormouse-gateway";

/// Why a name cannot be that of a delayed exchange.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidName {
    #[error(
        "the name of a delayed exchange must not be empty, or start with 'amq.' or '{NAME_PREFIX}'"
    )]
    Reserved,
    #[error(
        "the name of a delayed exchange must be UTF-8 text of at most {MAX_BASE_NAME_BYTES} bytes, \
         without control characters, and neither '.' nor '..'"
    )]
    Unsupported,
}

/// Fails if `name` cannot be that of a delayed exchange.
pub fn check_exchange_name(name: &str) -> Result<(), InvalidName> {
    if name.is_empty() || name.starts_with("amq.") || name.starts_with(NAME_PREFIX) {
        return Err(InvalidName::Reserved);
    }
    // A URL of the management API cannot have these two as a path segment.
    let is_dot_segment = name == "." || name == "..";
    if is_dot_segment || name.len() > MAX_BASE_NAME_BYTES || name.contains(char::is_control) {
        return Err(InvalidName::Unsupported);
    }
    Ok(())
}

/// Returns the name of the routing exchange for the delayed exchange `exchange_name`.
pub fn get_routing_exchange_name(exchange_name: &str) -> String {
    format!("{exchange_name}{ROUTING_EXCHANGE_SUFFIX}")
}

/// True if `exchange` was declared by a gateway, as a routing exchange.
pub fn is_routing_exchange(exchange: &Exchange) -> bool {
    exchange.arguments.contains_key(ROUTING_EXCHANGE_ARGUMENT)
}

/// Returns the routing exchange of the delayed exchange `exchange_name`, if it exists.
pub fn find_routing_exchange<'a>(
    exchange_name: &str,
    snapshot: &'a VhostSnapshot,
) -> Option<&'a Exchange> {
    let exchange = snapshot
        .exchanges
        .get(&get_routing_exchange_name(exchange_name))?;
    is_routing_exchange(exchange).then_some(exchange)
}

/// True if `exchange` is the entry exchange of a gateway's delayed exchange.
pub fn is_entry_exchange(exchange: &Exchange) -> bool {
    find_owner(&exchange.arguments).is_some_and(|owner| owner.base_name == exchange.name)
}

/// Returns the bindings from the entry exchange `name` to the objects of applications.
pub fn list_bypasses(name: &str, snapshot: &VhostSnapshot) -> Vec<Binding> {
    if !snapshot.exchanges.get(name).is_some_and(is_entry_exchange) {
        return Vec::new();
    }
    let marker = OwnerId::for_gateway(name).to_marker();
    let bindings = snapshot.get_bindings_from(name).iter();
    bindings
        .filter(|binding| snapshot.get_owner_marker(&binding.destination) != Some(&marker))
        .cloned()
        .collect()
}

/// Returns the gateway exchange that owns an object with `arguments`, if there is one.
fn find_owner(arguments: &Arguments) -> Option<OwnerId> {
    let owner = OwnerId::from_marker(get_string_argument(arguments, OWNER_ARGUMENT)?)?;
    (owner.kind == OwnerKind::Gateway).then_some(owner)
}

/// Returns the names of the gateway exchanges that have an internal object or a DLQ in `snapshot`.
///
/// A marker on an object with another name is ignored, because any user can set one.
pub fn list_exchange_names(snapshot: &VhostSnapshot) -> BTreeSet<String> {
    let exchanges = snapshot
        .exchanges
        .iter()
        .map(|(name, exchange)| (name, &exchange.arguments));
    let queues = snapshot
        .queues
        .iter()
        .map(|(name, queue)| (name, &queue.arguments));
    let find_exchange_name = |(name, arguments): (&String, _)| {
        let owner = find_owner(arguments)?;
        let is_own_name =
            name.starts_with(&owner.get_name_prefix()) || *name == owner.get_dlq_name();
        is_own_name.then_some(owner.base_name)
    };
    exchanges
        .chain(queues)
        .filter_map(find_exchange_name)
        .collect()
}

/// Returns the name of the gateway exchange whose objects `operation` changes. It is `None` for an
/// object that several exchanges share, such as a policy.
pub fn find_affected_exchange(operation: &Operation, snapshot: &VhostSnapshot) -> Option<String> {
    let find_node_owner = |node: &TopologyNode| {
        let owner = snapshot.get_arguments(node).and_then(find_owner);
        let routed_name = node.name().strip_suffix(ROUTING_EXCHANGE_SUFFIX);
        let routed_name = routed_name.filter(|_| matches!(node, TopologyNode::Exchange(_)));
        owner
            .map(|owner| owner.base_name)
            .or(routed_name.map(str::to_owned))
    };
    match operation {
        Operation::DeclareQueue(queue) => Some(find_owner(&queue.arguments)?.base_name),
        Operation::DeclareExchange(exchange) => find_owner(&exchange.arguments)
            .map(|owner| owner.base_name)
            .or_else(|| find_node_owner(&exchange.to_node())),
        Operation::Bind(binding) | Operation::Unbind(binding) => {
            find_node_owner(&TopologyNode::Exchange(binding.source.clone()))
                .or_else(|| find_node_owner(&binding.destination))
        }
        Operation::DeleteNode(node) => find_node_owner(node),
        _ => None,
    }
}
