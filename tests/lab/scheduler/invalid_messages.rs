//! Messages that a scheduler cannot schedule or decode.

use dormouse::amqp::{
    self,
    codec::properties::{self, Properties},
};

use super::{raw_client::RawClient, *};

test_both_stores!(
    each_dead_letter_has_its_reason_code,
    invalid_utf8_and_oversized_headers_block_no_message,
);

async fn invalid_utf8_and_oversized_headers_block_no_message(store: Store) -> Result<()> {
    use amqp::codec::table::Field;
    let env = store.create_environment(json!({})).await?;
    let raw_client = RawClient::new(&env)?;
    // No headers, and a correlation id of two bytes that are not UTF-8.
    let mut properties = Properties::decode(&mut b"\x04\x00\x02\xff\xfe"[..].into())?;
    properties.headers.0 = vec![
        ("x-delay".into(), Field::from_integer(3500)),
        (b"\xc3\x28"[..].into(), Field::new_true()),
    ];
    let non_utf8_message = amqp::Message {
        routing_key: b"\x80key"[..].into(),
        properties,
        body: "odd".into(),
    };
    raw_client
        .publish(ENTRY_EXCHANGE, &non_utf8_message)
        .await?;
    let mut actual = raw_client.receive_message(TARGET_QUEUE).await?;
    actual
        .properties
        .headers
        .0
        .retain(|(name, _)| !name.starts_with(b"x-"));
    let mut expected = non_utf8_message;
    expected.properties.headers.remove("x-delay");
    expected.properties.set(
        properties::Property::DeliveryMode,
        actual
            .properties
            .get(properties::Property::DeliveryMode)
            .cloned(),
    );
    assert_eq!(actual, expected);

    // The frame limit is 131,072 bytes.
    let build_message_with_header_size = |size: usize| {
        Message::new(size.to_string())
            .with_delay_ms(3500)
            .with_header("huge", to_long_string(&"h".repeat(size)))
    };
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            [
                build_message_with_header_size(129_900),
                build_message_with_header_size(130_300),
                build_message_with_header_size(131_010),
            ],
        )
        .await?;
    let largest_accepted = env.receive_first(TARGET_QUEUE).await?;
    assert!(
        largest_accepted.get_body() == "129900"
            && largest_accepted.get_header("huge") == Some(&to_long_string(&"h".repeat(129_900)))
    );
    let mut dead_letters = env.client.consume(DLQ).await?.receive_many(3).await?;
    dead_letters.sort_by_key(|dead_letter| (get_reason_code(dead_letter), dead_letter.get_body()));
    let summary: Vec<_> = dead_letters
        .iter()
        .map(|dead_letter| {
            (
                get_reason_code(dead_letter),
                dead_letter.get_header("huge").is_some(),
            )
        })
        .collect();
    assert_eq!(
        summary,
        [
            ("headers-too-large".into(), true),
            ("headers-too-large".into(), false),
            ("spilled-headers".into(), false)
        ]
    );
    assert!(
        dead_letters[2].get_body().ends_with(&"h".repeat(131_010))
            && dead_letters[2].get_header("x-dormouse-id")
                == dead_letters[1].get_header("x-dormouse-id")
    );
    assert!(
        !env.read_logs().contains("WARN"),
        "no connection may have been lost"
    );
    Ok(())
}

async fn each_dead_letter_has_its_reason_code(store: Store) -> Result<()> {
    let changes = json!({"target": {"exchange": "events"}, "scheduler": {"maxDelay": "1h"}});
    let env = TestEnvironment::new().await?;
    env.declare_exchange("events", "direct").await?;
    let env = store.deploy_schedulers(env, changes).await?;
    let mut dlq = env.client.consume(DLQ).await?;
    let build_message = |body: &str| Message::new(body).with_routing_key("nowhere");
    let mut cases = vec![
        (
            build_message("1").with_header("x-delay", to_long_string("soon")),
            "unreadable-header",
        ),
        (
            build_message("2").with_header("x-deliver-at", to_long_string("2030-01-01 09:00")),
            "unreadable-header",
        ),
        (
            build_message("3")
                .with_delay_ms(3_600_001)
                .with_expiration_ms(60_000),
            "delay-too-long",
        ),
        (
            build_message("4").with_header("x-deliver-at", AMQPValue::LongInt(1_900_000_000)),
            "deliver-at-in-seconds",
        ),
        (build_message("5").with_delay_ms(3500), "no-route"),
    ];
    let cancel_without_id =
        build_message("6").with_header("x-delay-cancel", AMQPValue::Boolean(true));
    cases.extend(match store {
        Store::Ladder => [
            (
                build_message_with_id("7", "id", 1).with_routing_key("nowhere"),
                "id-needs-redis",
            ),
            (cancel_without_id, "id-needs-redis"),
        ],
        Store::Redis => [
            (
                build_message_with_id("7", &"i".repeat(256), 1).with_routing_key("nowhere"),
                "unreadable-header",
            ),
            (cancel_without_id, "cancel-without-id"),
        ],
    });
    for (message, expected) in cases {
        env.client.publish(ENTRY_EXCHANGE, message.clone()).await?;
        let dead_letter = dlq.receive().await?;
        assert_eq!(
            (
                get_reason_code(&dead_letter).as_str(),
                &dead_letter.delivery.data,
                dead_letter.get_routing_key()
            ),
            (expected, &message.body, "nowhere")
        );
        assert_eq!(
            dead_letter.delivery.properties.expiration(),
            &None,
            "a dead letter must not expire"
        );
    }

    env.management
        .delete(&["exchanges", &env.vhost, "events"])
        .await?;
    env.client
        .publish_all(
            ENTRY_EXCHANGE,
            (0..100).map(|_| build_message("no target").with_delay_ms(10)),
        )
        .await?;
    assert!(
        dlq.receive_many(100)
            .await?
            .iter()
            .all(|dead_letter| get_reason_code(dead_letter) == "no-route")
    );
    wait_for_series(
        &env.wait_for_ready_pods(2).await?,
        r#"dormouse_dead_lettered_total{name="test",reason="no-route"}"#,
        has_sum(101),
    )
    .await
}
