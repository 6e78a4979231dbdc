//! The state of one vhost at the time it was read.

use std::{collections::BTreeMap, sync::OnceLock};

use super::{
    model::{
        Arguments, Binding, Exchange, MAX_PATTERN_BYTES, OWNER_ARGUMENT, Permissions, Policy,
        Queue, TopologyNode, User, get_string_argument,
    },
    operation::Operation,
    pattern_cache::PatternCache,
};
use crate::{
    naming::{
        FALLBACK_MARKER_PREFIX, NAME_PREFIX, RETURN_EXCHANGE_ROLE, TEMPORARY_QUEUE_NAMES,
        UNDELIVERABLE_SUFFIX, get_role,
    },
    util::version::Version,
};

/// The objects of a vhost by name, and the broker settings that affect them.
#[derive(Clone, Debug, Default)]
pub struct VhostSnapshot {
    /// Identifies the cluster, whichever of its addresses was used.
    pub broker_identity: String,
    pub version: Version,
    /// True if the management plugin collects no statistics, so there are no message counts.
    pub is_statistics_disabled: bool,
    /// True if the delayed-message plugin is enabled.
    pub has_delay_plugin: bool,
    /// True unless the broker is known to have one node. It is determined only if a managed
    /// exchange has the plugin's type, and is false otherwise.
    pub may_be_clustered: bool,
    /// The resources that have an alarm: `memory` or `disk space`.
    pub alarms: Vec<String>,
    /// The vhost's `max-queues` limit, if it has one.
    pub max_queues: Option<usize>,
    pub exchanges: BTreeMap<String, Exchange>,
    pub queues: BTreeMap<String, Queue>,
    /// By source exchange.
    pub bindings: BTreeMap<String, Vec<Binding>>,
    pub policies: BTreeMap<String, Policy>,
    pub operator_policies: Vec<Policy>,
    /// The users whose names start with `NAME_PREFIX`. It is empty unless `can_manage_users` is
    /// set.
    pub users: BTreeMap<String, User>,
    /// The permissions of those users, by user name.
    pub permissions: BTreeMap<String, Permissions>,
    /// Built on demand by [`Self::get_index`].
    pub index: OnceLock<SnapshotIndex>,
    pub pattern_cache: PatternCache,
}

/// The results of searches over the whole vhost, which all resources share.
#[derive(Clone, Debug)]
pub struct SnapshotIndex {
    /// The queues that are named like managed ones, but have no owner marker.
    pub unmanaged_queues_with_managed_names: Vec<String>,
    /// The name of each fallback exchange, and of the exchange whose unroutable messages it
    /// receives.
    pub fallback_exchanges: Vec<(String, String)>,
    /// By destination, the bindings to a managed object from an exchange with another owner or
    /// none.
    pub foreign_bindings: BTreeMap<TopologyNode, Vec<Binding>>,
}

impl VhostSnapshot {
    /// Returns `None` if `node` does not exist.
    pub fn get_arguments(&self, node: &TopologyNode) -> Option<&Arguments> {
        match node {
            TopologyNode::Exchange(name) => {
                self.exchanges.get(name).map(|exchange| &exchange.arguments)
            }
            TopologyNode::Queue(name) => self.queues.get(name).map(|queue| &queue.arguments),
        }
    }

    pub fn contains_node(&self, node: &TopologyNode) -> bool {
        self.get_arguments(node).is_some()
    }

    /// Returns the value of [`OWNER_ARGUMENT`], or `None` if `node` is missing or unmanaged.
    pub fn get_owner_marker(&self, node: &TopologyNode) -> Option<&str> {
        get_string_argument(self.get_arguments(node)?, OWNER_ARGUMENT)
    }

    /// Returns the bindings of the exchange `source`. It is empty if the exchange does not exist.
    pub fn get_bindings_from(&self, source: &str) -> &[Binding] {
        self.bindings.get(source).map_or(&[], Vec::as_slice)
    }

    /// True for a queue, and for an exchange of the plugin's type.
    pub fn can_store_messages(&self, node: &TopologyNode) -> bool {
        match node {
            TopologyNode::Queue(_) => true,
            TopologyNode::Exchange(name) => {
                self.exchanges.get(name).is_some_and(Exchange::is_plugin)
            }
        }
    }

