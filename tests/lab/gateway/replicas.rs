//! Several gateways for one vhost, and gateways that stop.

use futures::future::try_join_all;
use nix::sys::signal::Signal;
use xtask::{
    amqp::AmqpClient,
    lab::{process::allocate_port, rabbitmq::BrokerInfo},
    proxy::TcpProxy,
};

use super::{frame_client::build_delay_headers, *};

#[tokio::test]
async fn concurrent_declarations_through_two_gateways_all_succeed() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let second = env.start_gateway(&env.broker).await?;
    let declare_topology = async |broker: &BrokerInfo| {
        let mut frames = FrameClient::connect(broker, &env.vhost).await?;
        frames.send_accepted(Request::list_default_topology()).await
    };
    try_join_all(
        [&env.gateway.broker, &second.broker]
            .repeat(4)
            .into_iter()
            .map(declare_topology),
    )
    .await?;

    let client = env.connect_client().await?;
    let mut target = client.consume(QUEUE).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 0..5000);
    traffic.publish_batch(&client, 300, 0..5000).await?;
    traffic.verify_exactly_once(&client, &mut target, 100).await
}

#[tokio::test]
async fn each_gateway_sees_at_once_what_another_has_declared_or_deleted() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let second = env.start_gateway(&env.broker).await?;
    let mut first_frames = env.connect_frame_client().await?;
    let mut second_frames = FrameClient::connect(&second.broker, &env.vhost).await?;
    let binding = Request::bind(EXCHANGE, QUEUE, "");
    let deletion = Request::delete_exchange(EXCHANGE);
    first_frames
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;
    let client = AmqpClient::connect(&second.broker.get_amqp_url(&env.vhost)).await?;
    let mut target = client.consume(QUEUE).await?;

    for _ in 0..3 {
        first_frames
            .send_accepted([Request::declare_exchange(EXCHANGE, "fanout")])
            .await?;
        second_frames.send_accepted([binding.clone()]).await?;
        first_frames
            .send_accepted([
                deletion.clone(),
                Request::declare_delayed(EXCHANGE, "fanout"),
            ])
            .await?;
        second_frames.send_accepted([binding.clone()]).await?;

        let published_at = client
            .publish(EXCHANGE, Message::new("").with_delay_ms(300))
            .await?;
        let message = target.receive().await?;
        assert_not_early(&message, published_at, 300);
        assert_eq!(message.delivery.exchange.as_str(), EXCHANGE);
        second_frames.send_accepted([binding.clone()]).await?;
        first_frames.send_accepted([deletion.clone()]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn restarted_gateway_delivers_the_pending_messages_without_a_declaration() -> Result<()> {
    let mut env = GatewayEnvironment::new().await?;
    env.declare_default_topology().await?;
    let client = env.connect_direct_client().await?;
    let mut target = client.consume(QUEUE).await?;

    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 1..6000);
    let restart_gateway = async {
        env.gateway.process.send_signal(Signal::SIGKILL)?;
        env.gateway = env.start_gateway(&env.broker).await?;
        Ok(())
    };
    traffic.publish_during(&client, restart_gateway).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

#[tokio::test]
async fn gateway_killed_at_any_step_of_a_creation_leaves_no_exchange_that_loses_messages()
-> Result<()> {
    let mut env = GatewayEnvironment::new().await?;
    env.gateway.process.send_signal(Signal::SIGKILL)?;
    let proxy = TcpProxy::start(allocate_port()?, env.broker.http_port).await?;
    let proxied_broker = BrokerInfo {
        http_port: proxy.port,
        ..env.broker.clone()
    };
    let client = env.connect_direct_client().await?;

    // Each gateway gets one more write than the last, until one completes the creation.
    let mut accepted_count = 0;
    for write_limit in 0.. {
        proxy.set_write_limit(Some(write_limit));
        let blocked_write_number = proxy.count_writes() + write_limit + 1;
        let gateway = env.start_gateway(&proxied_broker).await?;
        let mut frames = FrameClient::connect(&gateway.broker, &env.vhost).await?;
        let wait_for_blocked_write = wait_until("a blocked write", async || {
            ensure!(
                proxy.count_writes() >= blocked_write_number,
                "no write is blocked"
            );
            Ok(())
        });
        tokio::select! {
            result = frames.send_accepted(Request::list_default_topology()) => {
                result?;
                break;
            }
            result = wait_for_blocked_write => result?,
        }
        drop(gateway);
        if env.has_object(EXCHANGE).await? {
            // This fails if the broker returns the message.
            client
                .publish(EXCHANGE, Message::new("").with_delay_ms(1))
                .await?;
            accepted_count += 1;
        }
    }
    assert!(
        accepted_count > 0,
        "no gateway was killed after it had declared the entry exchange"
    );

    env.gateway = env.start_gateway(&env.broker).await?;
    client
        .consume(QUEUE)
        .await?
        .receive_many(accepted_count)
        .await
        .map(drop)
}

#[tokio::test]
async fn sigterm_closes_clients_cleanly_and_loses_no_unconfirmed_publish() -> Result<()> {
    const MESSAGE_COUNT: usize = 500;
    let mut env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;

    env.gateway.process.send_signal(Signal::SIGTERM)?;
    let reply = frames.receive_reply().await?;
    assert!(
        matches!(reply, Reply::ConnectionClosed { code: 320, .. }),
        "{reply:?}"
    );
    // A publisher can have sent these before it reads the `connection.close`.
    for _ in 0..MESSAGE_COUNT {
        frames
            .publish_message(EXCHANGE, "", build_delay_headers(0), "")
            .await?;
    }
    frames.send_method(0, &Method::ConnectionCloseOk).await?;

    env.connect_direct_client()
        .await?
        .wait_for_queue_depth(QUEUE, MESSAGE_COUNT)
        .await?;
    drop(frames);
    assert!(env.gateway.process.wait_for_exit().await?.success());
    Ok(())
}

#[tokio::test]
async fn sigterm_loses_no_auto_acknowledged_delivery_of_a_slow_consumer() -> Result<()> {
    // Together they exceed the sockets' buffers.
    const MESSAGE_COUNT: u32 = 100;
    const BODY_BYTES: usize = 256 << 10;
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    frames
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;
    let client = env.connect_direct_client().await?;
    let build_message = |_| Message::new(vec![0; BODY_BYTES]).with_routing_key(QUEUE);
    client
        .publish_all("", (0..MESSAGE_COUNT).map(build_message))
        .await?;
    frames.consume_with_auto_ack(QUEUE).await?;
    let delivery = Reply::Accepted((60, 60));
    assert_eq!(frames.receive_reply().await?, delivery);
    client.wait_for_queue_depth(QUEUE, 0).await?;

    env.gateway.process.send_signal(Signal::SIGTERM)?;
    tokio::time::sleep(Duration::from_millis(500)).await;
    for _ in 1..MESSAGE_COUNT {
        assert_eq!(frames.receive_reply().await?, delivery);
    }
    let reply = frames.receive_reply().await?;
    assert!(
        matches!(reply, Reply::ConnectionClosed { code: 320, .. }),
        "{reply:?}"
    );
    Ok(())
}
