//! Drift that the operator can only report.

use anyhow::Result;
use serde_json::{Value, json};

use super::{change_while_operator_is_stopped, redeclare_object};
use crate::environment::*;

#[tokio::test]
async fn unsafe_operator_policy_is_reported() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1m"))
        .await?;

    let policy =
        json!({"pattern": ".*", "apply-to": "queues", "definition": {"message-ttl": 5000}});
    env.put_broker_object("operator-policies", "cap", policy)
        .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "UnsafeOperatorPolicy")
        .await?;
    assert_contains(&message, "cap sets message-ttl");
    env.wait_for_status_field("/drift/0/found", json!("under operator policy cap"))
        .await?;

    env.delete_broker_object("operator-policies", "cap").await?;
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn uncorrectable_drift_is_reported_with_a_remedy() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1h", "2h"]))
        .await?;

    // A binding to the entry exchange is a way to publish, so it is not drift.
    env.management
        .post(
            &[
                "bindings",
                &env.vhost,
                "e",
                "amq.fanout",
                "e",
                ENTRY_EXCHANGE,
            ],
            json!({}),
        )
        .await?;
    env.bind_queue("amq.direct", "dormouse.in.ttl-1h", "side")
        .await?;
    let consumer = env.client.consume("dormouse.in.ttl-1h").await?;
    let drift = env
        .wait_for_drift(RESOURCE_NAME, "binding from amq.direct")
        .await?;
    assert_eq!(drift["remedy"], "remove it");
    env.wait_for_condition("Degraded", "True", "ForeignConsumer")
        .await?;
    env.wait_for_status_field("/drift/0/object", json!("queue dormouse.in.ttl-1h"))
        .await?;
    env.wait_for_status_field("/drift/0/remedy", json!("stop it"))
        .await?;
    env.wait_until_ready().await?;

    consumer.close().await?;
    env.unbind_queue("amq.direct", "dormouse.in.ttl-1h", "side")
        .await?;
    env.wait_for_condition("Drifted", "False", "AsExpected")
        .await?;

    let set_max_length = |body: &mut Value| body["arguments"]["x-max-length"] = 1.into();
    change_while_operator_is_stopped(&mut env, async |env| {
        redeclare_object(env, "queues", "dormouse.in.ttl-2h", set_max_length).await
    })
    .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "AlteredObject")
        .await?;
    assert_contains(&message, "x-max-length");
    let drift = env.wait_for_drift(RESOURCE_NAME, "ttl-2h").await?;
    assert_contains(&drift["remedy"].to_string(), "delete it");
    Ok(())
}

#[tokio::test]
async fn broker_alarm_is_reported() -> Result<()> {
    let config = "vm_memory_high_watermark.absolute = 1MB\ndisk_free_limit.absolute = 1000000GB";
    let (env, _node) = TestEnvironment::with_dedicated_broker(config).await?;

    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    let message = env
        .wait_for_condition("Degraded", "True", "BrokerAlarm")
        .await?;
    assert_contains(&message, " alarm, which blocks");
    env.wait_for_status_field("/drift/1/found", json!("in a disk space alarm"))
        .await?;
    env.wait_for_status_field("/drift/0/found", json!("in a memory alarm"))
        .await
}
