//! Assembles the objects and policies of a DelayQueue, from the DLQ back to the entry exchange.

use std::collections::BTreeSet;

use super::{
    cycles, plugin,
    stores::{StoreKind, StoreTopologyInputs, list_legacy_step_bindings, recovery},
    ttl,
};
use crate::{
    api::delay_queue::{Strategy, ValidatedSpec},
    naming::{
        DLQ_EXCHANGE_ROLE, GRACE_ROLE, OUTPUT_FALLBACK_ROLE, OUTPUT_ROLE, OwnerId, TTL_ROLE_PREFIX,
    },
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::{
        constants::exchange_type,
        desired::{
            builder::{TopologyBuilder, build_match_all_bindings},
            fallback, foreign_interference, policies,
            state::{DesiredPolicy, DesiredState, ReconcileMode},
            target,
        },
    },
    util::duration::DurationMs,
};

/// Builds the desired state of the DelayQueue with `spec`. It includes the objects of every store
/// in `store_inputs.active_stores`, so that the messages of an earlier strategy are delivered.
pub fn build_desired_state(
    spec: &ValidatedSpec,
    store_inputs: &StoreTopologyInputs,
    mode: ReconcileMode,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let owner = OwnerId::for_delay_queue(&spec.exchange);
    let mut desired = DesiredState::new(owner.clone(), mode, Vec::new());
    let mut target_node = None;
    match target::resolve_target(&spec.target, &owner, snapshot) {
        Ok(target) => {
            target_node = Some(target.node);
            desired.target_declaration = target.declaration;
        }
        Err(finding) => desired.findings.push(finding),
    }

    let mut builder = TopologyBuilder::with_dlq(&owner, DLQ_EXCHANGE_ROLE);
    // The queues that dead-letter to the output exchange: one per delay, and the grace queue.
    let mut releasing_queues = list_delay_ttl_queues(&owner, &spec.strategy, mode, snapshot);
    let needs_grace_queue = !releasing_queues.is_empty();
    if needs_grace_queue {
        builder.add_grace_queue(&releasing_queues, snapshot.version);
    }
    if needs_grace_queue || snapshot.contains_node(&owner.get_queue_node(GRACE_ROLE)) {
        releasing_queues.push(owner.get_object_name(GRACE_ROLE));
    }
    builder.add_output_exchanges(target_node.as_ref(), &releasing_queues);

    for store in StoreKind::ALL {
        let is_active = store_inputs.active_stores.contains(&store);
        let is_in_spec = StoreKind::from_strategy(&spec.strategy) == Some(store);
        if is_active || is_in_spec {
            let scheduler_nodes =
                builder.add_store_objects(store, &store_inputs.redis_id, snapshot);
            if is_active {
                desired.in_use_nodes.extend(scheduler_nodes);
            }
        }
        if is_active && !is_in_spec {
            desired
                .draining_queues
                .extend(store.list_existing_queues(&owner, snapshot));
        }
    }
    if !store_inputs.has_pods_that_cannot_declare_steps {
        desired.obsolete_bindings = list_legacy_step_bindings(&owner, snapshot);
    }
    let first_node = builder.add_strategy_objects(spec, snapshot);
    builder.restore_broken_gate_routes(snapshot);
    builder.add_entry_exchange_pair(&first_node);
    desired.objects = builder.objects;

    if let Some(TopologyNode::Exchange(target_name)) = &target_node
        && !releasing_queues.is_empty()
    {
        match fallback::build_target_fallback(target_name, &releasing_queues, &owner, snapshot) {
            Ok(fallback) => desired.unroutable_fallback = fallback,
            Err(finding) => desired.findings.push(finding),
        }
    }

    let routing_key = spec
        .target
        .routing_key
        .as_ref()
        .filter(|_| !releasing_queues.is_empty());
    desired.policies.push(DesiredPolicy {
        name: policies::get_routing_key_policy_name(&owner),
        policy: routing_key.map(|key| policies::build_routing_key_policy(snapshot, &owner, key)),
        depends_on: owner.get_exchange_node(OUTPUT_ROLE),
    });
    desired.policies.extend(
        StoreKind::ALL.map(|store| recovery::build_recovery_policy(&owner, store, snapshot)),
    );

    let is_plugin_selected =
        mode == ReconcileMode::Active && matches!(spec.strategy, Strategy::Plugin);
    desired.findings.extend(plugin::check_plugin_usage(
        &owner,
        is_plugin_selected,
        snapshot,
    ));
    desired
        .findings
        .extend(foreign_interference::check_queue_risks(
            &owner,
            &desired.objects,
            snapshot,
        ));
    desired
}

