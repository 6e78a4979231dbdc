//! Redis users and servers that lack a command.

use super::*;

/// Allows every command that Dormouse needs. Tests append rules that revoke some of them.
const SUFFICIENT_ACL_RULES: &str = "~dormouse:* +@all -@admin";

/// Starts a durable Redis with the user `app`, and returns it with the Secret for that user.
async fn start_redis_with_user(env: &TestEnvironment, acl: &str) -> Result<(RedisServer, Value)> {
    let config = format!("{DURABLE_CONFIG}user app on >secret {acl}");
    let redis = start_redis_server(env, RedisFlavor::Redis, &config).await?;
    let secret = json!({"url": format!("redis://app:secret@127.0.0.1:{}", redis.port)});
    Ok((redis, secret))
}

async fn apply_acl_rules(redis: &RedisServer, rules: &str) -> Result<()> {
    let mut command = vec!["ACL", "SETUSER", "app"];
    command.extend(rules.split(' '));
    redis.run_command(&command).await
}

async fn assert_delivery_without_duplicates(
    env: &TestEnvironment,
    target: &mut MessageReceiver,
) -> Result<()> {
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..500);
    traffic.publish_batch(&env.client, 10, 1..500).await?;
    traffic
        .verify_exactly_once(&env.client, target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    wait_for_empty_inbox(env).await
}

#[tokio::test]
async fn user_without_waitaof_is_degraded_and_delivers_once() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let (redis, secret) =
        start_redis_with_user(&env, &format!("{SUFFICIENT_ACL_RULES} -@blocking")).await?;
    let mut target = deploy_schedulers_and_consume_target(&env, secret).await?;
    assert_delivery_without_duplicates(&env, &mut target).await?;

    let message = env
        .wait_for_condition("Degraded", "True", "RedisNotDurable")
        .await?;
    assert!(message.contains("+wait +waitaof"), "{message}");
    apply_acl_rules(&redis, "+wait +waitaof").await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn server_without_wait_is_degraded_and_delivers_once() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let master = start_redis_server(&env, RedisFlavor::Redis, "rename-command WAIT \"\"").await?;
    let _replica = start_redis_replica(&env, &master).await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": master.get_url()})).await?;
    assert_delivery_without_duplicates(&env, &mut target).await?;

    let message = env
        .wait_for_condition("Degraded", "True", "RedisNotDurable")
        .await?;
    assert!(message.contains("refuses WAIT,"), "{message}");
    Ok(())
}

#[tokio::test]
async fn revoked_permission_stops_intake_and_release_without_duplicates() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let (redis, secret) = start_redis_with_user(&env, SUFFICIENT_ACL_RULES).await?;
    deploy_schedulers_and_consume_target(&env, secret)
        .await?
        .close()
        .await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("stored", "stored", 3_600_000),
        )
        .await?;
    wait_for_empty_inbox(&env).await?;

    // Only the script that removes a released message calls HDEL here.
    apply_acl_rules(&redis, "-hdel").await?;
    let due_keys: Vec<String> = redis.run_command(&["KEYS", "*:due"]).await?;
    redis
        .run_command::<()>(&["ZADD", &due_keys[0], "1", "stored"])
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("new").with_delay_ms(1))
        .await?;
    tokio::time::sleep(Duration::from_millis(LEASE_EXPIRY_DELAY_MS.cast_unsigned())).await;
    assert_eq!(env.client.get_queue_depth(TARGET_QUEUE).await?, 0);
    let message = env
        .wait_for_condition("Stalled", "True", "PermissionDenied")
        .await?;
    assert!(message.contains("HDEL"), "{message}");
    assert_eq!(redis.run_command::<u32>(&["ZCARD", &due_keys[0]]).await?, 1);

    apply_acl_rules(&redis, "+hdel").await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut bodies = Vec::from_iter(
        target
            .receive_many(2)
            .await?
            .iter()
            .map(ReceivedMessage::get_body),
    );
    bodies.sort();
    assert_eq!(bodies, ["new", "stored"]);
    assert_delivery_without_duplicates(&env, &mut target).await
}

#[tokio::test]
async fn each_missing_permission_is_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let (redis, secret) =
        start_redis_with_user(&env, &format!("{SUFFICIENT_ACL_RULES} -zrem")).await?;
    let wait_for_denial = async |expected_text: &str| {
        wait_until(expected_text, async || {
            let message = env
                .wait_for_condition("Stalled", "True", "PermissionDenied")
                .await?;
            ensure!(message.contains(expected_text), "the message is {message}");
            Ok(())
        })
        .await
    };
    set_redis_secret(&env, secret).await?;
    env.apply_delay_queue(Store::Redis.build_spec()).await?;
    wait_for_denial("ZREM").await?;
    assert_eq!(env.list_broker_objects().await?, [""; 0]);
    apply_acl_rules(&redis, SUFFICIENT_ACL_RULES).await?;
    env.wait_until_ready().await?;

    let cases = [
        ("-del", "DEL"),
        ("-hsetnx", "HSETNX"),
        ("-time", "'time'"),
        ("-script|load", "SCRIPT LOAD"),
        ("resetkeys %R~dormouse:*", "access"),
    ];
    for (rules, expected_text) in cases {
        apply_acl_rules(&redis, &format!("{SUFFICIENT_ACL_RULES} {rules}")).await?;
        wait_for_denial(expected_text).await?;
    }
    env.wait_for_unready_pods(2).await.map(drop)
}
