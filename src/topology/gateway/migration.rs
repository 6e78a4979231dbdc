//! Plans the replacement of an exchange of the delayed-message plugin, and its reversal.
//!
//! While the plugin's exchange `X` is *migrating*, a gateway redirects delayed messages to the
//! standby entry exchange. Its worker releases them to `X`, which routes a due message at once. So
//! the bindings of `X` stay in force, and those of `X.due` are a copy for afterwards.
//!
//! An *input* is a binding from another exchange to `X`.

use std::collections::BTreeMap;

use super::exchanges::{
    InvalidName, ROUTING_EXCHANGE_ARGUMENT, check_exchange_name, find_routing_exchange,
    get_routing_exchange_name, is_entry_exchange,
};
use crate::{
    naming::{
        ENTRY_STANDBY_ROLE, MIGRATION_MARKER_ROLE, OUTPUT_ROLE, OwnerId, build_internal_name,
    },
    rabbitmq::{
        model::{
            Binding, Exchange, OWNER_ARGUMENT, PLUGIN_EXCHANGE_TYPE, TopologyNode,
            get_string_argument,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{argument::DELAYED_TYPE, exchange_type},
        routing::traversal::{find_alternate_exchange, find_dead_letter_exchange},
    },
};

/// Marks an exchange of the plugin that a rollback has declared.
const ROLLBACK_ARGUMENT: &str = "x-dormouse-rollback";

/// Why an exchange cannot be replaced, in either direction.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MigrationBlocker {
    #[error("{0}; give the application another exchange")]
    InvalidName(InvalidName),
    #[error("the gateway needs the name '{0}', which another exchange has; delete that exchange")]
    RoutingNameInUse(String),
    #[error("no gateway has prepared it yet; run one for this vhost, and check its log")]
    NotPrepared,
    #[error(
        "the exclusive queue '{0}' was bound without the gateway; reconnect its application \
         through the gateway"
    )]
    UncopiedExclusiveQueue(String),
    #[error(
        "the binding to the exclusive queue '{0}' cannot be copied; stop its application for the \
         rollback"
    )]
    ExclusiveQueue(String),
    #[error("the broker does not have the delayed-message plugin; enable it")]
    PluginMissing,
}

/// True if `exchange` has the plugin's type, and is not part of a DelayQueue.
pub fn is_application_plugin_exchange(exchange: &Exchange) -> bool {
    exchange.is_plugin() && !exchange.arguments.contains_key(OWNER_ARGUMENT)
}

/// Returns the exchanges in `snapshot` for which [`is_application_plugin_exchange`] is true.
pub fn iter_plugin_exchanges(snapshot: &VhostSnapshot) -> impl Iterator<Item = &Exchange> {
    let exchanges = snapshot.exchanges.values();
    exchanges.filter(|exchange| is_application_plugin_exchange(exchange))
}

/// Returns the exchange `name` if [`is_application_plugin_exchange`] is true for it.
pub fn find_plugin_exchange<'a>(name: &str, snapshot: &'a VhostSnapshot) -> Option<&'a Exchange> {
    let exchange = snapshot.exchanges.get(name)?;
    is_application_plugin_exchange(exchange).then_some(exchange)
}

/// Returns the exchange that accepts the delayed messages for `name` while it is migrating.
pub fn get_standby_entry_name(name: &str) -> String {
    build_internal_name(name, ENTRY_STANDBY_ROLE)
}

/// Returns the binding through which a worker releases to the plugin's exchange `name`.
pub fn build_release_binding(name: &str) -> Binding {
    let output_exchange = build_internal_name(name, OUTPUT_ROLE);
    Binding::new_match_all(&output_exchange, TopologyNode::Exchange(name.into()))
}

fn has_binding(binding: &Binding, snapshot: &VhostSnapshot) -> bool {
    snapshot
        .get_bindings_from(&binding.source)
        .contains(binding)
}

fn check_names(name: &str, snapshot: &VhostSnapshot) -> Result<(), MigrationBlocker> {
    check_exchange_name(name).map_err(MigrationBlocker::InvalidName)?;
    let routing_exchange_name = get_routing_exchange_name(name);
    if snapshot.exchanges.contains_key(&routing_exchange_name)
        && find_routing_exchange(name, snapshot).is_none()
    {
        return Err(MigrationBlocker::RoutingNameInUse(routing_exchange_name));
    }
    Ok(())
}

/// True if `name` is an exchange of the plugin, and a gateway can use the names that it needs.
pub fn can_migrate(name: &str, snapshot: &VhostSnapshot) -> bool {
    find_plugin_exchange(name, snapshot).is_some() && check_names(name, snapshot).is_ok()
}