/// Returns the names of the TTL queues that hold messages for their delay, including those from
/// before an edit. In a deletion, returns none once only the grace queue and the DLQ remain.
fn list_delay_ttl_queues(
    owner: &OwnerId,
    strategy: &Strategy,
    mode: ReconcileMode,
    snapshot: &VhostSnapshot,
) -> Vec<String> {
    let excluded_names = [owner.get_object_name(GRACE_ROLE), owner.get_dlq_name()];
    let mut message_storing_nodes = owner.list_owned_nodes(snapshot);
    message_storing_nodes.retain(|node| {
        snapshot.can_store_messages(node) && excluded_names.iter().all(|name| name != node.name())
    });
    if mode != ReconcileMode::Active && message_storing_nodes.is_empty() {
        return Vec::new();
    }
    let delays = match strategy {
        Strategy::Fixed(delay) => vec![*delay],
        Strategy::Tiers(tiers) => tiers.iter().copied().chain([DurationMs::ZERO]).collect(),
        Strategy::Plugin => vec![DurationMs::ZERO],
        Strategy::Ladder | Strategy::Redis => Vec::new(),
    };
    let specified_names = delays
        .into_iter()
        .map(|delay| owner.get_object_name(&ttl::get_ttl_role(delay)));
    let prefix = owner.get_object_name(TTL_ROLE_PREFIX);
    let existing_names = message_storing_nodes
        .iter()
        .map(TopologyNode::name)
        .filter(|name| name.starts_with(&prefix));
    let names: BTreeSet<_> = specified_names
        .chain(existing_names.map(str::to_owned))
        .collect();
    names.into_iter().collect()
}

impl TopologyBuilder<'_> {
    /// Adds the exchanges that route due messages to `target`.
    ///
    /// Without a route, a dead letter from `releasing_queues` goes to the grace queue or the DLQ. A
    /// scheduler's message is returned instead, so that the scheduler can record a reason.
    fn add_output_exchanges(&mut self, target: Option<&TopologyNode>, releasing_queues: &[String]) {
        let owner = self.owner;
        self.add_exchange(
            OUTPUT_FALLBACK_ROLE,
            exchange_type::HEADERS,
            None,
            |source| fallback::build_fallback_bindings(source, owner, releasing_queues),
        );
        self.add_exchange_pair(
            OUTPUT_ROLE,
            exchange_type::FANOUT,
            OUTPUT_FALLBACK_ROLE,
            |source| build_match_all_bindings(source, target),
        );
    }

    /// Adds the objects that only the strategy of `spec` needs. Returns the node to which the entry
    /// exchange must route.
    fn add_strategy_objects(
        &mut self,
        spec: &ValidatedSpec,
        snapshot: &VhostSnapshot,
    ) -> TopologyNode {
        let first_node = match &spec.strategy {
            Strategy::Fixed(delay) => self.add_fixed_objects(*delay, snapshot.version),
            Strategy::Tiers(tiers) => {
                self.add_tier_objects(tiers.iter().copied(), snapshot.version)
            }
            Strategy::Plugin => self.add_plugin_objects(snapshot),
            // A scheduler republishes each message, which ends any dead-letter cycle.
            Strategy::Ladder => {
                return self
                    .owner
                    .get_queue_node(&StoreKind::Ladder.get_inbox_role());
            }
            Strategy::Redis => {
                return self
                    .owner
                    .get_queue_node(&StoreKind::Redis.get_inbox_role());
            }
        };
        let cyclic_queues = cycles::find_cyclic_queues(spec, snapshot);
        self.add_cycle_filter(&cyclic_queues, &spec.strategy, snapshot.version, first_node)
    }
}
