//! The grace queue, which retries a message that had no route to the target once, before the DLQ.

use crate::{
    naming::{
        DLQ_EXCHANGE_ROLE, GRACE_EXCHANGE_ROLE, GRACE_ROLE, NO_X_DEATH_ROUTE_ROLE_PREFIX,
        OUTPUT_ROLE, TTL_ROLE_PREFIX,
    },
    rabbitmq::{capabilities::Capability, model::Binding},
    topology::{
        constants::{exchange_type, header},
        desired::{builder::TopologyBuilder, queues},
    },
    util::{duration::DurationMs, version::Version},
};

const GRACE_PERIOD: DurationMs = DurationMs::from_millis(30_000);

impl TopologyBuilder<'_> {
    /// Adds the grace queue, and the exchange that routes the dead letters of `ttl_queues` to it.
    pub(super) fn add_grace_queue(&mut self, ttl_queues: &[String], version: Version) {
        let owner = self.owner;
        let grace_queue = self.add_queue(queues::build_ttl_queue(
            owner,
            GRACE_ROLE,
            GRACE_PERIOD,
            OUTPUT_ROLE,
        ));
        let build_binding = |source: &str, queue_name: &str| {
            let mut binding = Binding::new_header_match(
                source,
                grace_queue.clone(),
                header::LAST_DEATH_QUEUE,
                queue_name.into(),
            );
            // On 3.13 a republished `x-death` can name the grace queue, and the broker would hold
            // the message as a cycle. So only messages that passed the gate match.
            if !Capability::IgnoresRepublishedDeaths.is_present_in(version) {
                let delay = queue_name.trim_start_matches(&owner.get_object_name(TTL_ROLE_PREFIX));
                let gate_exchange =
                    owner.get_object_name(&format!("{NO_X_DEATH_ROUTE_ROLE_PREFIX}{delay}"));
                binding
                    .arguments
                    .insert(header::LAST_DEATH_EXCHANGE.into(), gate_exchange.into());
            }
            binding
        };
        self.add_exchange(
            GRACE_EXCHANGE_ROLE,
            exchange_type::HEADERS,
            Some(DLQ_EXCHANGE_ROLE),
            |source| {
                ttl_queues
                    .iter()
                    .map(|queue_name| build_binding(source, queue_name))
                    .collect()
            },
        );
    }
}
