//! `dormouse plan`.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    lab::{Lab, get_repository_root, pki::generate_random_string},
};

use super::command::{run_command, run_offline_plan, run_without_kubeconfig};
use crate::environment::*;

/// Returns the broker object in a log line that records a write by the operator.
fn parse_written_object(log_line: &str) -> Option<&str> {
    let (_, object) = ["}: create ", "}: set ", "}: remove "]
        .iter()
        .find_map(|marker| log_line.split_once(marker))?;
    Some(object)
}

#[tokio::test]
async fn plan_predicts_the_writes_of_the_operator_and_writes_nothing() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let proxy = env.intercept_management_requests().await?;
    let run_plan = async |name: &str, spec: Value, flags: &[&str]| {
        let manifest = env.build_delay_queue(name, spec).to_string();
        run_command(
            env.build_cli_command(&["plan", "-f", "-"]).args(flags),
            manifest.as_bytes(),
        )
        .await
    };
    let with_routing_key = |spec: Value, routing_key: &str| {
        let target = json!({"queue": TARGET_QUEUE, "create": true, "routingKey": routing_key});
        merge_json(spec, json!({"target": target}))
    };

    // A creation, and then an edit while a message is pending.
    for spec in [
        with_routing_key(build_fixed_spec("1h"), "a"),
        with_routing_key(build_tiers_spec(&["2h"]), "b"),
    ] {
        let write_count = proxy.count_writes();
        let log_offset = env.read_logs().len();
        let plans = run_plan(RESOURCE_NAME, spec.clone(), &["-o", "json"])
            .await?
            .assert_exit_code(0)
            .parse_json()?;
        assert_eq!(proxy.count_writes(), write_count);

        env.apply_delay_queue_and_wait(spec).await?;
        let log = env.read_logs().split_off(log_offset);
        let written_objects: Vec<_> = log.lines().filter_map(parse_written_object).collect();
        let changes = plans[0]["changes"]
            .as_array()
            .context("the plan has no changes")?;
        let planned_objects: Vec<_> = changes
            .iter()
            .filter(|change| change["action"] != "drain")
            .filter_map(|change| change["object"].as_str())
            .collect();
        assert_eq!(planned_objects, written_objects);
        env.client.publish(ENTRY_EXCHANGE, Message::new("")).await?;
    }

    let output = run_plan(
        RESOURCE_NAME,
        with_routing_key(build_fixed_spec("3h"), "c"),
        &[],
    )
    .await?;
    output.assert_exit_code(0).assert_output_contains(&[
        "create  queue dormouse.in.ttl-3h",
        "change  policy dormouse.in.rekey",
        "remove  binding",
        "drain   queue dormouse.in.ttl-2h",
    ]);
    let output = run_plan(RESOURCE_NAME, json!({}), &["-o", "mermaid"]).await?;
    output.assert_exit_code(0).assert_output_contains(&[
        "flowchart LR\n  n0[\"exchange in\"]",
        "[\"ladder scheduler\"]",
        "-->|\"when due\"|",
    ]);
    let output = run_plan(RESOURCE_NAME, json!({"exchange": "other"}), &[]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["exchange cannot change"]);
    let output = run_plan("conflicting", build_fixed_spec("1s"), &[]).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["Conflict: exchange in belongs to DelayQueue"]);
    Ok(())
}

/// Returns one copy of `base` for each element of the array `values`, with that element at the
/// slash-separated `path`.
fn build_variants(base: &Value, path: &str, values: Value) -> Vec<Value> {
    let build_variant = |value: &Value| {
        let mut manifest = base.clone();
        let field = path
            .split('/')
            .fold(&mut manifest, |object, key| &mut object[key]);
        *field = value.clone();
        manifest
    };
    values
        .as_array()
        .into_iter()
        .flatten()
        .map(build_variant)
        .collect()
}