    /// Returns the number of messages that `node` stores, or `None` if it is unknown.
    pub fn get_message_count(&self, node: &TopologyNode) -> Option<i64> {
        match node {
            TopologyNode::Queue(name) => self.queues.get(name)?.get_message_count(),
            // The plugin counts only the messages on the responding cluster node.
            TopologyNode::Exchange(_) if self.may_be_clustered => None,
            // Disabling the plugin discards its messages.
            TopologyNode::Exchange(_) if !self.has_delay_plugin => Some(0),
            TopologyNode::Exchange(name) => self.exchanges.get(name)?.messages_delayed,
        }
    }

    /// True if `node` reports no messages and, if it is a queue, no unconfirmed dead letters.
    ///
    /// Statistics lag, so a single such result does not prove that `node` is safe to delete.
    pub fn is_reported_empty(&self, node: &TopologyNode) -> bool {
        let may_have_dead_letters = match node {
            TopologyNode::Queue(name) => self
                .queues
                .get(name)
                .is_none_or(|queue| queue.statistics.messages_dlx != Some(0)),
            TopologyNode::Exchange(_) => false,
        };
        self.get_message_count(node) == Some(0) && !may_have_dead_letters
    }

    /// Returns the index, and builds it first if necessary.
    pub fn get_index(&self) -> &SnapshotIndex {
        self.index.get_or_init(|| SnapshotIndex {
            unmanaged_queues_with_managed_names: self.find_unmanaged_queues_with_managed_names(),
            fallback_exchanges: self.find_fallback_exchanges(),
            foreign_bindings: self.find_foreign_bindings(),
        })
    }

    fn find_unmanaged_queues_with_managed_names(&self) -> Vec<String> {
        self.queues
            .values()
            .filter(|queue| {
                queue.name.starts_with(NAME_PREFIX) || queue.name.ends_with(UNDELIVERABLE_SUFFIX)
            })
            .filter(|queue| !queue.arguments.contains_key(OWNER_ARGUMENT))
            .filter(|queue| !TEMPORARY_QUEUE_NAMES.contains(&queue.name.as_str()))
            .map(|queue| queue.name.clone())
            .collect()
    }

    fn find_fallback_exchanges(&self) -> Vec<(String, String)> {
        let get_names = |exchange: &Exchange| {
            let served_exchange = get_served_exchange_name(exchange)?;
            Some((exchange.name.clone(), served_exchange.to_owned()))
        };
        self.exchanges.values().filter_map(get_names).collect()
    }

    fn find_foreign_bindings(&self) -> BTreeMap<TopologyNode, Vec<Binding>> {
        let mut foreign_bindings = BTreeMap::<_, Vec<_>>::new();
        for (source, bindings) in &self.bindings {
            if self
                .exchanges
                .get(source)
                .and_then(get_served_exchange_name)
                .is_some()
            {
                continue;
            }
            let source_marker = self.get_owner_marker(&TopologyNode::Exchange(source.clone()));
            // A worker binds the DLQs of its covered queues, which have other owners.
            if source_marker.is_some() && get_role(source) == Some(RETURN_EXCHANGE_ROLE) {
                continue;
            }
            for binding in bindings {
                if self.has_other_owner(&binding.destination, source_marker) {
                    foreign_bindings
                        .entry(binding.destination.clone())
                        .or_default()
                        .push(binding.clone());
                }
            }
        }
        foreign_bindings
    }

    /// True if `node` has an owner marker that differs from `marker`.
    fn has_other_owner(&self, node: &TopologyNode, marker: Option<&str>) -> bool {
        self.get_owner_marker(node)
            .is_some_and(|node_marker| Some(node_marker) != marker)
    }

