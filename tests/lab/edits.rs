//! Changing a spec under traffic.

mod broker_change;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::StreamExt;
use lapin::options::BasicRejectOptions;
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    traffic::TrafficGenerator,
    wait::{WAIT_TIMEOUT, wait_until},
};

use crate::environment::*;

/// Returns a spec for each of Fixed, Tiers, Ladder and Redis. Each delays a message with
/// `x-delay: 300` by at least 300 ms.
pub fn build_strategy_specs() -> Vec<Value> {
    // Ladder is the default strategy.
    let one_replica = json!({"scheduler": {"replicas": 1}});
    vec![
        build_fixed_spec("400ms"),
        build_tiers_spec(&["300ms", "1h"]),
        one_replica.clone(),
        merge_json(build_redis_spec("redis"), one_replica),
    ]
}

/// Applies `specs` in order under traffic, and asserts exactly-once delivery and the removal of
/// obsolete objects. The first and the last spec must be equal, and must need no scheduler.
pub async fn apply_specs_under_traffic(specs: &[Value]) -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 300..301);
    assert_eq!(specs.first(), specs.last());
    env.apply_delay_queue_and_wait(specs[0].clone()).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let initial_objects = env.list_broker_objects().await?;

    let apply_edits = async {
        for spec in &specs[1..] {
            env.apply_delay_queue_and_wait(spec.clone()).await?;
        }
        let check_draining = |status: &Value| status["draining"].as_array().map(drop);
        env.wait_for_status(RESOURCE_NAME, "status.draining", check_draining)
            .await
    };
    traffic.publish_during(&env.client, apply_edits).await?;

    traffic
        .verify_exactly_once(&env.client, &mut target, 300)
        .await?;
    wait_until("removal of obsolete objects", async || {
        let objects = env.list_broker_objects().await?;
        let deployments = env
            .run_kubectl(&["get", "deployments", "--output=name"])
            .await?;
        ensure!(
            objects == initial_objects,
            "the broker objects are {objects:?}"
        );
        ensure!(deployments.is_empty(), "the Deployments are {deployments}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn message_in_the_gate_queue_keeps_its_delay_across_an_edit() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("3s"))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    // An unacknowledged delivery keeps the message in the gate queue, as a backlog would.
    // On RabbitMQ 3.13, only the rest of the test applies, because its gate has another name.
    let channel = env.client.connection.create_channel().await?;
    let mut gate_consumer = None;
    if env.is_rabbitmq_4_or_later() {
        let queue = "dormouse.in.gate-3s".into();
        gate_consumer = Some(
            channel
                .basic_consume(queue, "".into(), Default::default(), Default::default())
                .await?,
        );
    }
    let mut delay_started_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("before the edit"))
        .await?;
    if let Some(consumer) = &mut gate_consumer {
        tokio::time::timeout(WAIT_TIMEOUT, consumer.next())
            .await?
            .transpose()?;
    }

    env.apply_delay_queue_and_wait(build_fixed_spec("1ms"))
        .await?;
    if gate_consumer.is_some() {
        delay_started_at = Instant::now();
    }
    channel.close(200, "".into()).await?;

    assert_not_early(&target.receive().await?, delay_started_at, 3000);
    Ok(())
}

#[tokio::test]
async fn every_strategy_transition_delivers_exactly_once_and_cleans_up() -> Result<()> {
    let strategy_specs = build_strategy_specs();
    // This sequence contains each of the 12 transitions between the 4 strategies once.
    let indexes = [0, 1, 2, 3, 0, 2, 0, 3, 1, 3, 2, 1, 0];
    let mut specs = Vec::from(indexes.map(|index| strategy_specs[index].clone()));
    specs.extend([
        build_fixed_spec("500ms"),
        build_tiers_spec(&["300ms"]),
        build_tiers_spec(&["200ms", "300ms"]),
        build_fixed_spec("400ms"),
    ]);
    apply_specs_under_traffic(&specs).await
}

#[tokio::test]
async fn pending_messages_keep_their_due_time_and_use_the_new_target() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 300..301);
    // Both targets route to one queue, so a duplicated or lost message is detected there.
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("amq.fanout", TARGET_QUEUE, "").await?;
    let exchange_target = json!({"target": {"exchange": "amq.fanout"}});
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("in an hour"))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    let ladder_spec = json!({"scheduler": {"replicas": 1}});
    for spec in [ladder_spec, build_fixed_spec("300ms")] {
        env.apply_delay_queue_and_wait(spec.clone()).await?;
        let alternate_targets = async {
            for _ in 0..3 {
                env.apply_delay_queue_and_wait(merge_json(spec.clone(), exchange_target.clone()))
                    .await?;
                env.apply_delay_queue_and_wait(spec.clone()).await?;
            }
            Ok(())
        };
        traffic
            .publish_during(&env.client, alternate_targets)
            .await?;
    }

    traffic
        .verify_exactly_once(&env.client, &mut target, 300)
        .await?;
    let expected_draining_queue = json!({"queue": "dormouse.in.ttl-1h", "messages": 1});
    let check_draining_queue = |status: &Value| {
        status["draining"]
            .as_array()?
            .contains(&expected_draining_queue)
            .then_some(())
    };
    env.wait_for_status(
        RESOURCE_NAME,
        "the old queue in status.draining",
        check_draining_queue,
    )
    .await
}

