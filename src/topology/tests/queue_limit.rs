//! Plans for a vhost that has reached its `max-queues` limit.

use super::*;
use crate::api::delay_queue::{Destination, Strategy};

/// Creates a vhost with a Fixed DelayQueue whose delay is 1 s.
fn create_fixture() -> PlannerFixture {
    let mut fixture = PlannerFixture::with_major_version(4);
    reconcile_with_delay(&mut fixture, "1s", Active);
    fixture
}

/// Reconciles a Fixed DelayQueue with the queue `target` as its target. Every queue is then
/// reported empty, and the settle time passes.
fn reconcile_with_delay(fixture: &mut PlannerFixture, delay: &str, mode: ReconcileMode) -> Plan {
    let mut spec = build_fixed_spec("in");
    spec.strategy = Strategy::Fixed(delay.parse().unwrap());
    spec.target.destination = Destination::Queue("target".into());
    let plan = fixture.reconcile_once(&spec, mode);
    fixture.set_message_counts(|_| Some(0));
    fixture.now += SETTLE_TIME;
    plan
}

fn set_limit_to_queue_count(fixture: &mut PlannerFixture) {
    fixture.snapshot.max_queues = Some(fixture.snapshot.queues.len());
}

fn exceeds_limit(plan: &Plan) -> bool {
    list_reasons(plan).contains(&Reason::QueueLimit)
}

#[test]
fn edit_over_the_limit_changes_nothing() {
    let mut fixture = create_fixture();
    set_limit_to_queue_count(&mut fixture);
    let plan = reconcile_with_delay(&mut fixture, "2s", Active);
    assert!(exceeds_limit(&plan));
    assert_eq!(plan.iter_operations().count(), 0);
}

#[test]
fn edit_over_the_limit_proceeds_once_an_earlier_edit_has_drained() {
    let mut fixture = create_fixture();
    reconcile_with_delay(&mut fixture, "2s", Active);
    set_limit_to_queue_count(&mut fixture);
    assert!(exceeds_limit(&reconcile_with_delay(
        &mut fixture,
        "3s",
        Active
    )));
    assert!((0..10).any(|_| !exceeds_limit(&reconcile_with_delay(&mut fixture, "3s", Active))));
    assert!(fixture.snapshot.queues.contains_key("dormouse.in.ttl-3s"));
}

#[test]
fn other_repairs_proceed_while_a_missing_queue_does_not_fit() {
    let mut fixture = create_fixture();
    fixture.is_spec_applied = true;
    let foreign_binding = Binding::new_match_all("in", TopologyNode::Queue("target".into()));
    fixture
        .snapshot
        .apply_operation(&Operation::Bind(foreign_binding.clone()));
    fixture.delete_node(TopologyNode::Queue("in.undeliverable".into()));
    set_limit_to_queue_count(&mut fixture);

    let plan = reconcile_with_delay(&mut fixture, "1s", Active);
    assert!(exceeds_limit(&plan));
    assert_eq!(plan.changes, [Operation::Unbind(foreign_binding)]);
    assert_eq!(
        reconcile_with_delay(&mut fixture, "1s", Active)
            .iter_operations()
            .count(),
        0
    );
}

#[test]
fn drain_finishes_while_a_missing_queue_does_not_fit() {
    let mut fixture = create_fixture();
    fixture.delete_node(TopologyNode::Queue("in.undeliverable".into()));
    fixture.snapshot.max_queues = Some(0);
    assert!((0..10).any(|_| reconcile_with_delay(&mut fixture, "1s", Drain).is_removal_complete()));
    assert_eq!(Vec::from_iter(fixture.snapshot.queues.keys()), ["target"]);
}