/// True if `name` is an exchange of the plugin, whose messages a gateway can delay.
pub fn is_migrating(name: &str, snapshot: &VhostSnapshot) -> bool {
    find_plugin_exchange(name, snapshot).is_some()
        && find_routing_exchange(name, snapshot).is_some()
        && has_binding(&build_release_binding(name), snapshot)
}

fn get_marker_node(name: &str) -> TopologyNode {
    TopologyNode::Exchange(build_internal_name(name, MIGRATION_MARKER_ROLE))
}

/// True if the plugin's exchange `name` was deleted without the gateway, and not by a replacement.
pub(super) fn is_deleted_while_migrating(name: &str, snapshot: &VhostSnapshot) -> bool {
    let exchange = snapshot.exchanges.get(name);
    snapshot.contains_node(&get_marker_node(name))
        && !exchange.is_some_and(|exchange| exchange.is_plugin() || is_entry_exchange(exchange))
}

/// By the name of an exchange of the plugin, returns one queue that dead-letters to it, or one
/// exchange whose alternate exchange it is. A gateway cannot hold such messages during a
/// replacement.
pub fn find_indirect_sources(snapshot: &VhostSnapshot) -> BTreeMap<String, TopologyNode> {
    let queue_routes = snapshot.queues.values().filter_map(|queue| {
        Some((
            find_dead_letter_exchange(snapshot, &queue.to_node())?,
            queue.to_node(),
        ))
    });
    let exchange_routes = snapshot.exchanges.values().filter_map(|exchange| {
        Some((
            find_alternate_exchange(snapshot, &exchange.name)?,
            exchange.to_node(),
        ))
    });
    queue_routes
        .chain(exchange_routes)
        .filter(|(destination, _)| find_plugin_exchange(destination.name(), snapshot).is_some())
        .map(|(destination, source)| (destination.name().into(), source))
        .collect()
}

/// Fails with the reason why [`is_migrating`] is false for the plugin's exchange `name`.
pub fn check_preparation(name: &str, snapshot: &VhostSnapshot) -> Result<(), MigrationBlocker> {
    check_names(name, snapshot)?;
    // A gateway that drains has unbound the standby.
    let inbox_bindings = snapshot.get_bindings_from(&get_standby_entry_name(name));
    if !is_migrating(name, snapshot) || inbox_bindings.is_empty() {
        return Err(MigrationBlocker::NotPrepared);
    }
    Ok(())
}

/// Returns the operations that give the plugin's exchange `name` a routing exchange with the same
/// settings and bindings. Apply them after its other objects exist, because a gateway redirects
/// messages once the routing exchange does.
pub fn plan_routing_exchange(name: &str, snapshot: &VhostSnapshot) -> Vec<Operation> {
    let Some(plugin_exchange) = find_plugin_exchange(name, snapshot) else {
        return Vec::new();
    };
    let mut expected = plugin_exchange.clone();
    expected.name = get_routing_exchange_name(name);
    expected.kind = get_string_argument(&expected.arguments, DELAYED_TYPE)
        .unwrap_or(exchange_type::DIRECT)
        .into();
    expected.messages_delayed = None;
    expected.arguments.remove(DELAYED_TYPE);
    expected.arguments.remove(ROLLBACK_ARGUMENT);
    expected
        .arguments
        .insert(ROUTING_EXCHANGE_ARGUMENT.into(), true.into());

    let mut operations = Vec::new();
    let actual = snapshot.exchanges.get(&expected.name);
    let is_current = actual.is_some_and(|actual| has_same_type_and_flags(actual, &expected));
    let mut copied_bindings = &[][..];
    if is_current {
        copied_bindings = snapshot.get_bindings_from(&expected.name);
    } else {
        // It is left from an earlier exchange with this name.
        operations.extend(actual.map(|actual| Operation::DeleteNode(actual.to_node())));
        operations.push(Operation::DeclareExchange(expected.clone()));
    }
    let bindings = list_binding_copies(name, &expected.name, snapshot);
    let stale_bindings = subtract_bindings(copied_bindings, &bindings);
    let missing_bindings = subtract_bindings(&bindings, copied_bindings);
    let is_changeable = |binding: &&Binding| !is_to_exclusive_queue(binding, snapshot);
    let additions = missing_bindings.filter(is_changeable).cloned();
    let removals = stale_bindings.filter(is_changeable).cloned();
    operations.extend(additions.map(Operation::Bind));
    operations.extend(removals.map(Operation::Unbind));
    operations
}

/// Returns the `bindings` that are not in `excluded`.
fn subtract_bindings<'a>(
    bindings: &'a [Binding],
    excluded: &'a [Binding],
) -> impl Iterator<Item = &'a Binding> {
    let mut excluded_by_route = BTreeMap::<_, Vec<_>>::new();
    for binding in excluded {
        let route = (&binding.destination, &binding.routing_key);
        excluded_by_route.entry(route).or_default().push(binding);
    }
    bindings.iter().filter(move |binding| {
        let candidates = excluded_by_route.get(&(&binding.destination, &binding.routing_key));
        !candidates.is_some_and(|candidates| candidates.contains(binding))
    })
}

