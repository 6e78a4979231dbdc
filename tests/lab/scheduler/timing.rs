//! When a delay starts, and which clock ends it.

use std::time::SystemTime;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use xtask::amqp::to_unix_ms;

use super::*;

test_both_stores!(
    message_that_expires_in_the_inbox_is_delivered_when_due,
    clock_skew_causes_no_early_delivery,
    delay_counts_from_publish_while_schedulers_are_down,
    native_delivery_time_header_sets_due_time
);

fn get_due_unix_ms(received: &ReceivedMessage) -> Result<i64> {
    let due_time = received
        .get_header("x-dormouse-due")
        .and_then(AMQPValue::as_long_long_int);
    due_time
        .ok_or_else(|| anyhow::anyhow!("{:?} has no x-dormouse-due header", received.get_body()))
}

async fn delay_counts_from_publish_while_schedulers_are_down(store: Store) -> Result<()> {
    const DELAY_MS: i64 = 20_000;
    let mut env = store.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let (published_at, restarted_at_ms) =
        outage::run_with_schedulers_stopped(&mut env, store, async |env| {
            let published_at = env
                .client
                .publish(ENTRY_EXCHANGE, Message::new("").with_delay_ms(DELAY_MS))
                .await?;
            // The outage that is being tested.
            tokio::time::sleep(Duration::from_secs(12)).await;
            Ok((published_at, to_unix_ms(SystemTime::now())))
        })
        .await?;
    let received = target.receive().await?;
    assert_not_early(&received, published_at, DELAY_MS as u64);
    let delay_started_at_ms = get_due_unix_ms(&received)? - DELAY_MS;
    assert!(
        delay_started_at_ms < restarted_at_ms - 6000,
        "the delay began {} ms before the restart",
        restarted_at_ms - delay_started_at_ms
    );
    Ok(())
}

async fn native_delivery_time_header_sets_due_time(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let start = Instant::now();
    let delivery_time = to_unix_ms(SystemTime::now()) + 4000;
    let message =
        Message::new("").with_header("x-opt-delivery-time", AMQPValue::LongLongInt(delivery_time));
    env.client.publish(ENTRY_EXCHANGE, message).await?;
    let received = target.receive().await?;
    assert_not_early(&received, start, 3999);
    assert_eq!(received.get_header("x-opt-delivery-time"), None);
    Ok(())
}

#[tokio::test]
async fn clock_difference_of_one_second_makes_no_ladder_message_early() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let skewed_pod = env.wait_for_ready_pods(2).await?.swap_remove(0);
    skewed_pod.set_clock_offset_seconds(1)?;
    kill(skewed_pod.pid, Signal::SIGKILL)?;
    wait_until("the replica to restart", async || {
        let pods = env.wait_for_ready_pods(2).await?;
        ensure!(
            pods.iter().all(|pod| pod.pid != skewed_pod.pid),
            "the old process is still listed"
        );
        Ok(())
    })
    .await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..2);
    // Each of these delays passes through a step, so one replica can set the due time and the other
    // act on it.
    traffic.publish_batch(&env.client, 200, 3500..6000).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

