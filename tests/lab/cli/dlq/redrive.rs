//! Where `dormouse dlq redrive` sends a message, and with which delay and retry count.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use xtask::amqp::{Message, to_long_string};

use super::{
    REDRIVE_EXCHANGE, SIBLING_QUEUE, build_numbered_messages, create_environment_with_dead_letters,
};
use crate::environment::*;

#[tokio::test]
async fn redrive_resets_retries_and_skips_messages_that_return_during_the_run() -> Result<()> {
    let env = create_environment_with_dead_letters([]).await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let message = Message::new("failing")
        .with_routing_key("its.key")
        .with_header("mine", to_long_string("kept"));
    env.client.publish(REDRIVE_EXCHANGE, message).await?;

    // The message gets one attempt and one retry, both before and after the first redrive.
    for _ in 0..2 {
        for _attempt in 0..2 {
            let received = consumer.receive().await?;
            assert_eq!(received.get_routing_key(), "its.key");
            assert_eq!(received.get_header("mine"), Some(&to_long_string("kept")));
            received.delivery.reject(Default::default()).await?;
        }
        env.wait_for_queue_depth(WORK_DLQ, 1).await?;
        let output = env.run_cli(&["dlq", "peek", WORK_DLQ]).await?;
        output.assert_output_contains(&["rejected, from work", "mine: kept"]);
        let output = env.run_cli(&["dlq", "redrive", WORK_DLQ]).await?;
        output
            .assert_exit_code(0)
            .assert_output_contains(&["redrove 1 of 1"]);
    }

    // An unroutable message returns immediately, which must not cause an infinite loop.
    env.declare_exchange("events", "direct").await?;
    env.apply_dead_letter_policy_and_wait(json!({"captureUnroutable": ["events"]}))
        .await?;
    env.client
        .publish_all("events", build_numbered_messages(3000))
        .await?;
    let output = env
        .run_cli(&["dlq", "peek", "events.unroutable", "--since=1h"])
        .await?;
    output.assert_output_contains(&["3000 messages do not say when"]);
    env.bind_queue("events", SIBLING_QUEUE, "third").await?;
    let output = env
        .run_cli(&["dlq", "redrive", "events.unroutable"])
        .await?;
    output.assert_exit_code(3).assert_output_contains(&[
        "redrove 3000 of 3000 messages to exchange events",
        "2000 came into the queue meanwhile",
    ]);
    assert_eq!(env.client.get_queue_depth(SIBLING_QUEUE).await?, 1000);
    assert_eq!(env.client.get_queue_depth("events.unroutable").await?, 2000);
    Ok(())
}

#[tokio::test]
async fn redrive_delivers_due_messages_immediately_and_delays_the_others() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let exchange_target = json!({"target": {"exchange": "amq.direct"}});
    let build_ladder_spec = |max_delay: &str| {
        let scheduler = json!({"scheduler": {"replicas": 1, "maxDelay": max_delay}});
        merge_json(exchange_target.clone(), scheduler)
    };

    // Under each strategy, one message is unroutable when due, and one has an invalid delay.
    let tiers_spec = merge_json(build_tiers_spec(&["100ms"]), exchange_target.clone());
    for (spec, expected_depth) in [(tiers_spec, 2), (build_ladder_spec("1s"), 4)] {
        env.apply_delay_queue_and_wait(spec).await?;
        let messages = [
            Message::new("due").with_delay_ms(100),
            Message::new("refused").with_delay_ms(3000),
        ];
        env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
        env.wait_for_queue_depth(DLQ, expected_depth).await?;
    }
    let output = env.run_cli(&["dlq", "peek", DLQ, "--since=10m"]).await?;
    output.assert_exit_code(0).assert_output_contains(&[
        "no-route",
        "not-a-tier",
        "delay-too-long",
        "scheduler",
        "dormouse.in.ttl-grace",
        "4 of 4 messages",
    ]);
    let output = env
        .run_cli(&["dlq", "redrive", DLQ, "--reason=no-route"])
        .await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["2 stay, because there is still no route"]);

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("amq.direct", TARGET_QUEUE, "key").await?;
    env.apply_delay_queue_and_wait(build_ladder_spec("1h"))
        .await?;
    env.wait_for_ready_pods(1).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let redriven_at = Instant::now();
    let output = env.run_cli(&["dlq", "redrive", DLQ]).await?;
    output.assert_exit_code(0).assert_output_contains(&[
        "2 of 4 messages to exchange in",
        "2 of 4 messages to the target",
    ]);
    let received = target.receive_many(4).await?;
    assert_eq!(get_bodies(&received), ["due", "due", "refused", "refused"]);
    assert_not_early(&received[2], redriven_at, 3000);

    // Ladder rejects a message with an ID, and redriving it requires --with-ids.
    let message = Message::new("named").with_header("x-delay-id", to_long_string("a"));
    env.client.publish(ENTRY_EXCHANGE, message).await?;
    env.wait_for_queue_depth(DLQ, 1).await?;
    let output = env.run_cli(&["dlq", "redrive", DLQ]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["1 stay", "--with-ids"]);
    env.apply_delay_queue_and_wait(merge_json(build_redis_spec("redis"), exchange_target))
        .await?;
    env.run_cli(&["dlq", "redrive", DLQ, "--with-ids"])
        .await?
        .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "named");
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    Ok(())
}

#[tokio::test]
async fn dead_letter_cycle_is_named_and_can_be_redriven() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(
        TARGET_QUEUE,
        json!({"x-dead-letter-exchange": ENTRY_EXCHANGE}),
    )
    .await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("100ms"))
        .await?;
    let message = Message::new("expiring")
        .with_routing_key(TARGET_QUEUE)
        .with_expiration_ms(0);
    env.client.publish("", message).await?;
    env.wait_for_queue_depth(DLQ, 1).await?;

    let output = env.run_cli(&["dlq", "peek", DLQ]).await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["dead-letter-cycle, from target"]);

    env.run_cli(&["dlq", "redrive", DLQ])
        .await?
        .assert_exit_code(0);
    assert_eq!(
        env.receive_first(TARGET_QUEUE).await?.get_body(),
        "expiring"
    );
    Ok(())
}
