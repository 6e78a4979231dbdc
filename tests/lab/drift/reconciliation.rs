//! When a reconciliation runs, and that it is idempotent.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::wait::wait_until;

use crate::environment::*;

#[tokio::test]
async fn resync_without_changes_writes_nothing_to_the_broker_or_the_api_server() -> Result<()> {
    // Each reconciliation sends this request.
    const OVERVIEW_REQUEST: &str = "GET /api/overview";
    let mut env = TestEnvironment::new().await?;
    let proxy = env.intercept_management_requests().await?;
    let target = json!({"target": {"exchange": "events", "routingKey": "key", "create": true}});
    env.apply_delay_queue_and_wait(merge_json(build_tiers_spec(&["1s", "200d"]), target))
        .await?;
    env.wait_for_status_field("/pending", json!(0)).await?;
    env.wait_for_status_field("/dlqDepth", json!(0)).await?;
    let wait_for_reconciliations = async |count: usize| {
        let expected_count = proxy.count_sent_occurrences(OVERVIEW_REQUEST) + count;
        proxy
            .wait_for_sent_occurrences(OVERVIEW_REQUEST, expected_count)
            .await
    };
    wait_for_reconciliations(2).await?;
    let api_server_write_count = env.count_operator_writes("")?;
    let broker_write_count = proxy.count_writes();
    assert!(
        api_server_write_count > 0,
        "the audit log must record the initial writes"
    );
    assert!(
        broker_write_count > 0,
        "the proxy must record the initial writes"
    );

    wait_for_reconciliations(2).await?;
    env.kill_operator();
    env.start_operator().await?;
    wait_for_reconciliations(3).await?;

    assert_eq!(env.count_operator_writes("")?, api_server_write_count);
    assert_eq!(proxy.count_writes(), broker_write_count);
    Ok(())
}

#[tokio::test]
async fn reconcile_annotation_triggers_a_reconciliation() -> Result<()> {
    const COUNTER_PREFIX: &str = r#"dormouse_passes_total{result="complete"} "#;
    let mut env = TestEnvironment::new().await?;
    env.start_operator_with_flags(&["--resync=1h"]).await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    // The second reconciliation verifies the first one's writes, and is the last for an hour.
    wait_until("a second reconciliation", async || {
        let (_, metrics) = env.fetch_operator_endpoint("/metrics").await?;
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix(COUNTER_PREFIX)?.parse().ok());
        ensure!(count >= Some(2), "the reconciliation count is {count:?}");
        Ok(())
    })
    .await?;
    env.delete_broker_object("policies", "dormouse.shield")
        .await?;

    env.run_kubectl(&[
        "annotate",
        DELAY_QUEUE_RESOURCE,
        "dormouse.dev/reconcile=now",
    ])
    .await?;

    env.wait_for_status_field("/lastHandledReconcile", json!("now"))
        .await?;
    assert!(env.has_broker_object("dormouse.shield").await?);
    Ok(())
}