#[tokio::test]
async fn cancels_keep_their_order_when_a_backlog_expires_in_the_inbox() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_redis_spec("redis"),
        json!({"scheduler": {"replicas": 1}}),
    ))
    .await?;
    let pods = env.wait_for_ready_pods(1).await?;
    // Large messages lower the prefetch to about 256, so that a short pause exhausts it.
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    for _ in 0..80 {
        env.client
            .publish(
                ENTRY_EXCHANGE,
                Message::new(vec![0; 256 << 10]).with_delay_ms(1),
            )
            .await?;
        target.receive().await?;
    }
    wait_until("the lower prefetch", async || {
        let queue = env
            .management
            .get(&["queues", &env.vhost, "dormouse.in.redis-inbox"])
            .await?;
        let prefetch = &queue["consumer_details"][0]["prefetch_count"];
        ensure!(
            prefetch.as_u64().is_some_and(|count| count < 300),
            "it is {prefetch}"
        );
        Ok(())
    })
    .await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            [
                build_message_with_id("", "first", 3_600_000),
                build_cancel_message("first"),
            ],
        )
        .await?;
    wait_for_metric(&pods, "dormouse_cancelled_total", has_sum(1)).await?;

    // The pause must end before the broker misses the scheduler's heartbeats, so these are few.
    let ids: Vec<_> = (0..700).map(|number| number.to_string()).collect();
    let (prefetched_ids, expiring_ids) = ids.split_at(200);
    kill(pods[0].pid, Signal::SIGSTOP)?;
    let paused_at = Instant::now();
    // These are delivered to the paused scheduler, and their cancels are among the first messages
    // to expire.
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            prefetched_ids
                .iter()
                .map(|id| build_message_with_id("", id, 3_600_000)),
        )
        .await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            prefetched_ids
                .iter()
                .rev()
                .map(|id| build_cancel_message(id)),
        )
        .await?;
    // These expire, and their cancels are delivered while the expired queue still has a backlog.
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            expiring_ids
                .iter()
                .map(|id| build_message_with_id("", id, 3_600_000)),
        )
        .await?;
    wait_until("messages to expire", async || {
        ensure!(
            env.client
                .get_queue_depth("dormouse.in.redis-inbox")
                .await?
                == 0,
            "the inbox is not empty"
        );
        Ok(())
    })
    .await?;
    kill(pods[0].pid, Signal::SIGCONT)?;
    let pause_duration = paused_at.elapsed();
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            expiring_ids.iter().rev().map(|id| build_cancel_message(id)),
        )
        .await?;
    wait_for_metric(&pods, "dormouse_cancelled_total", has_sum(1 + ids.len()))
        .await
        .with_context(|| format!("after a pause of {pause_duration:?}"))
}

