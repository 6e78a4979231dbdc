//! Releases that the target refuses or cannot route.

use std::collections::BTreeMap;

use super::*;

test_both_stores!(
    full_target_is_retried_while_other_messages_are_delivered,
    full_queue_does_not_cause_endless_copies_in_healthy_queue,
    redeclared_target_receives_messages_that_became_due_while_it_was_missing,
    configured_routing_key_overrides_cc_header,
    rejected_message_with_negated_delay_takes_default_delay,
);

const FULL_QUEUE: &str = "full";

/// Binds `TARGET_QUEUE` to the exchange `events`. Also binds `FULL_QUEUE`, which holds one message,
/// through a second exchange.
pub async fn declare_healthy_and_full_queues(env: &TestEnvironment) -> Result<()> {
    let length_limit_arguments =
        json!({"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "reject-publish"});
    env.declare_exchange("events", "topic").await?;
    env.declare_exchange("inner", "fanout").await?;
    env.declare_queue(FULL_QUEUE, length_limit_arguments)
        .await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.declare_queue("unrelated", json!({})).await?;
    env.bind_queue("events", TARGET_QUEUE, "order.*").await?;
    env.bind_queue("events", "unrelated", "invoice.#").await?;
    env.bind_queue("inner", FULL_QUEUE, "").await?;
    let path = ["bindings", &env.vhost, "e", "events", "e", "inner"];
    env.management
        .post(&path, json!({"routing_key": "#.paid"}))
        .await
        .map(drop)
}

/// Publishes to the topology of [`declare_healthy_and_full_queues`], and checks what each queue
/// receives.
pub async fn assert_copies_are_bounded(env: &TestEnvironment) -> Result<()> {
    const MESSAGE_COUNT: usize = 5;
    let messages = (0..MESSAGE_COUNT).map(|number| {
        Message::new(number.to_string())
            .with_routing_key("order.paid")
            .with_delay_ms(10)
    });
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    let pods = env.wait_for_ready_pods(2).await?;
    // Four messages do not fit. Each has then been refused four times on average.
    wait_for_metric(&pods, "dormouse_retried_total", |counts| {
        counts.iter().sum::<f64>() >= 16.0
    })
    .await?;

    let received_messages = env
        .client
        .consume(FULL_QUEUE)
        .await?
        .receive_many(MESSAGE_COUNT)
        .await?;
    let mut bodies: Vec<_> = received_messages
        .iter()
        .map(ReceivedMessage::get_body)
        .collect();
    bodies.sort();
    assert_eq!(bodies, ["0", "1", "2", "3", "4"]);
    assert!(
        received_messages
            .iter()
            .all(|received| received.get_routing_key() == "order.paid")
    );
    assert!(
        received_messages
            .iter()
            .all(|received| received.get_header("x-dormouse-destinations").is_none())
    );

    let copy_count = env.client.get_queue_depth(TARGET_QUEUE).await? as usize;
    let mut copies_by_body = BTreeMap::<_, usize>::new();
    for received in env
        .client
        .consume(TARGET_QUEUE)
        .await?
        .receive_many(copy_count)
        .await?
    {
        *copies_by_body.entry(received.get_body()).or_default() += 1;
    }
    assert_eq!(copies_by_body.len(), MESSAGE_COUNT);
    assert!(
        copies_by_body.values().all(|count| *count <= 2),
        "{copies_by_body:?}"
    );
    assert_eq!(env.client.get_queue_depth("unrelated").await?, 0);
    Ok(())
}

async fn full_queue_does_not_cause_endless_copies_in_healthy_queue(store: Store) -> Result<()> {
    let env = TestEnvironment::new().await?;
    declare_healthy_and_full_queues(&env).await?;
    let mut env = store
        .deploy_schedulers(env, json!({"target": {"exchange": "events"}}))
        .await?;
    if store == Store::Redis {
        env.kill_operator();
    }
    assert_copies_are_bounded(&env).await
}

async fn redeclared_target_receives_messages_that_became_due_while_it_was_missing(
    store: Store,
) -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    let env = store
        .deploy_schedulers(env, json!({"target": {"queue": TARGET_QUEUE}}))
        .await?;
    let pods = env.wait_for_ready_pods(2).await?;
    env.management
        .delete(&["queues", &env.vhost, TARGET_QUEUE])
        .await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..100);
    traffic.publish_batch(&env.client, 20, 1..100).await?;
    wait_for_metric(&pods, "dormouse_accepted_total", has_sum(20)).await?;
    env.wait_for_condition("Ready", "False", "TargetNotFound")
        .await?;
    // Simulates an application rollout, during which the target queue does not exist.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    assert_eq!(traffic.verify_at_least_once(&mut target).await?, 0);
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    Ok(())
}

