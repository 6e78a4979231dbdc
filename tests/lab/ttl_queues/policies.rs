//! The policies and operator policies that apply to TTL queues.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::wait::wait_until;

use crate::environment::*;

async fn put_operator_policy(env: &TestEnvironment, definition: Value) -> Result<()> {
    let policy = json!({"pattern": ".*", "apply-to": "queues", "definition": definition});
    env.put_broker_object("operator-policies", "provider-limits", policy)
        .await
}

#[tokio::test]
async fn unsafe_operator_policy_blocks_readiness_but_not_corrections_edits_or_deletion()
-> Result<()> {
    let env = TestEnvironment::new().await?;
    let build_spec =
        |delay| merge_json(build_fixed_spec(delay), json!({"deletionPolicy": "Delete"}));
    env.apply_delay_queue_and_wait(build_spec("1h")).await?;
    put_operator_policy(&env, json!({"message-ttl": 60_000})).await?;
    let message = env
        .wait_for_condition("Ready", "False", "UnsafeOperatorPolicy")
        .await?;
    assert_contains(&message, "provider-limits sets message-ttl");
    assert_contains(&message, "strategy: Ladder");

    env.delete_broker_object("exchanges", "dormouse.in.out")
        .await?;
    wait_until("the exchange to be redeclared", async || {
        env.get_broker_object("exchanges", "dormouse.in.out").await
    })
    .await?;
    // The operator policy's TTL is longer than this delay, so it only affects the DLQ.
    env.apply_delay_queue_and_wait(build_spec("1s")).await?;
    let message = env
        .wait_for_condition("Degraded", "True", "OperatorPolicy")
        .await?;
    assert_contains(&message, DLQ);

    put_operator_policy(&env, json!({"expires": 3_600_000})).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "UnsafeOperatorPolicy")
        .await?;
    assert_contains(&message, "provider-limits sets expires");
    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    Ok(())
}

#[tokio::test]
async fn policy_with_a_key_that_quorum_queues_ignore_is_reported_and_not_rewritten() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    let path = ["policies", &env.vhost, "dormouse.shield"];
    let mut policy = env.management.get(&path).await?;
    // Every supported version accepts this key, which only streams support.
    policy["definition"]["max-age"] = json!("1D");
    env.management.put(&path, policy.clone()).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "PolicyNotInForce")
        .await?;
    assert_contains(&message, "dormouse.shield");
    assert_contains(&message, "max-age");
    assert_eq!(env.management.get(&path).await?, policy);

    env.management.delete(&path).await?;
    env.wait_until_ready().await
}

#[tokio::test]
async fn queues_report_the_expected_policies_and_the_resource_stays_ready() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let target = json!({"target": {"queue": TARGET_QUEUE, "create": true, "routingKey": "key"}});
    env.apply_delay_queue_and_wait(merge_json(build_fixed_spec("1s"), target))
        .await?;
    let get_ready_condition = |status: &Value| Some(status["conditions"][0].clone());
    let initial_condition = env
        .wait_for_status(RESOURCE_NAME, "the Ready condition", get_ready_condition)
        .await?;
    // A mismatch is reported after 30 s.
    tokio::time::sleep(Duration::from_secs(45)).await;
    assert_eq!(
        env.get_broker_object("queues", "dormouse.in.ttl-1s")
            .await?["policy"],
        "dormouse.in.rekey"
    );
    assert_eq!(
        env.wait_for_status(RESOURCE_NAME, "the Ready condition", get_ready_condition)
            .await?,
        initial_condition
    );
    Ok(())
}
