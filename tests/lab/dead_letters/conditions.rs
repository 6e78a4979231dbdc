//! The conditions and per-queue states that a DeadLetterPolicy reports.

use anyhow::Result;
use lapin::options::BasicConsumeOptions;
use serde_json::{Value, json};

use super::helpers::*;
use crate::environment::*;

/// The broker policy that makes [`WORK_QUEUE`] dead-letter under strategy Tiers.
const WORK_OVERLAY_POLICY: &str = "dormouse.work.queue-overlay";

#[tokio::test]
async fn silent_dead_lettering_failures_are_reported_until_they_are_fixed() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_dead_letter_policy(json!({})).await?;
    let redeclare_queue = async |body: Value| {
        // The queue does not exist on the first call.
        let _ = env.delete_broker_object("queues", WORK_QUEUE).await;
        env.put_broker_object("queues", WORK_QUEUE, body).await
    };
    let build_queue =
        |queue_type: &str| json!({"durable": true, "arguments": {"x-queue-type": queue_type}});
    let wait_until_active =
        async || wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Active")).await;

    let mut queue_with_dlx = build_queue("quorum");
    queue_with_dlx["arguments"]["x-dead-letter-exchange"] = "mine".into();
    let cases = [
        (
            queue_with_dlx,
            "Stalled",
            "OwnDeadLetterExchange",
            "redeclare the queue without it",
        ),
        (
            build_queue("stream"),
            "Stalled",
            "UnsupportedQueue",
            "use a quorum queue",
        ),
        (
            json!({"durable": false}),
            "Degraded",
            "NotDurable",
            "redeclare it as durable",
        ),
        (
            build_queue("classic"),
            "Degraded",
            "AtMostOnce",
            "redeclare it as a quorum queue",
        ),
    ];
    for (body, condition_type, reason, expected_remedy) in cases {
        // From RabbitMQ 4.3, the broker refuses to declare a transient queue that is not exclusive.
        if reason == "NotDurable" && env.is_broker_at_least(4, 3) {
            continue;
        }
        redeclare_queue(body).await?;
        let message = env
            .wait_for_dead_letter_policy_condition(condition_type, "True", reason)
            .await?;
        assert_contains(&message, expected_remedy);
    }
    redeclare_queue(build_queue("quorum")).await?;
    wait_until_active().await?;

    // The broker accepts PCRE's \Q...\E quoting, and Dormouse's regex engine does not.
    put_user_policy(&env, r"(?|a)\Q.\E", 7, json!({"message-ttl": 1})).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "UnreadablePolicy")
        .await?;
    assert_contains(&message, "user-7");
    env.delete_broker_object("policies", "user-7").await?;
    wait_until_active().await?;

    // One auto-ack consumer is reported, even if another consumer acknowledges manually.
    let channel = env.client.connection.create_channel().await?;
    let auto_ack = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let _auto_ack_consumer = channel
        .basic_consume(WORK_QUEUE.into(), "".into(), auto_ack, Default::default())
        .await?;
    let _manual_ack_consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    env.wait_for_dead_letter_policy_condition("Degraded", "True", "AutoAck")
        .await?;
    channel.close(200, "done".into()).await?;
    wait_until_active().await?;

    let operator_policy =
        json!({"pattern": "^work$", "apply-to": "queues", "definition": {"expires": 3_600_000}});
    env.put_broker_object("operator-policies", "cap", operator_policy)
        .await?;
    env.wait_for_dead_letter_policy_condition("Degraded", "True", "OperatorPolicy")
        .await?;
    env.delete_broker_object("operator-policies", "cap").await?;
    wait_until_active().await?;

    put_user_policy(&env, "^work$", 0, json!({"dead-letter-exchange": "theirs"})).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "OwnDeadLetterExchange")
        .await?;
    assert_contains(&message, "theirs");
    wait_for_effective_policy(&env, "dead-letter-exchange", json!("theirs")).await?;
    env.delete_broker_object("policies", "user-0").await?;
    wait_until_active().await
}

#[tokio::test]
async fn foreign_dlq_is_not_modified_and_drift_appears_in_the_queue_state() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.declare_queue(WORK_DLQ, json!({})).await?;

    env.apply_dead_letter_policy(json!({"strategy": "Tiers", "driftPolicy": "Report"}))
        .await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "ForeignObject")
        .await?;
    assert_contains(&message, WORK_DLQ);
    assert_eq!(env.list_broker_objects().await?, [WORK_QUEUE, WORK_DLQ]);

    env.delete_broker_object("queues", WORK_DLQ).await?;
    env.wait_until_dead_letter_policy_ready().await?;

    env.delete_broker_object("policies", WORK_OVERLAY_POLICY)
        .await?;
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Drifted")).await
}

#[tokio::test]
async fn report_mode_keeps_drift_of_one_queue_while_it_sets_up_another() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    let spec =
        json!({"strategy": "Tiers", "driftPolicy": "Report", "queues": [WORK_QUEUE, "later"]});
    env.apply_dead_letter_policy(spec).await?;
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Active")).await?;
    env.delete_broker_object("policies", WORK_OVERLAY_POLICY)
        .await?;
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Drifted")).await?;

    env.declare_queue("later", json!({})).await?;

    wait_for_queue_status(&env, "later", "state", json!("Active")).await?;
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Drifted")).await?;
    let objects = env.list_broker_objects().await?;
    assert!(
        objects.contains(&"dormouse.later.queue-overlay".into()),
        "{objects:?}"
    );
    assert!(
        !objects.contains(&WORK_OVERLAY_POLICY.into()),
        "{objects:?}"
    );
    Ok(())
}
