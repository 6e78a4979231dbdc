//! The commands, for the exchanges of a DelayGateway.

use std::time::Instant;

use super::*;
use crate::cli::command::{run_command, run_offline_plan};

#[tokio::test]
async fn status_send_pending_dlq_and_doctor_find_an_exchange_by_its_name() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.start_gateway_with_topology(json!({})).await?;
    let send = async |delay| {
        env.run_cli(&[
            "send",
            EXCHANGE,
            "hello",
            "--routing-key=key",
            "--delay",
            delay,
        ])
        .await
    };
    let sent_at = Instant::now();
    send("500ms")
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["confirmed by exchange orders"]);
    assert_not_early(&env.receive_first(QUEUE).await?, sent_at, 500);
    send("1h").await?.assert_exit_code(0);
    send("400d")
        .await?
        .assert_exit_code(1)
        .assert_output_contains(&["366d"]);
    env.client
        .publish(EXCHANGE, Message::new("invalid").with_delay_ms(i64::MAX))
        .await?;
    env.wait_for_gateway_field("/dlqDepth", json!(1)).await?;
    // A busy broker makes the worker choose a shorter step.
    wait_until("the message to be counted in its step", async || {
        let listing = env
            .run_cli(&["pending", "list", EXCHANGE, "-o", "json"])
            .await?
            .parse_json()?;
        ensure!(
            listing["total"] == 1 && listing.to_string().contains("dormouse.orders.ladder-step-"),
            "{listing}"
        );
        Ok(())
    })
    .await?;

    env.run_cli(&["status"])
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["DelayGateway", "Ready"]);
    let report = env
        .run_cli(&["status", GATEWAY_RESOURCE, "-o", "json"])
        .await?
        .parse_json()?;
    assert_eq!(report[0]["exchanges"][0]["dlqDepth"], 1);
    env.run_cli(&["status", "test"])
        .await?
        .assert_output_contains(&["Applications connect to dormouse-gateway-test.", "Active"]);
    env.run_cli(&["status", EXCHANGE])
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["ladder scheduler", "queue billing"]);
    env.run_cli(&["status", "other/name"])
        .await?
        .assert_exit_code(1)
        .assert_output_contains(&["there is no other/name"]);
    env.run_cli(&["dlq", "peek", "orders.undeliverable"])
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["invalid"]);
    env.run_cli(&["migrate"])
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["orders", "Done"]);

    env.kill_kubelet();
    wait_until("doctor to notice that no gateway runs", async || {
        let output = env.run_cli(&["doctor"]).await?;
        ensure!(
            output
                .stdout
                .contains("GatewayNotReady: no gateway works on exchange orders")
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn plan_shows_the_effect_of_an_edit_and_reports_a_conflict() -> Result<()> {
    let env = TestEnvironment::new().await?;
    env.start_gateway_with_topology(json!({})).await?;
    let run_plan = async |manifest: Value| {
        run_command(
            &mut env.build_cli_command(&["plan", "-f", "-"]),
            manifest.to_string().as_bytes(),
        )
        .await
    };
    run_plan(env.build_gateway("test", json!({})))
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["no changes"]);
    run_plan(env.build_gateway("test", build_redis_spec("redis")))
        .await?
        .assert_output_contains(&[
            "create  queue dormouse.orders.redis-inbox",
            "drain   queue dormouse.orders.ladder-inbox",
        ]);
    run_plan(env.build_gateway("rival", json!({})))
        .await?
        .assert_exit_code(3)
        .assert_output_contains(&["Conflict: vhost"]);

    let invalid_manifest = env.build_gateway("invalid", json!({"strategy": "Redis"}));
    let expected_error = "strategy Redis needs a server";
    run_offline_plan(&invalid_manifest.to_string())
        .await?
        .assert_exit_code(3)
        .assert_output_contains(&[expected_error]);
    let result = env.apply_manifest(&invalid_manifest).await;
    assert!(result.is_err_and(|error| format!("{error:#}").contains(expected_error)));
    Ok(())
}
