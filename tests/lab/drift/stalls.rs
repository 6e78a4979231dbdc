//! TTL queues whose dead-lettering has stalled.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{amqp::Message, wait::wait_until};

use super::change_while_operator_is_stopped;
use crate::environment::*;

/// Leaves 40 unconfirmed dead letters in the TTL queue, which the broker retries after 3 minutes.
async fn stall_dead_lettering(env: &TestEnvironment) -> Result<()> {
    env.delete_broker_object("exchanges", "dormouse.in.out")
        .await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..40).map(|number| Message::new(number.to_string())),
        )
        .await?;
    wait_until("40 unconfirmed dead letters", async || {
        let queue = env
            .get_broker_object("queues", "dormouse.in.ttl-100ms")
            .await?;
        ensure!(
            queue["messages_dlx"] == 40,
            "messages_dlx is {}",
            queue["messages_dlx"]
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn correction_resumes_stalled_dead_lettering_and_keeps_the_routing_key() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let target = json!({"target": {"queue": TARGET_QUEUE, "create": true, "routingKey": "new"}});
    env.apply_delay_queue_and_wait(merge_json(build_fixed_spec("100ms"), target))
        .await?;
    let objects_before = env.list_broker_objects().await?;

    change_while_operator_is_stopped(&mut env, stall_dead_lettering).await?;

    for received in env.receive_many(TARGET_QUEUE, 40).await? {
        assert_eq!(received.get_routing_key(), "new");
    }
    env.wait_for_event("DriftCorrected").await?;
    assert_eq!(env.list_broker_objects().await?, objects_before);
    Ok(())
}

#[tokio::test]
async fn stall_with_a_restored_route_is_reported_and_then_corrected() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("100ms"),
        json!({"driftPolicy": "Report"}),
    ))
    .await?;

    change_while_operator_is_stopped(&mut env, async |env| {
        let exchange = env
            .get_broker_object("exchanges", "dormouse.in.out")
            .await?;
        stall_dead_lettering(env).await?;
        env.put_broker_object("exchanges", "dormouse.in.out", exchange)
            .await?;
        env.bind_queue("dormouse.in.out", TARGET_QUEUE, "").await
    })
    .await?;
    assert_eq!(
        env.wait_for_drift(RESOURCE_NAME, "ttl-100ms").await?["found"],
        "jammed"
    );
    assert_eq!(env.client.get_queue_depth(TARGET_QUEUE).await?, 0);

    env.apply_delay_queue(build_fixed_spec("100ms")).await?;
    env.receive_many(TARGET_QUEUE, 40).await?;
    env.wait_for_condition("Drifted", "False", "AsExpected")
        .await
        .map(drop)
}
