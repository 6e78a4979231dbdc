//! The Fixed and Tiers strategies: the route from the entry exchange to each delay's TTL queue.
//!
//! A publisher's `expiration` would end the delay early, or remove the message from the DLQ. A
//! gate, which is a queue with a TTL of 0, removes that property. Each delay has its own gate, so a
//! backlog for one delay does not affect another, and a message that is in a gate during an edit
//! keeps its delay.

use std::iter;

use serde_json::Value;

use crate::{
    api::delay_queue::Strategy,
    naming::{
        DLQ_EXCHANGE_ROLE, DLQ_GATE_ROLE, GATE_BYPASS_ROLE_PREFIX, GATE_ROLE_PREFIX,
        NO_X_DEATH_GATE_ROLE_PREFIX, NO_X_DEATH_ROUTE_ROLE_PREFIX, OUTPUT_ROLE, OwnerId,
        TTL_ROLE_PREFIX,
    },
    rabbitmq::{
        capabilities::Capability,
        model::{Binding, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECTED_REASON, exchange_type, header},
        desired::{
            builder::{TopologyBuilder, build_match_all_bindings},
            queues,
        },
    },
    util::{duration::DurationMs, version::Version},
};

/// The exchange that routes a message to the gate for its delay.
const ROUTER_ROLE: &str = "route";
/// The exchange that receives a message whose delay is not in the spec.
const UNLISTED_DELAY_ROLE: &str = "unlisted";

const EXPIRED_REASON: &str = "expired";
const ALL_DEATH_REASONS: [&str; 4] = [EXPIRED_REASON, REJECTED_REASON, "maxlen", "delivery_limit"];

/// Returns the role of the TTL queue for `delay`.
pub fn get_ttl_role(delay: DurationMs) -> String {
    format!("{TTL_ROLE_PREFIX}{delay}")
}

/// The two forms of a gate.
#[derive(Clone, Copy)]
enum GateKind {
    /// Every message enters it.
    Plain,
    /// For RabbitMQ 3.13. See [`TopologyBuilder::add_gate_with_bypass`].
    WithBypass,
}

impl GateKind {
    /// Returns the prefix of the gate's role, which ends with the delay.
    fn get_role_prefix(self) -> &'static str {
        match self {
            Self::Plain => GATE_ROLE_PREFIX,
            Self::WithBypass => NO_X_DEATH_GATE_ROLE_PREFIX,
        }
    }

    /// Returns the role of the exchange to which the gate for `delay` dead-letters.
    fn get_route_role(self, delay: DurationMs) -> String {
        match self {
            Self::Plain => format!("route-{delay}"),
            Self::WithBypass => format!("{NO_X_DEATH_ROUTE_ROLE_PREFIX}{delay}"),
        }
    }
}

