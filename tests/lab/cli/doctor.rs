//! `dormouse doctor`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::wait::wait_until;

use super::command::{
    CommandOutput, TERMINAL_CONTROL_SEQUENCES, run_offline_plan, run_without_kubeconfig,
};
use crate::environment::*;

/// Returns `<check> <object name>` for each finding in the JSON `output`.
fn summarize_findings(output: &CommandOutput) -> Result<BTreeSet<String>> {
    let summarize_finding = |finding: &Value| {
        // Every message starts with the object's kind and name, except that of a cycle.
        let message = finding["message"]
            .as_str()?
            .replace("dead letters go round", "queue");
        let object_name = message.split(' ').nth(1)?;
        Some(format!("{} {object_name}", finding["check"].as_str()?))
    };
    let reports = output.parse_json()?;
    Ok(reports[0]["findings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(summarize_finding)
        .collect())
}

/// Builds the arguments of a queue with at-least-once dead-lettering.
fn build_dlx_arguments(exchange: &str, routing_key: &str) -> Value {
    json!({
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-routing-key": routing_key,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    })
}

/// Declares queues and policies with one misconfiguration for each check, and some valid ones.
async fn declare_misconfigured_topology(env: &TestEnvironment) -> Result<()> {
    let build_ttl_arguments = |next_queue: &str, ttl_ms: u32| {
        merge_json(
            build_dlx_arguments("", next_queue),
            json!({"x-message-ttl": ttl_ms}),
        )
    };
    let classic_arguments = json!({
        "x-queue-type": "classic",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "sink",
    });
    let at_most_once_arguments = merge_json(
        build_dlx_arguments("", "sink"),
        json!({"x-dead-letter-strategy": null}),
    );
    for (name, arguments) in [
        ("sink", json!({"x-queue-type": "classic"})),
        ("sound", build_dlx_arguments("amq.topic", "dead.sound")),
        ("no-exchange", build_dlx_arguments("absent", "k")),
        ("wrong-key", build_dlx_arguments("amq.topic", "typo")),
        ("Work", build_dlx_arguments("", "wait")),
        ("wait", build_ttl_arguments("Work", 5000)),
        ("ping", build_ttl_arguments("pong", 1)),
        ("pong", build_ttl_arguments("ping", 1)),
        (
            "orders.delay",
            build_dlx_arguments("amq.topic", "dead.order"),
        ),
        ("classic", classic_arguments),
        ("once", at_most_once_arguments),
        ("bare", json!({"x-delivery-limit": 5})),
        // This name contains "ttl", but does not indicate a delay queue.
        ("settlements", build_dlx_arguments("", "sink")),
        ("overruled", build_dlx_arguments("", "sink")),
        ("auto-ack", json!({"x-queue-type": "classic"})),
    ] {
        env.declare_queue(name, arguments).await?;
    }
    env.bind_queue("amq.topic", "sink", "dead.#").await?;
    env.put_broker_object(
        "queues",
        "auto-delete",
        json!({"durable": true, "auto_delete": true}),
    )
    .await?;

    for (name, priority, definition) in [
        ("low", 0, json!({"max-length": 5})),
        ("high", 1, json!({"expires": 9_000_000})),
    ] {
        let policy = json!({"pattern": "^sink$", "priority": priority, "definition": definition});
        env.put_broker_object("policies", name, policy).await?;
    }
    let policy = json!({"pattern": "^overruled$", "definition": {"overflow": "drop-head"}});
    env.put_broker_object("policies", "drop", policy).await
}

#[tokio::test]
async fn doctor_finds_each_misconfiguration_live_and_in_an_export_and_suggests_valid_resources()
-> Result<()> {
    let env = TestEnvironment::new().await?;
    declare_misconfigured_topology(&env).await?;
    let _consumer = env.client.consume("auto-ack").await?;
    // Dormouse's own objects must cause no finding.
    env.declare_queue("covered", json!({})).await?;
    env.apply_delay_queue_and_wait(
        json!({"target": {"queue": "covered"}, "scheduler": {"replicas": 1}}),
    )
    .await?;
    env.apply_dead_letter_policy_and_wait(
        json!({"queues": ["covered"], "retry": {"delays": ["1s"]}}),
    )
    .await?;
    let mut expected_findings = BTreeSet::from(
        [
            "MissingDeadLetterExchange no-exchange",
            "DeadLettersUnroutable wrong-key",
            "DeadLetterCycle Work",
            "DeadLetterCycle ping",
            "PerMessageTtl orders.delay",
            "AtMostOnce classic",
            "AtMostOnce once",
            "AtMostOnce overruled",
            "NoDeadLetterExchange bare",
            "NotDurable auto-delete",
            "ShadowedPolicy low",
            "AutoAck auto-ack",
        ]
        .map(String::from),
    );

    // The consumer appears in the broker's statistics with a delay.
    wait_until("the expected findings", async || {
        let findings = summarize_findings(
            &env.run_cli(&["doctor", "-o", "json"])
                .await?
                .assert_exit_code(3),
        )?;
        let difference = &findings ^ &expected_findings;
        ensure!(
            difference.is_empty(),
            "missing or unexpected findings: {difference:?}"
        );
        Ok(())
    })
    .await?;

    let userinfo = format!("//{}:{}@", env.username, env.password);
    let url = env.lab.broker.get_management_uri().replace("//", &userinfo);
    let output =
        run_without_kubeconfig(&["doctor", "--url", &url, "--vhost", &env.vhost], b"").await?;
    let output = output
        .assert_exit_code(3)
        .assert_output_contains(&["Remedy: ", "12 found"]);
    assert!(!output.stdout.contains(&env.password));

    // An export of definitions has no consumers.
    expected_findings.remove("AutoAck auto-ack");
    let broker_export = env.management.get(&["definitions"]).await?;
    let vhost_export = env.management.get(&["definitions", &env.vhost]).await?;
    for export in [broker_export, vhost_export] {
        let args = ["doctor", "-f", "-", "--vhost", &env.vhost, "-o", "json"];
        let output = run_without_kubeconfig(&args, export.to_string().as_bytes()).await?;
        assert_eq!(
            summarize_findings(&output.assert_exit_code(3))?,
            expected_findings
        );
    }

    let output = env
        .run_cli(&["doctor", "--suggest"])
        .await?
        .assert_exit_code(0);
    let manifests = output
        .assert_output_contains(&["exchange: orders.delay.delay", "- 5s", "- bare"])
        .stdout;
    run_offline_plan(&manifests).await?.assert_exit_code(0);
    env.lab
        .cluster
        .run_kubectl_with_input(&["apply", "--dry-run=server", "--filename=-"], &manifests)
        .await
        .map(drop)
}

#[tokio::test]
async fn doctor_reads_legacy_and_minimal_definitions_and_explains_invalid_ones() -> Result<()> {
    let run_doctor = async |definitions: &str, flags: &[&str]| {
        run_without_kubeconfig(
            &[&["doctor", "--definitions", "-"], flags].concat(),
            definitions.as_bytes(),
        )
        .await
    };
    let legacy_definitions = json!({
        "rabbit_version": "3.8.9",
        "queues": [{"name": TERMINAL_CONTROL_SEQUENCES, "durable": false, "arguments": []}],
        "exchanges": [{
            "name": "Later Jobs",
            "type": "x-delayed-message",
            "arguments": {"x-delayed-type": "topic"},
        }],
    });
    // With a byte order mark and CRLF line endings.
    let legacy_text = format!("\u{feff}{legacy_definitions:#}").replace('\n', "\r\n");

    let output = run_doctor(&legacy_text, &[]).await?.assert_exit_code(3);
    output
        .assert_output_contains(&[
            "blocks an upgrade to RabbitMQ 4.3",
            "dormouse migrate",
            "NotDurable",
        ])
        .assert_no_control_characters();
    let output = run_doctor(&legacy_text, &["--suggest"])
        .await?
        .assert_exit_code(0);
    let manifests = output
        .assert_output_contains(&["kind: DelayGateway"])
        .stdout;
    run_offline_plan(&manifests).await?.assert_exit_code(0);

    let output = run_doctor(r#"{"queues": [{"name": "fine"}]}"#, &[]).await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["nothing found"]);

    for (definitions, expected_error) in [
        ("<html>", "not JSON"),
        ("[]", "export_definitions"),
        (r#"{"queues": [{}]}"#, "entry 1 of its queues"),
    ] {
        let output = run_doctor(definitions, &[]).await?;
        output
            .assert_exit_code(1)
            .assert_output_contains(&[expected_error]);
    }
    Ok(())
}
