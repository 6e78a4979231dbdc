//! Replacing and cancelling by id.

use nix::sys::signal::{Signal, kill};
use xtask::{lab::process::allocate_port, proxy::TcpProxy};

use super::*;

#[tokio::test]
async fn each_event_is_counted_and_logged_with_its_id_and_never_its_body() -> Result<()> {
    let env = Store::Redis.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let special_id = "{a}:*\n\x1b[31m";
    let commands = [
        build_message_with_id("private-1", special_id, 3_600_000),
        build_message_with_id("private-2", "dropped", 60_000),
        build_cancel_message("dropped"),
        build_cancel_message("unknown"),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, commands).await?;
    let published_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("private-3", special_id, 500),
        )
        .await?;
    let received = target.receive().await?;
    assert_not_early(&received, published_at, 500);
    assert_eq!(
        (
            received.get_body().as_str(),
            received.get_header("x-dormouse-id"),
            received.get_header("x-delay-id")
        ),
        ("private-3", Some(&to_long_string(special_id)), None)
    );

    let pods = env.wait_for_ready_pods(2).await?;
    for (name, count) in [
        ("accepted", 3),
        ("replaced", 1),
        ("cancelled", 1),
        ("released", 1),
    ] {
        wait_for_metric(&pods, &format!("dormouse_{name}_total"), has_sum(count)).await?;
    }
    for line in [
        ["accepted", "dropped"],
        [" cancelled", "dropped"],
        ["no such message", "unknown"],
        ["replacing", "{a}:*"],
        ["released", "{a}:*"],
    ] {
        env.wait_for_log_line(&line).await?;
    }
    assert!(!env.read_logs().contains("private") && !env.read_logs().contains('\x1b'));
    env.wait_for_status_field("/pending", json!(0)).await
}

#[tokio::test]
async fn replace_and_cancel_keep_their_order_across_failovers() -> Result<()> {
    let env = Store::Redis.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut next_id = 0;
    let mut publish_commands = async |count: usize| {
        let ids = (next_id..next_id + count).map(|index| index.to_string());
        next_id += count;
        let build_commands = |id: String| match id.ends_with(['0', '5']) {
            true => [
                build_message_with_id("stale", &id, 3_600_000),
                build_cancel_message(&id),
                build_message_with_id(&id, &id, 100),
            ],
            false => [
                build_message_with_id("stale", &id, 3_600_000),
                build_message_with_id("stale", &id, 3_600_000),
                build_cancel_message(&id),
            ],
        };
        env.client
            .publish_all(ENTRY_EXCHANGE, ids.flat_map(build_commands))
            .await
    };
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGSTOP] {
        let pods = env.wait_for_ready_pods(2).await?;
        let count_cancel_logs = |pod: &RunningPod| {
            std::fs::read_to_string(&pod.log_path).map_or(0, |log| log.matches("cancelled").count())
        };
        let initial_counts: Vec<_> = pods.iter().map(count_cancel_logs).collect();
        publish_commands(200).await?;
        let active = wait_until("the active replica", async || {
            let found = pods
                .iter()
                .zip(&initial_counts)
                .find(|(pod, initial_count)| count_cancel_logs(pod) > **initial_count);
            found
                .map(|(pod, _)| pod)
                .ok_or_else(|| anyhow::anyhow!("no replica has logged a cancel"))
        })
        .await?;
        tokio::try_join!(publish_commands(300), async {
            Ok(kill(active.pid, signal)?)
        })?;
        env.client
            .publish(
                ENTRY_EXCHANGE,
                build_message_with_id("marker", signal.as_str(), 3_600_000),
            )
            .await?;
        env.client
            .publish(ENTRY_EXCHANGE, build_cancel_message(signal.as_str()))
            .await?;
        env.wait_for_log_line(&[" cancelled", signal.as_str()])
            .await?;
        if signal == Signal::SIGSTOP {
            // It resumes with deliveries that the other replica has already processed.
            kill(active.pid, Signal::SIGCONT)?;
        }
        wait_until("the replica to restart", async || {
            ensure!(
                env.wait_for_ready_pods(2)
                    .await?
                    .iter()
                    .all(|pod| signal == Signal::SIGSTOP || pod.pid != active.pid),
                "the old process is still listed"
            );
            Ok(())
        })
        .await?;
    }
    let mut missing_ids: std::collections::BTreeSet<_> = (0..1500)
        .step_by(5)
        .map(|index: usize| index.to_string())
        .collect();
    while !missing_ids.is_empty() {
        missing_ids.remove(&target.receive().await?.get_body());
    }
    // A reordered command would leave a message that waits for an hour.
    env.wait_for_status_field("/pending", json!(0)).await
}

