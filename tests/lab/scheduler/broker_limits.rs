//! Limits that the broker's administrator imposes on a scheduler's queues.

use super::*;

test_both_stores!(
    message_over_lowered_size_limit_is_kept_and_blocks_no_other,
    operator_policy_with_expires_deletes_no_waiting_message,
    operator_policy_with_message_ttl_loses_no_message_during_an_outage,
);

async fn set_operator_policy(env: &TestEnvironment, definition: Value) -> Result<()> {
    let policy = json!({"pattern": "^(?!target$)", "apply-to": "queues", "definition": definition});
    env.management
        .put(&["operator-policies", &env.vhost, "hosted"], policy)
        .await
        .map(drop)
}

async fn operator_policy_with_expires_deletes_no_waiting_message(store: Store) -> Result<()> {
    let mut env = store.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.kill_operator();
    // RabbitMQ 4.4 counts the idle time from before the policy, so there the queues are first left
    // idle for longer.
    let (idle_time_ms, expiry_time_ms) = if env.is_broker_at_least(4, 4) {
        (50_000, 45_000)
    } else {
        (0, 15_000)
    };
    tokio::time::sleep(Duration::from_millis(idle_time_ms)).await;
    set_operator_policy(&env, json!({"expires": expiry_time_ms})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..2);
    traffic
        .publish_batch(&env.client, 20, 30_000..31_000)
        .await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, 3500)
        .await
}

async fn operator_policy_with_message_ttl_loses_no_message_during_an_outage(
    store: Store,
) -> Result<()> {
    let mut env = store.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    set_operator_policy(&env, json!({"message-ttl": 2000})).await?;
    env.wait_for_condition("Degraded", "True", "OperatorPolicy")
        .await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..2);
    traffic.publish_batch(&env.client, 50, 8000..12_000).await?;
    wait_for_metric(
        &env.wait_for_ready_pods(2).await?,
        "dormouse_accepted_total",
        has_sum(50),
    )
    .await?;
    outage::run_with_schedulers_stopped(&mut env, store, async |env| {
        traffic.publish_batch(&env.client, 50, 8000..12_000).await?;
        // The outage that is being tested. Each queue on the path has time to expire its messages.
        tokio::time::sleep(Duration::from_secs(7)).await;
        Ok(())
    })
    .await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

#[tokio::test]
async fn more_oversized_messages_than_the_prefetch_block_no_other_message() -> Result<()> {
    const OVERSIZED_COUNT: usize = 150;
    const BODY_BYTES: usize = 1_100_000;
    let (env, mut broker) =
        TestEnvironment::with_dedicated_broker("max_message_size = 2000000").await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    let mut env = env;
    env.kill_kubelet();
    for _ in 0..OVERSIZED_COUNT {
        env.client
            .publish(
                ENTRY_EXCHANGE,
                Message::new(vec![0; BODY_BYTES]).with_delay_ms(1),
            )
            .await?;
    }
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("small").with_delay_ms(1))
        .await?;
    // A message that is being dead-lettered when the broker stops can be duplicated.
    outage::wait_for_expired_count(&env, Store::Ladder, OVERSIZED_COUNT as u32 + 1).await?;
    broker.stop(nix::sys::signal::Signal::SIGTERM).await?;
    broker.replace_in_config("= 2000000", "= 1000000")?;
    broker.start_process().await?;
    env.client = AmqpClient::connect(&broker.broker.get_amqp_url(&env.vhost)).await?;
    wait_until("the target's leader", async || {
        env.client.get_queue_depth(TARGET_QUEUE).await
    })
    .await?;
    env.start_kubelet().await?;
    assert_eq!(env.receive_first(TARGET_QUEUE).await?.get_body(), "small");
    env.wait_for_condition("Degraded", "True", "MessagesOverdue")
        .await?;
    env.wait_for_status_field("/pending", json!(OVERSIZED_COUNT))
        .await
}

async fn message_over_lowered_size_limit_is_kept_and_blocks_no_other(store: Store) -> Result<()> {
    let (env, mut broker) =
        TestEnvironment::with_dedicated_broker("max_message_size = 2000000").await?;
    let mut env = store.deploy_schedulers(env, json!({})).await?;
    let mut restart_broker_and_consume_target =
        async |env: &mut TestEnvironment, old_config, new_config| {
            broker
                .kill_after_queue_is_persisted(&format!("{}-inbox", store.get_name()))
                .await?;
            broker.replace_in_config(old_config, new_config)?;
            broker.start_process().await?;
            env.client = AmqpClient::connect(&broker.broker.get_amqp_url(&env.vhost)).await?;
            wait_until("the target's leader", async || {
                env.client.get_queue_depth(TARGET_QUEUE).await
            })
            .await?;
            env.client.consume(TARGET_QUEUE).await
        };
    env.client
        .publish(
            ENTRY_EXCHANGE,
            Message::new(vec![0; 1_500_000]).with_delay_ms(4000),
        )
        .await?;
    let mut target = restart_broker_and_consume_target(&mut env, "= 2000000", "= 1000000").await?;
    env.wait_for_log_line(&["max_message_size"]).await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("small").with_delay_ms(1000))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "small");

    let mut target = restart_broker_and_consume_target(&mut env, "= 1000000", "= 2000000").await?;
    while target.receive().await?.delivery.data.len() != 1_500_000 {}
    Ok(())
}
