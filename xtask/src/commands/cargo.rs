//! Runs Cargo from inside `cargo run`.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{get_repository_root, process::ChildProcess};

/// Adds `args`, and removes the variables that `cargo run` sets. Build scripts track those
/// variables, so inheriting them would rebuild everything.
fn configure_command(mut command: Command, args: &[&str]) -> Command {
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command.args(args).current_dir(get_repository_root());
    command
}

/// Returns a command for [`run_command`] that runs Cargo with `args` in the repository root.
pub fn build_command(args: &[&str]) -> Command {
    configure_command(ChildProcess::build_command(env!("CARGO")), args)
}

/// Runs `command` with inherited output, and fails unless it succeeds.
pub async fn run_command(command: &mut Command) -> Result<()> {
    let status = ChildProcess::run_attached(command).await?;
    ensure!(status.success(), "cargo failed ({status})");
    Ok(())
}

/// Runs a release build of xtask with the same arguments. A load generator must be efficient,
/// because it shares the machine with the system under test.
pub async fn rerun_as_release_build() -> Result<()> {
    let binary = build_binary("xtask", "release").await?;
    run_command(ChildProcess::build_command(binary).args(env::args_os().skip(1))).await
}

/// Builds the binary `name` with the Cargo `profile`, and returns its path.
pub async fn build_binary(name: &str, profile: &str) -> Result<PathBuf> {
    build_artifact(&["build", "--bin", name], name, profile).await
}

/// Runs Cargo with `build_args` and `profile`, and returns the path of the target `name`.
pub async fn build_artifact(build_args: &[&str], name: &str, profile: &str) -> Result<PathBuf> {
    let args = [
        build_args,
        &[
            "--message-format=json-render-diagnostics",
            "--profile",
            profile,
        ],
    ]
    .concat();
    let mut command =
        tokio::process::Command::from(configure_command(Command::new(env!("CARGO")), &args));
    let output = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "the build of {name} failed");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == name)
        .filter_map(|message| Some(message["filenames"][0].as_str()?.into()))
        // A library of the same name is reported before the binary.
        .last()
        .with_context(|| format!("cargo reported no artifact for {name}"))
}
