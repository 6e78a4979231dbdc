//! Delivery through TTL queues, under the Fixed and Tiers strategies.

use anyhow::Result;
use lapin::{Confirmation, ExchangeKind, options::ExchangeDeclareOptions, types::AMQPValue};
use serde_json::json;
use xtask::amqp::{Message, to_long_string};

use crate::environment::*;

#[tokio::test]
async fn short_delay_is_delivered_before_an_earlier_long_delay_and_neither_is_early() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1s", "30s"]))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    let long_sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("long").with_delay_ms(30_000))
        .await?;
    let short_sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("short").with_delay_ms(1000))
        .await?;

    let first = target.receive().await?;
    assert_eq!(first.get_body(), "short");
    assert_not_early(&first, short_sent_at, 1000);
    env.wait_for_status_field("/pending", json!(1)).await?;
    assert_not_early(&target.receive().await?, long_sent_at, 30_000);
    Ok(())
}

#[tokio::test]
async fn fixed_keeps_order_and_routing_key_and_is_never_early() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("200ms"))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    // Many samples are needed to detect delivery that is early by less than 1 ms.
    let mut send_times = Vec::new();
    for index in 0..200 {
        let message = Message::new(index.to_string())
            .with_routing_key("a.b")
            .with_delay_ms(1);
        send_times.push(env.client.publish(ENTRY_EXCHANGE, message).await?);
    }

    for (index, received) in target.receive_many(200).await?.iter().enumerate() {
        assert_eq!(received.get_body(), index.to_string());
        assert_eq!(received.get_routing_key(), "a.b");
        assert_not_early(received, send_times[index], 200);
    }
    Ok(())
}

#[tokio::test]
async fn x_delay_matches_its_tier_as_an_integer_a_float_and_a_string() -> Result<()> {
    let env = TestEnvironment::new().await?;
    // The first two tiers are the same duration.
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1500ms", "1s500ms", "60d"]))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let encodings = [
        AMQPValue::ShortInt(1500),
        AMQPValue::ShortUInt(1500),
        AMQPValue::LongInt(1500),
        AMQPValue::LongUInt(1500),
        AMQPValue::LongLongInt(1500),
        AMQPValue::Double(1500.0),
        AMQPValue::Float(1500.0),
        to_long_string("1500"),
    ];
    for encoding in encodings {
        let body = format!("{encoding:?}");
        let message = Message::new(body.clone()).with_header("x-delay", encoding);
        let sent_at = env.client.publish(ENTRY_EXCHANGE, message).await?;
        let received = target.receive().await?;
        assert_eq!(received.get_body(), body);
        assert_not_early(&received, sent_at, 1500);
    }

    // 60 days in milliseconds exceeds 32 bits, and a delay of 0 needs no tier.
    env.client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("in 60 days").with_delay_ms(60 * 86_400_000),
        )
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("now").with_delay_ms(0))
        .await?;
    assert_eq!(target.receive().await?.get_body(), "now");
    assert_eq!(env.client.get_queue_depth("dormouse.in.ttl-60d").await?, 1);
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    Ok(())
}

#[tokio::test]
async fn unlisted_delay_goes_to_the_dlq_and_does_not_expire_there() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1s"]))
        .await?;
    let invalid_messages = [
        Message::new("unlisted")
            .with_delay_ms(999)
            .with_expiration_ms(200),
        Message::new("none"),
        Message::new("negative").with_delay_ms(-1000),
    ];

    env.client
        .publish_all(ENTRY_EXCHANGE, invalid_messages)
        .await?;
    // When this message arrives, the first one's expiration has elapsed.
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("good").with_delay_ms(1000))
        .await?;
    assert_eq!(env.receive_first(TARGET_QUEUE).await?.get_body(), "good");

    env.wait_for_status_field("/dlqDepth", json!(3)).await?;
    assert_eq!(
        get_bodies(&env.receive_many(DLQ, 3).await?),
        ["unlisted", "none", "negative"]
    );
    Ok(())
}

#[tokio::test]
async fn unroutable_messages_go_to_the_dlq_and_block_no_others() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let spec = merge_json(
        build_fixed_spec("1s"),
        json!({"target": {"exchange": "events", "create": true}}),
    );
    env.apply_delay_queue_and_wait(spec.clone()).await?;
    env.apply_named_delay_queue_and_wait("other", merge_json(spec, json!({"exchange": "other"})))
        .await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("events", TARGET_QUEUE, "good.*").await?;

    let unroutable_messages = (0..100).map(|_| Message::new("lost").with_routing_key("nowhere"));
    env.client
        .publish_all(ENTRY_EXCHANGE, unroutable_messages)
        .await?;
    let sent_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("good").with_routing_key("good.one"),
        )
        .await?;

    // A stalled queue would retry after 180 s, which exceeds the receive timeout.
    assert_not_early(&env.receive_first(TARGET_QUEUE).await?, sent_at, 1000);
    for dead_letter in env.receive_many(DLQ, 100).await? {
        assert_eq!(dead_letter.get_routing_key(), "nowhere");
    }
    assert_eq!(env.client.get_queue_depth("other.undeliverable").await?, 0);

    let direct_message = Message::new("direct").with_routing_key("nowhere");
    let confirmation = env
        .client
        .publish_unconfirmed("events", direct_message)
        .await?
        .await?;
    assert!(
        matches!(confirmation, Confirmation::Ack(Some(_))),
        "other publishers must still get basic.return"
    );
    Ok(())
}

