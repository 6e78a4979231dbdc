//! Declarations and bindings.

use lapin::types::AMQPValue;
use xtask::amqp::to_long_string;

use super::{
    frame_client::build_delay_headers,
    requests::{PLUGIN_TYPE, RequestOption},
    *,
};

#[tokio::test]
async fn each_routing_type_routes_at_release_time_under_the_declared_name() -> Result<()> {
    const DELAY_MS: i64 = 3_000;
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    let client = env.connect_client().await?;
    let routing_types = ["direct", "fanout", "headers", "topic"];
    frames
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;
    frames
        .send_accepted(routing_types.map(|name| Request::declare_delayed(name, name)))
        .await?;
    let mut target = client.consume(QUEUE).await?;

    let published_at = Instant::now();
    for name in routing_types {
        let message = Message::new(name)
            .with_routing_key("eu.paid")
            .with_header("region", to_long_string("eu"));
        client
            .publish(name, message.with_delay_ms(DELAY_MS))
            .await?;
    }
    frames
        .send_accepted([
            Request::bind("direct", QUEUE, "eu.paid"),
            Request::bind("fanout", QUEUE, "other"),
            Request::bind("headers", QUEUE, "").with_argument("region", "eu"),
            Request::bind("topic", QUEUE, "*.paid"),
        ])
        .await?;

    let mut exchanges = Vec::new();
    for message in target.receive_many(routing_types.len()).await? {
        assert_not_early(&message, published_at, DELAY_MS as u64);
        assert_eq!(message.get_routing_key(), "eu.paid");
        assert_eq!(
            message.get_header("x-delay"),
            Some(&AMQPValue::LongLongInt(-DELAY_MS))
        );
        assert_eq!(message.delivery.exchange.as_str(), message.get_body());
        exchanges.push(message.get_body());
    }
    exchanges.sort();
    assert_eq!(exchanges, routing_types);
    Ok(())
}

#[tokio::test]
async fn pipelined_requests_with_nowait_take_effect_in_order() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    frames
        .send_accepted([
            Request::declare_queue(QUEUE),
            Request::declare_exchange(EXCHANGE, "direct"),
        ])
        .await?;
    let mut target = env.connect_direct_client().await?.consume(QUEUE).await?;

    let requests = [
        Request::bind(EXCHANGE, QUEUE, "key"),
        Request::delete_exchange(EXCHANGE),
        Request::declare_delayed(EXCHANGE, "direct"),
        // The broker removes line breaks from names.
        Request::bind("or\nders", QUEUE, "key"),
        Request::declare_exchange("ordinary", "fanout"),
        Request::bind("ordinary", QUEUE, ""),
    ];
    frames
        .send_requests(requests.map(|request| request.with_option(RequestOption::NoWait)))
        .await?;
    frames
        .publish_message(EXCHANGE, "key", build_delay_headers(1000), "delayed")
        .await?;
    frames
        .publish_message("ordinary", "", build_delay_headers(1000), "ordinary")
        .await?;

    let reply = frames
        .send_and_receive_reply(Request::declare_queue(QUEUE))
        .await?;
    assert_eq!(reply, Reply::Accepted((50, 11)));
    let bodies = Vec::from_iter(
        target
            .receive_many(2)
            .await?
            .iter()
            .map(|message| message.get_body()),
    );
    assert_eq!(bodies, ["ordinary", "delayed"]);
    Ok(())
}

