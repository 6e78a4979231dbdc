//! The header contract, as publishers and consumers see it.

use std::time::SystemTime;

use lapin::types::{DecimalValue, FieldTable};
use xtask::amqp::to_unix_ms;

use super::*;

test_both_stores!(
    ten_thousand_mixed_delays_arrive_once_and_not_early,
    consumer_can_republish_25_times,
    body_properties_and_headers_are_preserved,
    deliver_at_and_the_default_delay_and_routing_key_are_used,
);

async fn ten_thousand_mixed_delays_arrive_once_and_not_early(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("in 30 days").with_delay_ms(30 * 86_400_000),
        )
        .await?;
    for _ in 0..20 {
        traffic.publish_batch(&env.client, 500, 1..8000).await?;
    }
    traffic
        .verify_exactly_once(&env.client, &mut target, LEASE_EXPIRY_DELAY_MS)
        .await?;
    env.wait_for_status_field("/pending", json!(1)).await?;

    let pods = env.wait_for_ready_pods(2).await?;
    wait_for_metric(&pods, "dormouse_accepted_total", has_sum(10_002)).await?;
    wait_for_metric(&pods, "dormouse_released_total", has_sum(10_001)).await?;
    wait_for_metric(&pods, "dormouse_lateness_seconds_count", has_sum(10_001)).await?;
    wait_for_metric(&pods, "dormouse_pending", |values| values == [1.0, 1.0]).await
}

async fn consumer_can_republish_25_times(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut message = Message::new("again");
    for round_index in 0..25 {
        // Every fifth delay is long enough to pass through a Ladder step.
        let delay_ms = if round_index % 5 == 0 { 3500 } else { 100 };
        let published_at = env
            .client
            .publish(ENTRY_EXCHANGE, message.with_delay_ms(delay_ms))
            .await?;
        let received = target.receive().await?;
        assert_not_early(&received, published_at, delay_ms as u64);
        assert_eq!(
            received.get_header("x-delay"),
            Some(&AMQPValue::LongLongInt(-delay_ms))
        );
        message = received.into_message();
    }
    Ok(())
}

async fn body_properties_and_headers_are_preserved(store: Store) -> Result<()> {
    use AMQPValue as V;
    let env = store.create_environment(json!({})).await?;
    let mut nested = FieldTable::default();
    nested.insert(
        "inner".into(),
        V::FieldArray(vec![V::Void, V::LongInt(1)].into()),
    );
    let values = [
        V::Boolean(true),
        V::ShortShortInt(-1),
        V::ShortShortUInt(200),
        V::ShortInt(-2),
        V::ShortUInt(60_000),
        V::LongInt(-3),
        V::LongUInt(4_000_000_000),
        V::LongLongInt(i64::MIN),
        V::Float(1.5),
        V::Double(-2.25),
        V::Timestamp(1_700_000_000),
        V::DecimalValue(DecimalValue {
            scale: 2,
            value: 314,
        }),
        to_long_string("é"),
        V::ByteArray(vec![0, 255].into()),
        V::FieldTable(nested),
        V::Void,
    ];
    let base_message = Message::new(Vec::from_iter((0..300_000_u32).map(|index| index as u8)))
        .with_routing_key("a.b")
        .with_properties(|properties| {
            (properties
                .with_content_type("a/b".into())
                .with_content_encoding("raw".into())
                .with_priority(9)
                .with_correlation_id("c".into()))
            .with_reply_to("r".into())
            .with_message_id("m".into())
            .with_timestamp(1234)
            .with_type("t".into())
            .with_app_id("app".into())
        });
    let base_message = values
        .into_iter()
        .enumerate()
        .fold(base_message, |message, (index, value)| {
            message.with_header(&format!("h{index}"), value)
        });
    // The expiration is shorter than the delay. CC names a queue that republishing through the
    // default exchange would deliver to immediately.
    let base_message = base_message.with_expiration_ms(1400).with_header(
        "CC",
        V::FieldArray(vec![to_long_string(TARGET_QUEUE)].into()),
    );
    let published = (base_message
        .clone()
        .with_header("x-delay", to_long_string("3500"))
        .with_header("x-dormouse-due", to_long_string("forged")))
    .with_header("x-first-death-queue", to_long_string("old"))
    .with_properties(|properties| properties.with_user_id("admin".into()));

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let publish_start_ms = to_unix_ms(SystemTime::now());
    let published_at = env.client.publish(ENTRY_EXCHANGE, published).await?;
    let received = target.receive().await?;
    assert_not_early(&received, published_at, 3500);
    let (Some(V::LongLongInt(due_at_unix_ms)), Some(id)) = (
        received.get_header("x-dormouse-due").cloned(),
        received.get_header("x-dormouse-id").cloned(),
    ) else {
        anyhow::bail!(
            "our headers are missing: {:?}",
            received.delivery.properties
        )
    };
    assert!((publish_start_ms + 3500..=to_unix_ms(SystemTime::now())).contains(&due_at_unix_ms));
    let expected = base_message
        .with_delay_ms(-3500)
        .with_header("x-original-user-id", to_long_string("admin"))
        .with_header("x-dormouse-id", id)
        .with_header("x-dormouse-due", V::LongLongInt(due_at_unix_ms));
    let actual = received.into_message();
    assert!(actual.body == expected.body);
    assert_eq!(
        (actual.routing_key, actual.properties),
        (expected.routing_key, expected.properties)
    );
    Ok(())
}

async fn deliver_at_and_the_default_delay_and_routing_key_are_used(store: Store) -> Result<()> {
    let key = "$(HOME) $$ --key";
    let env = store
        .create_environment(
            json!({"delay": "1200ms", "target": {"queue": TARGET_QUEUE, "create": true, "routingKey": key}}),
        )
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let published_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("default"))
        .await?;
    let received = target.receive().await?;
    assert_not_early(&received, published_at, 1200);
    assert_eq!(received.get_routing_key(), key);

    let started_at = Instant::now();
    let deliver_at_ms = to_unix_ms(SystemTime::now()) + 2000;
    env.client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("at")
                .with_delay_ms(86_400_000)
                .with_header("x-deliver-at", AMQPValue::LongLongInt(deliver_at_ms)),
        )
        .await?;
    let received = target.receive().await?;
    assert_not_early(&received, started_at, 1999);
    assert_eq!(received.get_header("x-deliver-at"), None);

    env.client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("past")
                .with_header("x-deliver-at", to_long_string("2020-01-01T00:00:00+02:00")),
        )
        .await?;
    assert_eq!(target.receive().await?.get_body(), "past");
    Ok(())
}
