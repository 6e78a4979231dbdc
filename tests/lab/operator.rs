//! The operator process: leader election, probes, logs, and fairness between resources.

mod incomplete_queues;
mod queue_limit;
mod stalled_watch;
mod vhost_lock;

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    lab::process::{ChildProcess, allocate_port},
    proxy::TcpProxy,
    wait::wait_until,
};

use crate::environment::*;

/// Starts a second operator replica, and returns its process and the URL of its metrics.
async fn start_standby(env: &TestEnvironment) -> Result<(ChildProcess, String)> {
    let address = format!("127.0.0.1:{}", allocate_port()?);
    let args = [
        "--namespace",
        &env.namespace,
        "--lease",
        &env.username,
        "--identity=second",
        "--listen",
        &address,
    ];
    let log_path = env.directory.join("standby.log");
    let mut process = env
        .lab
        .spawn_operator(Path::new(DORMOUSE_BINARY), &args, &log_path)?;
    let check_readiness = async || {
        let (status_code, _) = http_get(&format!("http://{address}/readyz")).await?;
        ensure!(status_code == 200, "/readyz returned {status_code}");
        Ok(())
    };
    process
        .wait_until_ready("the standby", check_readiness)
        .await?;

    let metrics_url = format!("http://{address}/metrics");
    let (_, metrics) = http_get(&metrics_url).await?;
    assert_contains(&metrics, "dormouse_leader 0");
    Ok((process, metrics_url))
}

async fn get_lease_holder(env: &TestEnvironment) -> Result<String> {
    env.lab
        .cluster
        .run_kubectl(&[
            "get",
            "lease",
            &env.username,
            "--output=jsonpath={.spec.holderIdentity}",
        ])
        .await
}

#[tokio::test]
async fn paused_leader_is_replaced_and_exits_without_writing_when_resumed() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let (standby, standby_metrics_url) = start_standby(&env).await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    assert!(!standby.read_log().contains("reconcile"));

    env.get_operator_process()?.send_signal(Signal::SIGSTOP)?;
    let log_offset = env.get_operator_process()?.read_log().len();
    env.apply_delay_queue_and_wait(build_fixed_spec("2s"))
        .await?;
    let (_, metrics) = http_get(&standby_metrics_url).await?;
    assert_contains(&metrics, "dormouse_leader 1");

    let old_leader = env.get_operator_process()?;
    old_leader.send_signal(Signal::SIGCONT)?;
    assert!(!old_leader.wait_for_exit().await?.success());
    let log_after_resume = old_leader.read_log().split_off(log_offset);
    assert_contains(&log_after_resume, "is lost");
    assert!(
        !log_after_resume.contains(": create "),
        "{log_after_resume}"
    );
    assert_eq!(get_lease_holder(&env).await?, "second");
    Ok(())
}

#[tokio::test]
async fn leader_releases_the_lease_on_sigterm() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    assert_eq!(get_lease_holder(&env).await?, "first");

    env.get_operator_process()?.send_signal(Signal::SIGTERM)?;

    assert!(env.get_operator_process()?.wait_for_exit().await?.success());
    assert_eq!(get_lease_holder(&env).await?, "");
    Ok(())
}

#[tokio::test]
async fn leader_exits_when_the_api_server_is_unreachable() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let mut kubeconfig = read_kubeconfig(&env.lab.cluster.operator_kubeconfig)?;
    let server_url = &mut kubeconfig["clusters"][0]["cluster"]["server"];
    let (_, server_port) = server_url
        .as_str()
        .and_then(|url| url.rsplit_once(':'))
        .context("the server URL has no port")?;
    let proxy = TcpProxy::start(allocate_port()?, server_port.parse()?).await?;
    *server_url = format!("https://127.0.0.1:{}", proxy.port).into();
    env.set_operator_kubeconfig(&kubeconfig)?;
    env.start_operator().await?;

    // The empty pattern matches all traffic.
    proxy.set_stall_pattern(Some(""));

    assert!(!env.get_operator_process()?.wait_for_exit().await?.success());
    env.wait_for_log_line(&["stopping, because Lease", "is lost"])
        .await
}

