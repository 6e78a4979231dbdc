//! Imitates the requests of frameworks that the tests cannot run.

use lapin::types::AMQPValue;
use xtask::amqp::to_long_string;

use super::{requests::RequestOption, *};

const DELAY_MS: i32 = 400;
const ROUTING_KEY: &str = "email";

/// Twice, on a new connection, sends `requests` and publishes to `exchange` with `delay` as
/// `x-delay`. Asserts that each message reaches [`QUEUE`] after [`DELAY_MS`].
async fn assert_messages_are_delayed(
    env: &GatewayEnvironment,
    requests: &[Request],
    exchange: &str,
    delay: AMQPValue,
) -> Result<()> {
    let client = env.connect_client().await?;
    let mut target = client.consume(QUEUE).await?;
    for _ in 0..2 {
        env.connect_frame_client()
            .await?
            .send_accepted(requests.to_vec())
            .await?;
        let message = Message::new(exchange)
            .with_routing_key(ROUTING_KEY)
            .with_header("x-delay", delay.clone());
        let published_at = client.publish(exchange, message).await?;
        let received = target.receive().await?;
        assert_not_early(&received, published_at, DELAY_MS as u64);
        assert_eq!(received.get_body(), exchange);
        assert_eq!(received.delivery.exchange.as_str(), exchange);
    }
    target.close().await
}

#[tokio::test]
async fn requests_of_masstransit_easynetq_rebus_and_spring_delay_their_messages() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.connect_frame_client()
        .await?
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;

    // MassTransit puts a fanout in front of the endpoint's exchange, and copies its `auto-delete`.
    let exchange = "Billing:Remind_delay";
    let requests = [
        Request::declare_exchange("Billing:Remind", "fanout")
            .with_option(RequestOption::AutoDelete),
        Request::bind("Billing:Remind", QUEUE, ""),
        Request::declare_delayed(exchange, "fanout").with_option(RequestOption::AutoDelete),
        Request::bind(exchange, "Billing:Remind", "").with_option(RequestOption::ToExchange),
    ];
    assert_messages_are_delayed(
        &env,
        &requests,
        exchange,
        AMQPValue::LongLongInt(DELAY_MS.into()),
    )
    .await?;

    // EasyNetQ names its exchanges after a type and its assembly, and declares them for each
    // publish.
    let exchange = "Billing.Remind, Billing_delayed";
    let requests = [
        Request::declare_delayed(exchange, "topic"),
        Request::declare_exchange("Billing.Remind, Billing", "topic"),
        Request::bind(exchange, "Billing.Remind, Billing", ROUTING_KEY)
            .with_option(RequestOption::ToExchange),
        Request::bind("Billing.Remind, Billing", QUEUE, "#"),
    ];
    assert_messages_are_delayed(&env, &requests, exchange, AMQPValue::LongInt(DELAY_MS)).await?;

    // Rebus sends the delay as a string. Spring AMQP declares and binds again after each reconnect.
    for (exchange, delay) in [
        ("RebusDelayed", to_long_string(&DELAY_MS.to_string())),
        ("spring.delayed", AMQPValue::LongLongInt(DELAY_MS.into())),
    ] {
        let requests = [
            Request::declare_delayed(exchange, "direct"),
            Request::bind(exchange, QUEUE, ROUTING_KEY),
        ];
        assert_messages_are_delayed(&env, &requests, exchange, delay).await?;
    }
    Ok(())
}