/// Returns valid and invalid manifests of both kinds.
fn build_validation_cases(env: &TestEnvironment) -> Vec<Value> {
    let fixed = env.build_delay_queue(RESOURCE_NAME, build_fixed_spec("1s"));
    let ladder = env.build_delay_queue(RESOURCE_NAME, json!({}));
    let policy = env.build_dead_letter_policy(RESOURCE_NAME, json!({}));

    let delays = json!([
        30,
        "30",
        "0s",
        "1.5h",
        "30m1h",
        "999d",
        "1000d",
        "1h30m",
        null,
        true,
        [],
        "5 s",
    ]);
    let exchanges = json!([
        "",
        ".",
        "amq.x",
        "dormouse.x",
        "a\nb",
        "é".repeat(120),
        "é".repeat(121),
        7,
        null,
        "a b/c",
    ]);
    let targets = json!([
        {},
        {"exchange": "in"},
        {"exchange": "a", "queue": "b"},
        {"queue": "amq.x", "create": true},
        {"queue": "q", "create": "yes"},
        {"queue": "q", "routingkey": "k"},
        {"queue": "q", "routingKey": ""},
        {"queue": "q", "routingKey": "k".repeat(256)},
        "q",
    ]);
    let broker_references = json!([
        {},
        {"clusterRef": {"name": "a"}},
        {"secretRef": {"name": "A"}},
        {"secretRef": {}},
        {"secretRef": {"name": "a"}, "vhost": ""},
        null,
    ]);
    let labels = json!([{"a/b": "c"}, {"a": 1}, {"a b": "c"}, {"a": "b c"}, {"a": ""}, {}]);
    let annotations = json!([{"A.example/b": "any text"}, {"a": true}, {"a/b/c": ""}]);
    let schedulers = json!([
        {},
        {"replicas": 0},
        {"replicas": 20},
        {"replicas": 21},
        {"replicas": "2"},
        {"replicas": 1.5},
        {"image": "x"},
        {"maxDelay": "1y"},
        {"nodeSelector": {"a": 1}},
        {"resources": {"limits": {"cpu": 1, "memory": "1Gi"}}},
        {"tolerations": [{"key": "a"}]},
        {"tolerations": {}},
    ]);
    let queue_lists = json!([
        [],
        ["a", "a"],
        ["a", null],
        ["amq.a"],
        "a",
        ["q".repeat(251)],
        ["q".repeat(252)],
    ]);
    let retries = json!([
        {}, {"delays": []}, {"delays": [5]}, {"delays": vec!["1s"; 30]}, {"delays": vec!["1s"; 31]},
    ]);

    let mut cases = vec![fixed.clone(), policy.clone()];
    for (base, path, values) in [
        (&fixed, "spec/delay", delays),
        (
            &fixed,
            "spec/strategy",
            json!(["fixed", "Ladder", "Tiers", "Redis", "Plugin", null, 1]),
        ),
        (&fixed, "spec/exchange", exchanges),
        (&fixed, "spec/target", targets),
        (&fixed, "spec/rabbitmq", broker_references),
        (
            &fixed,
            "spec/driftPolicy",
            json!(["Report", "report", null]),
        ),
        (&fixed, "spec/tiers", json!([["1s"], []])),
        (&fixed, "spec/unknown", json!([1])),
        (&fixed, "spec", json!([null, []])),
        (&fixed, "extra", json!([1])),
        (
            &fixed,
            "metadata/name",
            json!(["Test", "a_b", "a.b", "", "a".repeat(254), 5]),
        ),
        (&fixed, "metadata/labels", labels),
        (&fixed, "metadata/label", json!([{"a": "b"}])),
        (&fixed, "metadata/annotations", annotations),
        (
            &fixed,
            "apiVersion",
            json!(["dormouse.dev/v1", "dormouse.io/v1alpha1"]),
        ),
        (&fixed, "kind", json!(["Delayqueue"])),
        (&ladder, "spec/scheduler", schedulers),
        (&policy, "spec/queues", queue_lists),
        (&policy, "spec/retry", retries),
        (&policy, "spec/deliveryLimit", json!([0, 1, 1_000_001])),
    ] {
        cases.extend(build_variants(base, path, values));
    }
    cases
}

