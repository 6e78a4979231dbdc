//! `captureUnroutable`.

use anyhow::Result;
use serde_json::json;
use xtask::amqp::Message;

use crate::environment::*;

#[tokio::test]
async fn capture_and_delay_queue_share_an_exchange_and_are_deleted_independently() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let capture_spec =
        json!({"queues": [], "captureUnroutable": ["events"], "deletionPolicy": "Delete"});
    env.apply_dead_letter_policy(capture_spec.clone()).await?;
    env.wait_for_dead_letter_policy_condition("Reconciling", "True", "ExchangeNotFound")
        .await?;
    let changes =
        json!({"target": {"exchange": "events", "create": true}, "deletionPolicy": "Delete"});
    let delay_queue_spec = merge_json(build_fixed_spec("100ms"), changes);
    env.apply_delay_queue_and_wait(delay_queue_spec.clone())
        .await?;
    env.wait_until_dead_letter_policy_ready().await?;
    let assert_delayed_message_reaches_dlq = async || {
        env.client
            .publish(ENTRY_EXCHANGE, Message::new("delayed"))
            .await?;
        env.wait_for_queue_depth(DLQ, 1).await
    };

    // Capture works with and without the DelayQueue.
    assert_delayed_message_reaches_dlq().await?;
    env.client.publish("events", Message::new("direct")).await?;
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    env.client.publish("events", Message::new("direct")).await?;
    assert_eq!(env.client.get_queue_depth("events.unroutable").await?, 2);

    // The DelayQueue works without the DeadLetterPolicy.
    env.apply_delay_queue_and_wait(delay_queue_spec).await?;
    env.delete_resource(DEAD_LETTER_POLICY_RESOURCE).await?;
    assert_delayed_message_reaches_dlq().await?;
    assert!(
        env.client
            .publish("events", Message::new("returned"))
            .await
            .is_err()
    );
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, ["events"]);

    // An alternate-exchange argument takes precedence over any policy.
    let exchange = json!({"type": "topic", "arguments": {"alternate-exchange": "mine"}});
    env.put_broker_object("exchanges", "own", exchange).await?;
    env.apply_dead_letter_policy(merge_json(
        capture_spec,
        json!({"captureUnroutable": ["own"]}),
    ))
    .await?;
    env.wait_for_dead_letter_policy_condition("Stalled", "True", "OwnAlternateExchange")
        .await?;
    env.delete_broker_object("exchanges", "own").await?;
    env.declare_exchange("own", "topic").await?;
    env.wait_until_dead_letter_policy_ready().await
}
