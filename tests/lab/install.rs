//! The Helm chart, the plain manifests, monitoring, and the GitOps examples. `cargo xtask e2e`
//! runs them as real pods.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    lab::{
        Lab, get_repository_root,
        kubernetes::{ClusterOptions, KubernetesCluster},
        pki::generate_random_string,
        process::capture_stdout,
        tools,
    },
    wait::wait_until,
};

use crate::environment::*;

fn resolve_repository_path(relative_path: &str) -> String {
    get_repository_root()
        .join(relative_path)
        .display()
        .to_string()
}

/// Renders the chart with `--set values`, and returns the objects of `kind`.
fn render_chart(values: &str, kind: &str) -> Result<Vec<Value>> {
    let yaml = capture_stdout(tools::build_default_helm_command()?.args(["--set", values]))?;
    let mut objects = serde_saphyr::from_multiple::<Value>(&yaml)?;
    objects.retain(|object| object["kind"] == kind);
    Ok(objects)
}

async fn fetch_object(env: &TestEnvironment, resource: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        &env.run_kubectl(&["get", resource, "--output=json"]).await?,
    )?)
}

#[tokio::test]
async fn chart_manifests_and_examples_install_on_kubernetes_1_30_without_a_diff() -> Result<()> {
    let lab = Lab::from_env()?;
    let options = ClusterOptions {
        packages: tools::OLDEST_KUBERNETES,
        ..Default::default()
    };
    let directory = lab.directory.join(generate_random_string(8));
    let (cluster, _control_plane) = KubernetesCluster::start(&directory, &lab.pki, options).await?;
    assert_contains(
        &cluster.run_kubectl(&["version"]).await?,
        "Server Version: v1.30.",
    );
    let run_helm = |args: &[&str]| {
        let mut helm = Command::new(cluster.bin_directory.join("helm"));
        capture_stdout(helm.env("KUBECONFIG", &cluster.admin_kubeconfig).args(args))
    };
    assert!(run_helm(&["version", "--short"])?.starts_with("v3."));

    // Install, upgrade, and uninstall, which must keep the CRDs.
    let chart_path = resolve_repository_path("charts/dormouse");
    for _ in 0..2 {
        run_helm(&["upgrade", "--install", "dormouse", &chart_path])?;
    }
    run_helm(&["uninstall", "dormouse"])?;
    cluster.run_kubectl(&["get", "dq,dlp"]).await?;

    // `kubectl diff` fails if it finds a difference.
    for (source_flag, relative_path) in [
        ("--kustomize", ""),
        ("--filename", "crds"),
        ("--filename", "examples"),
    ] {
        let path = resolve_repository_path(relative_path);
        for flags in [&[][..], &["--server-side", "--force-conflicts"]] {
            for verb in ["apply", "diff"] {
                let args = [&[verb, source_flag, &path], flags].concat();
                cluster
                    .run_kubectl(&args)
                    .await
                    .with_context(|| format!("kubectl {verb} {path}"))?;
            }
        }
    }

    // Validate the Flux example against Flux's CRDs.
    let mut flux = Command::new(tools::FLUX.ensure_bin_directory()?.join("flux"));
    let flux_manifests = capture_stdout(flux.args(["install", "--export"]))?;
    cluster
        .run_kubectl_with_input(&["create", "--filename=-"], &flux_manifests)
        .await?;
    cluster
        .run_kubectl(&["wait", "--for=condition=Established", "crds", "--all"])
        .await?;
    let example_path = resolve_repository_path("examples/gitops/flux.yaml");
    cluster
        .run_kubectl(&["apply", "--validate=strict", "--filename", &example_path])
        .await
        .map(drop)
}

