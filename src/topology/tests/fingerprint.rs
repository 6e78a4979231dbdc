//! The fingerprint of a desired state, which `status.appliedParts` stores.

use crate::{
    naming::OwnerId,
    rabbitmq::model::{Arguments, Binding, Exchange, Policy, Queue, TopologyNode, build_arguments},
    topology::desired::{
        broker_user::SchedulerUser,
        state::{DesiredObject, DesiredState, ReconcileMode, SourceQueuePolicy},
    },
};

/// If the fingerprint of an unchanged state changes, an upgraded operator treats a partly applied
/// resource with `driftPolicy: Report` as not yet applied, and repairs its drift.
#[test]
fn fingerprint_of_a_fixed_state_matches_the_recorded_value() {
    let owner = OwnerId::for_delay_queue("orders");
    let queue = Queue::new_quorum("waiting", build_arguments([("x-message-ttl", 1001.into())]));
    let exchange = Exchange::new(
        "orders",
        "headers",
        build_arguments([("alternate-exchange", "other".into())]),
    );
    let bindings = vec![
        Binding::new_header_match("orders", queue.to_node(), "x-delay", 1000.into()),
        Binding {
            routing_key: "key".into(),
            ..Binding::new_match_all("orders", TopologyNode::Exchange("next".into()))
        },
    ];
    let objects = vec![
        DesiredObject::Queue(queue),
        DesiredObject::Exchange(exchange, bindings),
    ];
    let overlay = Policy {
        name: "overlay".into(),
        pattern: "^work$".into(),
        apply_to: "queues".into(),
        priority: 1,
        definition: Arguments::new(),
    };
    let mut state = DesiredState::new(owner.clone(), ReconcileMode::Active, objects);
    state.scheduler_users = vec![SchedulerUser::new(
        "user".into(),
        &"password".into(),
        vec![crate::api::pool::WorkerSpec {
            exchange: owner.base_name,
            ..Default::default()
        }],
    )];
    state.source_queue_policy = Some(SourceQueuePolicy {
        name: overlay.name.clone(),
        queue: TopologyNode::Queue("work".into()),
        overlay: Some(overlay),
        may_have_unconfirmed_dead_letters: false,
    });

    assert_eq!(
        state.compute_fingerprint(Some(7), Some("2-rabbitmq4.0")),
        "21954e6a51f2ff8080d66e88c3aa8801"
    );
}
