//! The CRDs' schemas and validation rules, which the API server enforces without the operator.

use anyhow::Result;
use serde_json::{Value, json};

use crate::environment::*;

#[tokio::test]
async fn invalid_delay_queue_is_rejected_with_a_remedy() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.kill_operator();
    let with_tiers = |tiers: Value| json!({"strategy": "Tiers", "delay": null, "tiers": tiers});
    let with_scheduler = |scheduler: Value| json!({"strategy": "Ladder", "scheduler": scheduler});
    let cases = [
        (json!({"delay": 30}), "write 30s for seconds"),
        (json!({"delay": "30"}), "write 30s for seconds"),
        (json!({"delay": "0s"}), "write 1ms or more"),
        (json!({"delay": "1.5h"}), "such as 500ms, 90s, 1h30m"),
        (json!({"delay": "1000d"}), "up to 999d"),
        (json!({"delay": null}), "write for example delay: 30m"),
        (
            json!({"tiers": ["1s"]}),
            "write strategy: Tiers, or remove tiers",
        ),
        (
            json!({"strategy": "Tiers", "delay": null}),
            "write for example tiers:",
        ),
        (with_tiers(json!(["1s", 10])), "write 30s for seconds"),
        (with_tiers(json!(vec!["1s"; 31])), "at most 30 items"),
        (
            json!({"strategy": "Tiers", "tiers": ["1s"]}),
            "remove delay",
        ),
        (json!({"strategy": "fixed"}), "supported values: \"Fixed\""),
        (json!({"strategy": "Redis"}), "write redis: {secretRef"),
        (
            json!({"redis": {"secretRef": {"name": "redis"}}}),
            "write strategy: Redis, or remove redis",
        ),
        (json!({"scheduler": {"replicas": 1}}), "or remove scheduler"),
        (
            with_scheduler(json!({"replicas": 0})),
            "greater than or equal to 1",
        ),
        (
            with_scheduler(json!({"maxDelay": 30})),
            "write 30s for seconds",
        ),
        (json!({"target": {}}), "write exactly one of"),
        (
            json!({"target": {"exchange": "a", "queue": "b"}}),
            "write exactly one of",
        ),
        (
            json!({"target": {"exchange": ENTRY_EXCHANGE}}),
            "write another name",
        ),
        (
            json!({"target": {"queue": "amq.mine", "create": true}}),
            "remove create",
        ),
        (
            json!({"target": {"queue": "q".repeat(256)}}),
            "at most 255 bytes",
        ),
        (
            json!({"target": {"queue": "q", "routingKey": "é".repeat(128)}}),
            "at most 255 bytes",
        ),
        (json!({"exchange": "é".repeat(121)}), "at most 241 bytes"),
        (
            json!({"exchange": "amq.delay"}),
            "write a name without that prefix",
        ),
        (
            json!({"exchange": "dormouse.delay"}),
            "write a name without that prefix",
        ),
        (json!({"rabbitmq": {}}), "exactly one of rabbitmq.secretRef"),
        (
            json!({"rabbitmq": {"secretRef": {"name": "a"}, "clusterRef": {"name": "b"}}}),
            "exactly one of rabbitmq.secretRef",
        ),
        (
            json!({"rabbitmq": {"clusterRef": {"name": "b", "namespace": "../c"}}}),
            "the name of a namespace",
        ),
        (
            json!({"strategy": "Plugin"}),
            "strategy Plugin does not read delay",
        ),
        (json!({"exchange": ""}), "cannot be empty"),
        (json!({"exchange": ".."}), "write a longer one"),
        (json!({"exchange": "in\n"}), "on one line"),
        (
            json!({"rabbitmq": {"secretRef": {"name": "other/secret"}}}),
            "in this namespace",
        ),
    ];
    for (changes, expected_error) in cases {
        let result = env
            .apply_delay_queue(merge_json(build_fixed_spec("1s"), changes.clone()))
            .await;
        let error = result.expect_err(&changes.to_string()).to_string();
        assert!(error.contains(expected_error), "{changes}: {error}");
    }

    // The exchange and the vhost are immutable. The second change omits the vhost.
    env.apply_delay_queue(build_fixed_spec("999d")).await?;
    for changes in [
        json!({"exchange": "renamed"}),
        json!({"rabbitmq": {"secretRef": {"name": "rabbitmq"}}}),
    ] {
        let result = env
            .apply_delay_queue(merge_json(build_fixed_spec("1s"), changes))
            .await;
        assert_contains(
            &result.expect_err("the field is immutable").to_string(),
            "create a second resource",
        );
    }

    let observed_generation = env
        .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.observedGeneration}")
        .await?;
    assert_eq!(
        observed_generation, "-1",
        "an unreconciled resource must not appear healthy"
    );
    Ok(())
}