async fn configured_routing_key_overrides_cc_header(store: Store) -> Result<()> {
    let env = TestEnvironment::new().await?;
    for queue in [TARGET_QUEUE, "private"] {
        env.declare_queue(queue, json!({})).await?;
        env.bind_queue("amq.direct", queue, queue).await?;
    }
    let env = store
        .deploy_schedulers(
            env,
            json!({"target": {"exchange": "amq.direct", "routingKey": TARGET_QUEUE}}),
        )
        .await?;
    let keys = AMQPValue::FieldArray(vec![to_long_string("private")].into());
    let message = Message::new("")
        .with_delay_ms(10)
        .with_header("CC", keys.clone())
        .with_header("BCC", keys.clone());
    env.client.publish(ENTRY_EXCHANGE, message).await?;
    let received = env.receive_first(TARGET_QUEUE).await?;
    assert_eq!(env.client.get_queue_depth("private").await?, 0);
    assert_eq!(received.get_header("x-original-cc"), Some(&keys));
    Ok(())
}

async fn rejected_message_with_negated_delay_takes_default_delay(store: Store) -> Result<()> {
    use futures::StreamExt;
    let env = TestEnvironment::new().await?;
    env.declare_queue(
        TARGET_QUEUE,
        json!({"x-dead-letter-exchange": ENTRY_EXCHANGE}),
    )
    .await?;
    let env = store
        .deploy_schedulers(
            env,
            json!({"delay": "1s", "target": {"queue": TARGET_QUEUE}}),
        )
        .await?;
    let channel = env.client.connection.create_channel().await?;
    let mut consumer = channel
        .basic_consume(
            TARGET_QUEUE.into(),
            "".into(),
            Default::default(),
            Default::default(),
        )
        .await?;
    let mut receive = async || -> Result<_> {
        let delivery = tokio::time::timeout(xtask::wait::WAIT_TIMEOUT, consumer.next()).await?;
        Ok(delivery.ok_or_else(|| anyhow::anyhow!("the consumer ended"))??)
    };
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("failing").with_delay_ms(10))
        .await?;
    let mut delivery = receive().await?;
    for _ in 0..3 {
        let rejected_at = Instant::now();
        delivery.reject(Default::default()).await?;
        delivery = receive().await?;
        assert!(
            rejected_at.elapsed() >= Duration::from_secs(1),
            "it returned after {:?}",
            rejected_at.elapsed()
        );
    }
    Ok(())
}

async fn full_target_is_retried_while_other_messages_are_delivered(store: Store) -> Result<()> {
    let env = store
        .create_environment(json!({"target": {"exchange": "events", "create": true}}))
        .await?;
    env.declare_queue(
        "full",
        json!({"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "reject-publish"}),
    )
    .await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("events", "full", "full").await?;
    env.bind_queue("events", TARGET_QUEUE, "key").await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..4).map(|index| {
                Message::new(index.to_string())
                    .with_routing_key("full")
                    .with_delay_ms(10)
            }),
        )
        .await?;
    let pods = env.wait_for_ready_pods(2).await?;
    wait_for_metric(&pods, "dormouse_oldest_overdue_seconds", |ages| {
        ages.iter().any(|age| *age > 2.0)
    })
    .await?;

    env.wait_for_condition("Degraded", "True", "MessagesOverdue")
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("other").with_delay_ms(100))
        .await?;
    assert_eq!(env.receive_first(TARGET_QUEUE).await?.get_body(), "other");
    let mut bodies: Vec<_> = env
        .client
        .consume("full")
        .await?
        .receive_many(4)
        .await?
        .iter()
        .map(ReceivedMessage::get_body)
        .collect();
    bodies.sort();
    assert_eq!(bodies, ["0", "1", "2", "3"]);
    wait_for_metric(&pods, "dormouse_oldest_overdue_seconds", |ages| {
        ages == [0.0, 0.0]
    })
    .await
}
