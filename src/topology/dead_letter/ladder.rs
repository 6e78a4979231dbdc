//! Builds the objects that one covered queue has under strategy Ladder: only its DLQ, and the
//! exchange for a redrive.

use super::{group::GroupState, source_queue, sources::SourceNode};
use crate::{
    naming::{OwnerId, REDRIVE_ROLE},
    rabbitmq::snapshot::VhostSnapshot,
    topology::{
        desired::{
            builder::TopologyBuilder,
            foreign_interference, policies, queues,
            state::{DesiredPolicy, DesiredState, ReconcileMode, SourceQueuePolicy},
        },
        policy_match,
    },
};

/// True if Dormouse has declared the DLQ of the queue `name`.
pub fn has_dlq(name: &str, snapshot: &VhostSnapshot) -> bool {
    let owner = OwnerId::for_retries(name);
    snapshot.get_owner_marker(&owner.get_dlq_node()) == Some(&owner.to_marker())
}

/// Builds the active state of `source`. The objects of strategy Tiers are not in it, so they drain.
pub fn build_ladder_state(
    source: &SourceNode,
    group: &GroupState,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let queue = &source.node;
    let owner = OwnerId::for_retries(queue.name());
    let mut builder = TopologyBuilder {
        owner: &owner,
        objects: Vec::new(),
    };
    builder.add_queue(queues::build_dlq(&owner));
    builder.add_fanout(
        REDRIVE_ROLE,
        None,
        snapshot.contains_node(queue).then_some(queue),
    );
    let mut desired = DesiredState::new(owner.clone(), ReconcileMode::Active, builder.objects);
    desired.is_created_by_worker = source.is_matched;
    desired.findings = foreign_interference::check_queue_risks(&owner, &desired.objects, snapshot);
    let Some(group_policies) = &group.stored_policies else {
        return desired;
    };

    for name in [
        policies::get_overlay_name(queue),
        policies::get_dlq_policy_name(&owner),
    ] {
        desired.policies.push(DesiredPolicy {
            name,
            policy: None,
            depends_on: owner.get_dlq_node(),
        });
    }
    // With this, the planner checks that the policy is in force and that dead-lettering works.
    let overlay = policy_match::find_effective_policy(group_policies.iter(), queue, snapshot);
    desired.source_queue_policy = overlay.ok().flatten().map(|overlay| SourceQueuePolicy {
        name: overlay.name.clone(),
        queue: queue.clone(),
        overlay: Some(overlay.clone()),
        may_have_unconfirmed_dead_letters: source_queue::may_hold_dead_letters(
            queue.name(),
            snapshot,
        ),
    });
    desired
}
