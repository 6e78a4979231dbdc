//! Which objects the planner may replace or delete.

use super::*;
use crate::{api::delay_queue::Strategy, topology::inspect::audit::audit_vhost};

#[test]
fn altered_exchange_is_replaced_only_if_it_can_be_declared_again() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    let original = fixture.snapshot.clone();
    fixture
        .snapshot
        .exchanges
        .get_mut("dormouse.in.out")
        .unwrap()
        .durable = false;
    fixture
        .get_queue_mut(TTL_QUEUE)
        .arguments
        .insert("x-expires".into(), 1.into());
    assert_eq!(
        fixture
            .plan_delay_queue(&spec, Active)
            .iter_operations()
            .count(),
        0
    );

    fixture.snapshot.queues = original.queues;
    fixture.reconcile_once(&spec, Active);
    assert_eq!(fixture.snapshot.exchanges, original.exchanges);
    assert_eq!(fixture.snapshot.bindings, original.bindings);
}

#[test]
fn queue_with_an_altered_ttl_is_reported() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    fixture
        .get_queue_mut(TTL_QUEUE)
        .arguments
        .insert("x-message-ttl".into(), 5.into());
    let plan = fixture.plan_delay_queue(&spec, Active);
    let finding = &plan.owner_plans[0].findings[0];
    assert_eq!(finding.reason, Reason::AlteredObject);
    assert!(finding.cause.contains("x-message-ttl"), "{finding}");
}

#[test]
fn plugin_exchange_is_not_deleted_on_the_count_of_one_cluster_node() {
    let recommends_ladder = |snapshot: &VhostSnapshot| {
        audit_vhost(snapshot, &[])
            .iter()
            .any(|issue| issue.message.contains("strategy: Ladder"))
    };
    let fixed_spec = build_fixed_spec("in");
    let plugin_spec = ValidatedSpec {
        strategy: Strategy::Plugin,
        ..build_fixed_spec("in")
    };
    for is_clustered in [false, true] {
        let mut fixture = PlannerFixture::with_major_version(4);
        fixture.snapshot.may_be_clustered = is_clustered;
        fixture.reconcile_once(&plugin_spec, Active);
        assert!(recommends_ladder(&fixture.snapshot));
        fixture.reconcile_once(&fixed_spec, Active);
        assert!(!recommends_ladder(&fixture.snapshot));

        let plan = fixture.reconcile_until_settled(&fixed_spec, Active);
        let requests_manual_deletion = plan
            .iter_findings()
            .any(|finding| finding.to_string().contains("yourself"));
        assert_eq!(requests_manual_deletion, is_clustered);
        assert_eq!(
            fixture
                .snapshot
                .exchanges
                .contains_key("dormouse.in.plugin"),
            is_clustered
        );
    }
}

#[test]
fn shared_objects_are_kept_while_another_owner_uses_them() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.reconcile_once(&build_fixed_spec("a.b"), Active);
    fixture.set_message_counts(|_| Some(0));
    let expected = fixture.snapshot.clone();
    fixture.reconcile_once(&build_fixed_spec("a"), Active);
    fixture.reconcile_until_settled(&build_fixed_spec("a"), Drain);
    assert_eq!(fixture.snapshot.exchanges, expected.exchanges);
    assert_eq!(fixture.snapshot.queues, expected.queues);
    assert_eq!(fixture.snapshot.bindings, expected.bindings);
    assert_eq!(fixture.snapshot.policies, expected.policies);
}

#[test]
fn queue_with_a_foreign_binding_is_not_deleted() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    fixture.add_binding("out", TopologyNode::Queue("in.undeliverable".into()));
    assert!(
        fixture
            .reconcile_until_settled(&spec, Drain)
            .is_removal_complete()
    );
    assert_eq!(
        Vec::from_iter(fixture.snapshot.queues.keys()),
        ["in.undeliverable"]
    );
}
