//! Boundary tests for the documented limits.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{
    amqp::{Message, to_long_string},
    lab::Lab,
    wait::wait_until,
};

use crate::environment::*;

/// 999 days, the largest value of `maxDelay`.
const MAX_DELAY_MS: i64 = 999 * 86_400_000;

async fn wait_for_one_pending_message(env: &TestEnvironment, name: &str) -> Result<()> {
    let check_pending = |status: &Value| (status["pending"] == 1).then_some(());
    env.wait_for_status(name, "one pending message", check_pending)
        .await
}

#[tokio::test]
async fn delay_queue_accepts_each_limit_and_rejects_the_next_value() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let build_spec_with_tier_count = |count: i64| {
        let tiers = Vec::from_iter((1..=count).map(|delay_ms| format!("{delay_ms}ms")));
        json!({"strategy": "Tiers", "tiers": tiers})
    };
    // 128 characters, but 256 bytes.
    let oversized_name = "é".repeat(128);
    let rabbitmq = json!({"secretRef": {"name": "rabbitmq"}, "vhost": oversized_name});
    let cases = [
        (build_spec_with_tier_count(31), "at most 30"),
        (
            json!({"scheduler": {"replicas": 21}}),
            "less than or equal to 20",
        ),
        (
            json!({"target": {"exchange": oversized_name}}),
            "at most 255 bytes",
        ),
        (
            json!({"target": {"queue": TARGET_QUEUE, "routingKey": oversized_name}}),
            "at most 255 bytes",
        ),
        (json!({"rabbitmq": rabbitmq}), "at most 255 bytes"),
    ];
    for (spec, expected_error) in cases {
        let error = env.apply_delay_queue(spec).await.expect_err(expected_error);
        assert_contains(&error.to_string(), expected_error);
    }

    env.apply_delay_queue_and_wait(merge_json(
        build_spec_with_tier_count(30),
        json!({"exchange": "tiers"}),
    ))
    .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.client
        .publish_all(
            "tiers",
            (1..=30).map(|delay_ms| Message::new("").with_delay_ms(delay_ms)),
        )
        .await?;
    target.receive_many(30).await?;

    // The longest name that Kubernetes allows, and quantities as numbers instead of strings.
    let name = "n".repeat(253);
    let resources = json!({"limits": {"cpu": 1, "memory": 100_000_000}});
    let scheduler =
        json!({"scheduler": {"replicas": 1, "maxDelay": "999d", "resources": resources}});
    env.apply_named_delay_queue_and_wait(&name, merge_json(build_redis_spec("redis"), scheduler))
        .await?;
    let mut dlq = env.client.consume(DLQ).await?;
    let build_message_with_id_length = |length: usize| {
        Message::new(length.to_string())
            .with_header("x-delay-id", to_long_string(&"i".repeat(length)))
    };
    let messages = [
        Message::new("longest").with_delay_ms(MAX_DELAY_MS),
        Message::new("longer").with_delay_ms(MAX_DELAY_MS + 1),
        build_message_with_id_length(255),
        build_message_with_id_length(256),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    assert_eq!(target.receive().await?.get_body(), "255");
    assert_eq!(get_bodies(&dlq.receive_many(2).await?), ["longer", "256"]);
    wait_for_one_pending_message(&env, &name).await
}

#[tokio::test]
async fn schedulers_work_with_maximum_name_lengths_delay_and_replica_count() -> Result<()> {
    let env = TestEnvironment::from_lab(Lab::from_env()?, &"v".repeat(242)).await?;
    assert_eq!(env.vhost.len(), 255);
    let queue = "q".repeat(255);
    let routing_key = "k".repeat(255);

    for (name, strategy_spec, replica_count) in
        [("l", json!({}), 20), ("r", build_redis_spec("redis"), 1)]
    {
        let entry_exchange = name.repeat(241);
        let changes = json!({
            "exchange": entry_exchange,
            "target": {"queue": queue, "routingKey": routing_key, "create": true},
            "scheduler": {"replicas": replica_count, "maxDelay": "999d"},
        });
        env.apply_named_delay_queue_and_wait(name, merge_json(strategy_spec, changes))
            .await?;

        let delays_ms = [MAX_DELAY_MS, MAX_DELAY_MS + 1, 3500];
        let messages =
            delays_ms.map(|delay_ms| Message::new(delay_ms.to_string()).with_delay_ms(delay_ms));
        env.client.publish_all(&entry_exchange, messages).await?;

        let mut target = env.client.consume(&queue).await?;
        let received = target.receive().await?;
        assert_eq!(received.get_body(), "3500");
        assert_eq!(received.get_routing_key(), routing_key);
        target.close().await?;
        let dead_letter = env
            .receive_first(&format!("{entry_exchange}.undeliverable"))
            .await?;
        assert_eq!(dead_letter.get_body(), (MAX_DELAY_MS + 1).to_string());
        wait_for_one_pending_message(&env, name).await?;
    }
    env.wait_for_ready_pods(21).await.map(drop)
}

#[tokio::test]
async fn dead_letter_policy_works_with_maximum_name_lengths_retries_and_exchanges() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let queue = "q".repeat(251);
    let delays_ms = Vec::from_iter(1..=30);
    // Only one exchange has a long name, because each policy write makes the broker compile every
    // pattern once for every object.
    let long_exchange = "x".repeat(244);
    let mut exchanges = Vec::from_iter((1..100).map(|number| number.to_string()));
    exchanges.push(long_exchange.clone());
    env.declare_queue(&queue, json!({})).await?;
    for exchange in &exchanges {
        env.declare_exchange(exchange, "direct").await?;
    }

    let delays = Vec::from_iter(delays_ms.iter().map(|delay_ms| format!("{delay_ms}ms")));
    let spec = json!({
        "strategy": "Tiers",
        "queues": [queue],
        "retry": {"delays": delays},
        "deliveryLimit": 1_000_000,
        "captureUnroutable": exchanges,
    });
    env.apply_dead_letter_policy(spec.clone()).await?;
    // Under load, writing the 200 policies can exceed WAIT_TIMEOUT, so each wait covers 25.
    for expected_count in (25..200).step_by(25) {
        wait_until(&format!("{expected_count} policies"), async || {
            let policies = env.management.get(&["policies", &env.vhost]).await?;
            let policy_count = policies.as_array().map_or(0, Vec::len);
            ensure!(
                policy_count >= expected_count,
                "the policy count is {policy_count}"
            );
            Ok(())
        })
        .await?;
    }
    env.apply_dead_letter_policy_and_wait(spec).await?;

    env.client
        .publish("", Message::new("fails").with_routing_key(&queue))
        .await?;
    env.start_manual_ack_consumer(&queue)
        .await?
        .reject_all_attempts(&delays_ms)
        .await?;
    assert_eq!(
        env.receive_first(&format!("{queue}.dlq")).await?.get_body(),
        "fails"
    );

    env.client
        .publish(&long_exchange, Message::new("unroutable"))
        .await?;
    let captured = env
        .receive_first(&format!("{long_exchange}.unroutable"))
        .await?;
    assert_eq!(captured.get_body(), "unroutable");
    Ok(())
}
