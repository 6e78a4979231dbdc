//! Running the `dormouse` binary, and asserting on its output.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::environment::*;

/// Sets the window title, clears the screen with a C1 control, and reverses the text direction.
pub const TERMINAL_CONTROL_SEQUENCES: &str = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\r";

/// The maximum length of a command's stdout in the test's own output.
const MAX_PRINTED_STDOUT_BYTES: usize = 3000;

#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit_code(self, expected: i32) -> Self {
        assert_eq!(
            self.exit_code,
            Some(expected),
            "{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that each of `fragments` is in stdout or stderr.
    #[track_caller]
    pub fn assert_output_contains(self, fragments: &[&str]) -> Self {
        let Self { stdout, stderr, .. } = &self;
        for fragment in fragments {
            assert!(
                stdout.contains(fragment) || stderr.contains(fragment),
                "{fragment:?} not found in:\n{stdout}{stderr}"
            );
        }
        self
    }

    /// Asserts that the output has no control character from [`TERMINAL_CONTROL_SEQUENCES`].
    #[track_caller]
    pub fn assert_no_control_characters(self) -> Self {
        let is_control = |character: char| {
            TERMINAL_CONTROL_SEQUENCES.contains(character) && !character.is_ascii_graphic()
        };
        assert!(
            !self.stdout.contains(is_control) && !self.stderr.contains(is_control),
            "{self:?}"
        );
        self
    }

    /// Parses stdout as one JSON document.
    pub fn parse_json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("stdout is not JSON: {self:?}"))
    }

    /// Parses each line of stdout as a JSON document.
    pub fn parse_json_lines(&self) -> Result<Vec<Value>> {
        Ok(self
            .stdout
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?)
    }
}

/// Runs `command` with `input` on stdin, and prints its output for a failed test to show.
pub async fn run_command(command: &mut Command, input: &[u8]) -> Result<CommandOutput> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut stdin = child.stdin.take().context("stdin is not piped")?;
    // A write error is ignored, because a command with invalid arguments does not read stdin.
    let write_input = async move { stdin.write_all(input).await };
    let (_, output) = tokio::join!(write_input, child.wait_with_output());
    let output = output?;
    let stdout = String::from_utf8(output.stdout)?;
    let stderr = String::from_utf8(output.stderr)?;

    let args = Vec::from_iter(command.as_std().get_args());
    let printed_stdout = &stdout[..stdout.floor_char_boundary(MAX_PRINTED_STDOUT_BYTES)];
    println!("$ {args:?}\n{printed_stdout}{stderr}");
    Ok(CommandOutput {
        exit_code: output.status.code(),
        stdout,
        stderr,
    })
}

/// Runs `dormouse` with no `KUBECONFIG` and no home directory.
pub async fn run_without_kubeconfig(args: &[&str], input: &[u8]) -> Result<CommandOutput> {
    run_command(
        Command::new(DORMOUSE_BINARY)
            .env_clear()
            .env("HOME", "/nonexistent")
            .args(args),
        input,
    )
    .await
}

/// Runs `dormouse plan --offline` with `manifests` on stdin.
pub async fn run_offline_plan(manifests: &str) -> Result<CommandOutput> {
    run_without_kubeconfig(&["plan", "--offline", "-f", "-"], manifests.as_bytes()).await
}

impl TestEnvironment {
    /// Builds a `dormouse` command for the test's namespace, as the cluster's administrator.
    pub fn build_cli_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(DORMOUSE_BINARY);
        command
            .env("KUBECONFIG", &self.lab.cluster.admin_kubeconfig)
            .args(["-n", &self.namespace])
            .args(args);
        command
    }

    /// Runs the command from [`Self::build_cli_command`] with empty stdin.
    pub async fn run_cli(&self, args: &[&str]) -> Result<CommandOutput> {
        run_command(&mut self.build_cli_command(args), b"").await
    }

    /// Runs `script` in bash, where `$DORMOUSE` runs the CLI in the test's namespace.
    pub(super) async fn run_shell(&self, script: &str) -> Result<CommandOutput> {
        self.run_with_shell_variables(
            Command::new("bash").args(["-o", "pipefail", "-c", script]),
            b"",
        )
        .await
    }

    /// Like [`Self::run_shell`], in a pseudoterminal that receives `input`.
    pub(super) async fn run_in_terminal(
        &self,
        script: &str,
        input: &[u8],
    ) -> Result<CommandOutput> {
        self.run_with_shell_variables(
            Command::new("script").args(["-qec", script, "/dev/null"]),
            input,
        )
        .await
    }

    async fn run_with_shell_variables(
        &self,
        command: &mut Command,
        input: &[u8],
    ) -> Result<CommandOutput> {
        command
            .env(
                "DORMOUSE",
                format!("{DORMOUSE_BINARY} -n {}", self.namespace),
            )
            .env("KUBECONFIG", &self.lab.cluster.admin_kubeconfig)
            .env("SHELL", "/bin/sh")
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        run_command(command, input).await
    }
}
