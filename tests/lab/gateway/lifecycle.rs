//! The deletion and the repair of a delayed exchange.

use super::{requests::RequestOption, *};
use crate::environment::{DELAY_QUEUE_RESOURCE, TestEnvironment};

const DLQ: &str = "orders.undeliverable";

#[tokio::test]
async fn deleted_exchange_dead_letters_its_pending_message_and_is_then_removed() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.declare_default_topology().await?;
    let client = env.connect_client().await?;
    // The delay outlasts the deletion, also on a busy broker.
    client
        .publish(EXCHANGE, Message::new("pending").with_delay_ms(10_000))
        .await?;

    frames
        .send_accepted([Request::delete_exchange(EXCHANGE)])
        .await?;
    assert!(!env.has_object(EXCHANGE).await? && !env.has_object("orders.due").await?);
    client.wait_for_queue_depth(DLQ, 1).await?;
    wait_until("the removal", async || {
        let names = env.list_object_names().await?;
        ensure!(names == [QUEUE, DLQ], "{names:?} remain");
        Ok(())
    })
    .await?;

    env.declare_default_topology().await?;
    let output = tokio::process::Command::new(crate::environment::DORMOUSE_BINARY)
        .args([
            "dlq",
            "redrive",
            DLQ,
            "--vhost",
            &env.vhost,
            "--url",
            &env.broker.get_management_uri(),
        ])
        .arg(format!(
            "--amqp-url=amqp://127.0.0.1:{}",
            env.broker.amqp_port
        ))
        .env("RABBITMQ_USER", &env.broker.username)
        .env("RABBITMQ_PASSWORD", &env.broker.password)
        .output()
        .await?;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        client.consume(QUEUE).await?.receive().await?.get_body(),
        "pending"
    );
    Ok(())
}

#[tokio::test]
async fn auto_deleted_exchange_is_missing_at_once_and_can_be_declared_again() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    let client = env.connect_client().await?;
    let declaration =
        Request::declare_delayed(EXCHANGE, "fanout").with_option(RequestOption::AutoDelete);
    let binding = Request::bind(EXCHANGE, QUEUE, "");
    frames
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;
    let mut target = client.consume(QUEUE).await?;

    for body in ["first", "second"] {
        frames
            .send_accepted([declaration.clone(), binding.clone()])
            .await?;
        let published_at = client
            .publish(EXCHANGE, Message::new(body).with_delay_ms(200))
            .await?;
        let message = target.receive().await?;
        assert_eq!(message.get_body(), body);
        assert_not_early(&message, published_at, 200);

        frames
            .send_accepted([binding.clone().with_option(RequestOption::Unbind)])
            .await?;
        for request in [
            declaration.clone().with_option(RequestOption::Passive),
            binding.clone(),
        ] {
            frames
                .send_and_receive_reply(request)
                .await?
                .assert_refused(404, "no exchange 'orders' ");
        }
    }
    wait_until("the deletion of the entry exchange", async || {
        ensure!(!env.has_object(EXCHANGE).await?, "it exists");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deleted_inbox_and_a_binding_that_bypasses_the_delay_are_repaired() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_default_topology().await?;
    env.management
        .delete(&["queues", &env.vhost, "dormouse.orders.ladder-inbox"])
        .await?;
    let mut direct_frames = FrameClient::connect(&env.broker, &env.vhost).await?;
    direct_frames
        .send_accepted([Request::bind(EXCHANGE, QUEUE, "")])
        .await?;

    env.wait_for_log_text("remove binding from orders to queue billing")
        .await?;
    wait_until("the binding to the inbox", async || {
        let bindings = env
            .management
            .get(&["exchanges", &env.vhost, EXCHANGE, "bindings", "source"])
            .await?;
        ensure!(
            bindings[0]["destination"] == "dormouse.orders.ladder-inbox",
            "{bindings}"
        );
        Ok(())
    })
    .await?;
    let client = env.connect_client().await?;
    let mut target = client.consume(QUEUE).await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(500))
        .await?;
    assert_not_early(&target.receive().await?, published_at, 500);
    Ok(())
}