impl TopologyBuilder<'_> {
    /// Adds the objects for Fixed. Returns the node that messages go to first.
    pub(super) fn add_fixed_objects(
        &mut self,
        delay: DurationMs,
        version: Version,
    ) -> TopologyNode {
        self.add_fanout(UNLISTED_DELAY_ROLE, Some(DLQ_EXCHANGE_ROLE), None);
        let first_node = self.add_delay_objects(delay, version);
        if Capability::IgnoresRepublishedDeaths.is_present_in(version) {
            return first_node;
        }
        self.add_router(|source| build_match_all_bindings(source, [&first_node]))
    }

    /// Adds the objects for Tiers. Returns the node that messages go to first.
    pub(super) fn add_tier_objects(
        &mut self,
        tiers: impl Iterator<Item = DurationMs>,
        version: Version,
    ) -> TopologyNode {
        let unlisted_delay_gate = self.add_gate(DLQ_GATE_ROLE, DLQ_EXCHANGE_ROLE);
        self.add_fanout(
            UNLISTED_DELAY_ROLE,
            Some(DLQ_EXCHANGE_ROLE),
            Some(&unlisted_delay_gate),
        );
        let mut first_nodes = Vec::new();
        for delay in iter::once(DurationMs::ZERO).chain(tiers) {
            let first_node = self.add_delay_objects(delay, version);
            first_nodes.push((delay, first_node));
        }
        self.add_router(|source| {
            first_nodes
                .iter()
                .flat_map(|(delay, node)| build_tier_bindings(source, node, *delay))
                .collect()
        })
    }

    /// Adds the queue that dead-letters to the output exchange after `delay`.
    pub(super) fn add_ttl_queue(&mut self, delay: DurationMs) -> TopologyNode {
        self.add_queue(queues::build_ttl_queue(
            self.owner,
            &get_ttl_role(delay),
            delay,
            OUTPUT_ROLE,
        ))
    }

    /// Adds a queue that dead-letters immediately to the exchange with `exchange_role`.
    fn add_gate(&mut self, role: &str, exchange_role: &str) -> TopologyNode {
        self.add_queue(queues::build_ttl_queue(
            self.owner,
            role,
            DurationMs::ZERO,
            exchange_role,
        ))
    }

    fn add_router(&mut self, build_bindings: impl Fn(&str) -> Vec<Binding>) -> TopologyNode {
        self.add_exchange_pair(
            ROUTER_ROLE,
            exchange_type::HEADERS,
            UNLISTED_DELAY_ROLE,
            build_bindings,
        )
    }

    /// Adds the TTL queue for `delay` and its gate. Returns the node that messages go to first.
    fn add_delay_objects(&mut self, delay: DurationMs, version: Version) -> TopologyNode {
        let ttl_queue = self.add_ttl_queue(delay);
        if !Capability::IgnoresRepublishedDeaths.is_present_in(version) {
            return self.add_gate_with_bypass(delay, &ttl_queue);
        }
        if delay == DurationMs::ZERO {
            return ttl_queue;
        }
        self.add_gate_and_route(GateKind::Plain, delay, &ttl_queue)
    }

    /// Adds the gate for `delay`, and its route to `ttl_queue`. Returns the gate.
    fn add_gate_and_route(
        &mut self,
        kind: GateKind,
        delay: DurationMs,
        ttl_queue: &TopologyNode,
    ) -> TopologyNode {
        self.add_gate_route(kind, delay, ttl_queue);
        let gate_role = format!("{}{delay}", kind.get_role_prefix());
        self.add_gate(&gate_role, &kind.get_route_role(delay))
    }

    /// Adds the exchange that routes from the gate for `delay` to `ttl_queue`.
    fn add_gate_route(&mut self, kind: GateKind, delay: DurationMs, ttl_queue: &TopologyNode) {
        let role = kind.get_route_role(delay);
        match kind {
            GateKind::Plain => self.add_exchange(
                &role,
                exchange_type::HEADERS,
                Some(UNLISTED_DELAY_ROLE),
                |source| build_match_all_bindings(source, [ttl_queue]),
            ),
            // The gate sets `x-first-death-reason` only if the message had no `x-death`. A message
            // that was republished with `x-death` but without that header could be a cycle, and
            // goes to the DLQ.
            GateKind::WithBypass => self.add_exchange(
                &role,
                exchange_type::HEADERS,
                Some(DLQ_EXCHANGE_ROLE),
                |source| vec![build_first_death_binding(source, ttl_queue, EXPIRED_REASON)],
            ),
        };
    }

    /// Restores the route of each gate from before an edit, if it has been deleted or unbound. The
    /// messages in such a gate would otherwise never leave it.
    pub(super) fn restore_broken_gate_routes(&mut self, snapshot: &VhostSnapshot) {
        let owner = self.owner;
        let owned_nodes = owner.list_owned_nodes(snapshot);
        for kind in [GateKind::Plain, GateKind::WithBypass] {
            let gate_prefix = owner.get_object_name(kind.get_role_prefix());
            let parse_delay =
                |node: &TopologyNode| node.name().strip_prefix(&gate_prefix)?.parse().ok();
            for delay in owned_nodes.iter().filter_map(parse_delay) {
                let route = owner.get_exchange_node(&kind.get_route_role(delay));
                let ttl_queue = owner.get_queue_node(&get_ttl_role(delay));
                let is_in_spec = self.objects.iter().any(|object| object.to_node() == route);
                let is_broken = snapshot.get_bindings_from(route.name()).is_empty();
                if is_broken && !is_in_spec && snapshot.contains_node(&ttl_queue) {
                    self.add_gate_route(kind, delay, &ttl_queue);
                }
            }
        }
    }

    /// Adds a gate that only messages without `x-death` enter. Returns the node that messages go to
    /// first.
    ///
    /// RabbitMQ 3.13 trusts the `x-death` header of a republished message. If that header names
    /// `ttl_queue`, the broker treats the move from the gate as a cycle, and the message stays in
    /// the gate. So a message that has been dead-lettered before bypasses the gate.
    fn add_gate_with_bypass(
        &mut self,
        delay: DurationMs,
        ttl_queue: &TopologyNode,
    ) -> TopologyNode {
        let gate = self.add_gate_and_route(GateKind::WithBypass, delay, ttl_queue);
        let gate_input_role = format!("fresh-{delay}");
        self.add_fanout(&gate_input_role, Some(DLQ_EXCHANGE_ROLE), Some(&gate));
        let bypass_role = format!("{GATE_BYPASS_ROLE_PREFIX}{delay}");
        self.add_exchange(
            &bypass_role,
            exchange_type::HEADERS,
            Some(&gate_input_role),
            |source| {
                ALL_DEATH_REASONS
                    .map(|reason| build_first_death_binding(source, ttl_queue, reason))
                    .into()
            },
        )
    }
}

fn build_first_death_binding(source: &str, destination: &TopologyNode, reason: &str) -> Binding {
    Binding::new_header_match(
        source,
        destination.clone(),
        header::FIRST_DEATH_REASON,
        reason.into(),
    )
}

/// Builds the bindings from `source` straight to the TTL queues of `strategy`, without the gates.
pub fn build_bindings_to_ttl_queues(
    source: &str,
    owner: &OwnerId,
    strategy: &Strategy,
) -> Vec<Binding> {
    let get_ttl_queue = |delay: DurationMs| owner.get_queue_node(&get_ttl_role(delay));
    match strategy {
        Strategy::Fixed(delay) => vec![Binding::new_match_all(source, get_ttl_queue(*delay))],
        Strategy::Tiers(tiers) => tiers
            .iter()
            .flat_map(|delay| build_tier_bindings(source, &get_ttl_queue(*delay), *delay))
            .collect(),
        Strategy::Plugin | Strategy::Ladder | Strategy::Redis => Vec::new(),
    }
}

/// Builds the bindings that match an `x-delay` of `delay`. One integer binding matches integers of
/// every width, but floats and strings need their own.
fn build_tier_bindings(
    source: &str,
    destination: &TopologyNode,
    delay: DurationMs,
) -> Vec<Binding> {
    let delay_ms = delay.as_millis();
    let values = [
        Value::from(delay_ms),
        Value::from(delay_ms as f64),
        Value::from(delay_ms.to_string()),
    ];
    values
        .map(|value| Binding::new_header_match(source, destination.clone(), header::DELAY, value))
        .into()
}