/// One replica starts 15 s ahead, and then the other is set back by five minutes while it runs.
async fn clock_skew_causes_no_early_delivery(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..6000);
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let old_pods = env.wait_for_ready_pods(2).await?;
    for (pod, seconds) in old_pods.iter().zip([15, 0]) {
        pod.set_clock_offset_seconds(seconds)?;
        kill(pod.pid, Signal::SIGKILL)?;
    }
    let skew_clocks = async {
        // A log line has the time by the pod's own clock.
        let wait_for_clock_offset = async |pod: &RunningPod, seconds: f64| {
            wait_until("the clock offset", async || {
                let log = std::fs::read_to_string(&pod.log_path)?;
                let time: jiff::Timestamp = log
                    .lines()
                    .last()
                    .and_then(|line| line.split(' ').next())
                    .unwrap_or_default()
                    .parse()?;
                ensure!(
                    time.duration_since(jiff::Timestamp::now()).as_secs_f64() / seconds > 0.5,
                    "the last log line has the time {time}"
                );
                Ok(())
            })
            .await
        };
        wait_for_clock_offset(&old_pods[0], 15.0).await?;
        let pods = wait_until("two new processes", async || {
            let pods = env.wait_for_ready_pods(2).await?;
            ensure!(
                pods.iter()
                    .all(|pod| old_pods.iter().all(|other| other.pid != pod.pid)),
                "a killed process is still listed"
            );
            Ok(pods)
        })
        .await?;
        old_pods[1].set_clock_offset_seconds(-300)?;
        if store == Store::Ladder {
            let has_both_offsets = |values: &[f64]| {
                values.iter().any(|value| *value < -10.0)
                    && values.iter().any(|value| *value > 290.0)
            };
            wait_for_metric(&pods, "dormouse_clock_offset_seconds", has_both_offsets).await?;
            env.wait_for_condition("Degraded", "True", "ClockSkew")
                .await?;
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
        Ok(())
    };
    traffic.publish_during(&env.client, skew_clocks).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

async fn message_that_expires_in_the_inbox_is_delivered_when_due(store: Store) -> Result<()> {
    let mut env = store.create_environment(json!({})).await?;
    let published_at = outage::run_with_schedulers_stopped(&mut env, store, async |env| {
        let published_at = env
            .client
            .publish(
                ENTRY_EXCHANGE,
                Message::new("expiring")
                    .with_routing_key("a.b")
                    .with_delay_ms(2000)
                    .with_expiration_ms(1500),
            )
            .await?;
        outage::wait_for_expired_count(env, store, 1)
            .await
            .map(|()| published_at)
    })
    .await?;
    let received = env.receive_first(TARGET_QUEUE).await?;
    assert_not_early(&received, published_at, 2000);
    assert_eq!(
        (
            received.get_routing_key(),
            received.delivery.properties.expiration(),
            received.get_header("x-death")
        ),
        ("a.b", &Some("1500".into()), None)
    );
    Ok(())
}

const OVERWRITE_TIMESTAMP_SETTING: &str =
    "message_interceptors.incoming.set_header_timestamp.overwrite";

#[tokio::test]
async fn delay_counts_from_broker_timestamp_after_outage() -> Result<()> {
    let (mut env, _broker) =
        TestEnvironment::with_dedicated_broker(&format!("{OVERWRITE_TIMESTAMP_SETTING} = true"))
            .await?;
    for store in [Store::Ladder, Store::Redis] {
        let exchange = store.get_name();

        env.apply_manifest(&env.build_delay_queue(
            &exchange,
            merge_json(
                store.build_spec(),
                json!({"exchange": exchange, "scheduler": {"replicas": 1}}),
            ),
        ))
        .await?;
        env.wait_for_resource_condition(&exchange, "Ready", "True", "Reconciled")
            .await?;
    }
    env.kill_kubelet();
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let message_with_timestamp = Message::new("")
        .with_delay_ms(4000)
        .with_header("timestamp_in_ms", AMQPValue::LongLongInt(1));
    let published_at = env
        .client
        .publish("ladder", message_with_timestamp.clone())
        .await?;
    env.client.publish("redis", message_with_timestamp).await?;
    // This sleep is the outage under test.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let restarted_at_ms = xtask::amqp::to_unix_ms(std::time::SystemTime::now());
    env.start_kubelet().await?;
    for received in target.receive_many(2).await? {
        assert_not_early(&received, published_at, 4000);
        let due = received
            .get_header("x-dormouse-due")
            .and_then(AMQPValue::as_long_long_int);
        assert!(
            due.is_some_and(|due| due < restarted_at_ms + 4000),
            "the delay must not count from intake"
        );
    }
    Ok(())
}

#[tokio::test]
async fn publisher_timestamp_is_ignored_and_redis_accepts_16_mib() -> Result<()> {
    let (env, _broker) = TestEnvironment::with_dedicated_broker(&format!(
        "{OVERWRITE_TIMESTAMP_SETTING} = false\nmax_message_size = 33554432"
    ))
    .await?;
    let env = Store::Redis.deploy_schedulers(env, json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let an_hour_ago =
        AMQPValue::LongLongInt(xtask::amqp::to_unix_ms(std::time::SystemTime::now()) - 3_600_000);
    let published_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("copied")
                .with_delay_ms(2000)
                .with_header("timestamp_in_ms", an_hour_ago),
        )
        .await?;
    assert_not_early(&target.receive().await?, published_at, 2000);

    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            [16 << 20, (16 << 20) + 1].map(|size| Message::new(vec![7; size]).with_delay_ms(1)),
        )
        .await?;
    assert_eq!(target.receive().await?.delivery.data.len(), 16 << 20);
    let dead_letter = env.receive_first(DLQ).await?;
    assert_eq!(
        (
            get_reason_code(&dead_letter).as_str(),
            dead_letter.delivery.data.len()
        ),
        ("body-too-large", (16 << 20) + 1)
    );
    Ok(())
}