#[tokio::test]
async fn invalid_request_closes_only_its_channel_with_the_code_of_the_plugin() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;
    frames
        .send_accepted([
            Request::declare_exchange("plain", "topic"),
            Request::declare_exchange("taken.due", "fanout"),
        ])
        .await?;
    let expected_names = env.list_object_names().await?;

    let declare_default = || Request::declare_delayed(EXCHANGE, "fanout");
    for (request, code, text) in [
        (
            Request::declare_exchange("new", PLUGIN_TYPE),
            406,
            "x-delayed-type",
        ),
        (
            Request::declare_delayed("new", PLUGIN_TYPE),
            406,
            "x-delayed-type",
        ),
        (
            Request::declare_delayed("plain", "topic"),
            406,
            "received 'x-delayed-message' but current is 'topic'",
        ),
        (
            Request::declare_delayed("taken", "fanout"),
            406,
            "'taken.due', which another exchange has",
        ),
        (
            Request::declare_delayed(&"n".repeat(201), "fanout"),
            406,
            "at most 200 bytes",
        ),
        (Request::declare_delayed("amq.new", "fanout"), 403, "'amq.'"),
        (
            declare_default().with_option(RequestOption::Transient),
            406,
            "'durable' for exchange 'orders' ",
        ),
        (
            Request::declare_exchange(EXCHANGE, "fanout"),
            406,
            "'type' for exchange 'orders' ",
        ),
        (
            Request::declare_delayed("new", "fanout").with_option(RequestOption::Passive),
            404,
            "no exchange 'new'",
        ),
        (Request::bind("new", QUEUE, ""), 404, "no exchange 'new'"),
        (
            Request::bind(EXCHANGE, "missing", ""),
            404,
            "no queue 'missing'",
        ),
        (
            Request::delete_exchange(EXCHANGE).with_option(RequestOption::IfUnused),
            406,
            "exchange 'orders' ",
        ),
    ] {
        frames
            .send_and_receive_reply(request)
            .await?
            .assert_refused(code, text);
    }
    assert_eq!(env.list_object_names().await?, expected_names);

    let repetitions = [
        declare_default(),
        declare_default().with_option(RequestOption::Passive),
        Request::declare_delayed(EXCHANGE, "topic"),
    ];
    frames.send_accepted(repetitions).await
}

#[tokio::test]
async fn message_is_delayed_on_every_route_into_and_out_of_the_exchange() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    frames
        .send_accepted([
            Request::declare_queue(QUEUE),
            Request::declare_queue("source").with_argument("x-dead-letter-exchange", EXCHANGE),
            Request::declare_exchange("before", "fanout"),
            Request::declare_exchange("after", "fanout"),
            Request::bind("after", QUEUE, ""),
            Request::declare_delayed(EXCHANGE, "direct")
                .with_argument("alternate-exchange", "after"),
            Request::bind("before", EXCHANGE, "").with_option(RequestOption::ToExchange),
            Request::bind(EXCHANGE, "after", "bound").with_option(RequestOption::ToExchange),
        ])
        .await?;
    let client = env.connect_client().await?;
    let direct_client = env.connect_direct_client().await?;
    let mut target = client.consume(QUEUE).await?;

    let build_message = |body, routing_key| {
        Message::new(body)
            .with_routing_key(routing_key)
            .with_delay_ms(700)
    };
    for (publisher, exchange, message) in [
        (
            &client,
            "before",
            build_message("through two bindings", "bound"),
        ),
        (
            &client,
            EXCHANGE,
            build_message("through the alternate exchange", "other"),
        ),
        (
            &client,
            "",
            build_message("dead letter", "source").with_expiration_ms(0),
        ),
        (
            &direct_client,
            EXCHANGE,
            build_message("without the gateway", "bound"),
        ),
    ] {
        let expected_body = message.body.clone();
        let published_at = publisher.publish(exchange, message).await?;
        let received = target.receive().await?;
        assert_eq!(received.delivery.data, expected_body);
        assert_not_early(&received, published_at, 700);
    }
    Ok(())
}

#[tokio::test]
async fn vhost_that_the_gateway_does_not_serve_is_relayed_unchanged() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let other_vhost = format!("{}-other", env.vhost);
    crate::environment::add_vhost(
        &xtask::lab::Lab::from_env()?.broker,
        &other_vhost,
        &env.broker.username,
    )
    .await?;

    let mut replies = Vec::new();
    for broker in [&env.broker, &env.gateway.broker] {
        let mut frames = FrameClient::connect(broker, &other_vhost).await?;
        replies.push(
            frames
                .send_and_receive_reply(Request::declare_exchange(EXCHANGE, PLUGIN_TYPE))
                .await?,
        );
    }
    assert_eq!(replies[0], replies[1]);
    Ok(())
}

#[tokio::test]
async fn cycle_of_bindings_through_a_delayed_exchange_ends_in_the_dlq() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;
    frames
        .send_accepted([
            Request::bind(EXCHANGE, EXCHANGE, "").with_option(RequestOption::ToExchange)
        ])
        .await?;
    let client = env.connect_client().await?;

    client
        .publish(EXCHANGE, Message::new("").with_delay_ms(100))
        .await?;
    let dead_letter = client
        .consume("orders.undeliverable")
        .await?
        .receive()
        .await?;
    let reason = dead_letter
        .get_header("x-dormouse-reason")
        .and_then(AMQPValue::as_long_string);
    assert_contains(
        &reason.map(ToString::to_string).unwrap_or_default(),
        "routing-cycle: ",
    );
    client.wait_for_queue_depth(QUEUE, 9).await
}
