//! Decides which of one owner's objects are required and which can be deleted, and derives that
//! owner's operations.

use std::collections::BTreeSet;

use super::{
    diff::{DiffBuilder, find_conflict},
    gc::{self, RouteGraph},
    history::{EmptyStartTimes, PlanHistory},
};
use crate::{
    api::status::DrainingQueue,
    diagnostic::Finding,
    rabbitmq::{
        model::{Binding, TopologyNode, get_string_argument},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::header,
        desired::state::{DesiredObject, DesiredState, ReconcileMode, UnroutableFallback},
    },
};

/// Which of one owner's queues and exchanges a plan keeps, and which it deletes.
pub struct RetentionDecision<'a> {
    desired: &'a DesiredState,
    snapshot: &'a VhostSnapshot,
    dlq: TopologyNode,
    /// The existing nodes with the owner's marker.
    owned_nodes: BTreeSet<TopologyNode>,
    /// The nodes at which new messages can still enter.
    ingress_nodes: BTreeSet<TopologyNode>,
    /// The nodes that this plan deletes, in the order of deletion.
    deleted_nodes: Vec<TopologyNode>,
    /// The nodes that must exist, and are repaired.
    pub required_nodes: BTreeSet<TopologyNode>,
    pub empty_start_times: EmptyStartTimes,
}

impl<'a> RetentionDecision<'a> {
    pub fn new(
        desired: &'a DesiredState,
        snapshot: &'a VhostSnapshot,
        history: PlanHistory,
    ) -> Self {
        let mode = desired.mode;
        let owned_nodes = desired.owner.list_owned_nodes(snapshot);
        let entry_exchange = desired
            .owner
            .get_entry_exchange()
            .filter(|entry| owned_nodes.contains(entry));
        let build_graph = || RouteGraph::new(desired, &owned_nodes, snapshot);
        // The garbage collection roots: the nodes that are kept even if nothing routes to them.
        let root_nodes: BTreeSet<_> = match mode {
            ReconcileMode::Active => desired.objects.iter().map(DesiredObject::to_node).collect(),
            ReconcileMode::Drain => desired.in_use_nodes.iter().cloned().collect(),
            ReconcileMode::Destroy => BTreeSet::new(),
        };

        let mut ingress_nodes = root_nodes.clone();
        let mut empty_start_times = EmptyStartTimes::new();
        let mut deleted_nodes = Vec::new();
        if mode != ReconcileMode::Active {
            deleted_nodes.extend(entry_exchange.clone());
        }
        if mode == ReconcileMode::Destroy {
            deleted_nodes.extend(
                owned_nodes
                    .iter()
                    .filter(|node| Some(*node) != entry_exchange.as_ref())
                    .cloned(),
            );
        } else if !owned_nodes.is_subset(&root_nodes) {
            let foreign_bindings = &snapshot.get_index().foreign_bindings;
            ingress_nodes.extend(
                owned_nodes
                    .iter()
                    .filter(|node| foreign_bindings.contains_key(node))
                    .cloned(),
            );
            // Publishers can use the entry exchange until a snapshot shows that it has been
            // deleted.
            ingress_nodes.extend(entry_exchange);
            let gc_plan = gc::plan_garbage_collection(
                &owned_nodes,
                &ingress_nodes,
                &build_graph(),
                snapshot,
                history,
            );
            deleted_nodes.extend(gc_plan.removable_nodes);
            empty_start_times = gc_plan.empty_start_times;
        }

        let required_nodes = if mode == ReconcileMode::Active {
            root_nodes
        } else {
            // Messages that are still pending in a drain need the rest of their route.
            let remaining_nodes = owned_nodes
                .iter()
                .filter(|node| !deleted_nodes.contains(node))
                .cloned();
            build_graph().find_reachable_nodes(remaining_nodes.chain(root_nodes))
        };
        let dlq = desired.owner.get_dlq_node();
        Self {
            desired,
            snapshot,
            dlq,
            owned_nodes,
            ingress_nodes,
            deleted_nodes,
            required_nodes,
            empty_start_times,
        }
    }

