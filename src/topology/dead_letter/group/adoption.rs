//! Finds a way to the dead letters of a queue whose own `x-dead-letter-exchange` no policy can
//! override.
//!
//! If that exchange routes them to one queue of the application, the *sink*, the worker consumes
//! it. If it routes them nowhere, it is bound to the retry group.

use std::collections::{BTreeMap, BTreeSet};

use super::inputs::GroupInputs;
use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{
            Arguments, Binding, DEAD_LETTER_EXCHANGE_ARGUMENT, Exchange, OWNER_ARGUMENT, Queue,
            TopologyNode, get_string_argument,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{argument, exchange_type, header, policy_key, queue_type},
        dead_letter::source_queue::may_hold_dead_letters,
        policy_match::get_inherited_definition,
        routing::dead_letters::{RoutingKeys, find_dead_letter_route, group_routing_keys_by_queue},
        settings::merge_settings,
    },
};

/// How the dead letters of one queue reach the worker.
pub enum Adoption {
    /// The name of the sink.
    Sink(String),
    /// The binding from its dead-letter exchange, and that exchange if it is missing.
    Binding(Binding, Option<Exchange>),
}

pub struct AdoptionPlanner<'a> {
    inputs: &'a GroupInputs,
    snapshot: &'a VhostSnapshot,
    keys_by_queue: BTreeMap<&'a str, RoutingKeys>,
    /// By dead-letter exchange, the queues whose dead letters no new binding may match: those that
    /// the group does not select, and those that have a route.
    excluded_queues: BTreeMap<&'a str, Vec<&'a Queue>>,
    /// By sink, a queue of another resource that dead-letters to it.
    contested_sinks: BTreeMap<String, &'a str>,
}

fn get_dead_letter_key(queue: &Queue) -> Option<&str> {
    get_string_argument(&queue.arguments, argument::DEAD_LETTER_ROUTING_KEY)
}

fn build_refusal(queue: &Queue, cause: String, remedy: &str) -> Finding {
    let cause = format!(
        "the dead-letter exchange of queue {} cannot be adopted, because {cause}",
        queue.name
    );
    Finding::new(Reason::OwnDeadLetterExchange, cause).with_remedy(remedy)
}

/// Adds the keys that a quorum sink needs to `definition`. The worker holds the other messages in
/// it, and gets them again whenever its channel closes.
pub fn lift_redelivery_limits(definition: &mut Arguments) {
    definition.insert(policy_key::DELIVERY_LIMIT.into(), i32::MAX.into());
    definition.insert("consumer-timeout".into(), i32::MAX.into());
}

impl<'a> AdoptionPlanner<'a> {
    pub fn new(inputs: &'a GroupInputs, snapshot: &'a VhostSnapshot) -> Self {
        let mut planner = Self {
            inputs,
            snapshot,
            keys_by_queue: group_routing_keys_by_queue(snapshot),
            excluded_queues: BTreeMap::new(),
            contested_sinks: BTreeMap::new(),
        };
        for queue in snapshot.queues.values() {
            let exchange = get_string_argument(&queue.arguments, DEAD_LETTER_EXCHANGE_ARGUMENT);
            let Some(exchange) = exchange else {
                continue;
            };
            let destinations = planner.list_destinations(queue);
            let is_selected = inputs.queues.selects_queue(&queue.name);
            if !is_selected || !destinations.is_empty() {
                planner
                    .excluded_queues
                    .entry(exchange)
                    .or_default()
                    .push(queue);
            }
            if !is_selected && inputs.claimed_queues.selects_queue(&queue.name) {
                planner.contested_sinks.extend(
                    destinations
                        .into_iter()
                        .map(|sink| (sink, queue.name.as_str())),
                );
            }
        }
        planner
    }

    /// True if each dead letter of `queue` has a route from `exchange_name`, whatever its key.
    fn routes_every_key(&self, queue: &Queue, exchange_name: &str) -> bool {
        let snapshot = self.snapshot;
        let kind = snapshot
            .exchanges
            .get(exchange_name)
            .map_or(exchange_type::DIRECT, |exchange| &exchange.kind);
        let has_route = |key: &String| {
            let mut settings = merge_settings(snapshot, &queue.to_node(), None);
            settings.insert(
                policy_key::DEAD_LETTER_ROUTING_KEY.into(),
                key.clone().into(),
            );
            let route =
                find_dead_letter_route(&queue.name, &settings, &self.keys_by_queue, snapshot);
            route.is_some_and(|route| !route.queues.is_empty())
        };
        let mut bindings = snapshot.get_bindings_from(exchange_name).iter();
        match kind {
            exchange_type::FANOUT => true,
            exchange_type::TOPIC if bindings.any(|binding| binding.routing_key == "#") => true,
            exchange_type::DIRECT | exchange_type::TOPIC => {
                get_dead_letter_key(queue).is_some()
                    || match self.keys_by_queue.get(queue.name.as_str()) {
                        Some(RoutingKeys::OneOf(keys)) => keys.iter().all(has_route),
                        Some(RoutingKeys::Any) => false,
                        None => true,
                    }
            }
            _ => false,
        }
    }

