//! Delayed retries of rejected messages.

use anyhow::Result;
use lapin::options::BasicRejectOptions;
use serde_json::json;
use xtask::amqp::{Message, ReceivedMessage, to_long_string};

use super::helpers::*;
use crate::environment::*;

/// Returns `count` of the `x-death` entry whose reason is `rejected`.
fn get_rejection_count(message: &ReceivedMessage) -> Option<i64> {
    let deaths = message.get_header("x-death")?.as_array()?.as_slice();
    let rejection = deaths
        .iter()
        .filter_map(|death| death.as_field_table())
        .find(|death| death.inner().get("reason") == Some(&to_long_string("rejected")))?;
    rejection.inner().get("count")?.as_long_long_int()
}

#[tokio::test]
async fn ladder_returns_a_message_only_to_its_own_queue_and_then_to_the_dlq() -> Result<()> {
    verify_retries_of_two_queues("Ladder").await
}

#[tokio::test]
async fn tiers_returns_a_message_only_to_its_own_queue_and_then_to_the_dlq() -> Result<()> {
    verify_retries_of_two_queues("Tiers").await
}

async fn verify_retries_of_two_queues(strategy: &str) -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("classic", json!({"x-queue-type": "classic"}))
        .await?;
    let retry = build_retry_spec(&["1500ms", "300ms", "300ms", "800ms"]);
    env.apply_dead_letter_policy_and_wait(merge_json(
        retry,
        json!({"strategy": strategy, "queues": [WORK_QUEUE, "classic"]}),
    ))
    .await?;
    for queue in [WORK_QUEUE, "classic"] {
        env.bind_queue("amq.topic", queue, "a.*").await?;
    }
    env.client
        .publish("amq.topic", Message::new("both").with_routing_key("a.b"))
        .await?;

    // In the first iteration, the other queue still has its own copy of the message.
    for (queue, other_queue, other_depth) in
        [(WORK_QUEUE, "classic", 1), ("classic", WORK_QUEUE, 0)]
    {
        let last_attempt = env
            .start_manual_ack_consumer(queue)
            .await?
            .reject_all_attempts(&[1500, 300, 300, 800])
            .await?;

        assert_eq!(
            get_rejection_count(&last_attempt),
            Some(4),
            "the docs derive the attempt number from this count"
        );
        wait_for_queue_status(&env, queue, "dlqDepth", json!(1)).await?;
        wait_for_queue_status(&env, queue, "pending", json!(0)).await?;
        assert_eq!(env.client.get_queue_depth(queue).await?, 0);
        assert_eq!(env.client.get_queue_depth(other_queue).await?, other_depth);
        let dead_letter = env.receive_first(&format!("{queue}.dlq")).await?;
        assert_eq!(dead_letter.get_body(), "both");
        assert_eq!(dead_letter.get_routing_key(), "a.b");
    }
    Ok(())
}

#[tokio::test]
async fn retry_delays_ignore_x_delay() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.apply_dead_letter_policy_and_wait(build_retry_spec(&["200ms", "400ms"]))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;

    // Fixed forwards x-delay unchanged. If a retry used that value of 1 h, the test would time out.
    let cases = [(build_fixed_spec("100ms"), 3_600_000), (json!({}), 3000)];
    for (expected_dlq_depth, (strategy_spec, delay_ms)) in (1..).zip(cases) {
        env.apply_delay_queue_and_wait(merge_json(
            strategy_spec,
            json!({"target": {"queue": WORK_QUEUE}}),
        ))
        .await?;
        let message = Message::new("delayed")
            .with_routing_key("a.b")
            .with_delay_ms(delay_ms);
        env.client.publish(ENTRY_EXCHANGE, message).await?;

        let last_attempt = consumer.reject_all_attempts(&[200, 400]).await?;
        assert!(last_attempt.get_header("x-delay").is_some());
        wait_for_queue_status(&env, WORK_QUEUE, "dlqDepth", json!(expected_dlq_depth)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn expired_overflowed_and_delivery_limited_messages_skip_the_retries() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("short", json!({})).await?;
    put_user_policy(&env, "^short$", 0, json!({"max-length": 2})).await?;
    let changes = json!({"queues": [WORK_QUEUE, "short"], "deliveryLimit": 2});
    env.apply_dead_letter_policy_and_wait(merge_json(build_retry_spec(&["1h"]), changes))
        .await?;
    let mut dlq = env.client.consume(WORK_DLQ).await?;

    env.client
        .publish("", build_work_message("expired").with_expiration_ms(50))
        .await?;
    assert_eq!(dlq.receive().await?.get_body(), "expired");

    // A delivery limit of 2 allows the first delivery and two redeliveries.
    env.client.publish("", build_work_message("poison")).await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    for _ in 0..3 {
        consumer
            .receive()
            .await?
            .delivery
            .reject(BasicRejectOptions { requeue: true })
            .await?;
    }
    assert_eq!(dlq.receive().await?.get_body(), "poison");

    // The user's max-length still applies, with drop-head instead of reject-publish.
    let messages = (0..5).map(|number| Message::new(number.to_string()).with_routing_key("short"));
    env.client.publish_all("", messages).await?;
    let mut bodies = get_bodies(&env.receive_many("short.dlq", 3).await?);
    // The two scheduler replicas forward dead letters concurrently.
    bodies.sort();
    assert_eq!(bodies, ["0", "1", "2"]);
    assert_eq!(env.client.get_queue_depth("short").await?, 2);
    let message = env
        .wait_for_dead_letter_policy_condition("Degraded", "True", "AtMostOnce")
        .await?;
    assert_contains(&message, "queue short");
    Ok(())
}
