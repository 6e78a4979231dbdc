//! Setting `spec.redis`, and changing it to another Secret.

use xtask::lab::redis::{DURABLE_CONFIG, RedisOptions, RedisServer};

use super::*;

#[tokio::test]
async fn switch_to_other_redis_is_refused_until_no_message_waits() -> Result<()> {
    let env = Store::Redis.create_environment(json!({})).await?;
    let other = RedisServer::start(
        &env.directory.join("other"),
        &env.lab.pki,
        RedisOptions {
            extra_config: DURABLE_CONFIG,
            ..Default::default()
        },
    )
    .await?;
    env.apply_manifest(&lab::build_secret_manifest(
        "other",
        &json!({"url": other.get_url()}),
    ))
    .await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("waiting", "id", 3_600_000),
        )
        .await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    env.apply_delay_queue(build_redis_spec("other")).await?;
    assert!(
        env.wait_for_condition("Stalled", "True", "RedisInUse")
            .await?
            .contains("messages wait there")
    );

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.client
        .publish(ENTRY_EXCHANGE, build_message_with_id("sooner", "id", 100))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "sooner");
    env.wait_until_ready().await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("moved", "id", 3_600_000),
        )
        .await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    let keys: Vec<String> =
        lab::redis::run_redis_command(&other.get_url(), &["KEYS", "*:due"]).await?;
    assert_eq!(keys.len(), 1);
    Ok(())
}

#[tokio::test]
async fn other_secret_for_same_redis_is_accepted_while_messages_wait() -> Result<()> {
    let env = Store::Redis.create_environment(json!({})).await?;
    env.publish_one_hour_message("waiting").await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    for name in ["second", "third"] {
        env.apply_manifest(&lab::build_secret_manifest(
            name,
            &json!({"url": env.lab.redis_url}),
        ))
        .await?;
    }
    env.apply_delay_queue_and_wait(build_redis_spec("second"))
        .await?;
    // Kustomize prunes its previous generated Secret in the same way.
    env.run_kubectl(&["delete", "secret", "second"]).await?;
    env.apply_delay_queue_and_wait(build_redis_spec("third"))
        .await?;
    env.wait_for_status_field("/redis/secretName", json!("third"))
        .await?;
    env.wait_for_status_field("/pending", json!(1)).await
}

/// The edit makes the status write of the reconcile in progress fail with a conflict.
#[tokio::test]
async fn edit_during_the_switch_to_redis_leaves_no_message_undelivered() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let proxy = env.intercept_management_requests().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    // The last write of the switch binds the entry exchange, whose standby exchange already routes
    // to the Redis inbox.
    let last_write = "/e/in/q/dormouse%2Ein%2Eredis%2Dinbox";
    proxy.set_stall_pattern(Some(last_write));
    env.apply_delay_queue(Store::Redis.build_spec()).await?;
    proxy.wait_for_sent_occurrences(last_write, 1).await?;
    let message = Message::new("stored").with_delay_ms(10_000);
    let published_at = env.client.publish(ENTRY_EXCHANGE, message).await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    proxy.set_stall_pattern(None);

    let received = env.receive_first(TARGET_QUEUE).await?;
    assert_not_early(&received, published_at, 10_000);
    Ok(())
}