#[tokio::test]
async fn probes_metrics_and_json_logs_cover_only_the_listed_namespaces() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    let listed_namespace = format!("{}-listed", env.namespace);
    let unlisted_namespace = format!("{}-unlisted", env.namespace);
    for namespace in [&listed_namespace, &unlisted_namespace] {
        env.create_namespace(namespace).await?;
        let mut manifest = env.build_delay_queue(RESOURCE_NAME, json!({"exchange": namespace}));
        manifest["metadata"]["namespace"] = json!(namespace);
        env.apply_manifest(&manifest).await?;
    }
    // Truncate the first operator's log, which is not JSON.
    env.kill_operator();
    fs::write(env.directory.join("operator.log"), "")?;

    env.start_operator_with_flags(&["--log-format=json", "--namespace", &listed_namespace])
        .await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1}}))
        .await?;
    env.wait_for_status_field("/pending", json!(0)).await?;

    for path in ["/healthz", "/readyz"] {
        let (status_code, _) = env.fetch_operator_endpoint(path).await?;
        assert_eq!(status_code, 200, "{path}");
    }

    // The resource in the listed namespace is not ready, because it has no Secret.
    let format_labels =
        |namespace: &str| format!(r#"kind="DelayQueue",namespace="{namespace}",name="test""#);
    let own_labels = format_labels(&env.namespace);
    let listed_labels = format_labels(&listed_namespace);
    let expected_samples = [
        format!(r#"dormouse_resource_condition{{{own_labels},type="Ready"}} 1"#),
        format!(r#"dormouse_resource_condition{{{listed_labels},type="Ready"}} 0"#),
        format!("dormouse_resource_pending{{{own_labels}}} 0"),
    ];
    wait_until("the resource metrics", async || {
        let (_, metrics) = env.fetch_operator_endpoint("/metrics").await?;
        for sample in &expected_samples {
            ensure!(
                metrics.contains(sample),
                "{sample} not found in:\n{metrics}"
            );
        }
        ensure!(
            !metrics.contains(&unlisted_namespace),
            "{unlisted_namespace} found in:\n{metrics}"
        );
        Ok(())
    })
    .await?;

    let records = env
        .read_logs()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    let is_reconciled_record =
        |record: &Value| record["span"]["name"].is_string() && record["reason"] == "Reconciled";
    assert!(records.iter().any(is_reconciled_record), "{records:?}");
    assert!(
        records
            .iter()
            .any(|record| record["message"] == "intake: working"),
        "schedulers must use the operator's log format"
    );
    Ok(())
}

#[tokio::test]
async fn unresponsive_broker_does_not_block_resources_on_another() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let proxy = env.start_management_proxy().await?;
    proxy.set_stall_pattern(Some("GET"));
    let uri = format!("http://127.0.0.1:{}", proxy.port);
    env.apply_secret(
        "hanging",
        json!({"uri": uri, "username": "a", "password": "b"}),
    )
    .await?;
    let build_blocked_resource = |index| {
        let rabbitmq = json!({"secretRef": {"name": "hanging"}});
        let spec = json!({"exchange": format!("e{index}"), "rabbitmq": rabbitmq});
        env.build_delay_queue(&format!("hanging-{index}"), spec)
    };
    let items = Vec::from_iter((0..40).map(build_blocked_resource));
    env.apply_manifest(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
        .await?;

    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    // If the last resource had waited for the others to time out, each would have sent a request.
    let request_count = proxy.count_sent_occurrences("GET");
    assert!(
        (1..5).contains(&request_count),
        "the unresponsive broker got {request_count} requests"
    );
    Ok(())
}

#[tokio::test]
async fn slow_reconciliation_yields_the_vhost_lock_to_other_resources() -> Result<()> {
    const QUEUE_DECLARATION: &str = "PUT /api/queues/";
    let mut env = TestEnvironment::new().await?;
    let proxy = env.intercept_management_requests().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    // Otherwise a periodic resync could acquire the lock instead of the edit.
    env.start_operator_with_flags(&["--resync=1h"]).await?;
    for queue in ["first", "second"] {
        env.declare_queue(queue, json!({})).await?;
    }

    let declaration_count = proxy.count_sent_occurrences(QUEUE_DECLARATION);
    proxy.set_stall_pattern(Some(QUEUE_DECLARATION));
    env.apply_manifest(&env.build_dead_letter_policy(
        "slow",
        json!({"strategy": "Tiers", "queues": ["first", "second"]}),
    ))
    .await?;
    proxy
        .wait_for_sent_occurrences(QUEUE_DECLARATION, declaration_count + 1)
        .await?;
    env.apply_delay_queue(build_fixed_spec("7m")).await?;
    // Stall two requests for 2 s each. The broker closes a connection that is idle for 5 s, which
    // would also end the reconciliation.
    for next_pattern in [Some("queue-overlay"), None] {
        tokio::time::sleep(Duration::from_secs(2)).await;
        proxy.set_stall_pattern(next_pattern);
    }

    env.wait_until_ready().await?;
    env.wait_until_resource_ready("dlp/slow").await?;
    let logs = env.read_logs();
    let edit_offset = logs.find("ttl-7m");
    let second_queue_offset = logs.find("second.dlq");
    assert!(
        edit_offset.is_some() && edit_offset < second_queue_offset,
        "{logs}"
    );
    Ok(())
}

#[tokio::test]
async fn changing_count_is_written_at_most_once_per_count_interval() -> Result<()> {
    const STATUS_PATH: &str = "delayqueues/test/status";
    let mut env = TestEnvironment::new().await?;
    env.start_operator_with_flags(&["--count-interval=30s"])
        .await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1h"))
        .await?;
    let initial_write_count = env.count_operator_writes(STATUS_PATH)?;
    let started_at = Instant::now();

    wait_until("two more status writes", async || {
        env.client.publish(ENTRY_EXCHANGE, Message::new("")).await?;
        let write_count = env.count_operator_writes(STATUS_PATH)?;
        ensure!(
            write_count >= initial_write_count + 2,
            "the write count is {write_count}"
        );
        Ok(())
    })
    .await?;

    let elapsed = started_at.elapsed();
    assert!(
        elapsed >= Duration::from_secs(30),
        "two status writes took only {elapsed:?}"
    );
    Ok(())
}
