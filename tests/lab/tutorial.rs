//! Runs the shell blocks of `docs/tutorial.md`, and compares their output with the sample output
//! that follows each block.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::process::Command;
use xtask::wait::{WAIT_TIMEOUT, wait_until};

use crate::environment::{DORMOUSE_BINARY, TestEnvironment};

/// In sample output, matches any text.
const WILDCARD: char = '…';

/// Read-only commands that are retried, because a script can reach them before the message has
/// been stored.
const RETRIED_COMMANDS: [&str; 2] = ["dormouse dlq peek", "dormouse pending get"];

/// For each step that waits for a message: a fragment of its script, and the total delay that the
/// tutorial states for it.
const MINIMUM_DURATIONS: [(&str, Duration); 3] = [
    ("send emails slow", Duration::from_secs(10)),
    ("emails.delay/publish", Duration::from_secs(3)),
    ("consume emails reject", Duration::from_secs(1 + 1 + 2)),
];

#[tokio::test]
async fn tutorial_commands_print_the_documented_output() -> Result<()> {
    let markdown = fs::read_to_string("docs/tutorial.md")?;
    let steps = parse_steps(&markdown)?;
    // `TestEnvironment` replaces the steps that start and stop the lab.
    let [start_lab, define_consumer, steps @ .., stop_lab] = &steps[..] else {
        bail!("the tutorial has only {} shell blocks", steps.len());
    };
    assert_eq!(start_lab.script, "cargo xtask up\nsource target/lab/env\n");
    assert_eq!(stop_lab.script, "cargo xtask down\n");

    let env = TestEnvironment::new().await?;
    // The tutorial uses the vhost "/". Only the administrator has access to it.
    let broker = &env.lab.broker;
    env.set_rabbitmq_secret(json!({"username": broker.username, "password": broker.password}))
        .await?;
    let shell = Shell::new(&env, define_consumer.script).await?;

    let mut timed_step_count = 0;
    for step in steps {
        let start = Instant::now();
        if RETRIED_COMMANDS
            .iter()
            .any(|command| step.script.starts_with(command))
        {
            wait_until("the documented output", async || {
                shell.verify_step(step).await
            })
            .await?;
        } else {
            shell.verify_step(step).await?;
        }
        let elapsed = start.elapsed();
        if let Some((_, minimum)) = MINIMUM_DURATIONS
            .iter()
            .find(|(fragment, _)| step.script.contains(fragment))
        {
            assert!(
                elapsed >= *minimum,
                "expected at least {minimum:?}, but took {elapsed:?}:\n{}",
                step.script
            );
            timed_step_count += 1;
        }
    }
    assert_eq!(timed_step_count, MINIMUM_DURATIONS.len());
    Ok(())
}

/// An `sh` block, and the `text` block that follows it.
struct TutorialStep<'a> {
    script: &'a str,
    expected_output: Option<&'a str>,
}

fn parse_steps(markdown: &str) -> Result<Vec<TutorialStep<'_>>> {
    let mut steps: Vec<TutorialStep> = Vec::new();
    for block in markdown.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", script)) => steps.push(TutorialStep {
                script,
                expected_output: None,
            }),
            Some(("text", output)) => {
                let step = steps
                    .last_mut()
                    .context("a text block precedes the first sh block")?;
                step.expected_output = Some(output);
            }
            _ => bail!("expected an sh or text block, found:\n{block}"),
        }
    }
    Ok(steps)
}

/// Runs scripts with the variables that `source target/lab/env` sets, in the test's namespace.
struct Shell {
    /// Prepended to each script.
    preamble: String,
    kubeconfig: PathBuf,
    management_url: String,
}

impl Shell {
    /// `functions` is shell code that defines the functions that later scripts call.
    async fn new(env: &TestEnvironment, functions: &str) -> Result<Self> {
        let kubeconfig = env.directory.join("kubeconfig");
        fs::copy(&env.lab.cluster.admin_kubeconfig, &kubeconfig)?;
        let dormouse_directory = Path::new(DORMOUSE_BINARY)
            .parent()
            .context("DORMOUSE_BINARY has no parent")?;
        let path = format!(
            "'{}':$PATH:'{}'",
            dormouse_directory.display(),
            env.lab.cluster.bin_directory.display()
        );
        let broker = &env.lab.broker;
        let shell = Self {
            preamble: format!("exec 2>&1\nPATH={path}\n{functions}"),
            kubeconfig,
            management_url: format!(
                "http://{}:{}@127.0.0.1:{}",
                broker.username, broker.password, broker.http_port
            ),
        };
        shell
            .run_script(&format!(
                "kubectl config set-context --current --namespace={}",
                env.namespace
            ))
            .await?;
        Ok(shell)
    }

    /// Returns the script's stdout and stderr. Fails if any of its commands fails.
    async fn run_script(&self, script: &str) -> Result<String> {
        let mut bash = Command::new("bash");
        bash.args([
            "-euo",
            "pipefail",
            "-c",
            &format!("{}{script}", self.preamble),
        ])
        .env("KUBECONFIG", &self.kubeconfig)
        .env("RABBITMQ_API", &self.management_url)
        .kill_on_drop(true);
        let output = tokio::time::timeout(WAIT_TIMEOUT, bash.output())
            .await
            .with_context(|| {
                format!("script did not finish within {WAIT_TIMEOUT:?}:\n{script}")
            })??;
        let text = String::from_utf8(output.stdout)?;
        ensure!(
            output.status.success(),
            "script failed with {}:\n{script}output:\n{text}",
            output.status
        );
        Ok(text)
    }

    async fn verify_step(&self, step: &TutorialStep<'_>) -> Result<()> {
        let script = step.script;
        let expected = step
            .expected_output
            .with_context(|| format!("script has no sample output:\n{script}"))?;
        let actual = self.run_script(script).await?;
        print!("{actual}");
        ensure!(
            matches_sample(&actual, expected),
            "script:\n{script}expected:\n{expected}actual:\n{actual}"
        );
        Ok(())
    }
}

/// True if all of `output` equals `sample`, where each [`WILDCARD`] in `sample` matches any text.
fn matches_sample(output: &str, sample: &str) -> bool {
    let Some((prefix, sample_rest)) = sample.split_once(WILDCARD) else {
        return output == sample;
    };
    let Some(output_rest) = output.strip_prefix(prefix) else {
        return false;
    };
    (0..=output_rest.len())
        .filter_map(|index| output_rest.get(index..))
        .any(|suffix| matches_sample(suffix, sample_rest))
}
