//! Messages that a consumer rejects or requeues repeatedly.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lapin::options::{BasicNackOptions, BasicRejectOptions};
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    lab::{Lab, rabbitmq::RabbitMqOptions},
};

use crate::environment::*;

/// Builds the arguments of a quorum queue that dead-letters into the DelayQueue.
fn build_dead_letter_cycle_arguments() -> Value {
    json!({
        "x-dead-letter-exchange": ENTRY_EXCHANGE,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    })
}

/// Rejects a message five times from a target queue that dead-letters into the DelayQueue.
async fn assert_rejections_are_delayed(
    env: TestEnvironment,
    spec: Value,
    target_arguments: Value,
) -> Result<()> {
    env.declare_queue(TARGET_QUEUE, target_arguments).await?;
    env.apply_delay_queue_and_wait(spec).await?;
    let mut consumer = env.start_manual_ack_consumer(TARGET_QUEUE).await?;
    let mut sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("failing").with_delay_ms(300))
        .await?;
    for round in 0..5 {
        let received = consumer
            .receive()
            .await
            .with_context(|| format!("in round {round}"))?;
        assert_not_early(&received, sent_at, 300);
        sent_at = Instant::now();
        received
            .delivery
            .reject(BasicRejectOptions::default())
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn message_rejected_into_fixed_is_delayed_in_every_round() -> Result<()> {
    assert_rejections_are_delayed(
        TestEnvironment::new().await?,
        build_fixed_spec("300ms"),
        build_dead_letter_cycle_arguments(),
    )
    .await?;
    let classic_arguments =
        json!({"x-queue-type": "classic", "x-dead-letter-exchange": ENTRY_EXCHANGE});
    assert_rejections_are_delayed(
        TestEnvironment::new().await?,
        build_fixed_spec("300ms"),
        classic_arguments,
    )
    .await
}

/// Without this feature flag, the broker can overlook a rejection when it checks for a cycle.
#[tokio::test]
async fn rejected_message_is_delayed_in_every_round_without_the_deaths_v2_feature_flag()
-> Result<()> {
    const ONLY_MESSAGE_CONTAINERS: &str =
        "[{rabbit, [{forced_feature_flags_on_init, [message_containers]}]}].";
    const WITHOUT_DEATHS_V2: &str =
        "[{rabbit, [{forced_feature_flags_on_init, {rel, [], [message_containers_deaths_v2]}}]}].";
    let mut lab = Lab::from_env()?;
    let broker_version = lab.broker.installed_version;
    let advanced_config = match (broker_version.major, broker_version.minor) {
        (3, _) => Some(ONLY_MESSAGE_CONTAINERS),
        (4, 0..=2) => Some(WITHOUT_DEATHS_V2),
        // The flag is required from 4.3.
        _ => None,
    };
    let options = RabbitMqOptions {
        advanced_config,
        skip_extra_plugins: true,
        ..Default::default()
    };
    let _node = start_dedicated_broker(&mut lab, options).await?;

    for spec in [
        build_fixed_spec("300ms"),
        build_tiers_spec(&["300ms", "1h"]),
    ] {
        let env = TestEnvironment::from_lab(lab.clone(), "").await?;
        assert_rejections_are_delayed(env, spec, build_dead_letter_cycle_arguments()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn dead_letter_cycle_without_a_rejection_ends_in_the_dlq_and_blocks_nothing() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(
        TARGET_QUEUE,
        merge_json(
            build_dead_letter_cycle_arguments(),
            json!({"x-delivery-limit": 1}),
        ),
    )
    .await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("100ms"))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(TARGET_QUEUE).await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..40).map(|_| Message::new("delayed before")),
        )
        .await?;
    env.client
        .publish_all(
            "",
            (0..40).map(|_| Message::new("not delayed before").with_routing_key(TARGET_QUEUE)),
        )
        .await?;

    // Each of the 80 messages exceeds the delivery limit on its second requeue.
    for _ in 0..160 {
        consumer
            .receive()
            .await?
            .delivery
            .reject(BasicRejectOptions { requeue: true })
            .await?;
    }
    env.wait_for_queue_depth(DLQ, 80).await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("healthy"))
        .await?;
    assert_eq!(consumer.receive().await?.get_body(), "healthy");
    Ok(())
}

#[tokio::test]
async fn nack_loop_ends_at_the_delivery_limit_or_is_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(WORK_QUEUE, json!({})).await?;
    env.apply_dead_letter_policy_and_wait(json!({"deliveryLimit": 3}))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    env.client
        .publish("", Message::new("poison").with_routing_key(WORK_QUEUE))
        .await?;
    let nack_forever = async {
        loop {
            consumer
                .receive()
                .await?
                .delivery
                .nack(BasicNackOptions {
                    requeue: true,
                    multiple: false,
                })
                .await?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let wait_for_outcome = async {
        // From RabbitMQ 4.3, basic.nack does not count toward the delivery limit.
        if env.is_broker_at_least(4, 3) {
            env.wait_for_dead_letter_policy_condition("Degraded", "True", "NackLoop")
                .await
                .map(drop)
        } else {
            env.wait_for_queue_depth(WORK_DLQ, 1).await
        }
    };
    tokio::select! {
        result = nack_forever => result,
        result = wait_for_outcome => result,
    }
}