#[tokio::test]
async fn cancelled_message_stays_cancelled_when_its_ack_is_lost() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let proxy = TcpProxy::start(allocate_port()?, env.lab.broker.amqp_port).await?;
    env.set_rabbitmq_secret(json!({"amqpUri": format!("amqp://127.0.0.1:{}", proxy.port)}))
        .await?;
    env.apply_delay_queue_and_wait(merge_json(
        Store::Redis.build_spec(),
        json!({"scheduler": {"replicas": 1}}),
    ))
    .await?;
    let pods = env.wait_for_ready_pods(1).await?;
    // The first delivery makes the scheduler subscribe to the expired queue.
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("first").with_delay_ms(1))
        .await?;
    env.receive_first(TARGET_QUEUE).await?;

    // The first command with an id passes through the expired queue, and the second does not.
    proxy.discard_client_data("dormouse expired");
    let commands = [
        build_message_with_id("", "id", 3_600_000),
        build_cancel_message("id"),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, commands).await?;

    // The broker closes the silent connection, and must then redeliver both commands.
    wait_for_metric(&pods, "dormouse_cancelled_total", has_sum(2)).await?;
    env.wait_for_status_field("/pending", json!(0)).await
}

#[tokio::test]
async fn replacement_published_during_release_is_delivered() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let proxy = TcpProxy::start(allocate_port()?, env.lab.broker.amqp_port).await?;
    env.set_rabbitmq_secret(json!({"amqpUri": format!("amqp://127.0.0.1:{}", proxy.port)}))
        .await?;
    let env = Store::Redis.deploy_schedulers(env, json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    proxy.set_stall_pattern(Some("predecessor"));
    env.client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("predecessor", "id", 1),
        )
        .await?;
    proxy.wait_for_sent_occurrences("predecessor", 1).await?;
    let published_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            build_message_with_id("replacement", "id", 5000),
        )
        .await?;
    env.wait_for_log_line(&["after the release of an earlier message had begun"])
        .await?;
    proxy.set_stall_pattern(None);

    let received_messages = target.receive_many(2).await?;
    assert_eq!(
        [
            received_messages[0].get_body(),
            received_messages[1].get_body()
        ],
        ["predecessor", "replacement"]
    );
    assert_not_early(&received_messages[1], published_at, 5000);
    Ok(())
}

#[tokio::test]
async fn cancel_stays_ordered_after_message_that_expired_in_inbox() -> Result<()> {
    let mut env = Store::Redis.create_environment(json!({})).await?;
    outage::run_with_schedulers_stopped(&mut env, Store::Redis, async |env| {
        let ids = || (0..300).map(|index| index.to_string());
        env.client
            .publish_all(
                ENTRY_EXCHANGE,
                ids().map(|id| build_message_with_id("", &id, 3_600_000).with_expiration_ms(1)),
            )
            .await?;
        outage::wait_for_expired_count(env, Store::Redis, 300).await?;
        env.client
            .publish_all(
                ENTRY_EXCHANGE,
                ids().rev().map(|id| build_cancel_message(&id)),
            )
            .await
    })
    .await?;
    wait_for_metric(
        &env.wait_for_ready_pods(2).await?,
        "dormouse_cancelled_total",
        has_sum(300),
    )
    .await
}

#[tokio::test]
async fn cancel_published_before_due_time_during_outage_takes_effect() -> Result<()> {
    let mut env = Store::Redis.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let deliver_at_ms = xtask::amqp::to_unix_ms(std::time::SystemTime::now()) + 15_000;
    let build_timed_message = |id| {
        build_message_with_id(id, id, 0)
            .with_header("x-deliver-at", AMQPValue::LongLongInt(deliver_at_ms))
    };
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            [
                build_timed_message("a-cancelled"),
                build_timed_message("b-kept"),
            ],
        )
        .await?;
    wait_for_empty_inbox(&env).await?;
    outage::run_with_schedulers_stopped(&mut env, Store::Redis, async |env| {
        env.client
            .publish(ENTRY_EXCHANGE, build_cancel_message("a-cancelled"))
            .await?;
        let check_due_time_passed = async || {
            (xtask::amqp::to_unix_ms(std::time::SystemTime::now()) > deliver_at_ms + 3000)
                .then_some(())
                .ok_or_else(|| anyhow::anyhow!("the due time has not passed"))
        };
        wait_until("the due time to pass", check_due_time_passed).await
    })
    .await?;
    assert_eq!(target.receive().await?.get_body(), "b-kept");
    env.wait_for_log_line(&[": cancelled", "a-cancelled"]).await
}