#[tokio::test]
async fn kustomize_overlay_replaces_every_image_and_adds_argo_cd_health_checks() -> Result<()> {
    let lab = Lab::from_env()?;
    let overlay_directory = lab.directory.join(generate_random_string(8));
    let base_directory = overlay_directory.join("base");
    fs::create_dir_all(&base_directory)?;
    // The base is copied, because Kustomize rejects an overlay inside its base.
    capture_stdout(
        Command::new("cp")
            .current_dir(get_repository_root())
            .args([
                "-r",
                "--parents",
                "kustomization.yaml",
                "crds",
                "deploy",
                "examples/gitops",
            ])
            .arg(base_directory),
    )?;
    let kustomization = json!({
        "resources": ["base", "argocd.yaml"],
        "components": ["base/examples/gitops/argocd"],
        "images": [{"name": "dormouse", "newName": "example.com/mine", "newTag": "7"}],
    });
    let config_map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}}";
    fs::write(overlay_directory.join("argocd.yaml"), config_map)?;
    fs::write(
        overlay_directory.join("kustomization.yaml"),
        kustomization.to_string(),
    )?;

    let manifests = lab
        .cluster
        .run_kubectl(&["kustomize", &overlay_directory.to_string_lossy()])
        .await?;

    assert_eq!(manifests.matches("example.com/mine:7").count(), 2);
    assert_eq!(manifests.matches("dormouse:0").count(), 0);
    assert_eq!(
        manifests
            .matches("resource.customizations.health.dormouse.dev_")
            .count(),
        3
    );
    Ok(())
}

#[test]
fn chart_rejects_invalid_values_and_never_grants_list_on_secrets() -> Result<()> {
    let cases = [
        ("image.repo=x", "repo"),
        ("resync=10", "resync"),
        ("watchNamespaces={A}", "watchNamespaces"),
    ];
    for (values, expected_error) in cases {
        let error = render_chart(values, "").expect_err(values);
        assert_contains(&error.to_string(), expected_error);
    }

    let get_secret_verbs = |values| -> Result<Value> {
        let roles = render_chart(values, "ClusterRole")?;
        let rules = roles
            .iter()
            .filter_map(|role| role["rules"].as_array())
            .flatten();
        let secret_rules = rules.filter(|rule| rule["resources"] == json!(["secrets"]));
        Ok(secret_rules.map(|rule| rule["verbs"].clone()).collect())
    };
    assert_eq!(
        get_secret_verbs("rbac.clusterRef=true")?,
        json!([["get"], ["create", "patch", "delete"]])
    );
    assert_eq!(get_secret_verbs("rbac.clusterRef=false")?, json!([["get"]]));
    Ok(())
}

/// Returns the Dormouse metrics that the chart's dashboard and alert rules query.
fn find_queried_metrics() -> Result<BTreeSet<String>> {
    let config_maps = render_chart("monitoring.dashboard.enabled=true", "ConfigMap")?;
    let dashboard_json = config_maps[0]["data"]["dormouse.json"]
        .as_str()
        .context("the ConfigMap has no dashboard")?;
    let dashboard: Value = serde_json::from_str(dashboard_json)?;
    let rules = render_chart("monitoring.prometheusRule.enabled=true", "PrometheusRule")?;
    let text = format!("{dashboard}{}", rules[0]["spec"]["groups"]);
    let identifiers =
        text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    Ok(identifiers
        .filter(|identifier| identifier.starts_with("dormouse_"))
        .map(str::to_owned)
        .collect())
}

#[tokio::test]
async fn dashboard_and_alert_metrics_are_exported_by_monitored_pods() -> Result<()> {
    let queried_metrics = find_queried_metrics()?;
    assert!(queried_metrics.len() > 15, "{queried_metrics:?}");
    assert!(
        queried_metrics.contains("dormouse_leader"),
        "{queried_metrics:?}"
    );

    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    // One message is delivered, and the other is dead-lettered.
    let messages = [1, i64::MAX].map(|delay_ms| Message::new("").with_delay_ms(delay_ms));
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    let gateway = env.build_resource("DelayGateway", "main", json!({"replicas": 1}), json!({}));
    env.apply_manifest(&gateway).await?;
    env.wait_until_resource_ready("dgw/main").await?;
    let pod_urls = env
        .wait_for_ready_pods(2)
        .await?
        .into_iter()
        .map(|pod| format!("{}/metrics", pod.base_url));
    let pod_urls = Vec::from_iter(pod_urls);
    wait_until("every queried metric", async || {
        let (_, mut text) = env.fetch_operator_endpoint("/metrics").await?;
        for url in &pod_urls {
            text += &http_get(url).await?.1;
        }
        let exported_metrics = text
            .lines()
            .filter_map(|line| line.split(['{', ' ']).next())
            .map(str::to_owned)
            .collect();
        let missing_metrics = &queried_metrics - &exported_metrics;
        ensure!(
            missing_metrics.is_empty(),
            "{missing_metrics:?} are not exported"
        );
        Ok(())
    })
    .await?;

    let monitors = render_chart("monitoring.podMonitor.enabled=true", "PodMonitor")?;
    let scheduler_deployment =
        fetch_object(&env, &env.get_pool_object("deployment").await?).await?;
    let gateway_deployment = fetch_object(&env, "deployment/dormouse-gateway-main").await?;
    let operator_deployment = &render_chart("replicas=1", "Deployment")?[0];
    for (monitor, deployment) in monitors.iter().zip([
        operator_deployment,
        &scheduler_deployment,
        &gateway_deployment,
    ]) {
        let pod = &deployment["spec"]["template"];
        let selector = monitor["spec"]["selector"]["matchLabels"].as_object();
        for (name, value) in selector.context("the PodMonitor has no matchLabels")? {
            assert_eq!(pod["metadata"]["labels"][name], *value, "label {name}");
        }
        assert_eq!(
            pod["spec"]["containers"][0]["ports"][0]["name"],
            monitor["spec"]["podMetricsEndpoints"][0]["port"]
        );
    }
    assert_eq!(monitors.len(), 3);
    Ok(())
}

