//! Plans for the queues and exchanges of a DeadLetterPolicy.

use proptest::{collection, prelude::*, sample::Index};

use super::*;
use crate::{topology::dead_letter, util::duration::DurationMs};

const SOURCE_QUEUE: &str = "work";
const OVERLAY_NAME: &str = "dormouse.work.queue-overlay";

fn create_fixture(major_version: u32) -> PlannerFixture {
    let mut fixture = PlannerFixture::with_major_version(major_version);
    fixture.declare_queue(SOURCE_QUEUE);
    fixture
}

fn plan_source_queue(
    fixture: &mut PlannerFixture,
    delays_seconds: &[u64],
    mode: ReconcileMode,
) -> Plan {
    let delays: Vec<_> = delays_seconds
        .iter()
        .map(|seconds| DurationMs::from_millis(seconds * 1000))
        .collect();
    fixture.plan_retries(SOURCE_QUEUE, &delays, None, mode)
}

/// Reconciles repeatedly, with `dead_letter_count` as the source queue's `messages_dlx` and every
/// other count at 0. Returns the next plan.
fn reconcile_retries_until_settled(
    fixture: &mut PlannerFixture,
    delays_seconds: &[u64],
    mode: ReconcileMode,
    dead_letter_count: i64,
) -> Plan {
    for _ in 0..20 {
        fixture.set_message_counts(|_| Some(0));
        fixture.get_queue_mut(SOURCE_QUEUE).statistics.messages_dlx = Some(dead_letter_count);
        let plan = plan_source_queue(fixture, delays_seconds, mode);
        fixture.apply_plan(&plan);
        fixture.now += SETTLE_TIME / 2;
    }
    plan_source_queue(fixture, delays_seconds, mode)
}

proptest! {
    #[test]
    fn interrupted_edits_converge_and_can_be_removed(
        major_version in 3..5_u32,
        edits in collection::vec((collection::vec(1..4_u64, 0..4), any::<Index>()), 0..4),
        delays in collection::vec(1..4_u64, 0..4),
    ) {
        let mut fixture = create_fixture(major_version);
        for (earlier_delays, interruption) in edits {
            let plan = plan_source_queue(&mut fixture, &earlier_delays, Active);
            fixture.apply_plan_prefix(&plan, interruption);
        }
        let settled_plan = reconcile_retries_until_settled(&mut fixture, &delays, Active, 0);
        prop_assert_eq!(settled_plan.iter_operations().count(), 0);

        let mut unedited = create_fixture(major_version);
        reconcile_retries_until_settled(&mut unedited, &delays, Active, 0);
        prop_assert_eq!(&fixture.snapshot.exchanges, &unedited.snapshot.exchanges);
        prop_assert_eq!(&fixture.snapshot.queues, &unedited.snapshot.queues);

        prop_assert!(reconcile_retries_until_settled(&mut fixture, &delays, Drain, 0).is_removal_complete());
        prop_assert_eq!(fixture.snapshot.queues.len(), 1);
        prop_assert_eq!(fixture.snapshot.exchanges.len(), 0);
        prop_assert_eq!(fixture.snapshot.policies.len(), 0);
    }
}

#[test]
fn garbage_collection_of_removed_retries_causes_no_drift() {
    let mut fixture = create_fixture(4);
    reconcile_retries_until_settled(&mut fixture, &[1, 2, 3], Active, 0);
    for iteration in 0..10 {
        let plan = plan_source_queue(&mut fixture, &[1], Active);
        assert!(
            iteration == 0 || plan.changes.is_empty(),
            "{:?}",
            plan.changes
        );
        fixture.apply_plan(&plan);
        fixture.now += SETTLE_TIME;
    }
    assert!(
        !fixture
            .snapshot
            .exchanges
            .contains_key("dormouse.work.return-2")
    );
}

#[test]
fn at_least_once_is_kept_while_the_queue_has_unconfirmed_dead_letters() {
    let mut fixture = create_fixture(4);
    reconcile_retries_until_settled(&mut fixture, &[1], Active, 0);
    let at_least_once_overlay = fixture.snapshot.policies[OVERLAY_NAME].clone();
    assert!(!reconcile_retries_until_settled(&mut fixture, &[1], Drain, 3).is_removal_complete());
    assert_eq!(
        fixture.snapshot.policies[OVERLAY_NAME],
        at_least_once_overlay
    );
    assert!(
        fixture
            .snapshot
            .exchanges
            .contains_key("dormouse.work.failed")
    );

    let definition = build_arguments([
        ("max-length", 5.into()),
        ("dead-letter-strategy", "at-least-once".into()),
    ]);
    let foreign_policy = Policy {
        name: "foreign".into(),
        priority: 0,
        definition,
        ..at_least_once_overlay.clone()
    };
    fixture
        .snapshot
        .apply_operation(&Operation::PutPolicy(foreign_policy));
    assert!(
        list_reasons(&reconcile_retries_until_settled(
            &mut fixture,
            &[1],
            Active,
            3
        ))
        .contains(&Reason::HeldDeadLetters)
    );
    assert_eq!(
        fixture.snapshot.policies[OVERLAY_NAME],
        at_least_once_overlay
    );

    reconcile_retries_until_settled(&mut fixture, &[1], Active, 0);
    let keys = Vec::from_iter(fixture.snapshot.policies[OVERLAY_NAME].definition.keys());
    assert_eq!(
        keys,
        ["dead-letter-exchange", "dead-letter-strategy", "max-length"]
    );
}

#[test]
fn plugin_exchange_gets_no_alternate_exchange() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_exchange("delayed", "x-delayed-message");
    let desired = dead_letter::build_standalone_state(
        &TopologyNode::Exchange("delayed".into()),
        &[],
        None,
        Active,
        &fixture.snapshot,
    );
    let plan = fixture.plan_state(desired);
    assert_eq!(list_reasons(&plan), [Reason::UnsupportedTarget]);
    assert_eq!(plan.iter_operations().count(), 0);
}
