//! Drift that the operator corrects, unless `driftPolicy` is `Report`.

use anyhow::Result;
use serde_json::json;
use xtask::amqp::Message;

use super::{change_while_operator_is_stopped, redeclare_object};
use crate::environment::*;

#[tokio::test]
async fn deleted_queue_is_redeclared() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    env.delete_broker_object("queues", "dormouse.in.ttl-1s")
        .await?;

    assert_contains(
        &env.wait_for_event("DriftCorrected").await?,
        "dormouse.in.ttl-1s",
    );
    env.wait_until_ready().await?;
    let sent_at = env
        .client
        .publish(ENTRY_EXCHANGE, Message::new("repaired"))
        .await?;
    assert_not_early(&env.receive_first(TARGET_QUEUE).await?, sent_at, 1000);
    Ok(())
}

/// For each change that [`inject_every_drift_type`] makes, the drift entry's `object`, and a
/// substring of its `found`.
const EXPECTED_DRIFT: [(&str, &str); 6] = [
    ("exchange dormouse.in.dead", "missing"),
    ("binding from dormouse.in.out to queue target", "missing"),
    ("binding from in to queue spy", "present"),
    ("exchange dormouse.in.out-spare", "altered"),
    ("policy dormouse.in.rekey", "message-ttl"),
    ("policy dormouse.shield", "outranked by policy shadow"),
];

async fn inject_every_drift_type(env: &TestEnvironment) -> Result<()> {
    env.delete_broker_object("exchanges", "dormouse.in.dead")
        .await?;
    env.unbind_queue("dormouse.in.out", TARGET_QUEUE, "~")
        .await?;
    env.bind_queue(ENTRY_EXCHANGE, "spy", "").await?;
    redeclare_object(env, "exchanges", "dormouse.in.out-spare", |body| {
        body["type"] = "direct".into()
    })
    .await?;

    let mut rekey_policy = env
        .get_broker_object("policies", "dormouse.in.rekey")
        .await?;
    rekey_policy["definition"]["message-ttl"] = 1.into();
    rekey_policy["priority"] = 3_000_000.into();
    env.put_broker_object("policies", "dormouse.in.rekey", rekey_policy)
        .await?;

    let shadow_policy = json!({
        "pattern": ".*",
        "apply-to": "queues",
        "priority": 2_000_000,
        "definition": {"max-length": 1},
    });
    env.put_broker_object("policies", "shadow", shadow_policy)
        .await
}

#[tokio::test]
async fn every_drift_type_is_reported_and_then_corrected_with_an_event_and_a_metric() -> Result<()>
{
    let mut env = TestEnvironment::new().await?;
    let target = json!({"target": {"queue": TARGET_QUEUE, "create": true, "routingKey": "new"}});
    let spec = merge_json(build_fixed_spec("1s"), target);
    env.declare_queue("spy", json!({})).await?;
    let proxy = env.intercept_management_requests().await?;

    // `driftPolicy: Report` lists the drift and writes nothing.
    env.apply_delay_queue_and_wait(merge_json(spec.clone(), json!({"driftPolicy": "Report"})))
        .await?;
    let write_count = proxy.count_writes();
    change_while_operator_is_stopped(&mut env, inject_every_drift_type).await?;
    for (object, found) in EXPECTED_DRIFT {
        let drift = env.wait_for_drift(RESOURCE_NAME, object).await?;
        assert_contains(&drift["found"].to_string(), found);
        assert!(drift["expected"].is_string(), "{drift}");
    }
    assert_eq!(proxy.count_writes(), write_count);

    // The default drift policy corrects it.
    env.delete_broker_object("policies", "shadow").await?;
    env.apply_delay_queue_and_wait(spec).await?;
    change_while_operator_is_stopped(&mut env, inject_every_drift_type).await?;
    let event = env.wait_for_event("DriftCorrected").await?;
    for (object, _) in EXPECTED_DRIFT {
        assert_contains(&event, &format!("{object} was"));
    }
    let (_, metrics) = env.fetch_operator_endpoint("/metrics").await?;
    let counter = metrics
        .lines()
        .find(|line| line.starts_with("dormouse_drift_corrected_total{"));
    assert!(
        counter.is_some_and(|line| line.contains(r#"name="test""#) && !line.ends_with(" 0")),
        "{metrics}"
    );

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let send_times = env
        .client
        .publish_all(ENTRY_EXCHANGE, ["a", "b", "c"].map(Message::new))
        .await?;
    for received in target.receive_many(3).await? {
        assert_not_early(&received, send_times[0], 1000);
        assert_eq!(received.get_routing_key(), "new");
    }
    assert_eq!(env.client.get_queue_depth("spy").await?, 0);
    Ok(())
}

#[tokio::test]
async fn edited_or_deleted_deployment_is_reported_and_then_corrected() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"driftPolicy": "Report", "scheduler": {"replicas": 1}}))
        .await?;
    let pool_name = env.get_pool_name(RESOURCE_NAME).await?;
    let deployment = &format!("deployment/{pool_name}");

    env.run_kubectl(&["set", "resources", deployment, "--requests=memory=1Gi"])
        .await?;
    let drift = env.wait_for_drift(RESOURCE_NAME, "Deployment").await?;
    assert_eq!(drift["found"], r#"edited to memory "1Gi""#);

    env.run_kubectl(&["delete", deployment]).await?;
    env.wait_for_status_field("/drift/0/found", json!("missing"))
        .await?;
    assert_eq!(
        env.run_kubectl(&["get", "deployments", "--output=name"])
            .await?,
        ""
    );

    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    env.run_kubectl(&["delete", deployment]).await?;
    let event = env.wait_for_event("DriftCorrected").await?;
    assert_contains(&event, &format!("Deployment {pool_name} was missing"));
    env.run_kubectl(&["rollout", "status", deployment, "--timeout=120s"])
        .await
        .map(drop)
}

#[tokio::test]
async fn report_mode_corrects_nothing_while_the_target_or_the_scheduler_is_missing() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.kill_kubelet();
    let assert_deletion_is_only_reported = async |exchange: &str| {
        env.delete_broker_object("exchanges", exchange).await?;
        let drift = env
            .wait_for_drift(RESOURCE_NAME, &format!("exchange {exchange}"))
            .await?;
        assert_eq!(drift["found"], "missing");
        assert!(!env.has_broker_object(exchange).await?);
        anyhow::Ok(())
    };

    env.apply_delay_queue(json!({"driftPolicy": "Report", "target": {"queue": TARGET_QUEUE}}))
        .await?;
    env.wait_for_condition("Ready", "False", "TargetNotFound")
        .await?;
    assert_deletion_is_only_reported("dormouse.in.dead").await?;

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.wait_for_condition("Ready", "False", "SchedulerNotReady")
        .await?;
    assert_deletion_is_only_reported("dormouse.in.out").await
}

/// The broker leaves this marker if the operator is killed while it deletes an exchange.
#[tokio::test]
async fn exchange_with_a_stale_deletion_marker_is_declared() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let marker_path = [
        "parameters",
        "exchange-delete-in-progress",
        &env.vhost,
        "dormouse.in.out",
    ];
    env.management
        .put(&marker_path, json!({"value": true}))
        .await?;

    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    assert_contains(
        &env.read_logs(),
        "cannot create binding from dormouse.in.out ",
    );
    Ok(())
}
