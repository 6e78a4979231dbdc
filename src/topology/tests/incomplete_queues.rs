//! Which queues without a leader may be deleted.

use super::fixture::{PlannerFixture, TTL_QUEUE, build_fixed_spec};
use crate::{
    api::status::DrainingQueue,
    diagnostic::Reason,
    rabbitmq::model::{
        ReplicaState::{self, NeverElected, NoProcess, Other},
        TopologyNode,
    },
    topology::{
        desired::state::ReconcileMode::Active,
        plan::incomplete_queues::{QueueHistory, list_possibly_incomplete_queues},
        strategy,
    },
};

const DLQ: &str = "in.undeliverable";
const DURING_EDIT: QueueHistory = QueueHistory {
    is_spec_applied: false,
    draining_queues: &[],
};
const AFTER_EDIT: QueueHistory = QueueHistory {
    is_spec_applied: true,
    ..DURING_EDIT
};

/// Builds a Fixed DelayQueue whose queues report `message_count`, and removes the bindings to
/// `queue`. Returns whether that queue is then deleted.
fn should_delete(
    queue: &str,
    message_count: Option<i64>,
    replicas: &[ReplicaState],
    history: QueueHistory,
) -> Result<bool, Reason> {
    let spec = build_fixed_spec("in");
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.reconcile_once(&spec, Active);
    fixture.set_message_counts(|_| message_count);
    let node = TopologyNode::Queue(queue.into());
    for bindings in fixture.snapshot.bindings.values_mut() {
        bindings.retain(|binding| binding.destination != node);
    }
    fixture.snapshot.index.take();

    let desired =
        strategy::build_desired_state(&spec, &fixture.schedulers, Active, &fixture.snapshot);
    match &list_possibly_incomplete_queues(&desired, &fixture.snapshot, history)[..] {
        [] => Ok(false),
        [candidate] if candidate.name == queue => candidate
            .should_delete(replicas)
            .map_err(|finding| finding.reason),
        _ => panic!("a queue with a binding is listed as possibly incomplete"),
    }
}

#[test]
fn queue_that_never_had_a_leader_is_deleted() {
    assert_eq!(
        should_delete(DLQ, None, &[NeverElected; 3], AFTER_EDIT),
        Ok(true)
    );
}

#[test]
fn queue_with_messages_or_a_started_replica_is_kept() {
    assert_eq!(
        should_delete(TTL_QUEUE, Some(1), &[NoProcess], DURING_EDIT),
        Ok(false)
    );
    assert_eq!(
        should_delete(
            TTL_QUEUE,
            None,
            &[NoProcess, NeverElected, Other],
            DURING_EDIT
        ),
        Ok(false)
    );
    assert_eq!(should_delete(TTL_QUEUE, None, &[], DURING_EDIT), Ok(false));
}

#[test]
fn queue_without_a_process_is_deleted_if_it_is_empty_or_new() {
    assert_eq!(
        should_delete(TTL_QUEUE, Some(0), &[NoProcess], AFTER_EDIT),
        Ok(true)
    );
    assert_eq!(
        should_delete(TTL_QUEUE, None, &[NoProcess], DURING_EDIT),
        Ok(true)
    );
}

#[test]
fn queue_without_a_process_is_reported_if_it_may_have_messages_on_disk() {
    let draining_queues = &[DrainingQueue {
        queue: TTL_QUEUE.into(),
        messages: None,
    }];
    let after_draining = QueueHistory {
        draining_queues,
        ..DURING_EDIT
    };
    for (queue, history) in [
        (TTL_QUEUE, AFTER_EDIT),
        (TTL_QUEUE, after_draining),
        (DLQ, DURING_EDIT),
    ] {
        assert_eq!(
            should_delete(queue, None, &[NoProcess], history),
            Err(Reason::BrokerError),
            "{queue}"
        );
    }
}
