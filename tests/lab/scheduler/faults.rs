//! Crashes, restarts and outages of schedulers and brokers.

use nix::sys::signal::{Signal, kill};

use super::*;

test_both_stores!(
    sigkill_under_load_loses_no_message,
    rolling_restart_duplicates_no_message,
    broker_restart_loses_no_message,
    rotated_password_takes_effect_without_restart,
    memory_stays_bounded_under_a_backlog_of_large_bodies,
);

async fn sigkill_under_load_loses_no_message(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let kill_pods = async {
        for pod_index in [0, 1, 0, 1] {
            let pod = env.wait_for_ready_pods(2).await?.swap_remove(pod_index);
            kill(pod.pid, Signal::SIGKILL)?;
            wait_until("a new process", async || {
                ensure!(
                    env.wait_for_ready_pods(2)
                        .await?
                        .iter()
                        .all(|other| other.pid != pod.pid),
                    "the killed process is still listed"
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    };
    traffic.publish_during(&env.client, kill_pods).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

async fn rolling_restart_duplicates_no_message(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let old_pods = env.wait_for_ready_pods(2).await?;
    let restart = async {
        env.run_kubectl(&["rollout", "restart", "deployments"])
            .await?;
        env.run_kubectl(&[
            "wait",
            "--for=delete",
            "--timeout=120s",
            "pods",
            &old_pods[0].name,
            &old_pods[1].name,
        ])
        .await
        .map(drop)
    };
    traffic.publish_during(&env.client, restart).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    for pod in old_pods {
        assert!(std::fs::read_to_string(pod.log_path)?.ends_with("stopped\n"));
    }
    Ok(())
}

/// The schedulers connect over TLS, so this test also covers `amqps`.
async fn broker_restart_loses_no_message(store: Store) -> Result<()> {
    let (env, mut broker) = TestEnvironment::with_dedicated_broker("").await?;
    env.set_rabbitmq_secret(json!({"amqpUri": format!("amqps://localhost:{}", broker.broker.amqps_port), "ca.crt": env.lab.pki.read_ca_pem()?})).await?;
    let env = store.deploy_schedulers(env, json!({})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    traffic.publish_batch(&env.client, 1000, 1..6000).await?;
    broker
        .kill_after_queue_is_persisted(&format!("{}-inbox", store.get_name()))
        .await?;
    let pods = env.wait_for_unready_pods(2).await?;
    assert_eq!(
        (
            fetch_pod_endpoint(&pods[0], "/healthz").await?.0,
            fetch_pod_endpoint(&pods[0], "/readyz").await?.0
        ),
        (200, 503)
    );

    broker.start_process().await?;
    let client = AmqpClient::connect(&broker.broker.get_amqp_url(&env.vhost)).await?;
    wait_until("the target's leader", async || {
        client.get_queue_depth(TARGET_QUEUE).await
    })
    .await?;
    traffic
        .verify_at_least_once(&mut client.consume(TARGET_QUEUE).await?)
        .await
        .map(drop)
}

async fn rotated_password_takes_effect_without_restart(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let password = lab::pki::generate_random_string(20);
    let old_pods = env.wait_for_ready_pods(2).await?;
    env.management
        .put(
            &["users", &env.namespace],
            json!({"password": password, "tags": "policymaker"}),
        )
        .await?;
    wait_until("the old password to be refused", async || {
        env.management
            .delete(&["connections", "username", &env.namespace])
            .await?;
        ensure!(
            env.read_logs().contains("ACCESS_REFUSED"),
            "the schedulers are still connected"
        );
        Ok(())
    })
    .await?;

    env.set_rabbitmq_secret(json!({"password": password}))
        .await?;
    let new_pods = env.wait_for_ready_pods(2).await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("rotated").with_delay_ms(1000))
        .await?;
    assert_eq!(env.receive_first(TARGET_QUEUE).await?.get_body(), "rotated");
    assert_eq!(new_pods[0].pid, old_pods[0].pid);
    assert!(!env.read_logs().contains(&password) && !env.read_logs().contains(&env.password));
    Ok(())
}

async fn memory_stays_bounded_under_a_backlog_of_large_bodies(store: Store) -> Result<()> {
    let mut env = store.create_environment(json!({})).await?;
    env.declare_queue("sink", json!({"x-queue-type": "classic"}))
        .await?;
    env.apply_delay_queue_and_wait(merge_json(
        store.build_spec(),
        json!({"target": {"queue": "sink"}, "scheduler": {"replicas": 1}}),
    ))
    .await?;
    env.wait_for_ready_pods(1).await?;
    let mut sink = env.client.consume("sink").await?;
    outage::run_with_schedulers_stopped(&mut env, store, async |env| {
        for index in 0..200 {
            env.client
                .publish(
                    ENTRY_EXCHANGE,
                    Message::new(vec![0; 1 << 20]).with_delay_ms(index * 5),
                )
                .await?;
        }
        Ok(())
    })
    .await?;
    for _ in 0..200 {
        assert_eq!(sink.receive().await?.delivery.data.len(), 1 << 20);
    }
    let status = std::fs::read_to_string(format!(
        "/proc/{}/status",
        env.wait_for_ready_pods(1).await?[0].pid
    ))?;
    let read_kib = |key: &str| {
        status.lines().find_map(|line| {
            line.strip_prefix(key)?
                .split_whitespace()
                .next()?
                .parse::<u32>()
                .ok()
        })
    };
    // Subtract the program's code, which is several times larger in a debug build.
    let peak_kib = read_kib("VmHWM:")
        .zip(read_kib("RssFile:"))
        .map(|(total, code)| total - code);
    assert!(
        peak_kib.is_some_and(|kib| kib < 50 << 10),
        "200 MiB of messages took {peak_kib:?} KiB"
    );
    Ok(())
}

#[tokio::test]
async fn unresponsive_channel_times_out_although_heartbeats_continue() -> Result<()> {
    let (env, broker) = TestEnvironment::with_dedicated_broker("").await?;
    let env = Store::Redis.deploy_schedulers(env, json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let scheduler_channel_filter = format!(
        r#"rabbit_channel:info(P, [confirm, user]) == [{{confirm, true}}, {{user, <<"{}">>}}]"#,
        env.username
    );
    let suspended = broker
        .run_rabbitmqctl(&[
            "eval",
            &format!("[sys:suspend(P) || P <- rabbit_channel:list(), {scheduler_channel_filter}]."),
        ])
        .await?;
    assert_eq!(suspended.matches("ok").count(), 4, "{suspended}");
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("blocked"))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "blocked");
    env.wait_for_log_line(&["has not answered for 20 s"]).await
}

#[tokio::test]
async fn long_memory_alarm_causes_no_timeout_or_duplicate() -> Result<()> {
    let (env, broker) = TestEnvironment::with_dedicated_broker("").await?;
    let env = Store::Redis.deploy_schedulers(env, json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1000..5000);
    let alarm = async {
        broker
            .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0"])
            .await?;
        env.wait_for_log_line(&["memory or disk alarm"]).await?;
        // Longer than the 20 s timeout for an unresponsive broker.
        tokio::time::sleep(Duration::from_secs(23)).await;
        broker
            .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"])
            .await
            .map(drop)
    };
    // Publishing continues until the alarm blocks it, so some messages are due during the alarm
    // however long the broker takes to raise it.
    traffic.publish_during(&env.client, alarm).await?;
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    assert!(!env.read_logs().contains("has not answered"));
    Ok(())
}
