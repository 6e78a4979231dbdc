//! The broker objects that belong to an owner.

use std::collections::BTreeSet;

use crate::{
    naming::{CAPTURE_ROLE, OUTPUT_ROLE, OwnerId, OwnerKind},
    rabbitmq::{
        model::{
            ALTERNATE_EXCHANGE, Arguments, Exchange, OWNER_ARGUMENT, TopologyNode, build_arguments,
        },
        snapshot::VhostSnapshot,
    },
};

/// The role of an exchange that is never declared.
const NONEXISTENT_EXCHANGE_ROLE: &str = "nowhere";

impl OwnerId {
    /// Returns the owner for a queue or exchange that a DeadLetterPolicy lists.
    pub fn from_source_node(node: &TopologyNode) -> Self {
        match node {
            TopologyNode::Queue(name) => Self::for_retries(name),
            TopologyNode::Exchange(name) => Self::for_capture(name),
        }
    }

    /// Returns the queue or exchange at which this owner's messages start.
    pub fn get_source_node(&self) -> TopologyNode {
        match self.kind {
            OwnerKind::Retries => TopologyNode::Queue(self.base_name.clone()),
            OwnerKind::DelayQueue
            | OwnerKind::Gateway
            | OwnerKind::RetryGroup
            | OwnerKind::CaptureUnroutable => TopologyNode::Exchange(self.base_name.clone()),
        }
    }

    /// Returns the existing queues and exchanges that have this owner's marker.
    pub fn list_owned_nodes(&self, snapshot: &VhostSnapshot) -> BTreeSet<TopologyNode> {
        let prefix = self.get_name_prefix();
        let has_prefix = |node: &TopologyNode| node.name().starts_with(&prefix);
        let exchanges = snapshot
            .exchanges
            .range(prefix.clone()..)
            .map(|(name, _)| TopologyNode::Exchange(name.clone()));
        let queues = snapshot
            .queues
            .range(prefix.clone()..)
            .map(|(name, _)| TopologyNode::Queue(name.clone()));
        let internal_nodes = exchanges
            .take_while(has_prefix)
            .chain(queues.take_while(has_prefix));
        let public_nodes = [
            TopologyNode::Exchange(self.base_name.clone()),
            self.get_dlq_node(),
        ];

        let marker = self.to_marker();
        internal_nodes
            .chain(public_nodes)
            .filter(|node| snapshot.get_owner_marker(node) == Some(&marker))
            .collect()
    }

    /// Returns the number of pending messages on the broker, or `None` if it is unknown or the
    /// objects do not exist.
    pub fn get_pending_count(&self, snapshot: &VhostSnapshot) -> Option<i64> {
        let owned_nodes = self.list_owned_nodes(snapshot);
        if owned_nodes.is_empty() {
            return None;
        }
        let dlq = self.get_dlq_node();
        owned_nodes
            .iter()
            .filter(|node| snapshot.can_store_messages(node) && **node != dlq)
            .map(|node| snapshot.get_message_count(node))
            .sum()
    }

    /// Returns the number of messages in the DLQ, or `None` if it is unknown or this owner has no
    /// DLQ.
    pub fn get_dlq_depth(&self, snapshot: &VhostSnapshot) -> Option<i64> {
        self.list_owned_nodes(snapshot)
            .get(&self.get_dlq_node())
            .and_then(|node| snapshot.get_message_count(node))
    }

    pub(in crate::topology) fn get_queue_node(&self, role: &str) -> TopologyNode {
        TopologyNode::Queue(self.get_object_name(role))
    }

    pub(in crate::topology) fn get_exchange_node(&self, role: &str) -> TopologyNode {
        TopologyNode::Exchange(self.get_object_name(role))
    }

    pub(in crate::topology) fn get_dlq_node(&self) -> TopologyNode {
        TopologyNode::Queue(self.get_dlq_name())
    }

    /// Returns the exchange whose deletion stops new messages from entering.
    pub(in crate::topology) fn get_entry_exchange(&self) -> Option<TopologyNode> {
        match self.kind {
            OwnerKind::DelayQueue | OwnerKind::Gateway | OwnerKind::RetryGroup => {
                Some(TopologyNode::Exchange(self.base_name.clone()))
            }
            OwnerKind::Retries => None,
            OwnerKind::CaptureUnroutable => self.get_output_exchange(),
        }
    }

    /// Returns the exchange on which this owner's unroutable fallback depends. The fallback is
    /// required for as long as that exchange is.
    pub(in crate::topology) fn get_output_exchange(&self) -> Option<TopologyNode> {
        match self.kind {
            OwnerKind::DelayQueue | OwnerKind::Gateway => Some(self.get_exchange_node(OUTPUT_ROLE)),
            OwnerKind::Retries | OwnerKind::RetryGroup => None,
            OwnerKind::CaptureUnroutable => Some(self.get_exchange_node(CAPTURE_ROLE)),
        }
    }

    /// Returns the arguments that mark a queue or exchange as this owner's.
    pub(in crate::topology) fn build_owner_arguments(&self) -> Arguments {
        build_arguments([(OWNER_ARGUMENT, self.to_marker().into())])
    }

    /// Builds an exchange of type `kind`, whose alternate exchange has `alternate_role`.
    ///
    /// With `None`, the argument names an exchange that never exists. Without the argument, a
    /// catch-all policy could set an alternate exchange.
    pub(in crate::topology) fn build_exchange(
        &self,
        name: &str,
        kind: &str,
        alternate_role: Option<&str>,
    ) -> Exchange {
        let alternate_exchange =
            self.get_object_name(alternate_role.unwrap_or(NONEXISTENT_EXCHANGE_ROLE));
        let mut arguments = self.build_owner_arguments();
        arguments.insert(ALTERNATE_EXCHANGE.into(), alternate_exchange.into());
        Exchange::new(name, kind, arguments)
    }
}
