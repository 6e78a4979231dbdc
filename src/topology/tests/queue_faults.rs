//! Findings that come from a queue's statistics.

use super::*;
use crate::rabbitmq::model::{DeliveryRates, Rate};

/// Creates a vhost with the objects of `build_fixed_spec("in")`, all reported empty.
fn create_fixed_fixture() -> PlannerFixture {
    let mut fixture = PlannerFixture::with_major_version(4);
    reconcile_fixed_spec(&mut fixture);
    fixture.set_message_counts(|_| Some(0));
    fixture
}

fn reconcile_fixed_spec(fixture: &mut PlannerFixture) -> Plan {
    fixture.reconcile_once(&build_fixed_spec("in"), Active)
}

/// Reconciles the queue `work` of a DeadLetterPolicy with a delivery limit of 3.
fn reconcile_source_queue(fixture: &mut PlannerFixture) -> Plan {
    let plan = fixture.plan_retries("work", &[], Some(3), Active);
    fixture.apply_plan(&plan);
    plan
}

#[test]
fn wrong_policy_is_reported_only_if_it_persists() {
    let mut fixture = create_fixed_fixture();
    fixture.get_queue_mut(TTL_QUEUE).statistics.policy = Some("other".into());
    assert_eq!(list_reasons(&reconcile_fixed_spec(&mut fixture)), []);
    fixture.now += SETTLE_TIME * 2;
    assert_eq!(
        list_reasons(&reconcile_fixed_spec(&mut fixture)),
        [Reason::PolicyNotInForce]
    );
    fixture.get_queue_mut(TTL_QUEUE).statistics.policy =
        Some("dormouse.in.nudge-undeliverable".into());
    assert_eq!(list_reasons(&reconcile_fixed_spec(&mut fixture)), []);
}

#[test]
fn mirroring_keys_that_the_broker_adds_are_reported_without_a_rewrite() {
    let mut fixture = PlannerFixture::with_major_version(3);
    fixture.declare_queue("work");
    reconcile_source_queue(&mut fixture);
    for policy in fixture.snapshot.policies.values_mut() {
        policy.definition.insert("ha-mode".into(), "all".into());
        policy
            .definition
            .insert("ha-sync-mode".into(), "automatic".into());
    }
    let plan = reconcile_source_queue(&mut fixture);
    assert_eq!(plan.iter_operations().count(), 0);
    let finding = plan.iter_findings().next().unwrap();
    assert_eq!(finding.reason, Reason::PolicyNotInForce);
    assert!(finding.cause.contains("ha-mode"), "{finding}");
}

#[test]
fn other_added_policy_keys_are_removed() {
    let mut fixture = create_fixed_fixture();
    let expected_policies = fixture.snapshot.policies.clone();
    fixture
        .snapshot
        .policies
        .get_mut("dormouse.shield")
        .unwrap()
        .definition
        .insert("message-ttl".into(), 1.into());
    reconcile_fixed_spec(&mut fixture);
    assert_eq!(fixture.snapshot.policies, expected_policies);
}

#[test]
fn priorities_are_reported_only_when_mixed() {
    let cases = [
        (1, 1, vec![Reason::MixedPriorities]),
        (5, 0, vec![]),
        (0, 5, vec![]),
    ];
    for (high_count, normal_count, expected_reasons) in cases {
        let mut fixture = create_fixed_fixture();
        let statistics = &mut fixture.get_queue_mut(TTL_QUEUE).statistics;
        statistics.messages_ready_high = Some(high_count);
        statistics.messages_ready_normal = Some(normal_count);
        assert_eq!(
            list_reasons(&reconcile_fixed_spec(&mut fixture)),
            expected_reasons
        );
    }
}

#[test]
fn nack_loop_is_reported_from_rabbitmq_4_3_when_redeliveries_exceed_the_limit() {
    for (minor_version, delivery_rate, is_expected) in
        [(3, 301.0, true), (3, 400.0, false), (2, 301.0, false)]
    {
        let mut fixture = PlannerFixture::with_major_version(4);
        fixture.snapshot.version.minor = minor_version;
        fixture.declare_queue("work");
        reconcile_source_queue(&mut fixture);
        fixture.get_queue_mut("work").statistics.message_stats = Some(DeliveryRates {
            deliver_details: Rate {
                rate: delivery_rate,
            },
            redeliver_details: Rate { rate: 300.0 },
        });
        assert_eq!(list_reasons(&reconcile_source_queue(&mut fixture)), []);
        fixture.now += SETTLE_TIME * 2;
        let is_reported =
            list_reasons(&reconcile_source_queue(&mut fixture)).contains(&Reason::NackLoop);
        assert_eq!(
            is_reported, is_expected,
            "4.{minor_version} at {delivery_rate} deliveries per second"
        );
    }
}