#[tokio::test]
async fn gateway_and_operator_share_a_vhost_and_leave_each_others_exchanges_alone() -> Result<()> {
    use crate::environment::{DORMOUSE_BINARY, ENTRY_EXCHANGE, TARGET_QUEUE};
    let env = TestEnvironment::new().await?;
    let log_path = env.directory.join("gateway.log");
    let gateway = xtask::lab::gateway::GatewayProcess::start(
        DORMOUSE_BINARY.as_ref(),
        &env.lab.broker,
        &env.vhost,
        &[],
        &log_path,
    )
    .await?;
    let mut frames = FrameClient::connect(&gateway.broker, &env.vhost).await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    frames
        .send_accepted(Request::list_default_topology())
        .await?;

    let reply = frames
        .send_and_receive_reply(Request::declare_delayed(ENTRY_EXCHANGE, "direct"))
        .await?;
    reply.assert_refused(406, "inequivalent arg 'type'");
    let client = xtask::amqp::AmqpClient::connect(&gateway.broker.get_amqp_url(&env.vhost)).await?;
    client
        .publish(ENTRY_EXCHANGE, Message::new("").with_delay_ms(1))
        .await?;
    let message = client.consume(TARGET_QUEUE).await?.receive().await?;
    assert_eq!(message.delivery.exchange.as_str(), "dormouse.in.out");

    env.run_kubectl(&["delete", DELAY_QUEUE_RESOURCE, "--wait=false"])
        .await?;
    env.run_kubectl(&[
        "patch",
        DELAY_QUEUE_RESOURCE,
        "--type=merge",
        r#"--patch={"spec": {"deletionPolicy": "Delete"}}"#,
    ])
    .await?;
    env.run_kubectl(&[
        "wait",
        "--for=delete",
        DELAY_QUEUE_RESOURCE,
        "--timeout=120s",
    ])
    .await?;
    env.apply_delay_queue(json!({"exchange": EXCHANGE})).await?;
    env.wait_for_condition("Stalled", "True", "ForeignObject")
        .await?;

    assert!(env.has_broker_object("dormouse.clock").await?);
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(200))
        .await?;
    assert_not_early(
        &client.consume(QUEUE).await?.receive().await?,
        published_at,
        200,
    );
    Ok(())
}

#[tokio::test]
async fn client_sees_a_broker_alarm_and_a_broker_restart_loses_no_pending_message() -> Result<()> {
    use nix::sys::signal::Signal;
    let mut lab = xtask::lab::Lab::from_env()?;
    let mut broker =
        crate::environment::start_dedicated_broker(&mut lab, Default::default()).await?;
    let env = GatewayEnvironment::from_lab(&lab, &[]).await?;
    let mut frames = env.declare_default_topology().await?;

    broker
        .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0"])
        .await?;
    let headers = super::frame_client::build_delay_headers(5000);
    let published_at = Instant::now();
    frames
        .publish_message(EXCHANGE, "", headers, "pending")
        .await?;
    let [blocked_id, unblocked_id] = [(10, 60), (10, 61)];
    assert_eq!(frames.receive_reply().await?, Reply::Accepted(blocked_id));
    broker
        .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"])
        .await?;
    assert_eq!(frames.receive_reply().await?, Reply::Accepted(unblocked_id));
    wait_until("the worker to accept the message", async || {
        let metrics = env.gateway.fetch_metrics().await?;
        let is_accepted =
            |line: &str| line.starts_with("dormouse_accepted_total") && !line.ends_with(" 0");
        ensure!(metrics.lines().any(is_accepted), "it has accepted none");
        Ok(())
    })
    .await?;

    broker.stop(Signal::SIGTERM).await?;
    let reply = frames.receive_reply().await?;
    assert!(
        matches!(reply, Reply::ConnectionClosed { code: 320, .. }),
        "{reply:?}"
    );
    broker.start_process().await?;
    let message = env
        .connect_client()
        .await?
        .consume(QUEUE)
        .await?
        .receive()
        .await?;
    assert_eq!(message.get_body(), "pending");
    assert_not_early(&message, published_at, 5000);
    Ok(())
}
