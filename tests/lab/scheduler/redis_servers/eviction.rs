//! A Redis whose `maxmemory-policy` changes to `allkeys-*` while messages wait in it.

use super::*;

#[tokio::test]
async fn eviction_policy_stops_intake_but_not_release() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let redis = start_redis_server(&env, RedisFlavor::Redis, DURABLE_CONFIG).await?;
    let mut target =
        deploy_schedulers_and_consume_target(&env, json!({"url": redis.get_url()})).await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("stored", "stored-id", 3_600_000),
        )
        .await?;
    wait_for_empty_inbox(&env).await?;

    redis
        .run_command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"])
        .await?;
    env.wait_for_condition("Stalled", "True", "RedisEvicts")
        .await?;
    env.wait_for_unready_pods(2).await?;
    // Schedulers that start under the policy must release too.
    env.kill_kubelet();
    env.start_kubelet().await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("new").with_delay_ms(1))
        .await?;

    let listing = run_pending_command(&env, &["list", RESOURCE_NAME]).await?;
    assert!(listing.contains("stored-id"), "{listing}");
    env.wait_for_status_field("/pending", json!(2)).await?;
    run_pending_command(&env, &["release", RESOURCE_NAME, "stored-id"]).await?;
    assert_eq!(target.receive().await?.get_body(), "stored");
    env.wait_for_status_field("/pending", json!(1)).await?;
    assert_eq!(
        redis.run_command::<Vec<String>>(&["KEYS", "*:due"]).await?,
        [""; 0]
    );

    redis
        .run_command::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"])
        .await?;
    assert_eq!(target.receive().await?.get_body(), "new");
    env.wait_until_ready().await
}

/// Runs `dormouse pending` with `arguments`, and returns its standard output.
async fn run_pending_command(env: &TestEnvironment, arguments: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(DORMOUSE_BINARY);
    command.env("KUBECONFIG", &env.lab.cluster.admin_kubeconfig);
    command
        .args(["-n", &env.namespace, "pending"])
        .args(arguments);
    let output = command.output().await?;
    ensure!(
        output.status.success(),
        "pending {arguments:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
