//! Traces an owner's routes for display. Internal exchanges and empty gates are omitted, so a trace
//! shows only the nodes at which a message stops.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::Value;

use crate::{
    naming::{
        DLQ_EXCHANGE_ROLE, DLQ_GATE_ROLE, FALLBACK_ROLE, GATE_BYPASS_ROLE_PREFIX, GATE_ROLE_PREFIX,
        GRACE_ROLE, NAME_PREFIX, NO_X_DEATH_ROUTE_ROLE_PREFIX, OUTPUT_ROLE, OwnerId, OwnerKind,
        PLUGIN_SINK_ROLE, get_role,
    },
    rabbitmq::{
        model::{
            Binding, DEAD_LETTER_EXCHANGE_ARGUMENT, Exchange, TopologyNode, get_string_argument,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECTED_REASON, exchange_type, header, policy_key},
        routing::traversal::{find_alternate_exchange, traverse_labeled_nodes},
        settings::get_effective_settings,
        strategy::{ladder, stores::StoreKind},
    },
    util::duration::DurationMs,
};

/// One stop in the tree of a route.
#[derive(Debug, Serialize)]
pub struct RouteNode {
    /// Display text for the messages that arrive from the previous stop. Empty if all of them do.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub when: String,
    /// Display text for the queue, exchange, scheduler or Redis.
    pub stop: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<i64>,
    /// Set only for a queue of the application.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<i64>,
    /// True if the queue or exchange does not exist.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
    /// Empty if the stop appears earlier in the trace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub next: Vec<RouteNode>,
    /// The value that `stop` displays.
    #[serde(skip)]
    kind: Stop,
}

impl RouteNode {
    /// Returns whether this node is a queue, rather than an exchange, a scheduler or Redis.
    pub fn is_queue(&self) -> bool {
        matches!(self.kind, Stop::Node(TopologyNode::Queue(_)))
    }
}

/// A vertex of a trace: a queue, exchange, scheduler or Redis that messages pass through.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stop {
    Node(TopologyNode),
    Scheduler(StoreKind),
    /// Where the worker of a retry group sends a message.
    RetryDestination,
    Redis,
}

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(formatter, "{node}"),
            Self::Scheduler(store) => write!(formatter, "{} scheduler", store.as_str()),
            Self::RetryDestination => formatter.write_str("the queue that rejected it, or its DLQ"),
            Self::Redis => formatter.write_str("Redis"),
        }
    }
}

/// Which messages take an edge.
#[derive(Clone)]
enum EdgeCondition {
    Always,
    /// Not an edge: the stop starts a separate tree, because it has messages but no route to it.
    Disconnected,
    AfterDelay(DurationMs),
    /// From a scheduler to Redis, which stores a message until its due time.
    UntilDue,
    /// From a scheduler to a step, whose TTL covers part or all of the remaining delay.
    UntilNearlyDue,
    /// From a scheduler to the due queue, to which the steps dead-letter.
    AfterLadderStep,
    /// From a scheduler to the target.
    Due,
    /// From a scheduler to the DLQ.
    Undeliverable,
    /// Through an alternate exchange.
    NoMatchingBinding,
    ToGraceQueue,
    /// The value of `x-delay`, in milliseconds.
    DelayHeader(f64),
    Rejected,
    /// A consumer rejected the message after the retry with `retry_number`.
    RejectedAgain {
        retry_number: String,
    },
    RoutingKey(String),
}

impl EdgeCondition {
    /// Returns `None` if `binding` matches every message.
    fn from_binding(binding: &Binding) -> Option<Self> {
        let Binding {
            destination,
            routing_key,
            arguments,
            ..
        } = binding;
        if destination.name().ends_with(GRACE_ROLE) {
            return Some(Self::ToGraceQueue);
        }
        if let Some(delay) = arguments.get(header::DELAY) {
            return delay
                .as_f64()
                .or_else(|| delay.as_str()?.parse().ok())
                .map(Self::DelayHeader);
        }
        if let Some(return_exchange) = get_string_argument(arguments, header::LAST_DEATH_EXCHANGE) {
            return Some(Self::RejectedAgain {
                retry_number: return_exchange.rsplit('-').next()?.into(),
            });
        }
        if get_string_argument(arguments, header::LAST_DEATH_REASON) == Some(REJECTED_REASON) {
            return Some(Self::Rejected);
        }
        (!routing_key.is_empty()).then(|| Self::RoutingKey(routing_key.clone()))
    }

