//! An application's binding from the entry exchange, which receives messages without their delay.

use anyhow::Result;
use serde_json::json;

use crate::environment::*;

const APPLICATION_QUEUE: &str = "tasks";

#[tokio::test]
async fn degraded_condition_lasts_an_hour_after_the_binding_is_removed_and_survives_a_restart()
-> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let target = json!({"target": {"exchange": "events", "create": true}});
    env.apply_delay_queue_and_wait(merge_json(build_fixed_spec("1m"), target))
        .await?;
    env.declare_queue(APPLICATION_QUEUE, json!({})).await?;
    env.bind_queue(ENTRY_EXCHANGE, APPLICATION_QUEUE, "")
        .await?;
    env.wait_for_event("DriftCorrected").await?;
    let message = env
        .wait_for_condition("Degraded", "True", "DelayBypassed")
        .await?;
    assert_contains(&message, "queue tasks");
    assert_contains(&message, "exchange events");

    env.kill_operator();
    env.run_kubectl(&[
        "annotate",
        DELAY_QUEUE_RESOURCE,
        "dormouse.dev/reconcile=restarted",
    ])
    .await?;
    env.start_operator().await?;
    env.wait_for_status_field("/lastHandledReconcile", json!("restarted"))
        .await?;
    assert_eq!(
        env.wait_for_condition("Degraded", "True", "DelayBypassed")
            .await?,
        message
    );
    env.wait_until_ready().await?;

    // Backdate the incident instead of waiting for an hour.
    let patch = json!([
        {"op": "replace", "path": "/status/incidents/0/time", "value": "2020-01-01T00:00:00Z"},
    ]);
    env.run_kubectl(&[
        "patch",
        DELAY_QUEUE_RESOURCE,
        "--subresource=status",
        "--type=json",
        &format!("--patch={patch}"),
    ])
    .await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn report_mode_sets_the_degraded_condition_while_the_binding_exists() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1m"),
        json!({"driftPolicy": "Report"}),
    ))
    .await?;
    env.declare_queue(APPLICATION_QUEUE, json!({})).await?;
    env.bind_queue(ENTRY_EXCHANGE, APPLICATION_QUEUE, "")
        .await?;
    let message = env
        .wait_for_condition("Degraded", "True", "DelayBypassed")
        .await?;
    assert_contains(&message, "queue tasks");

    env.unbind_queue(ENTRY_EXCHANGE, APPLICATION_QUEUE, "~")
        .await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}