    /// Returns a finding for each required object whose name a foreign or altered object has.
    pub fn find_conflicts(&self) -> Vec<Finding> {
        let fallback_exchange = self.get_required_fallback().map(|fallback| {
            DesiredObject::Exchange(fallback.fallback_exchange.clone(), Vec::new())
        });
        let objects = self
            .list_required_objects()
            .into_iter()
            .chain(&fallback_exchange);
        let mut conflicts: Vec<_> = objects
            .filter_map(|object| find_conflict(object, self.snapshot))
            .collect();
        for user in &self.desired.scheduler_users {
            conflicts.extend(user.find_conflict(self.snapshot));
        }
        conflicts
    }

    /// Returns the operations that create or repair what is required.
    pub fn plan_changes(&self) -> Vec<Operation> {
        let Self {
            desired, snapshot, ..
        } = *self;
        let mut diff = DiffBuilder::new(snapshot);
        for desired_policy in &desired.policies {
            if let Some(policy) = &desired_policy.policy
                && self.required_nodes.contains(&desired_policy.depends_on)
            {
                diff.ensure_policy(policy);
            }
        }
        for user in &desired.scheduler_users {
            diff.operations.extend(user.plan_changes(snapshot));
        }
        if self.is_output_required() {
            diff.operations.extend(desired.target_declaration.clone());
        }

        // The fallback is added directly after its last destination, because it must exist before
        // any queue can release a message.
        let objects = self.list_required_objects();
        let last_fallback_destination = objects
            .iter()
            .map(|object| object.to_node())
            .rfind(|node| self.is_fallback_destination(node));
        for object in objects
            .iter()
            .filter(|object| find_conflict(object, snapshot).is_none())
        {
            diff.ensure_object(object, &objects);
            if Some(object.to_node()) == last_fallback_destination
                && let Some(fallback) = self.get_required_fallback()
            {
                diff.ensure_fallback(fallback);
            }
        }

        if desired.mode == ReconcileMode::Active
            && let Some(overlay) = desired.get_source_queue_overlay()
        {
            diff.ensure_policy(overlay);
        }
        if desired.mode == ReconcileMode::Active || !desired.in_use_nodes.is_empty() {
            for policy in &desired.source_policies {
                diff.ensure_policy(policy);
            }
        }
        diff.operations
    }

    /// Returns the operations that delete what is no longer required.
    pub fn plan_removals(&self) -> Vec<Operation> {
        let Self {
            desired, snapshot, ..
        } = *self;
        let mut diff = DiffBuilder::new(snapshot);
        if let Some(policy) = &desired.source_queue_policy {
            let is_removable = match desired.mode {
                ReconcileMode::Active => false,
                ReconcileMode::Drain => !policy.may_have_unconfirmed_dead_letters,
                ReconcileMode::Destroy => true,
            };
            if is_removable {
                diff.remove_policy(&policy.name);
            }
        }
        if desired.owner.get_output_exchange().is_some() && self.owned_nodes.contains(&self.dlq) {
            diff.remove_unused_fallbacks(
                &self.dlq,
                self.get_required_fallback(),
                &self.deleted_nodes,
            );
        }
        diff.operations.extend(
            self.deleted_nodes
                .iter()
                .cloned()
                .map(Operation::DeleteNode),
        );

        let obsolete_step_bindings = desired.obsolete_bindings.iter().filter(|binding| {
            !self
                .deleted_nodes
                .contains(&TopologyNode::Exchange(binding.source.clone()))
                && !self.deleted_nodes.contains(&binding.destination)
        });
        diff.operations
            .extend(obsolete_step_bindings.cloned().map(Operation::Unbind));

        // A binding for the dead letters of a deleted node is deleted with that node, or the next
        // plan would report it as drift.
        let remaining_bindings = self
            .iter_remaining_nodes()
            .flat_map(|node| snapshot.get_bindings_from(node.name()));
        let obsolete_bindings = remaining_bindings.filter(|binding| {
            find_last_death_node(binding).is_some_and(|node| self.deleted_nodes.contains(&node))
        });
        diff.operations
            .extend(obsolete_bindings.cloned().map(Operation::Unbind));

        for user in &desired.scheduler_users {
            diff.operations.extend(user.plan_removal(snapshot));
        }
        if desired.mode != ReconcileMode::Active && desired.in_use_nodes.is_empty() {
            for policy in &desired.source_policies {
                diff.remove_policy(&policy.name);
            }
        }
        for desired_policy in &desired.policies {
            if desired_policy.policy.is_none()
                || !self.required_nodes.contains(&desired_policy.depends_on)
            {
                diff.remove_policy(&desired_policy.name);
            }
        }
        diff.operations
    }

