//! Backlogs, expirations and priorities, which must not change when a message is released.

use anyhow::Result;
use serde_json::json;
use xtask::amqp::Message;

use crate::environment::*;

#[tokio::test]
async fn backlog_for_a_long_tier_does_not_delay_a_short_tier() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["100ms", "1h"]))
        .await?;
    // With `max-length: 1`, a few messages create a backlog upstream of the 1h tier.
    let definition = json!({"max-length": 1});
    let policy = json!({"pattern": r"\.ttl-1h$", "apply-to": "queues", "definition": definition});
    env.put_broker_object("operator-policies", "limit", policy)
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..500).map(|_| Message::new("long").with_delay_ms(3_600_000)),
        )
        .await?;
    let sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("short").with_delay_ms(100))
        .await?;
    let received = target.receive().await?;
    assert_eq!(received.get_body(), "short");
    assert_not_early(&received, sent_at, 100);
    assert!(
        env.client.get_queue_depth("dormouse.in.ttl-1h").await? < 500,
        "the long tier had no backlog"
    );
    Ok(())
}

#[tokio::test]
async fn short_expiration_does_not_release_a_message_early() -> Result<()> {
    let env = TestEnvironment::new().await?;
    for spec in [build_fixed_spec("2s"), build_tiers_spec(&["2s"])] {
        env.apply_delay_queue_and_wait(spec).await?;
        let mut target = env.client.consume(TARGET_QUEUE).await?;
        let sent_at = env
            .client
            .publish(
                ENTRY_EXCHANGE,
                Message::new("expiring")
                    .with_delay_ms(2000)
                    .with_expiration_ms(100),
            )
            .await?;
        assert_not_early(&target.receive().await?, sent_at, 2000);
        target.close().await?;
    }
    Ok(())
}

#[tokio::test]
async fn mixed_priorities_are_reported_where_they_can_starve_a_message() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    let urgent = Message::new("urgent").with_properties(|properties| properties.with_priority(9));
    env.client
        .publish_all(ENTRY_EXCHANGE, [Message::new("normal"), urgent])
        .await?;
    env.wait_for_status_field("/pending", json!(2)).await?;
    if env.is_rabbitmq_4_or_later() && !env.is_broker_at_least(4, 3) {
        let message = env
            .wait_for_condition("Degraded", "True", "MixedPriorities")
            .await?;
        assert_contains(&message, "dormouse.in.ttl-1h");
        assert_contains(&message, "strategy: Ladder");
        env.management
            .delete(&["queues", &env.vhost, "dormouse.in.ttl-1h", "contents"])
            .await?;
    }
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}
