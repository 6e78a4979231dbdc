//! The policies of a retry group.

use std::time::Instant;

use serde_json::{Value, json};

use super::fixture::PlannerFixture;
use crate::{
    api::{dead_letter_policy::DeadLetterPolicy, resource::AnyResource},
    rabbitmq::{
        model::{Arguments, Binding, Exchange, Policy, Queue, TopologyNode},
        operation::Operation,
    },
    topology::{inspect::preview, plan::Plan, settings::get_effective_settings},
};

fn parse_arguments(arguments: Value) -> Arguments {
    serde_json::from_value(arguments).unwrap()
}

impl PlannerFixture {
    fn declare_typed_queue(&mut self, name: &str, kind: &str, arguments: Value, held_count: i64) {
        let statistics =
            json!({"state": "running", "messages": held_count, "messages_dlx": held_count});
        self.snapshot
            .apply_operation(&Operation::DeclareQueue(Queue {
                kind: kind.into(),
                statistics: serde_json::from_value(statistics).unwrap(),
                ..Queue::new_quorum(name, parse_arguments(arguments))
            }));
    }

    fn put_user_policy(&mut self, pattern: &str, priority: i64, definition: Value) {
        self.snapshot.apply_operation(&Operation::PutPolicy(Policy {
            name: format!("user-{priority}"),
            pattern: pattern.into(),
            apply_to: "all".into(),
            priority,
            definition: parse_arguments(definition),
        }));
    }

    fn plan_policy(&self, spec: Value) -> Vec<Operation> {
        self.preview_policy(spec)
            .iter_operations()
            .cloned()
            .collect()
    }

    fn preview_policy(&self, mut spec: Value) -> Plan {
        spec["rabbitmq"] = json!({"secretRef": {"name": "rabbitmq"}});
        let mut policy = DeadLetterPolicy::new("test", serde_json::from_value(spec).unwrap());
        policy.status =
            Some(serde_json::from_value(json!({"retryExchange": "retries-1"})).unwrap());
        let resource = AnyResource::DeadLetterPolicy(policy.into());
        preview::preview_plan(&resource, &self.snapshot, Instant::now()).unwrap()
    }

    fn apply_policy(&mut self, spec: Value) {
        for operation in self.plan_policy(spec) {
            self.snapshot.apply_operation(&operation);
        }
    }

    fn get_setting(&self, queue: &str, key: &str) -> Value {
        let settings = get_effective_settings(&self.snapshot, &TopologyNode::Queue(queue.into()));
        settings.get(key).cloned().unwrap_or_default()
    }
}

#[test]
fn queue_that_is_declared_later_inherits_the_foreign_policy_that_would_apply() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.put_user_policy(".*", 1, json!({"message-ttl": 1}));
    fixture.put_user_policy("eu$|^x", 2, json!({"message-ttl": 2, "max-length": 9}));
    fixture.put_user_policy("^t-own", 3, json!({"dead-letter-exchange": "own"}));
    fixture.put_user_policy("^t-", 4, json!({"message-ttl": 4, "queue-mode": "lazy"}));
    let spec = json!({"queuePatterns": ["t-*"], "queues": ["listed-eu"], "deliveryLimit": 5});
    fixture.apply_policy(spec.clone());

    for (name, kind, expected) in [
        ("t-1", "quorum", json!(["retries-1", 1, "at-least-once", 5])),
        ("t-eu", "quorum", json!(["retries-1", 2, null, 5])),
        ("listed-eu", "classic", json!(["retries-1", 2, null, null])),
        ("t-own", "quorum", json!(["own", null, null, null])),
        ("t-2", "classic", json!(["retries-1", 4, null, null])),
        ("other", "quorum", json!([null, 1, null, null])),
    ] {
        fixture.declare_typed_queue(name, kind, json!({}), 0);
        let keys = [
            "dead-letter-exchange",
            "message-ttl",
            "dead-letter-strategy",
            "delivery-limit",
        ];
        assert_eq!(
            json!(keys.map(|key| fixture.get_setting(name, key))),
            expected,
            "{name}"
        );
    }
    let operations = fixture.plan_policy(spec);
    assert!(
        !operations
            .iter()
            .any(|operation| matches!(operation, Operation::PutPolicy(_))),
        "{operations:?}"
    );
}

