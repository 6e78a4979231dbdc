//! The routing of due messages, and missing routes.

use std::time::Duration;

use anyhow::{Context, Result};
use lapin::types::AMQPValue;
use serde_json::{Value, json};
use xtask::{
    amqp::{Message, to_long_string},
    wait::wait_until,
};

use crate::environment::*;

#[tokio::test]
async fn cc_and_bcc_do_not_reach_other_bindings_when_routing_key_is_set() -> Result<()> {
    let env = TestEnvironment::new().await?;
    for queue_name in [TARGET_QUEUE, "other"] {
        env.declare_queue(queue_name, json!({})).await?;
        env.bind_queue("amq.direct", queue_name, queue_name).await?;
    }
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    for spec in [build_fixed_spec("100ms"), build_tiers_spec(&["100ms"])] {
        let changes = json!({"target": {"exchange": "amq.direct", "routingKey": TARGET_QUEUE}});
        env.apply_delay_queue_and_wait(merge_json(spec, changes))
            .await?;
        for header in ["CC", "BCC"] {
            let keys = AMQPValue::FieldArray(vec![to_long_string("other")].into());
            env.client
                .publish(
                    ENTRY_EXCHANGE,
                    Message::new(header)
                        .with_delay_ms(100)
                        .with_header(header, keys),
                )
                .await?;
            assert_eq!(target.receive().await?.get_body(), header);
        }
    }
    env.client
        .publish("amq.direct", Message::new("last").with_routing_key("other"))
        .await?;
    assert_eq!(env.receive_first("other").await?.get_body(), "last");
    Ok(())
}

/// Deletes the target queue while 50 messages become due, and declares it again.
async fn assert_redeclared_target_gets_messages(spec: Value) -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.apply_delay_queue_and_wait(spec).await?;
    env.delete_broker_object("queues", TARGET_QUEUE).await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..50).map(|_| Message::new("during").with_delay_ms(100)),
        )
        .await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    env.wait_for_queue_depth("dormouse.in.ttl-grace", 50)
        .await?;

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("amq.direct", TARGET_QUEUE, "key").await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    wait_until("a route to the target", async || {
        env.client
            .publish("dormouse.in.out", Message::new("probe"))
            .await
            .map(drop)
    })
    .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("after").with_delay_ms(100))
        .await?;
    let bodies = get_bodies(&target.receive_many(52).await?);
    assert_eq!(bodies[..3], ["probe", "after", "during"]);
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    Ok(())
}

#[tokio::test]
async fn redeclared_target_queue_gets_the_messages_that_became_due_while_it_was_missing()
-> Result<()> {
    let spec = merge_json(
        build_fixed_spec("100ms"),
        json!({"target": {"queue": TARGET_QUEUE}}),
    );
    assert_redeclared_target_gets_messages(spec).await
}

#[tokio::test]
async fn new_binding_gets_the_messages_that_became_due_without_a_route() -> Result<()> {
    let spec = merge_json(
        build_tiers_spec(&["100ms"]),
        json!({"target": {"exchange": "amq.direct"}}),
    );
    assert_redeclared_target_gets_messages(spec).await
}

#[tokio::test]
async fn republished_message_that_is_unroutable_again_ends_in_the_dlq() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("100ms"),
        json!({"target": {"exchange": "amq.direct"}}),
    ))
    .await?;
    let mut dead_letters = env.client.consume(DLQ).await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("unroutable"))
        .await?;
    let first = dead_letters.receive().await?;
    let x_death = first
        .get_header("x-death")
        .context("no x-death header")?
        .clone();
    let republished = [
        first.into_message(),
        Message::new("only x-death").with_header("x-death", x_death),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, republished).await?;
    let mut bodies = get_bodies(&dead_letters.receive_many(2).await?);
    bodies.sort();
    assert_eq!(bodies, ["only x-death", "unroutable"]);
    Ok(())
}
