//! The steps of a Ladder, which a worker declares when a message first needs them.

use xtask::{lab::process::allocate_port, proxy::TcpProxy};

use super::*;

/// The exclusive queue that a scheduler holds while it declares a step.
const STEP_LOCK: &str = "dormouse.step-lock";
/// A substring of the line that a scheduler logs when it postpones the declaration of a step.
const POSTPONEMENT_TEXT: &str = "because the broker is overloaded";
/// The number of queues that a Ladder without steps has.
const BASE_QUEUE_COUNT: usize = 4;

/// Returns the number of the default DelayQueue's queues.
async fn count_queues(env: &TestEnvironment) -> Result<usize> {
    let queues = env.management.get(&["queues", &env.vhost]).await?;
    let names = queues
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|queue| queue["name"].as_str());
    Ok(names
        .filter(|name| name.starts_with("dormouse.in.") || *name == DLQ)
        .count())
}

/// Waits until the default DelayQueue has at least one step.
async fn wait_for_step(env: &TestEnvironment) -> Result<()> {
    wait_until("a step", async || {
        ensure!(
            count_queues(env).await? > BASE_QUEUE_COUNT,
            "no step exists"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn step_is_declared_on_first_use_and_its_absence_is_not_drift() -> Result<()> {
    const STEP: &str = "dormouse.in.ladder-step-4s700ms";
    let env = Store::Ladder
        .create_environment(json!({"driftPolicy": "Report"}))
        .await?;
    assert_eq!(count_queues(&env).await?, BASE_QUEUE_COUNT);

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let started_at = Instant::now();
    for body in ["first", "after the step was deleted"] {
        loop {
            // This delay leaves over a second for the declaration.
            let message = Message::new(body).with_delay_ms(6500);
            let published_at = env.client.publish(ENTRY_EXCHANGE, message).await?;
            let received = target.receive().await?;
            assert_eq!(received.get_body(), body);
            assert_not_early(&received, published_at, 6500);
            if env.has_broker_object(STEP).await? {
                break;
            }
            // Other tests can overload the broker. Only that may prevent the declaration.
            assert_contains(&env.read_logs(), POSTPONEMENT_TEXT);
            assert!(started_at.elapsed() < xtask::wait::WAIT_TIMEOUT);
        }

        env.delete_broker_object("queues", STEP).await?;
        let annotation = format!("dormouse.dev/reconcile={body}");
        env.run_kubectl(&["annotate", "--overwrite", DELAY_QUEUE_RESOURCE, &annotation])
            .await?;
        env.wait_for_status_field("/lastHandledReconcile", json!(body))
            .await?;
        env.wait_until_ready().await?;
        let output = env.run_cli(&["status", DELAY_QUEUE_RESOURCE]).await?;
        assert!(!output.stdout.contains("missing"), "{}", output.stdout);
        assert!(!env.has_broker_object(STEP).await?);
    }
    Ok(())
}

#[tokio::test]
async fn message_is_delivered_and_the_cause_reported_if_no_step_can_be_declared() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    env.put_broker_object("vhost-limits", "max-queues", json!({"value": 1}))
        .await?;

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.publish_one_hour_message("waiting").await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 4000..9000);
    traffic.publish_batch(&env.client, 50, 4000..9000).await?;
    assert_eq!(traffic.verify_at_least_once(&mut target).await?, 0);
    let message = env
        .wait_for_condition("Degraded", "True", "SchedulerImpaired")
        .await?;
    assert_contains(&message, "queue limit");
    assert_eq!(count_queues(&env).await?, BASE_QUEUE_COUNT);

    env.delete_broker_object("vhost-limits", "max-queues")
        .await?;
    wait_for_step(&env).await?;
    env.wait_for_status_field("/pending", json!(1)).await
}

#[tokio::test]
async fn no_step_is_declared_while_another_connection_holds_the_lock() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    let channel = env.client.connection.create_channel().await?;
    let options = lapin::options::QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    channel
        .queue_declare(STEP_LOCK.into(), options, Default::default())
        .await?;

    // This delay is too long for a scheduler's memory, unless it is waiting for a step.
    let message = Message::new("waited for the lock").with_delay_ms(5000);
    let published_at = env.client.publish(ENTRY_EXCHANGE, message).await?;
    assert_not_early(&env.receive_first(TARGET_QUEUE).await?, published_at, 5000);
    assert_eq!(count_queues(&env).await?, BASE_QUEUE_COUNT);

    channel
        .queue_delete(STEP_LOCK.into(), Default::default())
        .await?;
    // A busy broker postpones a declaration, and only a pending message causes another attempt.
    env.publish_one_hour_message("needs a step").await?;
    wait_for_step(&env).await
}

#[tokio::test]
async fn step_is_postponed_while_the_broker_declares_queues_slowly() -> Result<()> {
    // Only the declaration of the probe queue has this argument.
    const PROBE_ARGUMENT: &str = "x-expires";
    let env = TestEnvironment::new().await?;
    let proxy = TcpProxy::start(allocate_port()?, env.lab.broker.amqp_port).await?;
    env.set_rabbitmq_secret(json!({"amqpUri": format!("amqp://127.0.0.1:{}", proxy.port)}))
        .await?;
    let env = Store::Ladder.deploy_schedulers(env, json!({})).await?;

    proxy.set_stall_pattern(Some(PROBE_ARGUMENT));
    env.publish_one_hour_message("waiting").await?;
    proxy.wait_for_sent_occurrences(PROBE_ARGUMENT, 1).await?;
    tokio::time::sleep(Duration::from_millis(2500)).await;
    proxy.set_stall_pattern(None);
    env.wait_for_log_line(&["59m59s700ms", POSTPONEMENT_TEXT])
        .await?;

    wait_for_step(&env).await?;
    env.wait_for_status_field("/pending", json!(1)).await
}