#[test]
fn edit_of_a_long_list_never_leaves_a_queue_without_its_policy() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let names = Vec::from_iter((0..40).map(|index| format!("{}-{index:02}", "q".repeat(60))));
    for name in &names {
        fixture.declare_typed_queue(name, "quorum", json!({}), 0);
    }
    fixture.apply_policy(json!({"queues": names[1..]}));
    fixture.put_user_policy("3$", 7, json!({"message-ttl": 7}));

    for operation in fixture.plan_policy(json!({"queues": names})) {
        fixture.snapshot.apply_operation(&operation);
        for name in &names[1..] {
            assert_eq!(
                fixture.get_setting(name, "dead-letter-strategy"),
                "at-least-once",
                "{operation}"
            );
        }
    }
    assert_eq!(fixture.get_setting(&names[3], "message-ttl"), 7);
    assert!(fixture.snapshot.policies.len() < names.len() / 2);
}

#[test]
fn queue_that_holds_dead_letters_keeps_its_policy_until_they_are_confirmed() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_typed_queue("a-held", "quorum", json!({}), 3);
    fixture.declare_typed_queue("a-idle", "quorum", json!({}), 0);
    fixture.apply_policy(json!({"queuePatterns": ["a-*"]}));

    for _ in 0..2 {
        fixture.apply_policy(json!({"queuePatterns": ["b-*"]}));
        assert_eq!(
            fixture.get_setting("a-held", "dead-letter-strategy"),
            "at-least-once"
        );
        assert_eq!(
            fixture.get_setting("a-idle", "dead-letter-exchange"),
            Value::Null
        );
    }
    fixture
        .snapshot
        .queues
        .get_mut("a-held")
        .unwrap()
        .statistics
        .messages_dlx = Some(0);
    fixture.apply_policy(json!({"queuePatterns": ["b-*"]}));
    assert_eq!(
        fixture.get_setting("a-held", "dead-letter-exchange"),
        Value::Null
    );
}

#[test]
fn adoption_is_refused_where_it_could_lose_hold_or_duplicate_messages() {
    let with_key = json!({"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "a"});
    let without_key = json!({"x-dead-letter-exchange": "dlx"});
    // The arguments of the covered queue and of the sink, the key of the covered queue, and the
    // cause.
    let cases = [
        (
            &with_key,
            json!({"x-dead-letter-exchange": ""}),
            "a",
            "dead-letters too",
        ),
        (
            &with_key,
            json!({"x-delivery-limit": 5}),
            "a",
            "a delivery limit",
        ),
        (
            &without_key,
            json!({}),
            "#",
            "only some of its dead letters",
        ),
        (
            &without_key,
            json!({}),
            "b",
            "also match the dead letters of queue sibling",
        ),
    ];
    for (arguments, sink_arguments, routing_key, expected_cause) in cases {
        let mut fixture = PlannerFixture::with_major_version(4);
        fixture.declare_typed_queue("covered", "quorum", arguments.clone(), 0);
        fixture.declare_typed_queue("sibling", "quorum", with_key.clone(), 0);
        fixture.declare_typed_queue("sink", "quorum", sink_arguments, 0);
        for (exchange, queue, key) in [("dlx", "sink", "a"), ("input", "covered", routing_key)] {
            let binding = Binding {
                routing_key: key.into(),
                ..Binding::new_match_all(exchange, TopologyNode::Queue(queue.into()))
            };
            let declaration = Exchange::new(exchange, "topic", Arguments::new());
            fixture
                .snapshot
                .apply_operation(&Operation::DeclareExchange(declaration));
            fixture.snapshot.apply_operation(&Operation::Bind(binding));
        }
        let plan = fixture.preview_policy(
            json!({"queues": ["covered", "sibling"], "existingDeadLetterExchange": "Adopt"}),
        );
        let causes = Vec::from_iter(plan.iter_findings().map(|finding| &finding.cause));
        assert!(
            causes.iter().any(|cause| cause.contains(expected_cause)),
            "{expected_cause}: {causes:?}"
        );
    }
}

#[test]
fn build_of_two_captures_that_stops_after_any_operation_is_completed_by_the_next_plan() {
    let spec = json!({"captureUnroutable": ["first", "second"]});
    let create_fixture = || {
        let mut fixture = PlannerFixture::with_major_version(4);
        for name in ["first", "second"] {
            let exchange = Exchange::new(name, "direct", Arguments::new());
            fixture
                .snapshot
                .apply_operation(&Operation::DeclareExchange(exchange));
        }
        fixture
    };
    let operations = create_fixture().plan_policy(spec.clone());
    for applied_count in 0..operations.len() {
        let mut fixture = create_fixture();
        for operation in &operations[..applied_count] {
            fixture.snapshot.apply_operation(operation);
        }
        fixture.apply_policy(spec.clone());
        assert_eq!(fixture.plan_policy(spec.clone()), [], "{applied_count}");
    }
}
