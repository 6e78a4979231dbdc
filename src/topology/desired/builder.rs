//! Collects an owner's queues and exchanges, from the end of a message's route to its start.

use super::{queues, state::DesiredObject};
use crate::{
    naming::{DLQ_EXCHANGE_ROLE, ENTRY_STANDBY_ROLE, OwnerId},
    rabbitmq::model::{Binding, Queue, TopologyNode},
    topology::constants::exchange_type,
};

/// Add each object after the objects that it routes to.
pub struct TopologyBuilder<'a> {
    pub owner: &'a OwnerId,
    pub objects: Vec<DesiredObject>,
}

impl<'a> TopologyBuilder<'a> {
    /// Starts with the DLQ of `owner`, and a fanout with `exchange_role` that routes to it.
    pub fn with_dlq(owner: &'a OwnerId, exchange_role: &str) -> Self {
        let mut builder = Self {
            owner,
            objects: Vec::new(),
        };
        let dlq = builder.add_queue(queues::build_dlq(owner));
        builder.add_fanout(exchange_role, None, Some(&dlq));
        builder
    }

    pub fn add_queue(&mut self, queue: Queue) -> TopologyNode {
        let node = queue.to_node();
        self.objects.push(DesiredObject::Queue(queue));
        node
    }

    /// Adds an exchange of type `kind`, whose alternate exchange has `alternate_role`.
    /// `build_bindings` receives the new exchange's name.
    pub fn add_exchange(
        &mut self,
        role: &str,
        kind: &str,
        alternate_role: Option<&str>,
        build_bindings: impl Fn(&str) -> Vec<Binding>,
    ) -> TopologyNode {
        self.add_named_exchange(
            &self.owner.get_object_name(role),
            kind,
            alternate_role,
            build_bindings,
        )
    }

    /// Adds a fanout exchange that routes to `destination`, if there is one.
    pub fn add_fanout(
        &mut self,
        role: &str,
        alternate_role: Option<&str>,
        destination: Option<&TopologyNode>,
    ) {
        self.add_exchange(role, exchange_type::FANOUT, alternate_role, |source| {
            build_match_all_bindings(source, destination)
        });
    }

    /// Adds a primary exchange and a standby with the same bindings, and returns the primary.
    ///
    /// The standby is the primary's alternate exchange, and its own has `alternate_role`. While one
    /// of them is rebound the other routes, so a message never has two routes or none.
    pub fn add_exchange_pair(
        &mut self,
        role: &str,
        kind: &str,
        alternate_role: &str,
        build_bindings: impl Fn(&str) -> Vec<Binding>,
    ) -> TopologyNode {
        let standby_role = format!("{role}-spare");
        self.add_exchange(&standby_role, kind, Some(alternate_role), &build_bindings);
        self.add_exchange(role, kind, Some(&standby_role), &build_bindings)
    }

    /// Adds a DelayQueue's entry exchange and its standby, which route to `destination`.
    pub fn add_entry_exchange_pair(&mut self, destination: &TopologyNode) {
        let owner = self.owner;
        let build_bindings = |source: &str| build_match_all_bindings(source, [destination]);
        self.add_exchange(
            ENTRY_STANDBY_ROLE,
            exchange_type::HEADERS,
            Some(DLQ_EXCHANGE_ROLE),
            build_bindings,
        );
        self.add_named_exchange(
            &owner.base_name,
            exchange_type::HEADERS,
            Some(ENTRY_STANDBY_ROLE),
            build_bindings,
        );
    }

    fn add_named_exchange(
        &mut self,
        name: &str,
        kind: &str,
        alternate_role: Option<&str>,
        build_bindings: impl Fn(&str) -> Vec<Binding>,
    ) -> TopologyNode {
        let exchange = self.owner.build_exchange(name, kind, alternate_role);
        self.objects
            .push(DesiredObject::Exchange(exchange, build_bindings(name)));
        TopologyNode::Exchange(name.into())
    }
}

/// Returns a binding from `source` to each of `destinations` that matches every message.
pub fn build_match_all_bindings<'a>(
    source: &str,
    destinations: impl IntoIterator<Item = &'a TopologyNode>,
) -> Vec<Binding> {
    destinations
        .into_iter()
        .map(|destination| Binding::new_match_all(source, destination.clone()))
        .collect()
}
