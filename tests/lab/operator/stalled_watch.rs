//! A watch that delivers no events, so that the operator's cache stays out of date.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use xtask::{
    lab::process::{ChildProcess, allocate_port},
    proxy::TcpProxy,
};

use crate::environment::*;

/// Routes the operator's API requests through the returned proxy. `kubectl proxy` adds TLS behind
/// it, so that the proxy can match plaintext request lines.
async fn intercept_api_requests(env: &mut TestEnvironment) -> Result<(TcpProxy, ChildProcess)> {
    let port = allocate_port()?;
    let mut command = ChildProcess::build_command(env.lab.cluster.bin_directory.join("kubectl"));
    command
        .env("KUBECONFIG", &env.lab.cluster.operator_kubeconfig)
        .args(["proxy", &format!("--port={port}")]);
    let mut kubectl = ChildProcess::spawn(&mut command, &env.directory.join("kubectl-proxy.log"))?;
    let url = format!("http://127.0.0.1:{port}/version");
    kubectl
        .wait_until_ready("kubectl proxy", async || http_get(&url).await.map(drop))
        .await?;

    let proxy = TcpProxy::start(allocate_port()?, port).await?;
    let mut kubeconfig = read_kubeconfig(&env.lab.cluster.operator_kubeconfig)?;
    kubeconfig["clusters"][0]["cluster"] =
        json!({"server": format!("http://127.0.0.1:{}", proxy.port)});
    env.set_operator_kubeconfig(&kubeconfig)?;
    Ok((proxy, kubectl))
}

#[tokio::test]
async fn write_conflicts_back_off_until_the_watch_resumes() -> Result<()> {
    const PATCH_REQUEST: &str = "PATCH /apis/dormouse.dev/";
    let mut env = TestEnvironment::new().await?;
    env.kill_operator();
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    let (proxy, _kubectl) = intercept_api_requests(&mut env).await?;
    proxy.set_stall_pattern(Some("watch=true"));
    env.start_operator().await?;
    env.wait_until_ready().await?;

    // The cached resource has no finalizer and no status, so every further write conflicts.
    proxy
        .wait_for_sent_occurrences(
            PATCH_REQUEST,
            proxy.count_sent_occurrences(PATCH_REQUEST) + 6,
        )
        .await?;
    let count_before = proxy.count_sent_occurrences(PATCH_REQUEST);
    tokio::time::sleep(Duration::from_secs(10)).await;
    let write_count = proxy.count_sent_occurrences(PATCH_REQUEST) - count_before;
    assert!(
        write_count <= 3,
        "the operator made {write_count} conflicting writes in 10 s"
    );

    proxy.set_stall_pattern(None);
    env.apply_delay_queue_and_wait(build_fixed_spec("2s")).await
}
