//! Publishing and delivery through the gateway.

use futures::StreamExt;
use lapin::{
    BasicProperties, Confirmation,
    options::{BasicConsumeOptions, BasicGetOptions},
};

use super::{frame_client::build_delay_headers, *};

#[tokio::test]
async fn message_without_a_delay_is_routed_by_the_broker_as_by_the_plugin() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;
    frames
        .send_accepted([Request::declare_delayed("unbound", "direct")])
        .await?;
    let client = env.connect_client().await?;

    let build_message = |index: i64| {
        let user_id = env.broker.username.as_str().into();
        let message = Message::new(index.to_string())
            .with_properties(|properties| properties.with_user_id(user_id));
        // A third has no header, a third has 0, and a third has a negative delay.
        if index % 3 == 2 {
            message
        } else {
            message.with_delay_ms(-(index % 3))
        }
    };
    client
        .publish_all(EXCHANGE, (0..90).map(build_message))
        .await?;
    // Each confirm came from the application's queue, so no message is still on its way.
    assert_eq!(client.get_queue_depth(QUEUE).await?, 90);
    let channel = client.connection.create_channel().await?;
    for index in 0..90 {
        let message = channel
            .basic_get(QUEUE.into(), BasicGetOptions { no_ack: true })
            .await?;
        let delivery = message.expect("the queue has a message").delivery;
        assert_eq!(delivery.data, index.to_string().as_bytes());
        assert_eq!(delivery.exchange.as_str(), EXCHANGE);
        assert!(delivery.properties.user_id().is_some());
    }

    let confirm = client
        .publish_unconfirmed("unbound", Message::new("mandatory"))
        .await?;
    let Confirmation::Ack(Some(returned)) = confirm.await? else {
        panic!("the unroutable message was not returned");
    };
    assert_eq!(returned.delivery.exchange.as_str(), "unbound");
    Ok(())
}

#[tokio::test]
async fn direct_reply_to_works_for_a_delayed_request() -> Result<()> {
    const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
    let env = GatewayEnvironment::new().await?;
    env.declare_default_topology().await?;
    let server = env.connect_client().await?;
    let mut requests = server.consume(QUEUE).await?;
    let client = env.connect_client().await?;
    let channel = client.connection.create_channel().await?;
    let options = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let mut replies = channel
        .basic_consume(REPLY_QUEUE.into(), "".into(), options, Default::default())
        .await?;

    for delay_ms in [0, 200] {
        let properties = Message::new("")
            .with_delay_ms(delay_ms)
            .properties
            .with_reply_to(REPLY_QUEUE.into());
        channel
            .basic_publish(
                EXCHANGE.into(),
                "".into(),
                Default::default(),
                b"request",
                properties,
            )
            .await?;
        let reply_to = requests
            .receive()
            .await?
            .delivery
            .properties
            .reply_to()
            .clone();
        let server_channel = server.connection.create_channel().await?;
        server_channel
            .basic_publish(
                "".into(),
                reply_to.expect("the request has reply_to"),
                Default::default(),
                b"reply",
                BasicProperties::default(),
            )
            .await?;
        let reply = tokio::time::timeout(xtask::wait::WAIT_TIMEOUT, replies.next()).await?;
        assert_eq!(reply.expect("the consumer is active")?.data, b"reply");
    }
    Ok(())
}

#[tokio::test]
async fn transaction_delays_only_committed_messages() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_default_topology().await?;
    let client = env.connect_client().await?;
    let mut target = client.consume(QUEUE).await?;
    let channel = client.connection.create_channel().await?;
    let publish_message = async |body: &str, delay_ms| {
        let properties = Message::new("").with_delay_ms(delay_ms).properties;
        channel
            .basic_publish(
                EXCHANGE.into(),
                "".into(),
                Default::default(),
                body.as_bytes(),
                properties,
            )
            .await
    };

    channel.tx_select().await?;
    publish_message("rolled back", 0).await?;
    publish_message("rolled back", 1).await?;
    channel.tx_rollback().await?;
    publish_message("committed", 500).await?;
    let committed_at = Instant::now();
    channel.tx_commit().await?;

    let message = target.receive().await?;
    assert_eq!(message.get_body(), "committed");
    assert_not_early(&message, committed_at, 500);
    Ok(())
}

#[tokio::test]
async fn large_body_and_a_frame_split_across_writes_arrive_whole() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    for request in Request::list_default_topology() {
        let mut frame = Vec::new();
        request.encode_frame(super::frame_client::CHANNEL, &mut frame);
        for byte in frame {
            frames.send_bytes(&[byte]).await?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert!(matches!(frames.receive_reply().await?, Reply::Accepted(_)));
    }
    let mut target = env.connect_client().await?.consume(QUEUE).await?;

    let body = String::from_iter((0..700_000).map(|index| index.to_string()));
    for delay_ms in [0, 100] {
        frames
            .publish_message(EXCHANGE, "", build_delay_headers(delay_ms), &body)
            .await?;
        assert!(target.receive().await?.get_body() == body);
    }
    Ok(())
}

#[tokio::test]
async fn full_queue_gets_its_messages_later_and_causes_few_duplicates_in_another() -> Result<()> {
    const MESSAGE_COUNT: usize = 20;
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;
    let policy =
        json!({"pattern": "^full$", "definition": {"max-length": 0, "overflow": "reject-publish"}});
    env.management
        .put(&["policies", &env.vhost, "full"], policy)
        .await?;
    frames
        .send_accepted([
            Request::declare_queue("full"),
            Request::bind(EXCHANGE, "full", ""),
        ])
        .await?;
    let client = env.connect_client().await?;

    client
        .publish_all(
            EXCHANGE,
            (0..MESSAGE_COUNT).map(|_| Message::new("").with_delay_ms(1)),
        )
        .await?;
    let mut retry_count = 0;
    wait_until("three retries of each message", async || {
        let metrics = env.gateway.fetch_metrics().await?;
        let sample = metrics
            .lines()
            .find(|line| line.starts_with("dormouse_retried_total{"));
        retry_count = sample
            .and_then(|line| line.rsplit(' ').next()?.parse().ok())
            .unwrap_or(0);
        ensure!(retry_count >= 3 * MESSAGE_COUNT, "{retry_count} retries");
        Ok(())
    })
    .await?;
    env.management
        .delete(&["policies", &env.vhost, "full"])
        .await?;

    client.wait_for_queue_depth("full", MESSAGE_COUNT).await?;
    assert!(client.get_queue_depth(QUEUE).await? as usize <= 2 * MESSAGE_COUNT);
    Ok(())
}
