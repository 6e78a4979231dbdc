//! `existingDeadLetterExchange: Adopt`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{amqp::Message, wait::wait_until};

use super::helpers::*;
use crate::environment::*;

const SINK: &str = "sink";

fn build_adoption_spec(queues: &[&str]) -> Value {
    merge_json(
        build_retry_spec(&["200ms", "100ms"]),
        json!({"queues": queues, "existingDeadLetterExchange": "Adopt"}),
    )
}

/// Rejects a message in `queue` until it reaches the DLQ. Its routing key is not the queue's name.
async fn verify_retries(env: &TestEnvironment, queue: &str) -> Result<()> {
    let routing_key = format!("to.{queue}");
    env.bind_queue("amq.topic", queue, &routing_key).await?;
    env.client
        .publish(
            "amq.topic",
            Message::new(queue).with_routing_key(&routing_key),
        )
        .await?;
    env.start_manual_ack_consumer(queue)
        .await?
        .reject_all_attempts(&[200, 100])
        .await?;
    env.wait_for_queue_depth(&format!("{queue}.dlq"), 1).await
}

#[tokio::test]
async fn shared_sink_is_consumed_and_keeps_the_dead_letters_of_other_queues() -> Result<()> {
    const OTHER_COUNT: u32 = 3000;
    let env = TestEnvironment::new().await?;
    let arguments = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": SINK});
    env.declare_queue(SINK, json!({})).await?;
    for queue in [WORK_QUEUE, "other"] {
        env.declare_queue(queue, arguments.clone()).await?;
    }
    let messages = (0..OTHER_COUNT).map(|_| {
        Message::new("")
            .with_routing_key("other")
            .with_expiration_ms(0)
    });
    env.client.publish_all("", messages).await?;
    env.wait_for_queue_depth(SINK, OTHER_COUNT).await?;
    env.apply_dead_letter_policy(json!({})).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "OwnDeadLetterExchange")
        .await?;
    assert_contains(&message, "existingDeadLetterExchange: Adopt");

    env.apply_dead_letter_policy_and_wait(build_adoption_spec(&[WORK_QUEUE]))
        .await?;
    verify_retries(&env, WORK_QUEUE).await?;

    let channel = env.client.connection.create_channel().await?;
    channel.basic_qos(1, Default::default()).await?;
    let _consumer = channel
        .basic_consume(
            SINK.into(),
            "".into(),
            Default::default(),
            Default::default(),
        )
        .await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "OwnDeadLetterExchange")
        .await?;
    assert_contains(&message, "the application consumes queue sink too");
    env.wait_for_queue_depth(SINK, OTHER_COUNT - 1).await
}

#[tokio::test]
async fn exchange_that_is_missing_or_has_no_route_is_bound_and_a_policy_is_overridden() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    env.declare_exchange("unbound", "topic").await?;
    env.declare_queue("first", json!({"x-dead-letter-exchange": "missing"}))
        .await?;
    let arguments = json!({"x-queue-type": "classic", "x-dead-letter-exchange": "unbound", "x-dead-letter-routing-key": "failed"});
    env.declare_queue("second", arguments).await?;
    env.declare_queue("third", json!({})).await?;
    put_user_policy(
        &env,
        "^third$",
        0,
        json!({"dead-letter-exchange": "theirs"}),
    )
    .await?;
    let queues = ["first", "second", "third"];
    env.apply_dead_letter_policy_and_wait(build_adoption_spec(&queues))
        .await?;

    for queue in queues {
        verify_retries(&env, queue).await?;
    }

    env.apply_dead_letter_policy_and_wait(build_adoption_spec(&["first"]))
        .await?;
    wait_until("the binding to be removed", async || {
        let bindings = env
            .management
            .get(&["exchanges", &env.vhost, "unbound", "bindings", "source"])
            .await?;
        ensure!(bindings == json!([]), "{bindings}");
        Ok(())
    })
    .await
}