fn has_same_type_and_flags(left: &Exchange, right: &Exchange) -> bool {
    left.kind == right.kind
        && left.durable == right.durable
        && left.auto_delete == right.auto_delete
        && left.internal == right.internal
}

/// Only the connection that owns an exclusive queue can bind or unbind it.
pub(super) fn is_to_exclusive_queue(binding: &Binding, snapshot: &VhostSnapshot) -> bool {
    let TopologyNode::Queue(name) = &binding.destination else {
        return false;
    };
    let queue = snapshot.queues.get(name);
    queue.is_some_and(|queue| queue.exclusive)
}

/// Returns the bindings from the exchange `source`, with `new_source` in its place.
fn list_binding_copies(source: &str, new_source: &str, snapshot: &VhostSnapshot) -> Vec<Binding> {
    let copy_binding = |binding: &Binding| Binding {
        source: new_source.into(),
        ..binding.clone()
    };
    // The broker ignores a binding from an exchange to itself.
    let endpoints = [source, new_source].map(|name| TopologyNode::Exchange(name.into()));
    let bindings = snapshot.get_bindings_from(source).iter();
    bindings
        .filter(|binding| !endpoints.contains(&binding.destination))
        .map(copy_binding)
        .collect()
}

/// Returns the bindings of applications that lead to `destination`, which is the delayed exchange
/// `name` or its standby.
fn list_inputs(name: &str, destination: &str, snapshot: &VhostSnapshot) -> Vec<Binding> {
    let own_sources = [name.into(), build_internal_name(name, OUTPUT_ROLE)];
    let destination = TopologyNode::Exchange(destination.into());
    let bindings = snapshot.bindings.values().flatten();
    bindings
        .filter(|binding| binding.destination == destination)
        .filter(|binding| !own_sources.contains(&binding.source))
        .cloned()
        .collect()
}

/// Binds first, so that a message in between is duplicated instead of lost.
fn plan_binding_moves(bindings: Vec<Binding>, destination: &str) -> Vec<Operation> {
    let move_binding = |binding: Binding| {
        let replacement = Binding {
            destination: TopologyNode::Exchange(destination.into()),
            ..binding.clone()
        };
        [Operation::Bind(replacement), Operation::Unbind(binding)]
    };
    bindings.into_iter().flat_map(move_binding).collect()
}

/// Returns the operations that make the inputs of `name` lead to its standby, past the plugin.
pub fn plan_input_redirection(name: &str, snapshot: &VhostSnapshot) -> Vec<Operation> {
    plan_binding_moves(
        list_inputs(name, name, snapshot),
        &get_standby_entry_name(name),
    )
}

/// Returns the inputs that [`plan_input_redirection`] has redirected.
pub fn list_redirected_inputs(name: &str, snapshot: &VhostSnapshot) -> Vec<Binding> {
    let standby = TopologyNode::Exchange(get_standby_entry_name(name));
    let inputs = snapshot.get_index().foreign_bindings.get(&standby);
    inputs.cloned().unwrap_or_default()
}

/// Returns the operations that remove each input of `name` that also has a redirected copy. An
/// interrupted move leaves both, and so does an application that binds again without the gateway.
pub(super) fn plan_duplicate_input_removal(name: &str, snapshot: &VhostSnapshot) -> Vec<Operation> {
    let restore_destination = |input| Binding {
        destination: TopologyNode::Exchange(name.into()),
        ..input
    };
    list_redirected_inputs(name, snapshot)
        .into_iter()
        .map(restore_destination)
        .filter(|input| has_binding(input, snapshot))
        .map(Operation::Unbind)
        .collect()
}

/// Reverses [`plan_input_redirection`]. If `name` has been deleted, its inputs are deleted too.
pub fn plan_input_restoration(name: &str, snapshot: &VhostSnapshot) -> Vec<Operation> {
    let inputs = list_redirected_inputs(name, snapshot);
    if snapshot.exchanges.contains_key(name) {
        return plan_binding_moves(inputs, name);
    }
    inputs.into_iter().map(Operation::Unbind).collect()
}

/// Returns the operations that delete the exchange `name`, and then apply `creation`. Its inputs
/// have a route throughout.
fn plan_swap(name: &str, creation: Vec<Operation>, snapshot: &VhostSnapshot) -> Vec<Operation> {
    let standby_name = get_standby_entry_name(name);
    let mut inputs = list_inputs(name, name, snapshot);
    let mut operations = plan_binding_moves(inputs.clone(), &standby_name);
    for input in &mut inputs {
        input.destination = TopologyNode::Exchange(standby_name.clone());
    }
    inputs.extend(list_redirected_inputs(name, snapshot));
    operations.push(Operation::DeleteNode(TopologyNode::Exchange(name.into())));
    operations.extend(creation);
    operations.extend(plan_binding_moves(inputs, name));
    operations
}

