//! The precedence of a queue's arguments, its policy and its operator policy.

use serde_json::{Value, json};

use super::*;
use crate::{rabbitmq::model::arguments_to_json, topology::settings::get_effective_settings};

/// Returns the effective settings of a queue of `queue_type`.
fn compute_settings(
    queue_type: &str,
    arguments: Value,
    policy: Value,
    operator_policy: Value,
) -> Value {
    let build_policy = |definition| Policy {
        name: "policy".into(),
        pattern: ".*".into(),
        apply_to: "queues".into(),
        priority: 0,
        definition: serde_json::from_value(definition).unwrap(),
    };
    let arguments = serde_json::from_value(arguments).unwrap();
    let queue = Queue {
        name: "work".into(),
        kind: queue_type.into(),
        arguments,
        ..Queue::default()
    };
    let mut snapshot = PlannerFixture::with_major_version(4).snapshot;
    snapshot
        .operator_policies
        .push(build_policy(operator_policy));
    snapshot.apply_operation(&Operation::PutPolicy(build_policy(policy)));
    snapshot.apply_operation(&Operation::DeclareQueue(queue.clone()));
    arguments_to_json(&get_effective_settings(&snapshot, &queue.to_node()))
}

#[test]
fn lowest_non_negative_limit_applies() {
    let settings = compute_settings(
        "quorum",
        json!({"x-max-length": 1, "x-message-ttl": 9, "x-delivery-limit": -1}),
        json!({"max-length": 5, "message-ttl": 2, "delivery-limit": 9}),
        json!({"max-length": 9, "message-ttl": 5, "delivery-limit": 3}),
    );
    assert_eq!(
        settings,
        json!({"max-length": 1, "message-ttl": 2, "delivery-limit": 3})
    );
}

#[test]
fn argument_overrides_policy_except_for_overflow_on_a_quorum_queue() {
    let arguments = json!({"x-dead-letter-exchange": "argument", "x-overflow": "reject-publish"});
    let policy = json!({"dead-letter-exchange": "policy", "overflow": "drop-head"});
    for (queue_type, expected_overflow) in [("quorum", "drop-head"), ("classic", "reject-publish")]
    {
        let settings = compute_settings(queue_type, arguments.clone(), policy.clone(), json!({}));
        assert_eq!(
            settings,
            json!({"dead-letter-exchange": "argument", "overflow": expected_overflow})
        );
    }
}

#[test]
fn queue_argument_without_the_x_prefix_is_ignored() {
    assert_eq!(
        compute_settings("quorum", json!({"message-ttl": 1}), json!({}), json!({})),
        json!({})
    );
}