/// Formats `value` as a Lua expression.
fn to_lua(value: &Value) -> String {
    let format_table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => format_table(items.iter().map(to_lua).collect()),
        Value::Object(fields) => format_table(
            fields
                .iter()
                .map(|(key, value)| format!("[{key:?}]={}", to_lua(value)))
                .collect(),
        ),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// Runs the Argo CD health check on `resource`, and returns `<status>: <message>`.
async fn evaluate_argo_cd_health(env: &TestEnvironment, resource: &str) -> Result<String> {
    let object = to_lua(&fetch_object(env, resource).await?);
    let script_path = resolve_repository_path("examples/gitops/argocd/health.lua");
    let program = format!(
        "obj = {object}; local health = dofile({script_path:?}); \
         io.write(health.status, ': ', health.message)"
    );
    capture_stdout(
        Command::new(tools::LUA.ensure_bin_directory()?.join("lua")).args(["-e", &program]),
    )
}

/// Fails unless the health of the DelayQueue and of the DeadLetterPolicy, in that order, starts
/// with `expected_prefixes`.
async fn check_health(env: &TestEnvironment, expected_prefixes: [&str; 2]) -> Result<()> {
    for (resource, expected_prefix) in [DELAY_QUEUE_RESOURCE, DEAD_LETTER_POLICY_RESOURCE]
        .into_iter()
        .zip(expected_prefixes)
    {
        let health = evaluate_argo_cd_health(env, resource).await?;
        ensure!(
            health.starts_with(expected_prefix),
            "the health of {resource} is {health}"
        );
    }
    Ok(())
}

async fn wait_for_health(env: &TestEnvironment, expected_prefixes: [&str; 2]) -> Result<()> {
    wait_until(&format!("health {expected_prefixes:?}"), async || {
        check_health(env, expected_prefixes).await
    })
    .await
}

#[tokio::test]
async fn argo_cd_health_check_reports_each_state_of_both_kinds() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let apply_resources = async |env: &TestEnvironment, drift_policy: &str| {
        let changes = json!({"driftPolicy": drift_policy, "target": {"queue": WORK_QUEUE}});
        env.apply_delay_queue(merge_json(build_fixed_spec("1s"), changes))
            .await?;
        env.apply_dead_letter_policy(json!({"driftPolicy": drift_policy}))
            .await
    };
    let unreconciled = ["Progressing: The operator has not seen"; 2];
    let healthy = [
        "Healthy: the broker matches",
        "Healthy: queue work is a classic queue",
    ];

    env.kill_operator();
    apply_resources(&env, "Correct").await?;
    check_health(&env, unreconciled).await?;
    env.start_operator().await?;
    wait_for_health(
        &env,
        [
            "Progressing: the target",
            "Progressing: queue work does not exist",
        ],
    )
    .await?;
    env.declare_queue(WORK_QUEUE, json!({"x-queue-type": "classic"}))
        .await?;
    wait_for_health(&env, healthy).await?;

    // After an edit, the status of the previous generation must not count as healthy.
    env.kill_operator();
    apply_resources(&env, "Report").await?;
    check_health(&env, unreconciled).await?;
    env.start_operator().await?;
    wait_for_health(&env, healthy).await?;

    env.delete_broker_object("policies", "dormouse.shield")
        .await?;
    wait_for_health(&env, ["Degraded: 1 differences"; 2]).await?;

    env.set_rabbitmq_secret(json!({"password": "wrong"}))
        .await?;
    wait_for_health(&env, ["Degraded: http://"; 2]).await
}
