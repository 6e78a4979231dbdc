//! Which operator policies are unsafe, and for which strategies.

use serde_json::{Value, json};

use super::*;
use crate::{
    diagnostic::Reason::{OperatorPolicy, UnsafeOperatorPolicy},
    util::duration::DurationMs,
};

const INTERNAL_NAME_PATTERN: &str = r"^dormouse\.";

/// Creates a vhost with one operator policy.
fn create_fixture(pattern: &str, definition: &Value) -> PlannerFixture {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.snapshot.operator_policies.push(Policy {
        name: "hosted".into(),
        pattern: pattern.into(),
        apply_to: "queues".into(),
        priority: 0,
        definition: serde_json::from_value(definition.clone()).unwrap(),
    });
    fixture
}

#[test]
fn only_keys_that_release_early_or_lose_messages_are_unsafe() {
    let cases = [
        (json!({"message-ttl": 59_999}), vec![UnsafeOperatorPolicy]),
        (json!({"message-ttl": 60_000}), vec![]),
        (json!({"expires": 86_400_000}), vec![UnsafeOperatorPolicy]),
        (json!({"overflow": "drop-head"}), vec![UnsafeOperatorPolicy]),
        (json!({"overflow": "reject-publish"}), vec![]),
        (json!({"max-length": 10}), vec![OperatorPolicy]),
        (
            json!({"delivery-limit": 1, "delayed-retry-type": "all"}),
            vec![],
        ),
    ];
    for (definition, expected_reasons) in cases {
        let mut fixture = create_fixture(INTERNAL_NAME_PATTERN, &definition);
        let plan = fixture.reconcile_once(&build_fixed_spec("in"), Active);
        assert_eq!(
            list_reasons(&plan),
            expected_reasons,
            "Fixed under {definition}"
        );

        fixture.declare_queue("work");
        let plan = fixture.plan_retries("work", &[DurationMs::from_millis(60_000)], None, Active);
        assert_eq!(
            list_reasons(&plan),
            expected_reasons,
            "retries under {definition}"
        );
    }
}

#[test]
fn keys_that_harm_only_the_dlq_are_reported_but_not_unsafe() {
    let definitions = [
        json!({"message-ttl": 1}),
        json!({"expires": 1}),
        json!({"delivery-limit": 5}),
        json!({"delayed-retry-type": "all"}),
    ];
    for definition in definitions {
        let mut fixture = create_fixture("undeliverable$", &definition);
        let plan = fixture.reconcile_once(&build_fixed_spec("in"), Active);
        assert_eq!(list_reasons(&plan), [OperatorPolicy], "{definition}");
    }
}

#[test]
fn edit_to_ladder_clears_the_unsafe_finding_once_the_old_ttl_queue_is_empty() {
    let mut fixture = create_fixture(".*", &json!({"message-ttl": 1000, "expires": 1000}));
    let ladder_spec = build_ladder_spec("in");
    assert!(
        fixture
            .reconcile_once(&build_fixed_spec("in"), Active)
            .has_running_owner()
    );
    fixture.set_message_counts(|_| Some(1));
    assert!(
        list_reasons(&fixture.reconcile_once(&ladder_spec, Active)).contains(&UnsafeOperatorPolicy)
    );
    let reasons = list_reasons(&fixture.reconcile_until_settled(&ladder_spec, Active));
    assert!(reasons.contains(&OperatorPolicy), "{reasons:?}");
    assert!(!reasons.contains(&UnsafeOperatorPolicy), "{reasons:?}");
}

#[test]
fn deletion_is_not_reported_as_stalled() {
    let mut fixture = create_fixture(INTERNAL_NAME_PATTERN, &json!({"expires": 1000}));
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    assert_eq!(
        list_reasons(&fixture.reconcile_once(&spec, Drain)),
        [OperatorPolicy]
    );
}
