//! A DelayQueue's target exchange, and its fallback for unroutable messages.

use serde_json::json;

use super::*;

const OVERLAY_NAME: &str = "dormouse.out.exchange-overlay";

fn add_foreign_policy(
    fixture: &mut PlannerFixture,
    pattern: &str,
    priority: i64,
    key: &str,
    value: &str,
) {
    let definition = build_arguments([(key, value.into())]);
    let policy = Policy {
        name: format!("p{priority}"),
        pattern: pattern.into(),
        apply_to: "all".into(),
        priority,
        definition,
    };
    fixture
        .snapshot
        .apply_operation(&Operation::PutPolicy(policy));
}

#[test]
fn overlay_inherits_the_keys_of_the_effective_foreign_policy() {
    let mut fixture = PlannerFixture::with_major_version(4);
    add_foreign_policy(&mut fixture, ".*", 1, "federation-upstream", "outranked");
    add_foreign_policy(
        &mut fixture,
        r"^(?!amq\.)",
        5_000_000,
        "federation-upstream",
        "effective",
    );
    add_foreign_policy(
        &mut fixture,
        "^other$",
        6_000_000,
        "federation-upstream",
        "unmatched",
    );
    fixture.reconcile_once(&build_fixed_spec("in"), Active);
    let overlay = &fixture.snapshot.policies[OVERLAY_NAME];
    let expected_definition =
        json!({"federation-upstream": "effective", "alternate-exchange": "dormouse.out.catch"});
    assert_eq!(json!(overlay.definition), expected_definition);
    assert!(overlay.priority > 6_000_000);
    assert!(fixture.snapshot.policies["dormouse.shield"].priority > 6_000_000);
}

#[test]
fn foreign_alternate_exchange_is_kept_and_reported_until_it_routes_every_message() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    add_foreign_policy(&mut fixture, "^out$", 0, "alternate-exchange", "alternate");
    fixture.declare_exchange("alternate", "fanout");
    assert_eq!(
        list_reasons(&fixture.reconcile_once(&spec, Active)),
        [Reason::UnguardedTarget]
    );
    fixture.add_binding("alternate", TopologyNode::Queue("unroutable".into()));
    assert_eq!(list_reasons(&fixture.reconcile_once(&spec, Active)), []);
    assert!(!fixture.snapshot.policies.contains_key(OVERLAY_NAME));
}

#[test]
fn plugin_exchange_is_rejected_as_a_target() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_exchange("out", "x-delayed-message");
    let plan = fixture.plan_delay_queue(&build_fixed_spec("in"), Active);
    assert_eq!(list_reasons(&plan), [Reason::UnsupportedTarget]);
    assert_eq!(plan.iter_operations().count(), 0);
}

#[test]
fn outdated_fallback_binding_is_removed_before_its_replacement_is_added() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    let expected = fixture.snapshot.get_bindings_from("dormouse.out.catch")[0].clone();
    let outdated = Binding {
        destination: TopologyNode::Queue("in.undeliverable".into()),
        ..expected.clone()
    };
    fixture
        .snapshot
        .apply_operation(&Operation::Unbind(expected.clone()));
    fixture
        .snapshot
        .apply_operation(&Operation::Bind(outdated.clone()));
    let operations: Vec<_> = fixture
        .plan_delay_queue(&spec, Active)
        .iter_operations()
        .cloned()
        .collect();
    assert_eq!(
        operations,
        [Operation::Unbind(outdated), Operation::Bind(expected)]
    );
}