    /// Returns the queues outside the group that the dead letters of `queue` can reach.
    fn list_destinations(&self, queue: &Queue) -> BTreeSet<String> {
        let settings = merge_settings(self.snapshot, &queue.to_node(), None);
        let route =
            find_dead_letter_route(&queue.name, &settings, &self.keys_by_queue, self.snapshot);
        let marker = self.inputs.owner.to_marker();
        let mut names = route.map(|route| route.queues).unwrap_or_default();
        names.retain(|name| {
            self.snapshot
                .get_owner_marker(&TopologyNode::Queue(name.clone()))
                != Some(&marker)
        });
        names
    }

    /// Returns `None` if `queue` has no dead-letter exchange as an argument.
    pub fn plan_adoption(&self, queue: &Queue) -> Option<Result<Adoption, Finding>> {
        let exchange = get_string_argument(&queue.arguments, DEAD_LETTER_EXCHANGE_ARGUMENT)?;
        let destinations = Vec::from_iter(self.list_destinations(queue));
        Some(match &destinations[..] {
            [] if exchange.is_empty() => {
                let sink = get_dead_letter_key(queue).unwrap_or_default();
                let cause = format!(
                    "queue {sink}, to which queue {} dead-letters, does not exist",
                    queue.name
                );
                Err(Finding::new(Reason::QueueNotFound, cause).with_remedy("declare it"))
            }
            [] => self.plan_binding(queue, exchange),
            [sink] if !self.routes_every_key(queue, exchange) => Err(build_refusal(
                queue,
                format!("only some of its dead letters reach queue {sink}"),
                "give the queue an x-dead-letter-routing-key",
            )),
            [sink] => self
                .check_sink(queue, sink)
                .map(|()| Adoption::Sink(sink.clone())),
            _ => Err(build_refusal(
                queue,
                format!("it can route to the queues {}", destinations.join(", ")),
                "leave one of them bound",
            )),
        })
    }

    fn check_sink(&self, queue: &Queue, name: &str) -> Result<(), Finding> {
        let refuse = |cause, remedy| Err(build_refusal(queue, cause, remedy));
        let is_consumable = |sink: &&Queue| {
            sink.name != queue.name
                && !sink.exclusive
                && !sink.auto_delete
                && sink.kind != queue_type::STREAM
                && !sink.arguments.contains_key(OWNER_ARGUMENT)
        };
        let Some(sink) = self.snapshot.queues.get(name).filter(is_consumable) else {
            return refuse(
                "it does not route to another permanent classic or quorum queue of the application"
                    .into(),
                "redeclare the queue without it",
            );
        };
        if self.inputs.queues_with_foreign_consumers.contains(name) {
            return refuse(
                format!("the application consumes queue {name} too"),
                "stop that consumer, or make it consume the DLQ",
            );
        }
        if let Some(other_name) = self.contested_sinks.get(name) {
            let cause = format!(
                "queue {other_name} of another DeadLetterPolicy also dead-letters to queue {name}"
            );
            return refuse(cause, "cover both queues with one resource");
        }
        let mut definition = get_inherited_definition(self.snapshot, &sink.to_node())?;
        lift_redelivery_limits(&mut definition);
        let settings = merge_settings(self.snapshot, &sink.to_node(), Some(&definition));
        // A message that the worker holds does not expire.
        if settings.contains_key(policy_key::DEAD_LETTER_EXCHANGE) {
            return refuse(
                format!("queue {name} dead-letters too"),
                "remove the dead-letter settings of one of them",
            );
        }
        if settings.get(policy_key::DELIVERY_LIMIT) != definition.get(policy_key::DELIVERY_LIMIT) {
            return refuse(
                format!("an argument or an operator policy gives queue {name} a delivery limit"),
                "remove that limit",
            );
        }
        Ok(())
    }

