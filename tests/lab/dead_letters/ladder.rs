//! Retries under strategy Ladder: patterns, schedules, and edits under traffic.

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lapin::options::BasicRejectOptions;
use serde_json::{Value, json};
use xtask::{
    amqp::{Message, ReceivedMessage},
    lab::rabbitmq_cluster::{self, CLUSTER_NAME},
    wait::wait_until,
};

use super::helpers::*;
use crate::{
    cluster_ref::{create_cluster, get_plaintext_ports},
    environment::*,
};

fn build_pattern_spec(pattern: &str, delays: &[&str]) -> Value {
    merge_json(
        build_retry_spec(delays),
        json!({"queues": [], "queuePatterns": [pattern]}),
    )
}

fn get_attempt_number(message: &ReceivedMessage) -> i64 {
    let header = message.get_header("x-dormouse-attempt");
    header
        .and_then(|value| value.as_long_long_int())
        .unwrap_or(1)
}

async fn list_policy_names(env: &TestEnvironment) -> Result<Vec<String>> {
    let policies = env.management.get(&["policies", &env.vhost]).await?;
    let policies = policies.as_array().into_iter().flatten();
    Ok(policies
        .filter_map(|policy| Some(policy["name"].as_str()?.to_owned()))
        .collect())
}

/// Declares `queue`, and rejects a message in it until it reaches the DLQ.
async fn reject_in_new_queue(
    env: &TestEnvironment,
    queue: &str,
    queue_type: &str,
    delays_ms: &[u64],
) -> Result<()> {
    env.declare_queue(queue, json!({"x-queue-type": queue_type}))
        .await?;
    env.bind_queue("amq.topic", queue, &format!("{queue}.#"))
        .await?;
    let message = Message::new(queue).with_routing_key(&format!("{queue}.created"));
    env.client.publish("amq.topic", message).await?;
    env.start_manual_ack_consumer(queue)
        .await?
        .reject_all_attempts(delays_ms)
        .await?;
    env.wait_for_queue_depth(&format!("{queue}.dlq"), 1).await
}

#[tokio::test]
async fn first_rejection_in_a_new_queue_is_retried_without_the_operator_or_another_policy()
-> Result<()> {
    let mut env = TestEnvironment::new().await?;
    put_user_policy(&env, "-eu$", 3, json!({"message-ttl": 600_000})).await?;
    env.apply_dead_letter_policy_and_wait(build_pattern_spec("tenant.(*", &["300ms", "100ms"]))
        .await?;
    let policy_names = list_policy_names(&env).await?;
    env.kill_operator();

    reject_in_new_queue(&env, "tenant.(1-eu", "quorum", &[300, 100]).await?;
    reject_in_new_queue(&env, "tenant.(2", "classic", &[300, 100]).await?;
    env.declare_queue("tenantX(3", json!({})).await?;
    for (queue, expected_ttl, is_covered) in [
        ("tenant.(1-eu", json!(600_000), true),
        ("tenant.(1-eu.dlq", Value::Null, false),
        ("tenantX(3", Value::Null, false),
    ] {
        let definition = wait_until("the statistics of the queue", async || {
            let definition =
                env.get_broker_object("queues", queue).await?["effective_policy_definition"].take();
            ensure!(!definition.is_null());
            Ok(definition)
        })
        .await?;
        assert_eq!(definition["message-ttl"], expected_ttl, "{queue}");
        assert_eq!(
            definition["dead-letter-exchange"].is_string(),
            is_covered,
            "{queue}"
        );
    }

    env.start_operator().await?;
    wait_for_queue_status(&env, "tenant.(1-eu", "dlqDepth", json!(1)).await?;
    let counts = env
        .query_jsonpath(DEAD_LETTER_POLICY_RESOURCE, "{.status.queueCounts}")
        .await?;
    assert_eq!(counts, r#"{"Active":1,"Degraded":1}"#);
    assert_eq!(list_policy_names(&env).await?, policy_names);
    env.run_cli(&["status", DEAD_LETTER_POLICY_RESOURCE])
        .await?
        .assert_output_contains(&["when due: the queue that rejected it", "2 in the DLQ"]);
    env.run_cli(&["dlq", "redrive", "tenant.(2.dlq"])
        .await?
        .assert_exit_code(0);
    let redriven = env.receive_first("tenant.(2").await?;
    assert_eq!(get_attempt_number(&redriven), 1);
    assert_eq!(redriven.get_routing_key(), "tenant.(2.created");
    Ok(())
}

#[tokio::test]
async fn backoff_with_jitter_ignores_priority_and_expiration() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    let retry = json!({"backoff": {"initial": "200ms", "multiplier": 3, "max": "1s", "retries": 3}, "jitter": "50%"});
    env.apply_dead_letter_policy_and_wait(json!({"retry": retry}))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let message = build_work_message("urgent")
        .with_expiration_ms(60_000)
        .with_properties(|properties| properties.with_priority(9));
    env.client.publish("", message).await?;

    let last_attempt = consumer.reject_all_attempts(&[200, 600, 1000]).await?;

    assert_eq!(get_attempt_number(&last_attempt), 4);
    assert_eq!(*last_attempt.delivery.properties.priority(), Some(9));
    env.wait_for_queue_depth(WORK_DLQ, 1).await
}