    /// Updates the snapshot as `operation` would update the broker.
    pub fn apply_operation(&mut self, operation: &Operation) {
        if let Operation::PutPolicy(Policy { name, pattern, .. }) = operation {
            // Only some RabbitMQ versions reject a longer pattern. This makes the tests fail on all
            // of them.
            let length = pattern.len();
            debug_assert!(
                length <= MAX_PATTERN_BYTES,
                "the pattern of policy {name} has {length} bytes"
            );
        }
        if self.invalidates_index(operation) {
            self.index.take();
        }
        match operation.clone() {
            Operation::DeclareExchange(exchange) => {
                self.exchanges
                    .entry(exchange.name.clone())
                    .or_insert(exchange);
            }
            Operation::DeclareQueue(queue) => {
                self.queues.entry(queue.name.clone()).or_insert(queue);
            }
            Operation::Bind(binding) => self
                .bindings
                .entry(binding.source.clone())
                .or_default()
                .push(binding),
            Operation::Unbind(binding) => self.remove_bindings(|candidate| *candidate == binding),
            Operation::PutPolicy(policy) => {
                self.policies.insert(policy.name.clone(), policy);
            }
            Operation::DeletePolicy(name) => {
                self.policies.remove(&name);
            }
            Operation::PutUser(user) => {
                self.users.insert(user.name.clone(), user);
            }
            Operation::PutPermissions(permissions) => {
                self.permissions
                    .insert(permissions.user.clone(), permissions);
            }
            Operation::DeletePermissions(name) => {
                self.permissions.remove(&name);
            }
            Operation::DeleteUser(name) => {
                self.users.remove(&name);
                self.permissions.remove(&name);
            }
            Operation::DeleteNode(node) => self.remove_node(&node),
        }
    }

    /// Rebuilding the index scans the whole vhost. That is unnecessary when an owner adds its own
    /// objects and bindings, which the index does not contain.
    fn invalidates_index(&self, operation: &Operation) -> bool {
        match operation {
            Operation::DeclareQueue(queue) => !queue.arguments.contains_key(OWNER_ARGUMENT),
            Operation::DeclareExchange(exchange) => get_served_exchange_name(exchange).is_some(),
            Operation::Bind(Binding {
                source,
                destination,
                ..
            }) => self.has_other_owner(
                destination,
                self.get_owner_marker(&TopologyNode::Exchange(source.clone())),
            ),
            _ => true,
        }
    }

    fn remove_node(&mut self, node: &TopologyNode) {
        self.remove_bindings(|binding| binding.destination == *node);
        match node {
            TopologyNode::Exchange(name) => {
                self.exchanges.remove(name);
                self.bindings.remove(name);
            }
            TopologyNode::Queue(name) => {
                self.queues.remove(name);
            }
        }
    }

    fn remove_bindings(&mut self, should_remove: impl Fn(&Binding) -> bool) {
        self.bindings.retain(|_, bindings| {
            bindings.retain(|binding| !should_remove(binding));
            !bindings.is_empty()
        });
    }
}

/// If `exchange` is a fallback exchange, returns the exchange whose unroutable messages it
/// receives.
fn get_served_exchange_name(exchange: &Exchange) -> Option<&str> {
    get_string_argument(&exchange.arguments, OWNER_ARGUMENT)?.strip_prefix(FALLBACK_MARKER_PREFIX)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_reported_empty(statistics: Value) -> bool {
        let mut queue = Queue::new_quorum("jobs", Arguments::new());
        queue.statistics = serde_json::from_value(statistics).unwrap();
        let node = queue.to_node();
        let mut snapshot = VhostSnapshot::default();
        snapshot.apply_operation(&Operation::DeclareQueue(queue));
        snapshot.is_reported_empty(&node)
    }

    #[test]
    fn queue_is_empty_only_if_it_is_running_and_both_counts_are_zero() {
        assert!(is_reported_empty(
            json!({"state": "running", "messages": 0, "messages_dlx": 0})
        ));
        for statistics in [
            json!({"state": "running", "messages": 1, "messages_dlx": 0}),
            json!({"state": "running", "messages": 0, "messages_dlx": 1}),
            json!({"state": "running", "messages": 0}),
            json!({"state": "running", "messages_dlx": 0}),
            json!({"state": "minority", "messages": 0, "messages_dlx": 0}),
        ] {
            assert!(!is_reported_empty(statistics.clone()), "{statistics}");
        }
    }
}
