//! Compares single objects, bindings and policies with the broker, and collects the operations that
//! remove the differences.

use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{
            ALTERNATE_EXCHANGE, Binding, Exchange, OWNER_ARGUMENT, Policy, TopologyNode,
            get_string_argument,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::{
            policies,
            state::{DesiredObject, UnroutableFallback},
        },
        policy_match,
    },
};

/// Returns a finding if the broker has an object with the name of `object` and a different
/// declaration. Only deleting that object can resolve the conflict.
pub fn find_conflict(object: &DesiredObject, snapshot: &VhostSnapshot) -> Option<Finding> {
    let node = object.to_node();
    let actual_arguments = snapshot.get_arguments(&node)?;
    let expected_arguments = object.get_arguments();
    if actual_arguments.get(OWNER_ARGUMENT) != expected_arguments.get(OWNER_ARGUMENT) {
        let cause = format!("{node} exists and Dormouse did not create it, so it is left alone");
        let finding = Finding::new(Reason::ForeignObject, cause)
            .with_remedy("empty and delete it, or use another name");
        return Some(finding.with_drift(node, "Dormouse's own", "somebody else's"));
    }
    let mut keys = expected_arguments.keys().chain(actual_arguments.keys());
    let altered_argument =
        keys.find(|key| actual_arguments.get(*key) != expected_arguments.get(*key));
    let setting = altered_argument
        .map(String::as_str)
        .or_else(|| find_altered_property(object, snapshot))?;
    let finding = Finding::new(
        Reason::AlteredObject,
        format!("{node} was declared with another {setting}"),
    )
    .with_remedy("move any messages out and delete it, and it will be recreated");
    Some(finding.with_drift(
        node,
        "as Dormouse declares it",
        format!("altered in its {setting}"),
    ))
}

/// Returns the name of a property, other than an argument, in which the broker's object differs.
fn find_altered_property(object: &DesiredObject, snapshot: &VhostSnapshot) -> Option<&'static str> {
    let (has_other_type, is_transient) = match object {
        DesiredObject::Exchange(expected, _) => {
            let actual = snapshot.exchanges.get(&expected.name)?;
            (
                actual.kind != expected.kind || actual.internal,
                !actual.durable || actual.auto_delete,
            )
        }
        DesiredObject::Queue(expected) => {
            let actual = snapshot.queues.get(&expected.name)?;
            (
                actual.kind != expected.kind,
                !actual.durable || actual.auto_delete,
            )
        }
    };
    if has_other_type {
        Some("type")
    } else {
        is_transient.then_some("durability")
    }
}

/// Returns whether `object` is altered, and can be deleted and declared again without losing a
/// message or a foreign binding.
pub fn is_replaceable(object: &DesiredObject, snapshot: &VhostSnapshot) -> bool {
    let node = object.to_node();
    find_conflict(object, snapshot).is_some_and(|finding| finding.reason == Reason::AlteredObject)
        && !snapshot.can_store_messages(&node)
        && !snapshot.get_index().foreign_bindings.contains_key(&node)
}

/// Collects operations. Each method adds only those that would change the broker.
pub struct DiffBuilder<'a> {
    snapshot: &'a VhostSnapshot,
    pub operations: Vec<Operation>,
}

impl<'a> DiffBuilder<'a> {
    pub fn new(snapshot: &'a VhostSnapshot) -> Self {
        Self {
            snapshot,
            operations: Vec::new(),
        }
    }

    pub fn ensure_policy(&mut self, policy: &Policy) {
        if !policy_match::is_policy_stored(policy, self.snapshot) {
            self.operations.push(Operation::PutPolicy(policy.clone()));
        }
    }

    pub fn remove_policy(&mut self, name: &str) {
        if self.snapshot.policies.contains_key(name) {
            self.operations.push(Operation::DeletePolicy(name.into()));
        }
    }

    /// Declares `object`, and gives an exchange exactly its desired bindings. `all_objects` is
    /// searched for the primary of a standby exchange.
    pub fn ensure_object(&mut self, object: &DesiredObject, all_objects: &[&DesiredObject]) {
        match object {
            DesiredObject::Queue(queue) => {
                if !self.snapshot.contains_node(&queue.to_node()) {
                    self.operations.push(Operation::DeclareQueue(queue.clone()));
                }
            }
            DesiredObject::Exchange(exchange, bindings) => {
                self.ensure_exchange(exchange);
                // The comparison below is quadratic, and a worker can have thousands of bindings.
                if self.snapshot.get_bindings_from(&exchange.name) == bindings {
                    return;
                }
                let stale_bindings = self.list_stale_bindings(exchange, bindings);
                if !stale_bindings.is_empty() {
                    self.bind_primary_first(exchange, bindings, all_objects);
                }
                // Unbinding first never duplicates a message. The other exchange of the pair routes
                // in the meantime.
                self.operations
                    .extend(stale_bindings.into_iter().map(Operation::Unbind));
                self.ensure_bindings(bindings);
            }
        }
    }