#[tokio::test]
async fn matched_queues_keep_their_length_limit_and_their_own_dead_letter_exchange() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue("app.short", json!({"x-max-length": 2}))
        .await?;
    env.declare_queue("sink", json!({})).await?;
    env.declare_queue(
        "app.own",
        json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "sink"}),
    )
    .await?;
    env.apply_dead_letter_policy(build_pattern_spec("app.*", &["1h"]))
        .await?;
    wait_for_queue_status(&env, "app.own", "reasons", json!(["OwnDeadLetterExchange"])).await?;
    wait_for_queue_status(&env, "app.short", "reasons", json!(["AtMostOnce"])).await?;

    let messages =
        (0..5).map(|number| Message::new(number.to_string()).with_routing_key("app.short"));
    env.client.publish_all("", messages).await?;
    env.wait_for_queue_depth("app.short.dlq", 3).await?;
    env.client
        .publish("", Message::new("own").with_routing_key("app.own"))
        .await?;
    env.start_manual_ack_consumer("app.own")
        .await?
        .reject_all_attempts(&[])
        .await?;
    env.wait_for_queue_depth("sink", 1).await
}

#[tokio::test]
async fn newer_resource_loses_an_overlapping_pattern_and_takes_over_the_pending_retries()
-> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.apply_dead_letter_policy_and_wait(merge_json(
        build_retry_spec(&["20s"]),
        json!({"deletionPolicy": "Retain"}),
    ))
    .await?;
    env.apply_manifest(&env.build_dead_letter_policy("wide", build_pattern_spec("w?r*", &["20s"])))
        .await?;
    let message = env
        .wait_for_resource_condition("dlp/wide", "Stalled", "True", "Conflict")
        .await?;
    assert_contains(
        &message,
        &format!("belongs to DeadLetterPolicy {}/test", env.namespace),
    );

    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    env.client
        .publish("", build_work_message("pending"))
        .await?;
    let rejected_at = Instant::now();
    consumer.reject_all_attempts(&[]).await?;
    env.delete_resource(DEAD_LETTER_POLICY_RESOURCE).await?;

    env.wait_until_resource_ready("dlp/wide").await?;
    let retry = consumer.receive().await?;
    assert_not_early(&retry, rejected_at, 20_000);
    assert_eq!(get_attempt_number(&retry), 2);
    Ok(())
}

