//! Recognises the quorum queues that an interrupted declaration or deletion has left.
//!
//! The broker abandons a management request when its client disconnects. The queue can then stay in
//! the listing as `running`, although it has no leader and never accepts a message. Such a queue
//! has no binding, because a plan binds a queue after declaring it, and deletes only unreachable
//! ones.

use crate::{
    api::status::DrainingQueue,
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{ReplicaState, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::state::{DesiredObject, DesiredState, ReconcileMode},
        strategy::ladder,
    },
};

/// What the resource's stored status says about its queues.
#[derive(Clone, Copy)]
pub struct QueueHistory<'a> {
    /// True if the spec was fully applied before, so that no declaration was in progress.
    pub is_spec_applied: bool,
    pub draining_queues: &'a [DrainingQueue],
}

/// A queue that may be incomplete. Only the state of its replicas can tell.
pub struct PossiblyIncompleteQueue {
    pub name: String,
    /// True if a plan would route new messages to it.
    is_desired: bool,
    deletion_rule: DeletionRule,
}

/// When a queue without a working replica may be deleted.
#[derive(Clone, Copy, PartialEq)]
enum DeletionRule {
    /// It was reported empty, or can only have been declared by the edit in progress.
    Always,
    /// It may have messages on disk, unless it has never had a leader.
    IfNeverElected,
    /// It is the target, which belongs to the application even if Dormouse declared it.
    Never,
}

impl PossiblyIncompleteQueue {
    /// Returns whether the queue must be deleted, given the state of each of its `replicas`. Fails
    /// if it can be neither used nor deleted.
    ///
    /// A replica that failed to start has no process either, and can have messages on disk.
    pub fn should_delete(&self, replicas: &[ReplicaState]) -> Result<bool, Finding> {
        if replicas.is_empty() || replicas.contains(&ReplicaState::Other) {
            return Ok(false);
        }
        let was_never_elected = !replicas.contains(&ReplicaState::NoProcess);
        let may_delete = match self.deletion_rule {
            DeletionRule::Always => true,
            DeletionRule::IfNeverElected => was_never_elected,
            DeletionRule::Never => false,
        };
        if may_delete {
            return Ok(true);
        }
        if !self.is_desired {
            return Ok(false);
        }
        let cause = format!("queue {} has no running replica", self.name);
        Err(Finding::new(Reason::BrokerError, cause)
            .with_remedy("restart its nodes, or delete it if it has no message"))
    }
}

/// Returns the queues of `desired.owner` that are `running`, and have no binding and no reported
/// message. It omits an empty queue that is not desired, which garbage collection deletes anyway.
/// The last entry can be the target queue.
pub fn list_possibly_incomplete_queues(
    desired: &DesiredState,
    snapshot: &VhostSnapshot,
    history: QueueHistory,
) -> Vec<PossiblyIncompleteQueue> {
    let is_active = desired.mode == ReconcileMode::Active;
    let mut queues = Vec::new();
    for node in list_unbound_nodes(desired, snapshot) {
        let TopologyNode::Queue(name) = &node else {
            continue;
        };
        // A worker may be declaring this step, and can publish to it at any time. But a step that
        // an earlier reconcile already saw draining must not block the drain forever.
        let was_draining = history
            .draining_queues
            .iter()
            .any(|draining| draining.queue == *name);
        if ladder::is_step_name(name) && !desired.in_use_nodes.is_empty() && !was_draining {
            continue;
        }
        let statistics = &snapshot.queues[name].statistics;
        let is_desired = is_active
            && desired
                .objects
                .iter()
                .any(|object| object.to_node() == node);
        let is_reported_empty = snapshot.is_reported_empty(&node);
        let is_candidate = statistics.messages.is_none() || (is_desired && is_reported_empty);
        if !is_candidate || statistics.state.as_deref() != Some("running") {
            continue;
        }
        let was_draining_messages = history
            .draining_queues
            .iter()
            .any(|draining| draining.queue == *name && draining.messages != Some(0));
        // A DLQ outlives the resource that declared it.
        let is_dlq = node == desired.owner.get_dlq_node();
        let is_declared_by_current_edit = is_active
            && !ladder::is_step_name(name)
            && !history.is_spec_applied
            && !was_draining_messages
            && !is_dlq;
        queues.push(PossiblyIncompleteQueue {
            name: name.clone(),
            is_desired,
            deletion_rule: if is_reported_empty || is_declared_by_current_edit {
                DeletionRule::Always
            } else {
                DeletionRule::IfNeverElected
            },
        });
    }
    queues.extend(find_unbound_target(desired, snapshot));
    queues
}

/// Returns the target queue if a plan is about to bind it, and it has no reported message.
fn find_unbound_target(
    desired: &DesiredState,
    snapshot: &VhostSnapshot,
) -> Option<PossiblyIncompleteQueue> {
    let output_exchange = desired.owner.get_output_exchange()?;
    let binding = desired.objects.iter().find_map(|object| match object {
        DesiredObject::Exchange(exchange, bindings) if exchange.to_node() == output_exchange => {
            bindings.first()
        }
        _ => None,
    })?;
    let TopologyNode::Queue(name) = &binding.destination else {
        return None;
    };
    let is_bound = snapshot
        .get_bindings_from(&binding.source)
        .contains(binding);
    let has_messages = snapshot.queues.get(name)?.statistics.messages > Some(0);
    let is_candidate = desired.mode == ReconcileMode::Active && !is_bound && !has_messages;
    is_candidate.then(|| PossiblyIncompleteQueue {
        name: name.clone(),
        is_desired: true,
        deletion_rule: DeletionRule::Never,
    })
}

fn list_unbound_nodes(desired: &DesiredState, snapshot: &VhostSnapshot) -> Vec<TopologyNode> {
    let mut nodes = desired.owner.list_owned_nodes(snapshot);
    for node in nodes.clone() {
        if let TopologyNode::Exchange(name) = node {
            for binding in snapshot.get_bindings_from(&name) {
                nodes.remove(&binding.destination);
            }
        }
    }
    let foreign_bindings = &snapshot.get_index().foreign_bindings;
    nodes
        .into_iter()
        .filter(|node| !foreign_bindings.contains_key(node))
        .collect()
}