    /// Declares and binds the fallback exchange, and then makes it the alternate exchange.
    pub fn ensure_fallback(&mut self, fallback: &UnroutableFallback) {
        self.ensure_exchange(&fallback.fallback_exchange);
        // A binding with the same condition and another destination would duplicate messages, so it
        // is removed first.
        let is_replaced = |actual: &&Binding| {
            let replaces = |new: &Binding| {
                new.arguments == actual.arguments && new.destination != actual.destination
            };
            fallback.bindings.iter().any(replaces)
        };
        let actual_bindings = self
            .snapshot
            .get_bindings_from(&fallback.fallback_exchange.name);
        self.operations.extend(
            actual_bindings
                .iter()
                .filter(is_replaced)
                .cloned()
                .map(Operation::Unbind),
        );
        self.ensure_bindings(&fallback.bindings);
        self.ensure_policy(&fallback.overlay);
    }

    /// Removes the bindings of the owner of `dlq` from every fallback exchange, except those in
    /// `required_fallback`. Deletes each fallback that no owner then uses.
    ///
    /// `deleted_nodes` are the owner's nodes that the same plan deletes.
    pub fn remove_unused_fallbacks(
        &mut self,
        dlq: &TopologyNode,
        required_fallback: Option<&UnroutableFallback>,
        deleted_nodes: &[TopologyNode],
    ) {
        let snapshot = self.snapshot;
        let marker = snapshot.get_owner_marker(dlq);
        let is_owned =
            |binding: &Binding| snapshot.get_owner_marker(&binding.destination) == marker;
        for (fallback_name, application_exchange) in &snapshot.get_index().fallback_exchanges {
            let exchange = &snapshot.exchanges[fallback_name];
            let required_fallback = required_fallback
                .filter(|fallback| fallback.fallback_exchange.name == *fallback_name);
            let actual_bindings = snapshot.get_bindings_from(fallback_name);
            let is_used_by_capture = get_string_argument(&exchange.arguments, ALTERNATE_EXCHANGE)
                .map(|name| TopologyNode::Exchange(name.into()))
                .is_some_and(|capture| {
                    snapshot.contains_node(&capture) && !deleted_nodes.contains(&capture)
                });
            if required_fallback.is_none()
                && !is_used_by_capture
                && actual_bindings.iter().all(is_owned)
            {
                self.remove_policy(&policies::get_overlay_name(&TopologyNode::Exchange(
                    application_exchange.into(),
                )));
                self.operations
                    .push(Operation::DeleteNode(exchange.to_node()));
                continue;
            }
            // Only conditions are compared, because `ensure_fallback` replaces a binding that has
            // an expected condition and another destination.
            let expected_bindings =
                required_fallback.map_or(&[][..], |fallback| &fallback.bindings);
            let is_expected = |actual: &Binding| {
                expected_bindings
                    .iter()
                    .any(|expected| expected.arguments == actual.arguments)
            };
            let stale_bindings = actual_bindings
                .iter()
                .filter(|binding| is_owned(binding) && !is_expected(binding));
            self.operations
                .extend(stale_bindings.cloned().map(Operation::Unbind));
        }
    }

    fn ensure_exchange(&mut self, exchange: &Exchange) {
        if !self.snapshot.contains_node(&exchange.to_node()) {
            self.operations
                .push(Operation::DeclareExchange(exchange.clone()));
        }
    }

    fn ensure_bindings(&mut self, bindings: &[Binding]) {
        for binding in bindings {
            if self
                .snapshot
                .get_bindings_from(&binding.source)
                .contains(binding)
            {
                continue;
            }
            let operation = Operation::Bind(binding.clone());
            if !self.operations.contains(&operation) {
                self.operations.push(operation);
            }
        }
    }

    fn list_stale_bindings(
        &self,
        exchange: &Exchange,
        expected_bindings: &[Binding],
    ) -> Vec<Binding> {
        let actual_bindings = self.snapshot.get_bindings_from(&exchange.name);
        actual_bindings
            .iter()
            .filter(|binding| !expected_bindings.contains(binding))
            .cloned()
            .collect()
    }

    /// Binds the primary exchange of `standby` before `standby` is unbound. After an interrupted
    /// edit, the standby can be the only one of the pair that routes.
    fn bind_primary_first(
        &mut self,
        standby: &Exchange,
        standby_bindings: &[Binding],
        all_objects: &[&DesiredObject],
    ) {
        let standby_destinations = standby_bindings.iter().map(|binding| &binding.destination);
        for object in all_objects {
            if let DesiredObject::Exchange(primary, bindings) = object
                && get_string_argument(&primary.arguments, ALTERNATE_EXCHANGE)
                    == Some(&standby.name)
                && bindings
                    .iter()
                    .map(|binding| &binding.destination)
                    .eq(standby_destinations.clone())
                && self.snapshot.contains_node(&primary.to_node())
                && self.list_stale_bindings(primary, bindings).is_empty()
            {
                self.ensure_bindings(bindings);
            }
        }
    }
}