#[tokio::test]
async fn invalid_dead_letter_policy_is_rejected_and_the_largest_is_accepted() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.kill_operator();
    // Each name has the maximum length, 251 bytes.
    let build_queue_names =
        |count: usize| Vec::from_iter((0..count).map(|number| format!("{number:0>251}")));
    let exchange_names = Vec::from_iter((0..101).map(|number| number.to_string()));
    let cases = [
        (json!({"queues": []}), "at least one name"),
        (json!({"queues": ["a", "a"]}), "Duplicate value"),
        (json!({"queues": build_queue_names(501)}), "at most 500"),
        (json!({"queues": ["é".repeat(126)]}), "at most 251 bytes"),
        (
            json!({"queues": ["dormouse.in.gate"]}),
            "without that prefix",
        ),
        (
            json!({"captureUnroutable": ["amq.topic"]}),
            "without the prefix",
        ),
        (json!({"retry": {"delays": [10]}}), "write 30s for seconds"),
        (build_retry_spec(&["1s"; 31]), "at most 30"),
        (
            json!({"retry": {}}),
            "exactly one of retry.delays and retry.backoff",
        ),
        (
            json!({"retry": {"delays": ["1s"], "jitter": "0.2"}}),
            "such as 20%",
        ),
        (
            json!({"retry": {"delays": ["1s"], "jitter": "5%"}, "strategy": "Tiers"}),
            "reads retry.jitter",
        ),
        (
            json!({"retry": {"backoff": {"initial": "1s", "retries": 31}}, "strategy": "Tiers"}),
            "at most 30 retries",
        ),
        (
            json!({"queuePatterns": ["a*"], "strategy": "Tiers"}),
            "list the names in queues",
        ),
        (json!({"deliveryLimit": 0}), "greater than or equal to 1"),
        (
            json!({"deliveryLimit": 1_000_001}),
            "less than or equal to 1000000",
        ),
        (json!({"captureUnroutable": exchange_names}), "at most 100"),
        (
            json!({"captureUnroutable": ["x".repeat(245)]}),
            "at most 244 bytes",
        ),
    ];
    for (changes, expected_error) in cases {
        let result = env.apply_dead_letter_policy(changes).await;
        assert_contains(
            &result.expect_err(expected_error).to_string(),
            expected_error,
        );
    }

    let largest_spec = merge_json(
        build_retry_spec(&["1s"; 30]),
        json!({"queues": build_queue_names(500)}),
    );
    env.apply_dead_letter_policy(largest_spec).await
}

#[tokio::test]
async fn kubectl_get_by_category_shows_the_printer_columns() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    env.wait_for_status_field("/pending", json!(0)).await?;
    env.wait_for_status_field("/dlqDepth", json!(0)).await?;

    let table = env.run_kubectl(&["get", "dormouse"]).await?;

    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        cells[..7],
        [
            "NAME", "STRATEGY", "EXCHANGE", "READY", "PENDING", "DLQ", "AGE"
        ]
    );
    assert_eq!(cells[8..13], ["Fixed", ENTRY_EXCHANGE, "True", "0", "0"]);
    Ok(())
}

/// Returns the path of each field in `schema`, at any depth, that has no description.
fn find_undescribed_fields(schema: &Value, parent_path: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{parent_path}.{name}");
        if field["description"].as_str().is_none_or(str::is_empty) {
            paths.push(path.clone());
        }
        paths.extend(find_undescribed_fields(field, &path));
        paths.extend(find_undescribed_fields(&field["items"], &path));
    }
    paths
}

#[test]
fn every_field_has_a_description() -> Result<()> {
    for crd in dormouse::api::build_crds() {
        let schema = &serde_json::to_value(&crd.spec.versions[0])?["schema"]["openAPIV3Schema"];
        assert!(schema["properties"]["spec"].is_object());
        assert_eq!(find_undescribed_fields(schema, ""), [""; 0]);
    }
    Ok(())
}
