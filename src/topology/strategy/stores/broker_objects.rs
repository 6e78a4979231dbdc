//! Builds the exchanges and queues that a scheduler uses.

use super::{
    kind::{REDIS_ID_ARGUMENT, StoreKind},
    recovery,
};
use crate::{
    naming::{DLQ_EXCHANGE_ROLE, OUTPUT_ROLE, OwnerId, REDELIVER_ROLE},
    rabbitmq::{
        model::{Binding, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::exchange_type,
        desired::{builder::TopologyBuilder, queues},
        strategy::ladder,
    },
    util::duration::DurationMs,
};

impl TopologyBuilder<'_> {
    /// Adds the objects for `store`. Returns the nodes from which every object that its scheduler
    /// uses is reachable.
    pub(in crate::topology) fn add_store_objects(
        &mut self,
        store: StoreKind,
        redis_id: &str,
        snapshot: &VhostSnapshot,
    ) -> Vec<TopologyNode> {
        let owner = self.owner;
        // The schedulers of both stores use this exchange.
        let redelivery_exchange = owner.get_exchange_node(REDELIVER_ROLE);
        if self
            .objects
            .iter()
            .all(|object| object.to_node() != redelivery_exchange)
        {
            self.add_scheduler_bound_exchange(REDELIVER_ROLE, exchange_type::HEADERS, snapshot);
        }
        let shared_roles = [OUTPUT_ROLE, DLQ_EXCHANGE_ROLE, REDELIVER_ROLE];
        let mut root_nodes = Vec::from(shared_roles.map(|role| owner.get_exchange_node(role)));

        if recovery::is_recovery_required(owner, store, snapshot) {
            let role = store.get_recovery_role();
            // If a scheduler crashes during a recovery, what expires from this queue goes to the
            // DLQ.
            let recovery_queue = self.add_queue(queues::build_dead_lettering_queue(
                owner,
                &role,
                DLQ_EXCHANGE_ROLE,
            ));
            let recovery_exchange =
                self.add_scheduler_bound_exchange(&role, exchange_type::FANOUT, snapshot);
            root_nodes.extend([recovery_queue, recovery_exchange]);
        }
        self.add_collector(&store.get_expired_role());

        let mut inbox = queues::build_dead_lettering_queue(
            owner,
            &store.get_inbox_role(),
            &store.get_expired_role(),
        );
        if store.requires_ordered_intake() {
            inbox
                .arguments
                .insert("x-single-active-consumer".into(), true.into());
        }
        match store {
            StoreKind::Redis => {
                inbox
                    .arguments
                    .insert(REDIS_ID_ARGUMENT.into(), redis_id.into());
            }
            StoreKind::Ladder => root_nodes.extend(self.add_ladder_objects(snapshot)),
        }
        let inbox = self.add_queue(inbox);
        root_nodes.push(inbox);
        root_nodes
    }

    /// Adds the due queue, the steps that a worker has declared, and the exchange that routes to
    /// them. Returns the nodes that a worker publishes to.
    ///
    /// A missing step or step binding is not drift, because the next hop that needs it creates it.
    fn add_ladder_objects(&mut self, snapshot: &VhostSnapshot) -> Vec<TopologyNode> {
        let owner = self.owner;
        self.add_collector(ladder::DUE_ROLE);
        let mut nodes = vec![owner.get_exchange_node(ladder::DUE_ROLE)];
        for ttl in ladder::list_step_ttls() {
            if snapshot
                .queues
                .contains_key(&ladder::get_step_name(owner, ttl))
            {
                nodes.push(self.add_queue(ladder::build_step_queue(owner, ttl)));
            }
        }
        let mut bindings = list_step_bindings(owner, ladder::get_step_name, snapshot);
        bindings.extend(list_legacy_step_bindings(owner, snapshot));
        nodes.push(
            self.add_exchange(ladder::HOP_ROLE, exchange_type::DIRECT, None, |_| {
                bindings.clone()
            }),
        );
        nodes
    }

    /// Adds a queue behind a fanout of the same name, to which other queues can dead-letter.
    fn add_collector(&mut self, role: &str) {
        let queue = self.add_queue(queues::build_quorum_queue(
            self.owner,
            &self.owner.get_object_name(role),
        ));
        self.add_fanout(role, None, Some(&queue));
    }

    /// Adds an exchange whose bindings a scheduler creates on demand, so the existing ones are
    /// kept.
    pub(in crate::topology) fn add_scheduler_bound_exchange(
        &mut self,
        role: &str,
        kind: &str,
        snapshot: &VhostSnapshot,
    ) -> TopologyNode {
        self.add_exchange(role, kind, None, |source| {
            snapshot.get_bindings_from(source).to_vec()
        })
    }
}

/// Returns the existing bindings to the steps that commit 53e5cea declared for `owner`.
pub fn list_legacy_step_bindings(owner: &OwnerId, snapshot: &VhostSnapshot) -> Vec<Binding> {
    list_step_bindings(owner, ladder::get_legacy_step_name, snapshot)
}

/// Returns the existing bindings that route a hop to the step that `get_name` gives for its TTL.
fn list_step_bindings(
    owner: &OwnerId,
    get_name: fn(&OwnerId, DurationMs) -> String,
    snapshot: &VhostSnapshot,
) -> Vec<Binding> {
    let is_step_binding = |binding: &&Binding| {
        let ttl = binding.routing_key.parse();
        ttl.is_ok_and(|ttl| {
            **binding == ladder::build_step_binding(owner, ttl, &get_name(owner, ttl))
        })
    };
    let bindings = snapshot.get_bindings_from(&owner.get_object_name(ladder::HOP_ROLE));
    bindings.iter().filter(is_step_binding).cloned().collect()
}
