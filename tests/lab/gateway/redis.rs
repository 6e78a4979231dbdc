//! A gateway with the Redis strategy, and the commands for a gateway without Kubernetes.

use xtask::lab::{Lab, gateway::GatewayProcess};

use super::*;
use crate::environment::{DORMOUSE_BINARY, add_vhost};

/// Starts a gateway with the lab's Redis, and stores the message `order-7` there for an hour.
async fn start_with_pending_message(lab: &Lab) -> Result<GatewayEnvironment> {
    let env =
        GatewayEnvironment::from_lab(lab, &["--strategy=redis", "--redis-url", &lab.redis_url])
            .await?;
    env.declare_default_topology().await?;
    let args = [
        "send",
        EXCHANGE,
        "hello",
        "--delay=1h",
        "--id=order-7",
        "--redis-url",
        &lab.redis_url,
    ];
    env.run_cli(&args).await?.assert_exit_code(0);
    wait_until("the message to be in Redis", async || {
        let output = env
            .run_cli(&[
                "pending",
                "get",
                EXCHANGE,
                "order-7",
                "--redis-url",
                &lab.redis_url,
            ])
            .await?;
        ensure!(output.stdout.contains("hello"), "{}", output.stderr);
        Ok(())
    })
    .await?;
    Ok(env)
}

#[tokio::test]
async fn messages_are_replaced_and_cancelled_by_id_through_either_replica() -> Result<()> {
    let lab = Lab::from_env()?;
    let env = start_with_pending_message(&lab).await?;
    env.run_cli(&["pending", "list", EXCHANGE])
        .await?
        .assert_exit_code(1)
        .assert_output_contains(&["--redis-url"]);
    env.run_cli(&["status", "--redis-url", &lab.redis_url])
        .await?
        .assert_output_contains(&["VHOST", "Exchange", "orders"]);

    let second = env.start_gateway(&env.broker).await?;
    let client = xtask::amqp::AmqpClient::connect(&second.broker.get_amqp_url(&env.vhost)).await?;
    let mut target = client.consume(QUEUE).await?;
    let messages = [
        Message::new("cancelled")
            .with_delay_id("order-8")
            .with_delay_ms(2000),
        Message::new("")
            .with_delay_id("order-8")
            .with_delay_cancel(),
        Message::new("replacement")
            .with_delay_id("order-7")
            .with_delay_ms(2500),
    ];
    let publish_times = client.publish_all(EXCHANGE, messages).await?;
    let message = target.receive().await?;
    assert_eq!(message.get_body(), "replacement");
    assert_not_early(&message, publish_times[2], 2500);

    // The second replica has claimed the same keys, so it can do the work alone.
    env.gateway
        .process
        .send_signal(nix::sys::signal::Signal::SIGKILL)?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(EXCHANGE, 1..2000);
    traffic.publish_batch(&client, 100, 1..2000).await?;
    traffic.verify_at_least_once(&mut target).await.map(drop)
}

#[tokio::test]
async fn copy_of_the_definitions_in_another_vhost_does_not_read_the_messages() -> Result<()> {
    let lab = Lab::from_env()?;
    let env = start_with_pending_message(&lab).await?;
    let copy_vhost = format!("{}-copy", env.vhost);
    add_vhost(&lab.broker, &copy_vhost, &env.broker.username).await?;
    let definitions = env.management.get(&["definitions", &env.vhost]).await?;
    env.management
        .post(&["definitions", &copy_vhost], definitions)
        .await?;
    let flags = ["--strategy=Redis", "--redis-url", &lab.redis_url];
    let log_path = lab.directory.join(format!("{copy_vhost}.log"));
    let copy = GatewayProcess::start(
        DORMOUSE_BINARY.as_ref(),
        &env.broker,
        &copy_vhost,
        &flags,
        &log_path,
    )
    .await?;

    let copy_client =
        xtask::amqp::AmqpClient::connect(&copy.broker.get_amqp_url(&copy_vhost)).await?;
    let message = Message::new("copy")
        .with_delay_id("order-7")
        .with_delay_ms(100);
    copy_client.publish(EXCHANGE, message).await?;
    assert_eq!(
        copy_client
            .consume(QUEUE)
            .await?
            .receive()
            .await?
            .get_body(),
        "copy"
    );
    env.run_cli(&[
        "pending",
        "release",
        EXCHANGE,
        "order-7",
        "--redis-url",
        &lab.redis_url,
    ])
    .await?
    .assert_exit_code(0);
    assert_eq!(
        env.connect_client()
            .await?
            .consume(QUEUE)
            .await?
            .receive()
            .await?
            .get_body(),
        "hello"
    );
    Ok(())
}

#[tokio::test]
async fn gateway_on_a_restored_broker_takes_over_the_messages() -> Result<()> {
    let mut lab = Lab::from_env()?;
    let env = start_with_pending_message(&lab).await?;
    let definitions = env.management.get(&["definitions", &env.vhost]).await?;
    env.gateway
        .process
        .send_signal(nix::sys::signal::Signal::SIGKILL)?;
    env.run_cli(&[
        "pending",
        "release",
        EXCHANGE,
        "order-7",
        "--redis-url",
        &lab.redis_url,
    ])
    .await?
    .assert_exit_code(0);

    let _node = crate::environment::start_dedicated_broker(&mut lab, Default::default()).await?;
    add_vhost(&lab.broker, &env.vhost, &lab.broker.username).await?;
    lab.broker
        .build_management_client()
        .post(&["definitions", &env.vhost], definitions)
        .await?;
    let restored = env.start_gateway(&lab.broker).await?;
    let client =
        xtask::amqp::AmqpClient::connect(&restored.broker.get_amqp_url(&env.vhost)).await?;
    assert_eq!(
        client.consume(QUEUE).await?.receive().await?.get_body(),
        "hello"
    );
    Ok(())
}