#[tokio::test]
async fn overlay_policy_keeps_the_alternate_exchange_of_a_user_policy() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_exchange("events", "direct").await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1s"),
        json!({"target": {"exchange": "events"}}),
    ))
    .await?;

    let policy = json!({
        "pattern": "^(?!amq)ev",
        "apply-to": "exchanges",
        "definition": {"alternate-exchange": "spill"},
    });
    env.put_broker_object("policies", "mine", policy).await?;
    let message = env
        .wait_for_condition("Degraded", "True", "UnguardedTarget")
        .await?;
    assert_contains(&message, "spill");

    env.declare_exchange("spill", "fanout").await?;
    env.declare_queue("spilled", json!({})).await?;
    env.bind_queue("spill", "spilled", "").await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("unroutable"))
        .await?;
    assert_eq!(env.receive_first("spilled").await?.get_body(), "unroutable");
    Ok(())
}

#[tokio::test]
async fn target_routing_key_applies_to_new_and_pending_messages() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("amq.topic", TARGET_QUEUE, "#").await?;
    let build_spec = |routing_key: &str| {
        let target = json!({"target": {"exchange": "amq.topic", "routingKey": routing_key}});
        merge_json(build_tiers_spec(&["20s"]), target)
    };
    env.apply_delay_queue_and_wait(build_spec("first")).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    let messages = [
        Message::new("later").with_delay_ms(20_000),
        Message::new("now").with_delay_ms(0),
    ];
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    let received = target.receive().await?;
    assert_eq!(received.get_body(), "now");
    assert_eq!(received.get_routing_key(), "first");

    env.apply_delay_queue_and_wait(build_spec("second")).await?;
    assert_eq!(target.receive().await?.get_routing_key(), "second");
    Ok(())
}

#[tokio::test]
async fn vhost_wide_policy_causes_no_early_delivery_or_message_loss() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["3s"]))
        .await?;
    // The existing topology must be safe without a reconciliation.
    env.kill_operator();
    let policy = json!({
        "pattern": "^(?!target$)",
        "apply-to": "queues",
        "priority": 100,
        "definition": {"message-ttl": 100, "max-length": 1, "overflow": "drop-head"},
    });
    env.put_broker_object("policies", "catch-all", policy)
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    let unlisted_messages = (0..5).map(|_| Message::new("unlisted").with_delay_ms(7));
    env.client
        .publish_all(ENTRY_EXCHANGE, unlisted_messages)
        .await?;
    let listed_messages = (0..5).map(|_| Message::new("listed").with_delay_ms(3000));
    let send_times = env
        .client
        .publish_all(ENTRY_EXCHANGE, listed_messages)
        .await?;

    for (received, sent_at) in target.receive_many(5).await?.iter().zip(send_times) {
        assert_not_early(received, sent_at, 3000);
    }
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 5);
    Ok(())
}

#[tokio::test]
async fn republished_message_is_delayed_again() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["100ms", "200ms"]))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;

    let mut message = Message::new("again");
    for delay_ms in [100, 100, 200, 0, 100, 200] {
        let sent_at = env
            .client
            .publish(ENTRY_EXCHANGE, message.with_delay_ms(delay_ms))
            .await?;
        let received = target.receive().await?;
        assert_not_early(&received, sent_at, delay_ms.cast_unsigned());
        message = received.into_message();
    }
    Ok(())
}

#[tokio::test]
async fn delivery_and_dead_lettering_work_without_the_operator() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("500ms"))
        .await?;
    env.kill_operator();

    let sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("routable"))
        .await?;
    assert_not_early(&env.receive_first(TARGET_QUEUE).await?, sent_at, 500);

    env.delete_broker_object("queues", TARGET_QUEUE).await?;
    env.client
        .publish_all(ENTRY_EXCHANGE, (0..50).map(|_| Message::new("unroutable")))
        .await?;
    assert_eq!(
        env.receive_many(DLQ, 50).await?[49].get_body(),
        "unroutable"
    );
    Ok(())
}

#[tokio::test]
async fn full_target_queue_is_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(
        TARGET_QUEUE,
        json!({"x-max-length": 1, "x-overflow": "reject-publish"}),
    )
    .await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("10ms"))
        .await?;

    env.client
        .publish_all(ENTRY_EXCHANGE, (0..200).map(|_| Message::new("many")))
        .await?;

    let message = env
        .wait_for_condition("Degraded", "True", "TargetNotAccepting")
        .await?;
    assert_contains(&message, "dormouse.in.ttl-10ms");
    env.wait_for_status_field(
        "/drift/0/remedy",
        json!("consume from it, or raise its limit"),
    )
    .await
}

#[tokio::test]
async fn application_can_redeclare_the_target_and_passively_declare_the_entry_exchange()
-> Result<()> {
    let env = TestEnvironment::new().await?;
    let target = json!({"target": {"exchange": "events", "create": true}});
    env.apply_delay_queue_and_wait(merge_json(build_fixed_spec("1s"), target))
        .await?;
    let channel = env.client.connection.create_channel().await?;
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let passive = ExchangeDeclareOptions {
        passive: true,
        ..durable
    };

    channel
        .exchange_declare(
            "events".into(),
            ExchangeKind::Topic,
            durable,
            Default::default(),
        )
        .await?;
    channel
        .exchange_declare(
            ENTRY_EXCHANGE.into(),
            ExchangeKind::Headers,
            passive,
            Default::default(),
        )
        .await?;

    assert_eq!(
        env.get_broker_object("exchanges", ENTRY_EXCHANGE).await?["type"],
        "headers"
    );
    Ok(())
}
