//! Ladder steps that a worker has declared, and those that commit 53e5cea declared in advance.

use super::fixture::{PlannerFixture, build_ladder_spec};
use crate::{
    naming::OwnerId,
    rabbitmq::{model::Queue, operation::Operation},
    topology::{
        desired::state::ReconcileMode::Active,
        strategy::{ladder, stores::StoreKind},
    },
    util::duration::DurationMs,
};

const TTL: DurationMs = DurationMs::from_millis(4700);

fn create_running_ladder() -> PlannerFixture {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.schedulers.active_stores.insert(StoreKind::Ladder);
    fixture.reconcile_once(&build_ladder_spec("in"), Active);
    fixture.is_spec_applied = true;
    fixture
}

#[test]
fn step_needs_no_operation_at_any_stage_of_its_declaration() {
    let owner = OwnerId::for_delay_queue("in");
    let step = ladder::build_step_queue(&owner, TTL);
    let bind = Operation::Bind(ladder::build_step_binding(&owner, TTL, &step.name));
    let declare = Operation::DeclareQueue(step);
    // A listing is not atomic, so it can also show the binding without the queue.
    for operations in [vec![], vec![&declare], vec![&bind], vec![&declare, &bind]] {
        let mut fixture = create_running_ladder();
        for operation in &operations {
            fixture.snapshot.apply_operation(operation);
        }
        let expected_queues = Vec::from_iter(fixture.snapshot.queues.keys().cloned());
        let plan = fixture.plan_delay_queue(&build_ladder_spec("in"), Active);
        assert_eq!(plan.iter_operations().count(), 0, "{operations:?}");
        fixture.reconcile_until_settled(&build_ladder_spec("in"), Active);
        assert_eq!(
            Vec::from_iter(fixture.snapshot.queues.into_keys()),
            expected_queues
        );
    }
}

#[test]
fn legacy_step_is_kept_for_legacy_pods_and_then_removed_without_drift() {
    let owner = OwnerId::for_delay_queue("in");
    let spec = build_ladder_spec("in");
    let name = ladder::get_legacy_step_name(&owner, TTL);
    let binding = ladder::build_step_binding(&owner, TTL, &name);
    let step = Queue {
        name: name.clone(),
        ..ladder::build_step_queue(&owner, TTL)
    };
    let mut fixture = create_running_ladder();
    fixture
        .snapshot
        .apply_operation(&Operation::DeclareQueue(step));
    fixture
        .snapshot
        .apply_operation(&Operation::Bind(binding.clone()));
    fixture.schedulers.has_pods_that_cannot_declare_steps = true;
    fixture.reconcile_until_settled(&spec, Active);
    assert!(fixture.snapshot.queues.contains_key(&name));

    fixture.schedulers.has_pods_that_cannot_declare_steps = false;
    let plan = fixture.reconcile_once(&spec, Active);
    assert_eq!(plan.changes, []);
    assert_eq!(plan.removals, [Operation::Unbind(binding)]);
    fixture.reconcile_until_settled(&spec, Active);
    assert!(!fixture.snapshot.queues.contains_key(&name));
}
