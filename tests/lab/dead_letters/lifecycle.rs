//! Changes to a DeadLetterPolicy, to its source queues, and to the user's broker policies.

use anyhow::Result;
use lapin::options::BasicRejectOptions;
use serde_json::{Value, json};

use super::helpers::*;
use crate::environment::*;

#[tokio::test]
async fn overlay_tracks_user_policies_and_deletion_leaves_only_them() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    put_user_policy(&env, "^work$", 1, json!({"message-ttl": 60_000})).await?;
    // A quorum queue ignores this policy, because only classic queues support queue-mode.
    put_user_policy(
        &env,
        "^work$",
        9,
        json!({"queue-mode": "lazy", "message-ttl": 1}),
    )
    .await?;
    env.apply_dead_letter_policy_and_wait(build_retry_spec(&["20s"]))
        .await?;
    wait_for_effective_policy(&env, "dead-letter-strategy", json!("at-least-once")).await?;
    wait_for_effective_policy(&env, "message-ttl", json!(60_000)).await?;

    put_user_policy(&env, "^work$", 1, json!({"message-ttl": 70_000})).await?;
    wait_for_effective_policy(&env, "message-ttl", json!(70_000)).await?;

    put_user_policy(
        &env,
        "^wo",
        5,
        json!({"max-length": 100, "overflow": "reject-publish"}),
    )
    .await?;
    wait_for_effective_policy(&env, "message-ttl", Value::Null).await?;
    wait_for_effective_policy(&env, "max-length", json!(100)).await?;

    // Deletion waits for a pending retry.
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    env.client
        .publish("", build_work_message("waiting"))
        .await?;
    consumer.reject_all_attempts(&[]).await?;
    wait_for_queue_status(&env, WORK_QUEUE, "pending", json!(1)).await?;
    env.delete_resource(DEAD_LETTER_POLICY_RESOURCE).await?;
    assert_eq!(consumer.receive().await?.get_body(), "waiting");
    assert_eq!(
        env.list_broker_objects().await?,
        [WORK_QUEUE, "user-1", "user-5", "user-9"]
    );
    wait_for_effective_policy(&env, "dead-letter-exchange", Value::Null).await
}

#[tokio::test]
async fn missing_queue_blocks_no_other_and_redeclared_queue_retries_again() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    let spec = merge_json(
        build_retry_spec(&["3s"]),
        json!({"strategy": "Tiers", "queues": ["later", WORK_QUEUE]}),
    );
    env.apply_dead_letter_policy(spec).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Reconciling", "True", "QueueNotFound")
        .await?;
    assert_contains(&message, "later");
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Active")).await?;
    env.declare_queue("later", json!({})).await?;
    env.wait_until_dead_letter_policy_ready().await?;

    // A retry whose source queue is deleted goes to the DLQ.
    env.client.publish("", build_work_message("orphan")).await?;
    env.start_manual_ack_consumer(WORK_QUEUE)
        .await?
        .reject_all_attempts(&[])
        .await?;
    env.wait_for_queue_depth("dormouse.work.retry-1-3s", 1)
        .await?;
    env.delete_broker_object("queues", WORK_QUEUE).await?;
    let mut dlq = env.client.consume(WORK_DLQ).await?;
    assert_eq!(dlq.receive().await?.get_body(), "orphan");
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Waiting")).await?;

    env.declare_queue(WORK_QUEUE, json!({"x-queue-type": "classic"}))
        .await?;
    wait_for_queue_status(&env, WORK_QUEUE, "state", json!("Degraded")).await?;
    env.client.publish("", build_work_message("again")).await?;
    env.start_manual_ack_consumer(WORK_QUEUE)
        .await?
        .reject_all_attempts(&[3000])
        .await?;
    assert_eq!(dlq.receive().await?.get_body(), "again");
    Ok(())
}

#[tokio::test]
async fn shorter_retry_list_keeps_the_attempt_count_and_unlisted_queue_is_cleaned_up() -> Result<()>
{
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("other", json!({})).await?;
    let retry = build_retry_spec(&["10ms", "10ms", "10ms"]);
    env.apply_dead_letter_policy_and_wait(merge_json(
        retry,
        json!({"queues": [WORK_QUEUE, "other"]}),
    ))
    .await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    env.client.publish("", build_work_message("third")).await?;
    consumer.reject_all_attempts(&[10]).await?;
    let third_attempt = consumer.receive().await?;

    env.apply_dead_letter_policy_and_wait(build_retry_spec(&["1h"]))
        .await?;
    third_attempt
        .delivery
        .reject(BasicRejectOptions::default())
        .await?;
    assert_eq!(env.receive_first(WORK_DLQ).await?.get_body(), "third");

    wait_for_queue_status(&env, "other", "state", json!("Draining")).await?;
    let check_entry_removed = |status: &Value| status["queues"].get(1).is_none().then_some(());
    env.wait_for_status(
        DEAD_LETTER_POLICY_RESOURCE,
        "removal of the second queue's entry",
        check_entry_removed,
    )
    .await?;
    let mut objects = env.list_broker_objects().await?;
    objects.retain(|name| name.contains("other"));
    assert_eq!(objects, ["other"]);
    Ok(())
}

#[tokio::test]
async fn second_policy_manages_only_the_queues_that_the_first_does_not_own() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    env.declare_queue("free", json!({})).await?;
    let tiers_spec = merge_json(build_retry_spec(&["1h"]), json!({"strategy": "Tiers"}));
    env.apply_manifest(&env.build_dead_letter_policy("first", tiers_spec.clone()))
        .await?;
    env.wait_until_resource_ready("dlp/first").await?;

    let spec = merge_json(tiers_spec, json!({"queues": [WORK_QUEUE, "free"]}));
    env.apply_dead_letter_policy(spec).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "Conflict")
        .await?;
    assert_contains(&message, "/first");
    wait_for_queue_status(&env, "free", "state", json!("Active")).await?;

    // When the first policy is deleted, the second adopts the queue and its pending retry.
    env.client
        .publish("", build_work_message("waiting"))
        .await?;
    env.start_manual_ack_consumer(WORK_QUEUE)
        .await?
        .reject_all_attempts(&[])
        .await?;
    env.delete_resource("dlp/first").await?;
    env.wait_until_dead_letter_policy_ready().await?;
    wait_for_queue_status(&env, WORK_QUEUE, "pending", json!(1)).await
}
