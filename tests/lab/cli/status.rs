//! `dormouse status`.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::amqp::Message;

use crate::environment::*;

#[tokio::test]
async fn status_shows_each_route_with_depths_drift_and_warnings() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(WORK_QUEUE, json!({})).await?;
    env.declare_exchange("events", "direct").await?;
    env.bind_queue("amq.topic", WORK_QUEUE, "orders.#").await?;
    let base_spec = json!({"target": {"exchange": "amq.topic"}, "driftPolicy": "Report"});
    env.apply_delay_queue_and_wait(merge_json(
        build_tiers_spec(&["1h", "2h"]),
        base_spec.clone(),
    ))
    .await?;
    env.apply_dead_letter_policy_and_wait(
        json!({"strategy": "Tiers", "retry": {"delays": ["10s", "1m"]}, "captureUnroutable": ["events"]}),
    )
    .await?;
    let messages =
        [3_600_000, 3_600_000, 5].map(|delay_ms| Message::new("").with_delay_ms(delay_ms));
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    env.wait_for_status_field("/pending", json!(2)).await?;
    env.wait_for_status_field("/dlqDepth", json!(1)).await?;

    // A name without a kind selects the DelayQueue and the DeadLetterPolicy.
    let output = env.run_cli(&["status", RESOURCE_NAME]).await?;
    let output = output.assert_exit_code(0).assert_output_contains(&[
        "Ready, 2 pending, 1 in the DLQ",
        "x-delay 3600000: queue dormouse.in.ttl-1h  (2 messages)",
        "after 1h: exchange amq.topic",
        "key orders.#: queue work",
        "otherwise: queue in.undeliverable  (1 message)",
        "rejected: queue dormouse.work.retry-1-10s",
        "rejected again, after retry 2: queue work.dlq",
        "queue events.unroutable",
    ]);
    assert!(!output.stdout.contains("spare"));

    env.apply_delay_queue_and_wait(merge_json(build_redis_spec("redis"), base_spec))
        .await?;
    env.publish_one_hour_message("").await?;
    env.delete_broker_object("exchanges", "dormouse.in.dead")
        .await?;
    env.wait_for_drift(RESOURCE_NAME, "dormouse.in.dead")
        .await?;
    env.wait_for_status_field("/pending", json!(3)).await?;
    let output = env.run_cli(&["status", DELAY_QUEUE_RESOURCE]).await?;
    output.assert_exit_code(3).assert_output_contains(&[
        "Drifted",
        "until due: Redis  (1 message)",
        "also: queue dormouse.in.ttl-1h",
        "exchange dormouse.in.dead is missing",
    ]);

    let reports = env
        .run_cli(&["status", "-o", "json"])
        .await?
        .assert_exit_code(3)
        .parse_json()?;
    assert_eq!(reports[0]["health"], "Drifted");
    assert_eq!(reports[0]["pending"], 3);
    assert_eq!(reports[1]["health"], "Ready");
    env.run_cli(&["status"])
        .await?
        .assert_output_contains(&["HEALTH", "DeadLetterPolicy"]);
    Ok(())
}

#[tokio::test]
async fn unreadable_resource_is_shown_and_does_not_fail_commands_for_others() -> Result<()> {
    let (env, _control_plane) = TestEnvironment::with_unreadable_resource().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    let reports = env
        .run_cli(&["status", "-o", "json"])
        .await?
        .assert_exit_code(3)
        .parse_json()?;
    let summarize_report = |report: &Value| json!([report["name"], report["health"]]);
    let summaries = Vec::from_iter(
        reports
            .as_array()
            .into_iter()
            .flatten()
            .map(summarize_report),
    );
    assert_eq!(
        summaries,
        [
            json!([RESOURCE_NAME, "Ready"]),
            json!(["future", "Unreadable"])
        ]
    );
    let output = env.run_cli(&["status", "future"]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["Unreadable", "variant Future"]);
    let output = env.run_cli(&["pending", "list", "future"]).await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["/future: ", "variant Future"]);

    let manifest_path = env.directory.join("manifest.json");
    fs::write(
        &manifest_path,
        env.build_delay_queue(RESOURCE_NAME, build_fixed_spec("2s"))
            .to_string(),
    )?;
    let manifest_path = manifest_path.to_string_lossy();
    for args in [
        &["dlq", "peek", DLQ][..],
        &["plan", "-f", &manifest_path],
        &["doctor", "--suggest"],
    ] {
        let output = env.run_cli(args).await?;
        output
            .assert_exit_code(0)
            .assert_output_contains(&["warning: DelayQueue", "/future: "]);
    }
    Ok(())
}
