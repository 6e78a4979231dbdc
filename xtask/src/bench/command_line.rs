//! The scenario `command-line`: the CLI's subcommands on a large DLQ and a large backlog.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{amqp::AmqpClient, lab::process::ChildProcess, wait::wait_until};

use super::{
    environment::BenchmarkEnvironment,
    load::{build_order_message, publish_at_max_rate},
    process_stats::read_memory_mib,
    report::Measurements,
};

/// Also the name of the DelayQueue and of the DeadLetterPolicy.
const VHOST: &str = "incident";
/// The `x-delay-id` of the message that `pending get` looks up.
const DELAY_ID: &str = "lookup";

/// The resources that one run of `dormouse` used.
#[derive(Clone, Copy)]
struct CommandUsage {
    seconds: f64,
    peak_memory_mib: f64,
}

/// Measures `dlq` on `dead_letter_count` messages, and then lookups among `pending_count` messages.
pub async fn measure_commands(
    environment: &BenchmarkEnvironment,
    dead_letter_count: usize,
    pending_count: usize,
) -> Result<Measurements> {
    let client = environment.create_vhost(VHOST).await?;
    let mut measurements = measure_dlq_commands(environment, &client, dead_letter_count).await?;
    measurements.extend(measure_lookups(environment, &client, pending_count).await?);
    Ok(measurements)
}

/// Runs `dormouse` with `args`, and fails unless it succeeds.
async fn run_cli(environment: &BenchmarkEnvironment, args: &[&str]) -> Result<CommandUsage> {
    let mut command = ChildProcess::build_command(&environment.binary);
    command
        .args(args)
        .env("KUBECONFIG", &environment.lab.cluster.admin_kubeconfig)
        .stdout(Stdio::null());
    let started_at = Instant::now();
    let mut process = ChildProcess::spawn_attached(&mut command)?;
    let mut peak_memory_mib = 0.0;
    let status = loop {
        peak_memory_mib = read_memory_mib(process.get_pid(), "VmHWM").unwrap_or(peak_memory_mib);
        match process.try_wait()? {
            Some(status) => break status,
            None => {
                tokio::time::sleep((started_at.elapsed() / 50).min(Duration::from_millis(20))).await
            }
        }
    };
    ensure!(status.success(), "dormouse {args:?} failed ({status})");
    Ok(CommandUsage {
        seconds: started_at.elapsed().as_secs_f64(),
        peak_memory_mib,
    })
}

async fn measure_dlq_commands(
    environment: &BenchmarkEnvironment,
    client: &AmqpClient,
    message_count: usize,
) -> Result<Measurements> {
    let build_message = |index: usize| {
        let routing_key = if index.is_multiple_of(2) {
            "even"
        } else {
            "odd"
        };
        build_order_message(index).with_routing_key(routing_key)
    };
    let management = environment.lab.broker.build_management_client();
    for queue in ["plain", "work"] {
        management
            .declare_quorum_queue(VHOST, queue, json!({}))
            .await?;
        management
            .put(&["exchanges", VHOST, queue], json!({"type": "fanout"}))
            .await?;
        management
            .post(&["bindings", VHOST, "e", queue, "q", queue], json!({}))
            .await?;
    }
    let baseline_rate =
        publish_at_max_rate(client, "plain", (0..message_count).map(build_message)).await?;
    management.delete(&["queues", VHOST, "plain"]).await?;

    environment
        .apply_resource("DeadLetterPolicy", VHOST, json!({"queues": ["work"]}))
        .await?;
    let fill_dlq = async || {
        let messages = (0..message_count).map(|index| build_message(index).with_expiration_ms(0));
        publish_at_max_rate(client, "work", messages).await?;
        client.wait_for_queue_depth("work.dlq", message_count).await
    };
    fill_dlq().await?;
    let peek = run_cli(environment, &["dlq", "peek", "work.dlq"]).await?;
    let export = run_cli(environment, &["dlq", "export", "work.dlq"]).await?;
    let filtered_redrive = run_cli(
        environment,
        &["dlq", "redrive", "work.dlq", "--routing-key=odd"],
    )
    .await?;
    client
        .wait_for_queue_depth("work", message_count / 2)
        .await?;
    client
        .wait_for_queue_depth("work.dlq", message_count - message_count / 2)
        .await?;
    let purge = run_cli(environment, &["dlq", "purge", "work.dlq", "--yes"]).await?;
    management
        .delete(&["queues", VHOST, "work", "contents"])
        .await?;
    fill_dlq().await?;
    let full_redrive = run_cli(environment, &["dlq", "redrive", "work.dlq"]).await?;
    client.wait_for_queue_depth("work", message_count).await?;
    management
        .delete(&["queues", VHOST, "work", "contents"])
        .await?;

    let redrive_rate = message_count as f64 / full_redrive.seconds;
    let usages = [peek, export, filtered_redrive, purge, full_redrive];
    let peak_memory_mib = usages
        .iter()
        .map(|usage| usage.peak_memory_mib)
        .fold(0.0, f64::max);
    Ok(vec![
        ("dead letters", message_count as f64),
        ("plain confirmed publishing, per s", baseline_rate),
        ("redrive, per s", redrive_rate),
        ("ratio of the two", redrive_rate / baseline_rate),
        (
            "redrive of every other message, s",
            filtered_redrive.seconds,
        ),
        ("peek, s", peek.seconds),
        ("export, s", export.seconds),
        ("purge of half as many, s", purge.seconds),
        ("peak resident of all these, MiB", peak_memory_mib),
    ])
}

async fn measure_lookups(
    environment: &BenchmarkEnvironment,
    client: &AmqpClient,
    message_count: usize,
) -> Result<Measurements> {
    let spec = json!({
        "exchange": "in",
        "target": {"queue": "work"},
        "strategy": "Redis",
        "redis": {"secretRef": {"name": "redis"}},
    });
    environment
        .apply_resource("DelayQueue", VHOST, spec)
        .await?;
    let build_message = |index: usize| {
        build_order_message(index).with_delay_ms(3_600_000 + fastrand::i64(0..86_400_000))
    };
    // Only the last message has an `x-delay-id`, because the scheduler logs a line for each id.
    let last_message = build_message(0).with_delay_id(DELAY_ID);
    publish_at_max_rate(
        client,
        "in",
        (1..message_count).map(build_message).chain([last_message]),
    )
    .await?;
    let get_args = ["pending", "get", VHOST, DELAY_ID];
    wait_until("the last message to be stored", async || {
        run_cli(environment, &get_args).await
    })
    .await?;

    let measure_max_ms = async |args: &[&str]| {
        let mut max_seconds = 0.0_f64;
        for _ in 0..10 {
            let usage = run_cli(environment, args).await?;
            max_seconds = max_seconds.max(usage.seconds);
        }
        anyhow::Ok(max_seconds * 1000.0)
    };
    let get_ms = measure_max_ms(&get_args).await?;
    let list_ms = measure_max_ms(&["pending", "list", VHOST]).await?;
    let status_ms = measure_max_ms(&["status", &format!("dq/{VHOST}")]).await?;
    let send_ms = measure_max_ms(&["send", VHOST, "body", "--delay=1h"]).await?;
    Ok(vec![
        ("waiting in Redis", message_count as f64),
        ("pending get, slowest of 10, ms", get_ms),
        ("pending list, slowest of 10, ms", list_ms),
        ("status, slowest of 10, ms", status_ms),
        ("send, slowest of 10, ms", send_ms),
    ])
}