/// Returns the operations that replace the plugin's exchange `name` with an entry exchange. The
/// plugin must hold no message for it.
pub fn plan_replacement(
    name: &str,
    snapshot: &VhostSnapshot,
) -> Result<Vec<Operation>, MigrationBlocker> {
    check_preparation(name, snapshot)?;
    let routing_exchange_name = get_routing_exchange_name(name);
    let uncopied_binding = list_binding_copies(name, &routing_exchange_name, snapshot)
        .into_iter()
        .find(|copy| is_to_exclusive_queue(copy, snapshot) && !has_binding(copy, snapshot));
    if let Some(binding) = uncopied_binding {
        let queue_name = binding.destination.name().into();
        return Err(MigrationBlocker::UncopiedExclusiveQueue(queue_name));
    }

    let entry_exchange = OwnerId::for_gateway(name).build_exchange(
        name,
        exchange_type::HEADERS,
        Some(ENTRY_STANDBY_ROLE),
    );
    let inbox_bindings = list_binding_copies(&get_standby_entry_name(name), name, snapshot);
    let mut creation = vec![Operation::DeclareExchange(entry_exchange)];
    creation.extend(inbox_bindings.into_iter().map(Operation::Bind));
    let mut operations = plan_routing_exchange(name, snapshot);
    operations.push(Operation::DeleteNode(get_marker_node(name)));
    operations.extend(plan_swap(name, creation, snapshot));
    Ok(operations)
}

/// Returns the operations that make `name` an exchange of the plugin that has all of its inputs.
/// Messages that wait in Dormouse are then released to it.
pub fn plan_rollback(
    name: &str,
    snapshot: &VhostSnapshot,
) -> Result<Vec<Operation>, MigrationBlocker> {
    if find_plugin_exchange(name, snapshot).is_some() {
        let mut operations = plan_rollback_completion(name, snapshot).unwrap_or_default();
        operations.extend(plan_input_restoration(name, snapshot));
        return Ok(operations);
    }
    let has_entry_exchange = snapshot.exchanges.get(name).is_some_and(is_entry_exchange);
    let routing_exchange = find_routing_exchange(name, snapshot).filter(|_| has_entry_exchange);
    let Some(routing_exchange) = routing_exchange else {
        return Ok(Vec::new());
    };
    if !snapshot.has_delay_plugin {
        return Err(MigrationBlocker::PluginMissing);
    }
    let bindings = list_binding_copies(&routing_exchange.name, name, snapshot);
    if let Some(binding) = bindings
        .iter()
        .find(|binding| is_to_exclusive_queue(binding, snapshot))
    {
        let queue_name = binding.destination.name().into();
        return Err(MigrationBlocker::ExclusiveQueue(queue_name));
    }

    let mut plugin_exchange = Exchange {
        name: name.into(),
        kind: PLUGIN_EXCHANGE_TYPE.into(),
        ..routing_exchange.clone()
    };
    let arguments = &mut plugin_exchange.arguments;
    arguments.remove(ROUTING_EXCHANGE_ARGUMENT);
    arguments.insert(DELAYED_TYPE.into(), routing_exchange.kind.clone().into());
    arguments.insert(ROLLBACK_ARGUMENT.into(), true.into());
    let mut creation = vec![Operation::DeclareExchange(plugin_exchange)];
    creation.extend(bindings.into_iter().map(Operation::Bind));
    creation.push(Operation::Bind(build_release_binding(name)));
    let owner = OwnerId::for_gateway(name);
    let marker = owner.build_exchange(get_marker_node(name).name(), exchange_type::FANOUT, None);
    creation.push(Operation::DeclareExchange(marker));
    Ok(plan_swap(name, creation, snapshot))
}

/// If a rollback of `name` was interrupted, returns the bindings that it has not copied yet.
pub(super) fn plan_rollback_completion(
    name: &str,
    snapshot: &VhostSnapshot,
) -> Option<Vec<Operation>> {
    let plugin_exchange = find_plugin_exchange(name, snapshot)?;
    let release_binding = build_release_binding(name);
    let is_interrupted = plugin_exchange.arguments.contains_key(ROLLBACK_ARGUMENT)
        && snapshot.exchanges.contains_key(&release_binding.source)
        && !has_binding(&release_binding, snapshot);
    is_interrupted.then(|| {
        let mut bindings = list_binding_copies(&get_routing_exchange_name(name), name, snapshot);
        bindings.retain(|binding| !is_to_exclusive_queue(binding, snapshot));
        bindings.into_iter().map(Operation::Bind).collect()
    })
}
