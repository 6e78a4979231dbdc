//! A rate-limited `dormouse dlq redrive` that a signal or a full queue interrupts.

use std::{collections::BTreeSet, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use xtask::wait::wait_until;

use super::{build_numbered_messages, create_environment_with_dead_letters, receive_numbers};
use crate::environment::*;

#[tokio::test]
async fn redrive_limits_its_rate_and_loses_nothing_on_signals_or_a_full_queue() -> Result<()> {
    let env = create_environment_with_dead_letters(build_numbered_messages(3000)).await?;

    // 150 messages at 100 per second take about 1.5 s.
    let started_at = Instant::now();
    env.run_cli(&["dlq", "redrive", WORK_DLQ, "--rate=100", "--limit=150"])
        .await?
        .assert_exit_code(0);
    let elapsed = started_at.elapsed();
    assert!(
        elapsed.as_millis() >= 1400,
        "the redrive took only {elapsed:?}"
    );

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let initial_depth = env.client.get_queue_depth(WORK_QUEUE).await?;
        let mut command = env.build_cli_command(&["dlq", "redrive", WORK_DLQ, "--rate=50"]);
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        wait_until("more than 20 redriven messages", async || {
            let depth = env.client.get_queue_depth(WORK_QUEUE).await?;
            ensure!(
                depth > initial_depth + 20,
                "the depth went from {initial_depth} to {depth}"
            );
            Ok(())
        })
        .await?;

        let pid = child.id().context("the redrive has already exited")?;
        kill(Pid::from_raw(pid.cast_signed()), signal)?;
        assert!(!child.wait().await?.success());
        wait_until("the broker to requeue the remaining messages", async || {
            let total = env.client.get_queue_depth(WORK_QUEUE).await?
                + env.client.get_queue_depth(WORK_DLQ).await?;
            // Only SIGKILL may cause duplicates.
            ensure!(
                total == 3000 || (total > 3000 && signal == Signal::SIGKILL),
                "the total depth is {total}"
            );
            Ok(())
        })
        .await?;
    }

    let policy =
        json!({"pattern": "^work$", "definition": {"max-length": 1, "overflow": "reject-publish"}});
    env.put_broker_object("policies", "full", policy).await?;
    wait_until("the redrive to report a full queue", async || {
        let output = env
            .run_cli(&["dlq", "redrive", WORK_DLQ, "--limit=20"])
            .await?;
        ensure!(
            output
                .stdout
                .contains("stay, because a queue that they go to is full"),
            "{output:?}"
        );
        Ok(())
    })
    .await?;

    env.delete_broker_object("policies", "full").await?;
    wait_until("an empty DLQ", async || {
        let output = env.run_cli(&["dlq", "redrive", WORK_DLQ]).await?;
        ensure!(output.exit_code == Some(0), "{output:?}");
        Ok(())
    })
    .await?;
    let depth = env.client.get_queue_depth(WORK_QUEUE).await?;
    let distinct_numbers = BTreeSet::from_iter(receive_numbers(&env, depth.try_into()?).await?);
    assert_eq!(distinct_numbers.len(), 3000);
    Ok(())
}