    /// Returns the sort key that puts the edges for failures after the others.
    fn get_display_rank(&self) -> u8 {
        match self {
            Self::RejectedAgain { .. } => 1,
            Self::Undeliverable => 2,
            Self::NoMatchingBinding => 3,
            _ => 0,
        }
    }
}

impl fmt::Display for EdgeCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => Ok(()),
            Self::Disconnected => formatter.write_str("also"),
            Self::AfterDelay(delay) => write!(formatter, "after {delay}"),
            Self::UntilDue => formatter.write_str("until due"),
            Self::UntilNearlyDue => formatter.write_str("until nearly due"),
            Self::AfterLadderStep => formatter.write_str("back from a step"),
            Self::Due => formatter.write_str("when due"),
            Self::Undeliverable => formatter.write_str("undeliverable"),
            Self::NoMatchingBinding => formatter.write_str("otherwise"),
            Self::ToGraceQueue => formatter.write_str("no route yet"),
            Self::DelayHeader(delay_ms) => write!(formatter, "x-delay {delay_ms}"),
            Self::Rejected => formatter.write_str("rejected"),
            Self::RejectedAgain { retry_number } => {
                write!(formatter, "rejected again, after retry {retry_number}")
            }
            Self::RoutingKey(key) => write!(formatter, "key {key}"),
        }
    }
}

struct Edge {
    condition: EdgeCondition,
    stop: Stop,
}

/// Returns the route from the source node of `owner`, and then one from each queue that has
/// messages but is not on an earlier route. `redis_message_count` is shown on the stop for Redis.
pub fn trace_routes(
    owner: &OwnerId,
    snapshot: &VhostSnapshot,
    redis_message_count: Option<i64>,
) -> Vec<RouteNode> {
    let mut tracer = RouteTracer {
        owner,
        snapshot,
        redis_message_count,
        visited_stops: BTreeSet::new(),
    };
    let source = Edge {
        condition: EdgeCondition::Always,
        stop: Stop::Node(owner.get_source_node()),
    };
    let mut routes = vec![tracer.build_tree(source)];
    for node in owner.list_owned_nodes(snapshot) {
        let has_messages =
            snapshot.can_store_messages(&node) && snapshot.get_message_count(&node) > Some(0);
        let stop = Stop::Node(node);
        if has_messages && !tracer.visited_stops.contains(&stop) {
            routes.push(tracer.build_tree(Edge {
                condition: EdgeCondition::Disconnected,
                stop,
            }));
        }
    }
    routes
}

struct RouteTracer<'a> {
    owner: &'a OwnerId,
    snapshot: &'a VhostSnapshot,
    redis_message_count: Option<i64>,
    visited_stops: BTreeSet<Stop>,
}