    fn plan_binding(&self, queue: &Queue, exchange_name: &str) -> Result<Adoption, Finding> {
        let key = get_dead_letter_key(queue);
        let existing = self.snapshot.exchanges.get(exchange_name);
        let default_type = if key.is_some() {
            exchange_type::DIRECT
        } else {
            exchange_type::FANOUT
        };
        let kind = existing.map_or(default_type, |exchange| &exchange.kind);
        let entry_exchange = self.inputs.owner.get_source_node();
        let mut binding = Binding::new_match_all(exchange_name, entry_exchange.clone());
        match (kind, key) {
            (exchange_type::FANOUT, _) => {}
            (exchange_type::DIRECT | exchange_type::TOPIC, Some(key)) => {
                binding.routing_key = key.into()
            }
            (exchange_type::TOPIC, None) => binding.routing_key = "#".into(),
            (exchange_type::HEADERS, _) => {
                binding = Binding::new_header_match(
                    exchange_name,
                    entry_exchange,
                    header::LAST_DEATH_QUEUE,
                    queue.name.clone().into(),
                );
            }
            _ => {
                let cause =
                    format!("no binding from exchange {exchange_name} matches every routing key");
                return Err(build_refusal(
                    queue,
                    cause,
                    "give the queue an x-dead-letter-routing-key",
                ));
            }
        }
        let is_matched_too = |other: &&&Queue| {
            let has_other_key = matches!((key, get_dead_letter_key(other)), (Some(key), Some(other_key)) if key != other_key);
            kind != exchange_type::HEADERS && (kind == exchange_type::FANOUT || !has_other_key)
        };
        let excluded_queues = self
            .excluded_queues
            .get(exchange_name)
            .into_iter()
            .flatten();
        if let Some(other) = { excluded_queues }.find(is_matched_too) {
            let cause = format!(
                "a binding would also match the dead letters of queue {}",
                other.name
            );
            return Err(build_refusal(
                queue,
                cause,
                "cover that queue too, or bind a queue to the exchange",
            ));
        }
        let declaration = existing
            .is_none()
            .then(|| Exchange::new(exchange_name, kind, Arguments::new()));
        Ok(Adoption::Binding(binding, declaration))
    }
}

/// Returns the operations that leave the entry exchange of `inputs` with the bindings of
/// `adoptions`.
pub fn plan_operations(
    adoptions: &[Adoption],
    inputs: &GroupInputs,
    snapshot: &VhostSnapshot,
) -> Vec<Operation> {
    let mut expected_bindings = Vec::new();
    let mut declared_names = BTreeSet::new();
    let mut operations = Vec::new();
    for adoption in adoptions {
        let Adoption::Binding(binding, declaration) = adoption else {
            continue;
        };
        if expected_bindings.contains(&binding) {
            continue;
        }
        expected_bindings.push(binding);
        let declaration = declaration
            .as_ref()
            .filter(|exchange| declared_names.insert(&exchange.name));
        operations.extend(declaration.cloned().map(Operation::DeclareExchange));
        if !snapshot
            .get_bindings_from(&binding.source)
            .contains(binding)
        {
            operations.push(Operation::Bind(binding.clone()));
        }
    }
    let actual_bindings = snapshot
        .get_index()
        .foreign_bindings
        .get(&inputs.owner.get_source_node());
    let stale_bindings = actual_bindings
        .into_iter()
        .flatten()
        .filter(|binding| !expected_bindings.contains(binding));
    // Unconfirmed dead letters still need their route.
    let is_needed = |binding: &Binding| {
        snapshot.queues.values().any(|queue| {
            get_string_argument(&queue.arguments, DEAD_LETTER_EXCHANGE_ARGUMENT)
                == Some(&binding.source)
                && may_hold_dead_letters(&queue.name, snapshot)
        })
    };
    let stale_bindings = stale_bindings.filter(|binding| !is_needed(binding));
    operations.extend(stale_bindings.cloned().map(Operation::Unbind));
    operations
}

/// Returns the queues that the worker of `inputs` may have to consume.
pub fn list_sink_candidates(inputs: &GroupInputs, snapshot: &VhostSnapshot) -> Vec<TopologyNode> {
    if !inputs.should_adopt {
        return Vec::new();
    }
    let planner = AdoptionPlanner::new(inputs, snapshot);
    let queues = snapshot
        .queues
        .values()
        .filter(|queue| inputs.queues.selects_queue(&queue.name));
    let names = BTreeSet::from_iter(queues.flat_map(|queue| planner.list_destinations(queue)));
    names.into_iter().map(TopologyNode::Queue).collect()
}