    /// Returns the queues that will be deleted once they are empty.
    pub fn list_draining_queues(&self) -> Vec<DrainingQueue> {
        let is_draining = |node: &&TopologyNode| {
            self.desired.mode != ReconcileMode::Active
                || !self.required_nodes.contains(node)
                || self.desired.draining_queues.contains(node)
        };
        self.iter_remaining_nodes()
            .filter(|node| self.snapshot.can_store_messages(node) && **node != self.dlq)
            .filter(is_draining)
            .map(|node| DrainingQueue {
                queue: node.name().into(),
                messages: self.snapshot.get_message_count(node),
            })
            .collect()
    }

    /// Returns whether the owner is being deleted and nothing remains after this plan, except a DLQ
    /// that has messages or can still receive them.
    pub fn is_removal_complete(&self) -> bool {
        let is_unused = match self.desired.mode {
            ReconcileMode::Active => false,
            ReconcileMode::Drain => self.desired.in_use_nodes.is_empty(),
            ReconcileMode::Destroy => true,
        };
        let is_dlq_in_use = self.snapshot.get_message_count(&self.dlq) > Some(0)
            || self.ingress_nodes.contains(&self.dlq);
        is_unused
            && self
                .iter_remaining_nodes()
                .all(|node| *node == self.dlq && is_dlq_in_use)
    }

    fn iter_remaining_nodes(&self) -> impl Iterator<Item = &TopologyNode> {
        self.owned_nodes
            .iter()
            .filter(|node| !self.deleted_nodes.contains(node))
    }

    fn list_required_objects(&self) -> Vec<&'a DesiredObject> {
        self.desired
            .objects
            .iter()
            .filter(|object| self.required_nodes.contains(&object.to_node()))
            .collect()
    }

    /// Returns whether messages can still pass through the owner's output exchange.
    fn is_output_required(&self) -> bool {
        self.desired
            .owner
            .get_output_exchange()
            .is_some_and(|exchange| self.required_nodes.contains(&exchange))
    }

    fn get_required_fallback(&self) -> Option<&'a UnroutableFallback> {
        self.desired
            .unroutable_fallback
            .as_ref()
            .filter(|_| self.is_output_required())
    }

    fn is_fallback_destination(&self, node: &TopologyNode) -> bool {
        let mut bindings = self
            .desired
            .unroutable_fallback
            .iter()
            .flat_map(|fallback| &fallback.bindings);
        *node == self.dlq || bindings.any(|binding| binding.destination == *node)
    }
}

/// Returns the node that `binding` requires in `x-last-death-queue` or `x-last-death-exchange`.
fn find_last_death_node(binding: &Binding) -> Option<TopologyNode> {
    let get_value =
        |header_name| get_string_argument(&binding.arguments, header_name).map(str::to_owned);
    let queue = get_value(header::LAST_DEATH_QUEUE).map(TopologyNode::Queue);
    queue.or_else(|| get_value(header::LAST_DEATH_EXCHANGE).map(TopologyNode::Exchange))
}