/// Builds a request that makes the API server validate `manifest` strictly, without storing it.
fn build_dry_run_request(
    namespace: &str,
    manifest: &Value,
) -> Result<axum::http::Request<Vec<u8>>> {
    let plural = if manifest["kind"] == "DeadLetterPolicy" {
        "deadletterpolicies"
    } else {
        "delayqueues"
    };
    let path = format!("/apis/dormouse.dev/v1alpha1/namespaces/{namespace}/{plural}");
    let request = axum::http::Request::post(format!("{path}?dryRun=All&fieldValidation=Strict"))
        .header("content-type", "application/json")
        .body(manifest.to_string().into_bytes())?;
    Ok(request)
}

#[tokio::test]
async fn offline_validation_agrees_with_the_api_server() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let cases = build_validation_cases(&env);
    let client = env.lab.cluster.build_client().await?;

    let mut accepted_count = 0;
    let mut mismatches = Vec::new();
    for manifest in &cases {
        let server_result = client
            .request::<Value>(build_dry_run_request(&env.namespace, manifest)?)
            .await;
        let server_result = server_result.map(drop).map_err(|error| error.to_string());
        let output = run_offline_plan(&manifest.to_string()).await?;
        accepted_count += usize::from(server_result.is_ok());
        let expected_exit_code = if server_result.is_ok() { 0 } else { 3 };
        if output.exit_code != Some(expected_exit_code) {
            mismatches.push(format!("{manifest}\n{server_result:?}\n{output:?}"));
        }
    }

    assert!(mismatches.is_empty(), "{}", mismatches.join("\n\n"));
    // The cases must include enough accepted and enough rejected manifests.
    assert!(
        (20..cases.len() - 20).contains(&accepted_count),
        "{accepted_count} of {} were accepted",
        cases.len()
    );
    Ok(())
}

fn read_example(file_name: &str) -> Result<String> {
    Ok(fs::read_to_string(
        get_repository_root().join("examples").join(file_name),
    )?)
}

#[tokio::test]
async fn offline_plan_reads_nested_directories_mixed_documents_and_windows_encodings() -> Result<()>
{
    let directory = Lab::from_env()?.directory.join(generate_random_string(8));
    let secret = "apiVersion: v1\nkind: Secret\nstringData: {password: hunter2}\n";
    let resources = read_example("unpaid-orders.yaml")?;
    let mixed_documents =
        format!("\u{feff}---\n# nothing\n---\n{secret}---\n{resources}---\n- a list\n...\n");
    let ladder = read_example("ladder.yaml")?;
    let utf16_bytes = Vec::from_iter(
        format!("\u{feff}{ladder}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    fs::create_dir_all(directory.join("deep/er"))?;
    fs::write(
        directory.join("mixed.yaml"),
        mixed_documents.replace('\n', "\r\n"),
    )?;
    fs::write(directory.join("deep/er/POWERSHELL.YML"), utf16_bytes)?;
    fs::write(directory.join("README.md"), "{{ not yaml")?;
    let run_plan_on_path = async |relative_path: &str| {
        let path = directory.join(relative_path);
        run_without_kubeconfig(&["plan", "--offline", "-f", &path.to_string_lossy()], b"").await
    };

    run_plan_on_path("")
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&[
            "DelayQueue default/jobs",
            "DelayQueue default/unpaid-orders",
            "DeadLetterPolicy default/unpaid-orders",
            "exchanges, which -v lists",
        ]);

    // A syntax error must not quote the file, which can contain a Secret.
    fs::write(directory.join("broken.yaml"), secret.replace('}', ""))?;
    let output = run_plan_on_path("").await?.assert_exit_code(1);
    let output = output.assert_output_contains(&["broken.yaml is not YAML", "line "]);
    assert!(!output.stderr.contains("hunter2"));

    let output = run_plan_on_path("absent").await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["cannot read", "absent"]);

    let output = run_offline_plan(secret).await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["no DelayQueue, DeadLetterPolicy or DelayGateway"]);

    let conflicting = format!(
        "{ladder}---\n{}",
        ladder.replace("name: jobs", "name: other")
    );
    let output = run_offline_plan(&conflicting).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["Conflict"]);

    let without_unit = read_example("fixed.yaml")?.replace("delay: 2s", "delay: 2000");
    let output = run_offline_plan(&without_unit).await?;
    output
        .assert_exit_code(3)
        .assert_output_contains(&["spec.delay: a duration needs a unit"]);
    Ok(())
}