#[tokio::test]
async fn operator_crash_after_each_write_of_an_edit_loses_no_message() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 300..301);
    let proxy = env.intercept_management_requests().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("400ms"))
        .await?;
    env.bind_queue("amq.fanout", TARGET_QUEUE, "").await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.kill_operator();
    let exchange_target = json!({"target": {"exchange": "amq.fanout"}});
    env.apply_delay_queue(merge_json(build_tiers_spec(&["300ms"]), exchange_target))
        .await?;

    // Each operator process completes one write, and is killed while the proxy blocks its second.
    let mut kill_count = 0;
    loop {
        let initial_write_count = proxy.count_writes();
        proxy.set_write_limit(Some(1));
        env.start_operator().await?;
        let wait_for_blocked_write = wait_until("the second write", async || {
            let write_count = proxy.count_writes() - initial_write_count;
            ensure!(
                write_count >= 2,
                "the operator has sent {write_count} writes"
            );
            Ok(())
        });
        tokio::select! {
            result = env.wait_until_ready() => break result?,
            result = wait_for_blocked_write => result?,
        }
        env.kill_operator();
        traffic.publish_batch(&env.client, 5, 300..301).await?;
        kill_count += 1;
    }

    assert!(kill_count > 15, "the edit needed only {kill_count} writes");
    traffic
        .verify_exactly_once(&env.client, &mut target, 300)
        .await
}

#[tokio::test]
async fn retry_delays_change_under_traffic() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(WORK_QUEUE, json!({})).await?;
    env.apply_dead_letter_policy_and_wait(build_retry_spec(&["300ms", "400ms"]))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let mut dlq = env.client.consume(WORK_DLQ).await?;

    let mut rejection_times_by_body = BTreeMap::<String, Vec<Instant>>::new();
    let reject_forever = async {
        loop {
            let received = consumer.receive().await?;
            let rejection_times = rejection_times_by_body
                .entry(received.get_body())
                .or_default();
            if let Some(&rejected_at) = rejection_times.last() {
                // 300 ms is the shortest delay in any of the specs.
                assert_not_early(&received, rejected_at, 300);
            }
            rejection_times.push(Instant::now());
            received
                .delivery
                .reject(BasicRejectOptions { requeue: false })
                .await?;
        }
    };
    let mut sent_count = 0;
    let apply_edits = async {
        for delays in [
            ["500ms", "300ms"],
            ["300ms", "600ms"],
            ["400ms", "400ms"],
            ["300ms", "400ms"],
        ] {
            let publish_batch = async {
                for _ in 0..50 {
                    sent_count += 1;
                    let message = Message::new(sent_count.to_string()).with_routing_key(WORK_QUEUE);
                    env.client.publish("", message).await?;
                    tokio::time::sleep(Duration::from_millis(15)).await;
                }
                Ok(())
            };
            tokio::try_join!(
                env.apply_dead_letter_policy_and_wait(build_retry_spec(&delays)),
                publish_batch
            )?;
        }
        dlq.receive_many(sent_count).await
    };
    tokio::select! {
        result = reject_forever => return result,
        result = apply_edits => result?,
    };

    // Each message has one initial attempt and two retries.
    assert_eq!(rejection_times_by_body.len(), sent_count);
    for (body, rejection_times) in rejection_times_by_body {
        assert_eq!(rejection_times.len(), 3, "attempt count of message {body}");
    }
    Ok(())
}
