//! Handles application queues that dead-letter into a DelayQueue whose target routes back to them.
//!
//! The broker refuses to dead-letter a message into a queue that it has already left, unless a
//! consumer rejected it in between. Such a message would stay in the TTL queue or in the
//! application's queue, and 32 of them stall that queue. So a dead letter from such a queue with
//! any other reason goes from the entry exchange to the DLQ.

use std::cell::LazyCell;

use super::ttl::build_bindings_to_ttl_queues;
use crate::{
    api::delay_queue::{Destination, Strategy, ValidatedSpec},
    naming::DLQ_EXCHANGE_ROLE,
    rabbitmq::{
        capabilities::Capability,
        model::{
            Binding, CYCLE_DETECTION_REASONS, DEAD_LETTER_EXCHANGE_ARGUMENT, OWNER_ARGUMENT, Queue,
            TopologyNode, build_arguments, get_string_argument,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECTED_REASON, exchange_type, header, policy_key},
        desired::builder::{TopologyBuilder, build_match_all_bindings},
        routing::dead_letters::{find_dead_letter_route, group_routing_keys_by_queue},
        settings::get_effective_settings,
    },
    util::version::Version,
};

/// The exchange that diverts the dead letters of cyclic queues.
const FILTER_ROLE: &str = "cycle-filter";
/// The filter's alternate exchange, which receives every other message.
const ACYCLIC_ROLE: &str = "acyclic";

/// Returns the names of the queues that dead-letter to the exchange of `spec`, and that its target
/// can route back to.
pub fn find_cyclic_queues(spec: &ValidatedSpec, snapshot: &VhostSnapshot) -> Vec<String> {
    let entry_exchange = Some(spec.exchange.as_str());
    // Evaluating every queue's policies is slow, so it is done only if a policy names the exchange.
    let is_named_by_policy = snapshot.policies.values().any(|policy| {
        get_string_argument(&policy.definition, policy_key::DEAD_LETTER_EXCHANGE) == entry_exchange
    });
    let is_candidate = |queue: &&Queue| {
        !queue.arguments.contains_key(OWNER_ARGUMENT)
            && (is_named_by_policy
                || get_string_argument(&queue.arguments, DEAD_LETTER_EXCHANGE_ARGUMENT)
                    == entry_exchange)
    };
    let keys_by_queue = LazyCell::new(|| group_routing_keys_by_queue(snapshot));
    let is_cyclic = |queue: &&Queue| {
        let mut settings = get_effective_settings(snapshot, &queue.to_node());
        if get_string_argument(&settings, policy_key::DEAD_LETTER_EXCHANGE) != entry_exchange {
            return false;
        }
        let target_exchange = match &spec.target.destination {
            Destination::Queue(target_queue) => return *target_queue == queue.name,
            Destination::Exchange(target_exchange) => target_exchange,
        };
        // Route as if the queue dead-lettered straight to the target.
        settings.insert(
            policy_key::DEAD_LETTER_EXCHANGE.into(),
            target_exchange.as_str().into(),
        );
        if let Some(routing_key) = &spec.target.routing_key {
            settings.insert(
                policy_key::DEAD_LETTER_ROUTING_KEY.into(),
                routing_key.as_str().into(),
            );
        }
        let route = find_dead_letter_route(&queue.name, &settings, &keys_by_queue, snapshot);
        route.is_some_and(|route| route.queues.contains(&queue.name))
    };
    snapshot
        .queues
        .values()
        .filter(is_candidate)
        .filter(is_cyclic)
        .map(|queue| queue.name.clone())
        .collect()
}

impl TopologyBuilder<'_> {
    /// Adds a filter for the dead letters of `cyclic_queues` in front of `next_node`. Returns the
    /// node that messages go to first.
    pub(super) fn add_cycle_filter(
        &mut self,
        cyclic_queues: &[String],
        strategy: &Strategy,
        version: Version,
        next_node: TopologyNode,
    ) -> TopologyNode {
        if cyclic_queues.is_empty() {
            return next_node;
        }
        let owner = self.owner;
        self.add_exchange_pair(
            ACYCLIC_ROLE,
            exchange_type::FANOUT,
            DLQ_EXCHANGE_ROLE,
            |source| build_match_all_bindings(source, [&next_node]),
        );
        let filter_name = owner.get_object_name(FILTER_ROLE);
        let dlq_binding = Binding::new_match_all(&filter_name, owner.get_dlq_node());
        let mut bindings_by_reason =
            Vec::from(CYCLE_DETECTION_REASONS.map(|reason| (reason, dlq_binding.clone())));
        // Before 4.3 the feature flag `message_containers_deaths_v2` can be off. The broker can
        // then overlook a rejection, and hold the message in the gate as a cycle. A dead letter has
        // no `expiration`, so it needs no gate. On 3.13 every dead letter bypasses the gate
        // already.
        if Capability::IgnoresRepublishedDeaths.is_present_in(version)
            && !Capability::RequiresDeathsV2.is_present_in(version)
        {
            let bypass_bindings = build_bindings_to_ttl_queues(&filter_name, owner, strategy);
            bindings_by_reason.extend(
                bypass_bindings
                    .into_iter()
                    .map(|binding| (REJECTED_REASON, binding)),
            );
        }
        let mut bindings = Vec::new();
        for queue_name in cyclic_queues {
            for (reason, mut binding) in bindings_by_reason.iter().cloned() {
                binding.arguments.extend(build_arguments([
                    ("x-match", "all-with-x".into()),
                    (header::LAST_DEATH_QUEUE, queue_name.as_str().into()),
                    (header::LAST_DEATH_REASON, reason.into()),
                ]));
                bindings.push(binding);
            }
        }
        self.add_exchange(
            FILTER_ROLE,
            exchange_type::HEADERS,
            Some(ACYCLIC_ROLE),
            |_| bindings.clone(),
        )
    }
}
