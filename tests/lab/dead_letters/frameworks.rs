//! Real workers of task frameworks, set up as `docs/guides/task-frameworks.md` says.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{
    lab::{clients::build_client_command, process::ChildProcess},
    wait::wait_until,
};

use crate::environment::*;

const RETRY_DELAY_SECONDS: [f64; 2] = [0.5, 1.0];

/// Runs a worker with `worker_args`, and sends it the failing task of
/// `tests/clients/retries/<module>`.
async fn verify_framework(module: &str, worker_args: &[&str]) -> Result<()> {
    let env = TestEnvironment::new().await?;
    let changes =
        json!({"queues": [], "queuePatterns": ["job?"], "existingDeadLetterExchange": "Adopt"});
    env.apply_dead_letter_policy_and_wait(merge_json(build_retry_spec(&["500ms", "1s"]), changes))
        .await?;
    let log_path = env.directory.join("attempts.log");
    let build_python_command = |args: &[&str]| {
        let template = build_client_command("python")?;
        let mut command = ChildProcess::build_command("python");
        command
            .envs(
                template
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .args(args)
            .env("PYTHONPATH", "tests/clients/retries")
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("AMQP_URL", env.lab.broker.get_amqp_url(&env.vhost))
            .env("ATTEMPT_LOG", &log_path);
        anyhow::Ok(command)
    };
    let _worker = ChildProcess::spawn(
        &mut build_python_command(worker_args)?,
        &env.directory.join("worker.log"),
    )?;
    wait_until("the worker to declare its queue", async || {
        ensure!(env.has_broker_object("jobs").await?);
        Ok(())
    })
    .await?;

    let mut send_command = build_python_command(&["-m", module])?;
    let _sender = ChildProcess::spawn(&mut send_command, &env.directory.join("sender.log"))?;

    env.wait_for_queue_depth("jobs.dlq", 1).await?;
    let log = fs::read_to_string(&log_path)?;
    let attempt_times = log
        .lines()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    assert_eq!(attempt_times.len(), RETRY_DELAY_SECONDS.len() + 1);
    for ([earlier, later], delay_seconds) in attempt_times.array_windows().zip(RETRY_DELAY_SECONDS)
    {
        assert!(later - earlier >= delay_seconds, "{attempt_times:?}");
    }
    Ok(())
}

#[tokio::test]
async fn celery_task_is_retried() -> Result<()> {
    verify_framework(
        "with_celery",
        &[
            "-m",
            "celery",
            "--app=with_celery",
            "worker",
            "--pool=solo",
            "--without-gossip",
        ],
    )
    .await
}

#[tokio::test]
async fn dramatiq_actor_is_retried() -> Result<()> {
    verify_framework(
        "with_dramatiq",
        &[
            "-m",
            "dramatiq",
            "with_dramatiq",
            "--processes=1",
            "--threads=1",
        ],
    )
    .await
}

#[tokio::test]
async fn taskiq_task_is_retried() -> Result<()> {
    verify_framework(
        "with_taskiq",
        &[
            "-m",
            "taskiq",
            "worker",
            "with_taskiq:broker",
            "--workers=1",
        ],
    )
    .await
}
