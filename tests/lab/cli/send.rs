//! `dormouse send`.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::wait::wait_until;

use super::command::run_command;
use crate::environment::*;

/// Waits until the management API reports one message in `expected_queue`, and none in any other
/// queue except the target and the Ladder's clock queue.
async fn wait_for_only_pending_message(env: &TestEnvironment, expected_queue: &str) -> Result<()> {
    wait_until("current queue statistics", async || {
        let queues = env.management.get(&["queues", &env.vhost]).await?;
        for queue in queues.as_array().into_iter().flatten() {
            let name = &queue["name"];
            if name == TARGET_QUEUE || name == "dormouse.clock" {
                continue;
            }
            let expected_count = u32::from(name == expected_queue);
            ensure!(
                queue["messages"] == expected_count,
                "queue {name} has {} messages",
                queue["messages"]
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn send_reads_an_argument_a_file_or_stdin_and_rejects_unsupported_delays() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"scheduler": {"replicas": 1, "maxDelay": "1d"}}))
        .await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let started_at = Instant::now();
    let binary_body = [0xff, 0, b'\n'];
    let body_path = env.directory.join("body");
    fs::write(&body_path, binary_body)?;

    let output = env
        .run_cli(&[
            "send",
            RESOURCE_NAME,
            "typed",
            "--delay",
            "700ms",
            "--routing-key",
            "a.b",
        ])
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["confirmed"]);
    let received = target.receive().await?;
    assert_not_early(&received, started_at, 700);
    assert_eq!(received.get_body(), "typed");
    assert_eq!(received.get_routing_key(), "a.b");
    assert_eq!(received.delivery.properties.delivery_mode(), &Some(2));

    let args = [
        "send",
        RESOURCE_NAME,
        "--at",
        "2020-01-01T00:00:00+01:00",
        "-f",
        &body_path.to_string_lossy(),
    ];
    env.run_cli(&args).await?.assert_exit_code(0);
    assert_eq!(target.receive().await?.delivery.data, binary_body);

    let mut command = env.build_cli_command(&["send", RESOURCE_NAME, "--delay", "0"]);
    run_command(&mut command, b"piped")
        .await?
        .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "piped");

    for (flags, exit_code, expected_error) in [
        (&["--delay", "90"][..], 2, "such as 500ms"),
        (&["--at", "2030-01-01 09:00"], 2, "with an offset"),
        (&["--delay", "2d"], 1, "maxDelay"),
        (
            &["--delay", "1s", "--id", "a"],
            1,
            "only with strategy Redis",
        ),
        (&[], 1, "--delay or --at is required"),
    ] {
        let output = env
            .run_cli(&[&["send", RESOURCE_NAME, "body"], flags].concat())
            .await?;
        output
            .assert_exit_code(exit_code)
            .assert_output_contains(&[expected_error]);
    }

    // Under Tiers, the delay must equal a tier.
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1h"]))
        .await?;
    let output = env
        .run_cli(&["send", RESOURCE_NAME, "body", "--delay", "5m"])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["one of 1h"]);
    env.run_cli(&["send", RESOURCE_NAME, "body", "--delay", "60m"])
        .await?
        .assert_exit_code(0);

    // `status.pending` can be 1 too early, from outdated statistics of the Ladder's inbox.
    wait_for_only_pending_message(&env, "dormouse.in.ttl-1h").await?;
    env.wait_for_status_field("/pending", json!(1)).await?;
    let output = env.run_cli(&["pending", "list", RESOURCE_NAME]).await?;
    output.assert_exit_code(0).assert_output_contains(&[
        "1 waiting",
        "dormouse.in.ttl-1h",
        "strategy Redis can",
    ]);
    let output = env
        .run_cli(&["pending", "cancel", RESOURCE_NAME, "a"])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["strategy Redis can"]);
    assert_eq!(env.client.get_queue_depth(DLQ).await?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn send_enforces_the_maximum_delay_of_the_plugin() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(json!({"strategy": "Plugin"}))
        .await?;

    let output = env
        .run_cli(&["send", RESOURCE_NAME, "longer", "--delay", "50d"])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["up to 49d"]);

    env.run_cli(&["send", RESOURCE_NAME, "longest", "--delay", "49d"])
        .await?
        .assert_exit_code(0);
    env.wait_for_status_field("/pending", json!(1)).await?;
    assert_eq!(env.client.get_queue_depth(TARGET_QUEUE).await?, 0);
    Ok(())
}