#[tokio::test]
async fn edits_of_the_strategy_and_of_the_owner_under_traffic_lose_no_rejected_message()
-> Result<()> {
    const RETRY_DELAY_MS: u64 = 1500;
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("other", json!({})).await?;
    let retry = build_retry_spec(&["1500ms", "1500ms"]);
    let apply_strategy = async |strategy| {
        env.apply_dead_letter_policy_and_wait(merge_json(
            retry.clone(),
            json!({"strategy": strategy}),
        ))
        .await
    };
    apply_strategy("Tiers").await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let is_edited = Cell::new(false);
    let edit = async {
        for strategy in ["Ladder", "Tiers", "Ladder"] {
            apply_strategy(strategy).await?;
            wait_until("the policy of the strategy to be in force", async || {
                let policy = env.get_broker_object("queues", WORK_QUEUE).await?["policy"].take();
                ensure!(
                    (policy == "dormouse.work.queue-overlay") == (strategy == "Tiers"),
                    "{policy}"
                );
                Ok(())
            })
            .await?;
        }
        env.apply_manifest(&env.build_dead_letter_policy("second", retry.clone()))
            .await?;
        env.wait_for_resource_condition("dlp/second", "Stalled", "True", "Conflict")
            .await?;
        env.apply_dead_letter_policy_and_wait(merge_json(
            retry.clone(),
            json!({"queues": ["other"]}),
        ))
        .await?;
        env.wait_until_resource_ready("dlp/second").await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        is_edited.set(true);
        anyhow::Ok(())
    };
    let published_count = Cell::new(0);
    let publish = async {
        while !is_edited.get() {
            published_count.set(published_count.get() + 1);
            env.client
                .publish("", build_work_message(&published_count.get().to_string()))
                .await?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        published_count.set(published_count.get() + 1);
        env.client
            .publish("", build_work_message("last"))
            .await
            .map(drop)
    };
    // Each message is rejected once. A duplicate would be counted as a second retry.
    let consume = async {
        let mut rejection_times = BTreeMap::new();
        let mut retried_bodies = std::collections::BTreeSet::new();
        while !rejection_times.contains_key("last") || retried_bodies.len() < published_count.get()
        {
            let message = consumer.receive().await?;
            if let Some(rejected_at) = rejection_times.get(&message.get_body()) {
                assert_not_early(&message, *rejected_at, RETRY_DELAY_MS);
                retried_bodies.insert(message.get_body());
                message.delivery.ack(Default::default()).await?;
            } else {
                rejection_times.insert(message.get_body(), Instant::now());
                message
                    .delivery
                    .reject(BasicRejectOptions::default())
                    .await?;
            }
        }
        Ok(())
    };
    tokio::try_join!(edit, publish, consume).map(drop)
}

#[tokio::test]
async fn drain_returns_the_pending_retry_and_leaves_only_a_dlq_with_messages() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    let objects_before = env.list_broker_objects().await?;
    env.apply_dead_letter_policy_and_wait(merge_json(
        build_retry_spec(&["3s"]),
        json!({"queuePatterns": ["tenant"]}),
    ))
    .await?;
    reject_in_new_queue(&env, "tenant", "quorum", &[3000]).await?;
    env.client
        .publish("", build_work_message("pending"))
        .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    consumer.reject_all_attempts(&[]).await?;

    env.delete_resource(DEAD_LETTER_POLICY_RESOURCE).await?;

    assert_eq!(get_attempt_number(&consumer.receive().await?), 2);
    let mut objects = env.list_broker_objects().await?;
    objects.retain(|name| !objects_before.contains(name));
    objects.sort();
    assert_eq!(
        objects,
        [
            "dormouse.shield",
            "dormouse.tenant.shield-dlq",
            "tenant",
            "tenant.dlq"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn restricted_pool_user_can_retry_and_declare_a_dlq() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    rabbitmq_cluster::install_crd(&env.lab.cluster).await?;
    create_cluster(&env, &env.namespace, get_plaintext_ports(&env), json!({})).await?;
    let rabbitmq = json!({"clusterRef": {"name": CLUSTER_NAME}, "vhost": env.vhost});
    let changes = json!({"rabbitmq": rabbitmq, "queuePatterns": ["t?nant-*-*"]});
    env.apply_dead_letter_policy_and_wait(merge_json(build_retry_spec(&["200ms"]), changes))
        .await?;

    reject_in_new_queue(&env, "ténant-1-eu", "quorum", &[200]).await?;
    env.client.publish("", build_work_message("listed")).await?;
    env.start_manual_ack_consumer(WORK_QUEUE)
        .await?
        .reject_all_attempts(&[200])
        .await?;
    env.wait_for_queue_depth(WORK_DLQ, 1).await
}

#[tokio::test]
async fn retry_reaches_a_redeclared_queue_or_else_the_dlq() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("deleted", json!({})).await?;
    let queues = json!({"queues": [WORK_QUEUE, "deleted"]});
    env.apply_dead_letter_policy_and_wait(merge_json(build_retry_spec(&["10s"]), queues))
        .await?;
    for queue in [WORK_QUEUE, "deleted"] {
        env.client
            .publish("", Message::new(queue).with_routing_key(queue))
            .await?;
        env.start_manual_ack_consumer(queue)
            .await?
            .reject_all_attempts(&[])
            .await?;
        wait_until("the worker to bind the queue for its retry", async || {
            let bindings = env
                .management
                .get(&["queues", &env.vhost, queue, "bindings"])
                .await?;
            ensure!(bindings.to_string().contains("ladder-return"));
            Ok(())
        })
        .await?;
        env.delete_broker_object("queues", queue).await?;
    }
    env.declare_queue(WORK_QUEUE, json!({})).await?;

    assert_eq!(get_attempt_number(&env.receive_first(WORK_QUEUE).await?), 2);
    env.wait_for_queue_depth("deleted.dlq", 1).await?;
    env.run_cli(&["dlq", "peek", "deleted.dlq"])
        .await?
        .assert_output_contains(&["queue-missing"]);
    Ok(())
}
