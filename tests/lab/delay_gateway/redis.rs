//! A DelayGateway with the Redis strategy.

use xtask::lab::redis::{RedisOptions, RedisServer};

use super::*;

/// Starts a Redis that only this test uses, and creates the Secret `secret_name` for it.
async fn start_redis(env: &TestEnvironment, secret_name: &str) -> Result<RedisServer> {
    let directory = env.directory.join(secret_name);
    let redis = RedisServer::start(
        &directory,
        &env.lab.pki,
        RedisOptions::with_durable_config(),
    )
    .await?;
    env.apply_secret(secret_name, json!({"url": redis.get_url()}))
        .await?;
    Ok(redis)
}

#[tokio::test]
async fn pending_messages_survive_edits_of_the_strategy_and_of_the_redis_secret() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let first_redis = start_redis(&env, "first").await?;
    let _second_redis = start_redis(&env, "second").await?;
    let client = env
        .start_gateway_with_topology(build_redis_spec("first"))
        .await?;
    let message = Message::new("in Redis")
        .with_delay_ms(3_600_000)
        .with_delay_id("order-7");
    client.publish(EXCHANGE, message).await?;
    env.wait_for_gateway_field("/exchanges/0/pending", json!(1))
        .await?;

    env.apply_gateway(build_redis_spec("second")).await?;
    assert_contains(
        &env.wait_for_gateway_condition("Stalled", "RedisInUse")
            .await?,
        "Secret first",
    );

    env.apply_gateway_and_wait(json!({})).await?;
    env.wait_for_log_line(&["create binding from orders to queue dormouse.orders.ladder-inbox"])
        .await?;
    let published_at = env
        .client
        .publish(EXCHANGE, Message::new("in Ladder").with_delay_ms(300))
        .await?;
    let mut target = env.client.consume(QUEUE).await?;
    assert_not_early(&target.receive().await?, published_at, 300);
    env.run_cli(&["pending", "release", EXCHANGE, "order-7"])
        .await?
        .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "in Redis");

    env.wait_for_log_line(&["remove queue dormouse.orders.redis-inbox"])
        .await?;
    env.wait_for_gateway_field("/redisSecretName", Value::Null)
        .await?;
    assert_eq!(first_redis.run_command::<u32>(&["DBSIZE"]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn emptied_redis_is_reported_and_delete_removes_the_keys() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redis = start_redis(&env, "own").await?;
    let spec = merge_json(build_redis_spec("own"), json!({"deletionPolicy": "Delete"}));
    let client = env.start_gateway_with_topology(spec).await?;
    redis.run_command::<()>(&["FLUSHALL"]).await?;
    assert_contains(
        &env.wait_for_gateway_condition("Degraded", "RedisEmptied")
            .await?,
        "exchange orders",
    );

    client
        .publish(
            EXCHANGE,
            Message::new("").with_delay_ms(3_600_000).with_delay_id("1"),
        )
        .await?;
    wait_until("the message to be in Redis", async || {
        ensure!(
            env.run_cli(&["pending", "get", EXCHANGE, "1"])
                .await?
                .exit_code
                == Some(0)
        );
        Ok(())
    })
    .await?;
    env.delete_resource(GATEWAY_RESOURCE).await?;
    assert_eq!(redis.run_command::<u32>(&["DBSIZE"]).await?, 0);
    Ok(())
}
