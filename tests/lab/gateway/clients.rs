//! Programs that were written for the plugin, with only their port changed.
//!
//! Each declares a delayed exchange, publishes one message with a delay of [`DELAY_MS`], and prints
//! after how many milliseconds it has received that message.

use tokio::process::Command;
use xtask::{lab::clients::build_client_command, wait::WAIT_TIMEOUT};

use super::*;

const DELAY_MS: u64 = 1000;

/// Runs the file `file_name` in `tests/clients/plugin`. `command_line` is its interpreter, with any
/// options.
async fn assert_program_gets_delayed_message(command_line: &[&str], file_name: &str) -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut command = Command::from(build_client_command(command_line[0])?);
    command
        .args(&command_line[1..])
        .arg(format!("tests/clients/plugin/{file_name}"))
        .env("AMQP_URL", env.gateway.broker.get_amqp_url(&env.vhost))
        .kill_on_drop(true);
    let output = tokio::time::timeout(WAIT_TIMEOUT, command.output()).await??;
    assert!(output.status.success(), "{output:?}");

    let stdout = String::from_utf8(output.stdout)?;
    let elapsed_ms: f64 = stdout.lines().last().unwrap_or_default().parse()?;
    assert!(
        elapsed_ms >= DELAY_MS as f64,
        "it arrived after {elapsed_ms} ms"
    );
    assert_contains(
        &env.gateway.fetch_metrics().await?,
        "dormouse_accepted_total{",
    );
    Ok(())
}

#[tokio::test]
async fn pika_program_runs_unchanged() -> Result<()> {
    assert_program_gets_delayed_message(&["python"], "with_pika.py").await
}

#[tokio::test]
async fn taskiq_program_runs_unchanged() -> Result<()> {
    assert_program_gets_delayed_message(&["python"], "with_taskiq.py").await
}

#[tokio::test]
async fn amqplib_program_runs_unchanged() -> Result<()> {
    assert_program_gets_delayed_message(&["node"], "with_amqplib.js").await
}

#[tokio::test]
async fn nestjs_program_runs_unchanged() -> Result<()> {
    assert_program_gets_delayed_message(&["node"], "with_nestjs.js").await
}

#[tokio::test]
#[ignore = "needs the Debian packages php-cli and php-amqplib"]
async fn php_program_runs_unchanged() -> Result<()> {
    assert_program_gets_delayed_message(&["php"], "with_php_amqplib.php").await
}

#[tokio::test]
#[ignore = "needs the Debian packages default-jdk-headless and librabbitmq-client-java"]
async fn java_program_runs_unchanged() -> Result<()> {
    let class_path = "/usr/share/java/amqp-client.jar:/usr/share/java/slf4j-api.jar";
    assert_program_gets_delayed_message(
        &["java", "--class-path", class_path],
        "WithJavaClient.java",
    )
    .await
}