impl RouteTracer<'_> {
    fn build_tree(&mut self, Edge { condition, stop }: Edge) -> RouteNode {
        let snapshot = self.snapshot;
        let mut route = RouteNode {
            when: condition.to_string(),
            stop: stop.to_string(),
            messages: None,
            consumers: None,
            missing: false,
            next: Vec::new(),
            kind: stop.clone(),
        };
        match &stop {
            Stop::Scheduler(_) | Stop::RetryDestination => {}
            Stop::Redis => route.messages = self.redis_message_count,
            Stop::Node(node) => {
                route.missing = !snapshot.contains_node(node);
                if snapshot.can_store_messages(node) {
                    route.messages = snapshot.get_message_count(node);
                }
                if let TopologyNode::Queue(name) = node
                    && snapshot.get_owner_marker(node).is_none()
                {
                    route.consumers = snapshot
                        .queues
                        .get(name)
                        .and_then(|queue| queue.statistics.consumers);
                }
            }
        }
        if self.visited_stops.insert(stop.clone()) {
            for edge in self.list_edges(&stop) {
                route.next.push(self.build_tree(edge));
            }
        }
        route
    }

    fn list_edges(&self, stop: &Stop) -> Vec<Edge> {
        let mut edges = Vec::new();
        match stop {
            Stop::Redis | Stop::RetryDestination => {}
            Stop::Scheduler(store) => self.add_scheduler_edges(*store, &mut edges),
            Stop::Node(TopologyNode::Exchange(name)) => {
                self.add_exchange_edges(name, EdgeCondition::Always, &mut edges)
            }
            Stop::Node(queue) => self.add_queue_edges(queue, &mut edges),
        }
        edges.sort_by_key(|edge| edge.condition.get_display_rank());
        edges
    }

    fn add_scheduler_edges(&self, store: StoreKind, edges: &mut Vec<Edge>) {
        let Self {
            owner, snapshot, ..
        } = *self;
        match store {
            StoreKind::Redis => edges.push(Edge {
                condition: EdgeCondition::UntilDue,
                stop: Stop::Redis,
            }),
            StoreKind::Ladder => {
                // A ladder can have two dozen steps, so the empty ones are omitted.
                for step in ladder::list_possible_step_names(owner).map(TopologyNode::Queue) {
                    if snapshot.get_message_count(&step) > Some(0) {
                        edges.push(Edge {
                            condition: EdgeCondition::UntilNearlyDue,
                            stop: Stop::Node(step),
                        });
                    }
                }
                let due_queue = owner.get_queue_node(ladder::DUE_ROLE);
                edges.push(Edge {
                    condition: EdgeCondition::AfterLadderStep,
                    stop: Stop::Node(due_queue),
                });
            }
        }
        if owner.kind == OwnerKind::RetryGroup {
            edges.push(Edge {
                condition: EdgeCondition::Due,
                stop: Stop::RetryDestination,
            });
        } else {
            self.add_exchange_edges(
                &owner.get_object_name(OUTPUT_ROLE),
                EdgeCondition::Due,
                edges,
            );
        }
        self.add_exchange_edges(
            &owner.get_object_name(DLQ_EXCHANGE_ROLE),
            EdgeCondition::Undeliverable,
            edges,
        );
    }

    fn add_queue_edges(&self, queue: &TopologyNode, edges: &mut Vec<Edge>) {
        let owner = self.owner;
        let has_this_inbox =
            |store: &StoreKind| *queue == owner.get_queue_node(&store.get_inbox_role());
        if let Some(store) = StoreKind::ALL.into_iter().find(has_this_inbox) {
            edges.push(Edge {
                condition: EdgeCondition::Always,
                stop: Stop::Scheduler(store),
            });
            return;
        }
        let is_source_queue = *queue == owner.get_source_node();
        // The edges of Ladder's queues are shown on its scheduler.
        let is_ladder_queue = queue
            .name()
            .starts_with(&StoreKind::Ladder.get_name_prefix(owner));
        if is_ladder_queue || !(is_source_queue || self.is_owned(queue)) {
            return;
        }
        let settings = get_effective_settings(self.snapshot, queue);
        let Some(exchange) = get_string_argument(&settings, policy_key::DEAD_LETTER_EXCHANGE)
        else {
            return;
        };
        let condition = match settings
            .get(policy_key::MESSAGE_TTL)
            .and_then(Value::as_u64)
        {
            // The TTL is one millisecond longer than the delay.
            Some(ttl_ms @ 1..) if !is_source_queue => {
                EdgeCondition::AfterDelay(DurationMs::from_millis(ttl_ms - 1))
            }
            _ => EdgeCondition::Always,
        };
        self.add_exchange_edges(exchange, condition, edges);
    }

    /// Adds an edge to each stop that `start_exchange` routes to, unless `edges` has one already.
    /// An edge has the last condition on its path, which is `condition` if no binding has one.
    fn add_exchange_edges(
        &self,
        start_exchange: &str,
        condition: EdgeCondition,
        edges: &mut Vec<Edge>,
    ) {
        traverse_labeled_nodes(
            [(TopologyNode::Exchange(start_exchange.into()), condition)],
            |node, condition| {
                let Some(exchange) = self.snapshot.exchanges.get(node.name()) else {
                    return Vec::new();
                };
                // Only republished messages match the bindings that bypass a gate.
                let is_bypass = self.has_role_prefix(&exchange.name, GATE_BYPASS_ROLE_PREFIX);
                let bindings = if is_bypass {
                    &[]
                } else {
                    self.snapshot.get_bindings_from(&exchange.name)
                };

                let mut next_exchanges = Vec::new();
                if let Some(alternate) = self.find_used_alternate_exchange(exchange, bindings) {
                    let condition = if bindings.is_empty() {
                        condition.clone()
                    } else {
                        EdgeCondition::NoMatchingBinding
                    };
                    next_exchanges.push((alternate, condition));
                }
                for binding in bindings
                    .iter()
                    .filter(|binding| self.is_binding_shown(binding))
                {
                    let condition =
                        EdgeCondition::from_binding(binding).unwrap_or_else(|| condition.clone());
                    let stop = Stop::Node(binding.destination.clone());
                    if let Some(next_exchange) =
                        self.find_pass_through_exchange(&binding.destination)
                    {
                        next_exchanges
                            .push((TopologyNode::Exchange(next_exchange.into()), condition));
                    } else if edges.iter().all(|edge| edge.stop != stop) {
                        edges.push(Edge { condition, stop });
                    }
                }
                next_exchanges
            },
        );
    }

    /// Returns the alternate exchange of `exchange`, unless `bindings` match every normal message.
    fn find_used_alternate_exchange(
        &self,
        exchange: &Exchange,
        bindings: &[Binding],
    ) -> Option<TopologyNode> {
        let routes_by_key =
            [exchange_type::DIRECT, exchange_type::TOPIC].contains(&exchange.kind.as_str());
        let matches_everything =
            !routes_by_key && bindings.iter().any(|binding| binding.arguments.is_empty());
        // Behind a gate, only a message with incomplete dead-letter headers matches no binding.
        if matches_everything || self.has_role_prefix(&exchange.name, NO_X_DEATH_ROUTE_ROLE_PREFIX)
        {
            return None;
        }
        find_alternate_exchange(self.snapshot, &exchange.name)
    }

    /// Hides the plugin's sink, and the bindings of other owners from a shared fallback exchange.
    fn is_binding_shown(&self, binding: &Binding) -> bool {
        let is_to_sink = get_role(binding.destination.name()) == Some(PLUGIN_SINK_ROLE);
        let is_from_fallback = get_role(&binding.source) == Some(FALLBACK_ROLE);
        !is_to_sink && (!is_from_fallback || self.is_owned(&binding.destination))
    }

    /// If `node` is omitted from the trace, returns the exchange at which the trace continues: an
    /// internal exchange itself, or the dead-letter exchange of an empty gate.
    fn find_pass_through_exchange<'a>(&'a self, node: &'a TopologyNode) -> Option<&'a str> {
        let snapshot = self.snapshot;
        if node.name().starts_with(NAME_PREFIX) && !snapshot.can_store_messages(node) {
            return Some(node.name());
        }
        let role = node.name().strip_prefix(&self.owner.get_name_prefix())?;
        let is_gate = role.starts_with(GATE_ROLE_PREFIX) || role == DLQ_GATE_ROLE;
        if !is_gate || snapshot.get_message_count(node) > Some(0) {
            return None;
        }
        get_string_argument(snapshot.get_arguments(node)?, DEAD_LETTER_EXCHANGE_ARGUMENT)
    }

    fn has_role_prefix(&self, name: &str, role_prefix: &str) -> bool {
        name.starts_with(&self.owner.get_object_name(role_prefix))
    }

    fn is_owned(&self, node: &TopologyNode) -> bool {
        self.snapshot.get_owner_marker(node) == Some(&self.owner.to_marker())
    }
}
