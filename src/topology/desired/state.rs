//! The objects and policies that one owner requires on the broker.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::broker_user::SchedulerUser;
use crate::{
    diagnostic::Finding,
    naming::OwnerId,
    rabbitmq::{
        model::{Arguments, Binding, Exchange, Policy, Queue, TopologyNode, arguments_to_json},
        operation::Operation,
    },
    util::digest::compute_digest,
};

/// Whether an owner's objects are being maintained or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReconcileMode {
    /// Create and repair the objects.
    Active,
    /// Accept no new messages, and delete each object once no message needs it.
    Drain,
    /// Delete every object now, with its messages.
    Destroy,
}

/// The input of the planner for one owner.
#[derive(Clone, Debug)]
pub struct DesiredState {
    pub owner: OwnerId,
    pub mode: ReconcileMode,
    /// Each object comes after the objects that it routes to, so no message enters an incomplete
    /// route.
    pub objects: Vec<DesiredObject>,
    /// The nodes to which a scheduler or a source queue sends messages. They and everything
    /// reachable from them are kept, even in a drain.
    pub in_use_nodes: Vec<TopologyNode>,
    /// The queues of a scheduler that runs only to deliver the messages of an earlier strategy.
    pub draining_queues: Vec<TopologyNode>,
    pub policies: Vec<DesiredPolicy>,
    /// Declares a missing target, which from then on belongs to the application.
    pub target_declaration: Option<Operation>,
    pub unroutable_fallback: Option<UnroutableFallback>,
    pub source_queue_policy: Option<SourceQueuePolicy>,
    /// The policies of a retry group. They are set after every object.
    pub source_policies: Vec<Policy>,
    /// Those of `source_policies` that follow the application's queues, and so are not repairs.
    pub maintained_policy_names: BTreeSet<String>,
    /// The changes to the application's dead-letter exchanges that a retry group adopts.
    pub adoption_operations: Vec<Operation>,
    /// True if a worker has created the owner, so that completing its objects is not a repair.
    pub is_created_by_worker: bool,
    /// Existing bindings in `objects` that are to be removed, although they are not drift.
    pub obsolete_bindings: Vec<Binding>,
    /// The broker users to create, update or delete.
    pub scheduler_users: Vec<SchedulerUser>,
    pub findings: Vec<Finding>,
}

impl DesiredState {
    /// Returns a state that has only `objects`.
    pub fn new(owner: OwnerId, mode: ReconcileMode, objects: Vec<DesiredObject>) -> Self {
        Self {
            owner,
            mode,
            objects,
            in_use_nodes: Vec::new(),
            draining_queues: Vec::new(),
            policies: Vec::new(),
            target_declaration: None,
            unroutable_fallback: None,
            source_queue_policy: None,
            source_policies: Vec::new(),
            maintained_policy_names: BTreeSet::new(),
            adoption_operations: Vec::new(),
            is_created_by_worker: false,
            obsolete_bindings: Vec::new(),
            scheduler_users: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Returns a digest that changes when there is something new to create, such as the binding to
    /// a target that has appeared. Drift on objects that were created does not change it.
    pub fn compute_fingerprint(&self, generation: Option<i64>, revision: Option<&str>) -> String {
        let mode = match self.mode {
            ReconcileMode::Active => "run",
            ReconcileMode::Drain => "drain",
            ReconcileMode::Destroy => "destroy",
        };
        // The status stores the digest, so this serialisation must not depend on Rust names.
        let state = json!([
            generation,
            revision,
            self.owner.to_marker(),
            mode,
            Vec::from_iter(self.objects.iter().map(DesiredObject::to_json)),
            self.unroutable_fallback.is_some(),
            self.get_source_queue_overlay().is_some(),
            self.scheduler_users.first().map(SchedulerUser::to_json),
        ]);
        let policy_names = self
            .source_policies
            .iter()
            .map(|policy| policy.name.clone());
        compute_digest(Vec::from_iter(
            std::iter::once(state.to_string()).chain(policy_names),
        ))
    }

    /// True if `operation` follows a change to the application's objects, instead of a repair.
    pub(in crate::topology) fn is_maintenance(&self, operation: &Operation) -> bool {
        self.is_created_by_worker
            || matches!(operation, Operation::PutPolicy(policy) if self.maintained_policy_names.contains(&policy.name))
    }

    /// Returns the policy that is to be set on the source queue.
    pub(in crate::topology) fn get_source_queue_overlay(&self) -> Option<&Policy> {
        self.source_queue_policy.as_ref()?.overlay.as_ref()
    }

    /// Returns those of `self.policies` that must exist.
    pub(in crate::topology) fn iter_required_policies(
        &self,
    ) -> impl Iterator<Item = &Policy> + Clone {
        self.policies
            .iter()
            .flat_map(|desired_policy| &desired_policy.policy)
    }
}

/// A queue or exchange that has the owner's marker.
#[derive(Clone, Debug)]
pub enum DesiredObject {
    /// An exchange, and the complete list of bindings from it.
    Exchange(Exchange, Vec<Binding>),
    Queue(Queue),
}

impl DesiredObject {
    pub fn to_node(&self) -> TopologyNode {
        match self {
            Self::Exchange(exchange, _) => exchange.to_node(),
            Self::Queue(queue) => queue.to_node(),
        }
    }

    pub(in crate::topology) fn get_arguments(&self) -> &Arguments {
        match self {
            Self::Exchange(exchange, _) => &exchange.arguments,
            Self::Queue(queue) => &queue.arguments,
        }
    }

    fn to_json(&self) -> Value {
        let serialize_binding = |binding: &Binding| {
            let is_to_queue = matches!(binding.destination, TopologyNode::Queue(_));
            json!([
                binding.destination.name(),
                is_to_queue,
                binding.routing_key,
                arguments_to_json(&binding.arguments)
            ])
        };
        match self {
            Self::Exchange(exchange, bindings) => {
                let bindings: Vec<_> = bindings.iter().map(serialize_binding).collect();
                json!([
                    exchange.name,
                    exchange.kind,
                    arguments_to_json(&exchange.arguments),
                    bindings
                ])
            }
            Self::Queue(queue) => json!([queue.name, arguments_to_json(&queue.arguments)]),
        }
    }
}

/// A policy for some of the owner's queues.
#[derive(Clone, Debug)]
pub struct DesiredPolicy {
    pub name: String,
    /// With `None`, the policy must not exist.
    pub policy: Option<Policy>,
    /// In a drain, the policy is kept for as long as this node is required.
    pub depends_on: TopologyNode,
}

/// The objects that receive what an exchange of the application cannot route. Owners that use the
/// same exchange share everything but the bindings.
#[derive(Clone, Debug)]
pub struct UnroutableFallback {
    pub fallback_exchange: Exchange,
    /// This owner's bindings from `fallback_exchange`.
    pub bindings: Vec<Binding>,
    /// The policy that makes `fallback_exchange` the alternate exchange.
    pub overlay: Policy,
}

/// The overlay policy that makes a queue of the application dead-letter to the owner's exchange.
/// It is set after every other object, and deleted before them.
#[derive(Clone, Debug)]
pub struct SourceQueuePolicy {
    pub name: String,
    pub queue: TopologyNode,
    /// With `None`, the policy on the broker is left unchanged.
    pub overlay: Option<Policy>,
    /// True if `messages_dlx` is nonzero or unknown. Deleting the policy would discard those dead
    /// letters.
    pub may_have_unconfirmed_dead_letters: bool,
}
