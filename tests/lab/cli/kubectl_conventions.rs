//! Flags, output and authorization that follow kubectl's conventions.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use xtask::wait::wait_until;

use super::command::run_without_kubeconfig;
use crate::environment::*;

#[tokio::test]
async fn cli_follows_kubectl_conventions() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;
    let kubeconfig_path = env.lab.cluster.admin_kubeconfig.to_string_lossy();

    // Global flags, exit codes and completions.
    let output = run_without_kubeconfig(&["status"], b"").await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["set KUBECONFIG"]);
    let args = [
        "status",
        "--kubeconfig",
        &kubeconfig_path,
        "--context",
        "other",
    ];
    let output = run_without_kubeconfig(&args, b"").await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["other"]);
    let args = [
        "status",
        "--kubeconfig",
        &kubeconfig_path,
        "--context",
        "lab",
        "-A",
        "-o",
        "yaml",
    ];
    let output = run_without_kubeconfig(&args, b"").await?;
    output.assert_output_contains(&[&format!("namespace: {}", env.namespace)]);
    let output = env.run_cli(&["status", "nothing"]).await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["there is no nothing in namespace"]);
    env.run_cli(&["doctor", "-o", "mermaid"])
        .await?
        .assert_exit_code(2);
    let output = run_without_kubeconfig(&["completions", "bash"], b"").await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["redrive"]);

    // Only a terminal gets colours, and a closed pipe is not an error.
    let output = env
        .run_cli(&["status", RESOURCE_NAME])
        .await?
        .assert_exit_code(0);
    assert!(!output.stdout.contains('\u{1b}'));
    let output = env.run_in_terminal("$DORMOUSE status test", b"").await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["\u{1b}[32mReady"]);
    let output = env
        .run_shell("$DORMOUSE crds | head -c 1")
        .await?
        .assert_exit_code(0);
    assert_eq!(output.stderr, "");

    // The binary works as a kubectl plugin.
    symlink(DORMOUSE_BINARY, env.directory.join("kubectl-dormouse"))?;
    let plugin_command = format!(
        "PATH={}:{} kubectl dormouse",
        env.directory.display(),
        env.lab.cluster.bin_directory.display()
    );
    let output = env
        .run_shell(&format!(
            "{plugin_command} status -n {} dq/test",
            env.namespace
        ))
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["Ready"]);
    let output = env.run_shell(&format!("{plugin_command} --help")).await?;
    output.assert_output_contains(&["Usage: kubectl dormouse"]);

    // The CLI has the user's permissions, which here exclude Secrets.
    let mut kubeconfig = read_kubeconfig(&env.lab.cluster.admin_kubeconfig)?;
    kubeconfig["users"][0]["user"]["as"] = "visitor".into();
    let visitor_kubeconfig_path = env.directory.join("visitor");
    fs::write(&visitor_kubeconfig_path, kubeconfig.to_string())?;
    env.run_kubectl(&[
        "create",
        "role",
        "visitor",
        "--verb=list",
        "--resource=delayqueues,deadletterpolicies",
    ])
    .await?;
    env.run_kubectl(&[
        "create",
        "rolebinding",
        "visitor",
        "--role=visitor",
        "--user=visitor",
    ])
    .await?;
    wait_until("the RoleBinding to take effect", async || {
        env.run_kubectl(&["get", "dq,dlp", "--as=visitor"]).await
    })
    .await?;
    let output = env
        .run_cli(&[
            "status",
            RESOURCE_NAME,
            "--kubeconfig",
            &visitor_kubeconfig_path.to_string_lossy(),
        ])
        .await?;
    output.assert_exit_code(3).assert_output_contains(&[
        "Ready",
        "cannot read Secret rabbitmq",
        "forbidden",
    ]);
    Ok(())
}
