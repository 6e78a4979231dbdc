//! A worker that is flooded, blocked or refused does not affect the others in its pool.
//!
//! Each fault lasts until the neighbour's messages have arrived. So a test fails if they wait for
//! the faulty worker, however briefly they would wait in practice.

use super::*;

test_both_stores!(
    worker_whose_target_is_full_delays_no_other,
    worker_that_the_broker_refuses_delays_no_other,
);

/// Asserts that messages through [`NEIGHBOUR`] arrive exactly once, and not early.
async fn verify_neighbour_delivers(env: &TestEnvironment) -> Result<()> {
    let mut target = env.client.consume(NEIGHBOUR_TARGET).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(NEIGHBOUR, 1..5000);
    traffic.publish_batch(&env.client, 300, 1..5000).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, 100)
        .await?;
    target.close().await
}

/// Publishes messages with a delay of one hour, whose bodies exceed the memory of both pods.
async fn publish_flood(env: &TestEnvironment) -> Result<usize> {
    const MESSAGE_COUNT: usize = 800;
    let build_message = |_| Message::new(vec![0; 100 << 10]).with_delay_ms(3_600_000);
    env.client
        .publish_all(ENTRY_EXCHANGE, (0..MESSAGE_COUNT).map(build_message))
        .await?;
    Ok(MESSAGE_COUNT)
}

#[tokio::test]
async fn flooded_worker_that_cannot_store_delays_no_other_and_loses_nothing() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    apply_neighbour(&env, Store::Ladder, json!({})).await?;
    let policy = json!({
        "pattern": r"^dormouse\.in\.ladder-step-",
        "apply-to": "queues",
        "definition": {"max-length": 1},
    });
    env.put_broker_object("operator-policies", "full-steps", policy)
        .await?;

    let message_count = publish_flood(&env).await?;
    env.wait_for_log_line(&["moving to connections of its own", r#""test""#])
        .await?;
    verify_neighbour_delivers(&env).await?;

    env.delete_broker_object("operator-policies", "full-steps")
        .await?;
    let pods = env.wait_for_ready_pods(2).await?;
    wait_for_metric(&pods, "dormouse_accepted_total", has_sum(message_count)).await?;
    env.wait_for_status_field("/pending", json!(message_count))
        .await?;
    wait_for_connection_count(&env, Store::Ladder.get_pool_connection_count()).await
}

#[tokio::test]
async fn flood_into_a_paused_redis_is_stored_once_and_keeps_a_later_cancellation() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let redis = lab::redis::RedisServer::start(
        &env.directory.join("redis"),
        &env.lab.pki,
        Default::default(),
    )
    .await?;
    set_redis_secret(&env, json!({"url": redis.get_url()})).await?;
    let env = Store::Redis.deploy_schedulers(env, json!({})).await?;
    apply_neighbour(&env, Store::Redis, json!({})).await?;

    lab::redis::run_redis_command::<()>(&redis.get_url(), &["CLIENT", "PAUSE", "4000", "WRITE"])
        .await?;
    let message_count = publish_flood(&env).await?;
    let commands = [
        build_message_with_id("", "id", 3_600_000),
        build_cancel_message("id"),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, commands).await?;
    env.wait_for_log_line(&["moving to connections of its own", r#""test""#])
        .await?;
    verify_neighbour_delivers(&env).await?;

    let pods = env.wait_for_ready_pods(2).await?;
    wait_for_metric(&pods, "dormouse_cancelled_total", has_sum(1)).await?;
    wait_for_empty_inbox(&env).await?;
    env.wait_for_status_field("/pending", json!(message_count))
        .await
}

async fn worker_whose_target_is_full_delays_no_other(store: Store) -> Result<()> {
    let env = TestEnvironment::new().await?;
    let arguments = json!({"x-max-length": 1, "x-overflow": "reject-publish"});
    env.declare_queue(TARGET_QUEUE, arguments).await?;
    let env = store.deploy_schedulers(env, json!({})).await?;
    apply_neighbour(&env, store, json!({})).await?;

    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..100);
    traffic.publish_batch(&env.client, 1000, 1..100).await?;
    env.wait_for_condition("Degraded", "True", "MessagesOverdue")
        .await?;
    verify_neighbour_delivers(&env).await?;
    env.wait_for_resource_condition(NEIGHBOUR, "Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

async fn worker_that_the_broker_refuses_delays_no_other(store: Store) -> Result<()> {
    let env = store
        .create_environment(json!({"driftPolicy": "Report"}))
        .await?;
    apply_neighbour(&env, store, json!({})).await?;
    let process_ids = list_process_ids(&env).await?;

    // Under `Report` the queue stays deleted, so the broker closes each new channel of the worker.
    let expired_queue = format!("dormouse.in.{}-expired", store.get_name());
    env.delete_broker_object("queues", &expired_queue).await?;
    let pods = env.wait_for_ready_pods(2).await?;
    wait_until("the refusal", async || {
        for pod in &pods {
            let (_, report) = fetch_pod_endpoint(pod, "/workers").await?;
            let workers = &serde_json::from_str::<Value>(&report)?["workers"];
            ensure!(workers[RESOURCE_NAME]["failure"].is_string(), "{report}");
            ensure!(workers[NEIGHBOUR]["isReady"] == true, "{report}");
        }
        Ok(())
    })
    .await?;

    verify_neighbour_delivers(&env).await?;
    env.wait_until_resource_ready(NEIGHBOUR).await?;
    assert_eq!(list_process_ids(&env).await?, process_ids);
    Ok(())
}
