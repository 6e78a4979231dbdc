//! `cargo xtask test`: starts a lab, and runs the workspace's tests against it.

use anyhow::Result;
use xtask::lab::{
    LAB_ENV_VAR, Lab, clients,
    rabbitmq::{self, RabbitMqOptions},
    redis::RedisOptions,
    tools::{self, RabbitMqVersion},
};

use super::cargo;

/// `test_args` are passed to the test binaries.
pub async fn run_tests(version: RabbitMqVersion, test_args: &[String]) -> Result<()> {
    cargo::run_command(&mut cargo::build_command(&[
        "test",
        "--workspace",
        "--no-run",
    ]))
    .await?;
    for packages in [
        RabbitMqVersion::V3_12.get_packages(),
        tools::VALKEY,
        tools::OLDEST_KUBERNETES,
        tools::FLUX,
        tools::LUA,
        tools::FAKETIME,
    ] {
        packages.ensure_bin_directory()?;
    }
    clients::install_client_libraries()?;
    let rabbitmq_options = RabbitMqOptions {
        version,
        erlang_flags: rabbitmq::UNBOUND_SCHEDULER_FLAGS,
        ..Default::default()
    };
    let (lab, _servers) =
        Lab::start_with_options(rabbitmq_options, RedisOptions::with_durable_config()).await?;
    let mut command = cargo::build_command(&["test", "--workspace", "--no-fail-fast", "--"]);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Most tests spend their time waiting for a delay to pass.
        command.env("RUST_TEST_THREADS", "8");
    }
    // The ignored tests are those that need the delayed-message plugin.
    if rabbitmq::find_extra_plugin_directory(version).is_some() {
        command.arg("--include-ignored");
    }
    command
        .args(test_args)
        .env(LAB_ENV_VAR, serde_json::to_string(&lab)?);
    cargo::run_command(&mut command).await
}
