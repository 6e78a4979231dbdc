//! `cargo xtask`: the commands for working on Dormouse.

mod bench;
mod chaos;
mod commands;
mod e2e;
mod retry_example;
mod upgrade;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use clap::{Args, Parser};
use tokio::signal::unix::{SignalKind, signal};
use xtask::lab::tools::RabbitMqVersion;

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    about = "Runs Dormouse against real servers on loopback"
)]
enum Command {
    /// Apply the examples and show messages arriving on time
    Demo(LabArgs),
    /// Run every test
    Test {
        #[command(flatten)]
        lab: LabArgs,
        /// Passed to the tests, for example part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filter: Vec<String>,
    },
    /// Measure a release build
    Bench {
        #[command(flatten)]
        lab: LabArgs,
        #[command(flatten)]
        args: bench::BenchArgs,
    },
    /// Verify every message's delivery while servers, processes and connections fail
    Chaos {
        #[command(flatten)]
        lab: LabArgs,
        #[command(flatten)]
        args: chaos::ChaosArgs,
    },
    /// Upgrade from the released commit to the working tree under traffic, and verify every message
    Upgrade(LabArgs),
    /// Fuzz the parsers of headers, durations and stored messages
    Fuzz {
        /// The time to spend on each target
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Leave the servers and a release build of the operator running
    Up(LabArgs),
    /// Stop what `up` started
    Down,
    /// Write the generated files
    Generate {
        /// Fail if one is stale, and write nothing
        #[arg(long)]
        check: bool,
    },
    /// Lint and type-check everything that is not Rust, and test the alerts
    Lint,
    /// Install the image and the chart on a real Kubernetes node. Needs root
    E2e(LabArgs),
    /// Install the program with Cargo, outside the checkout, and test it
    Package(LabArgs),
    /// The part of `e2e` that runs in isolated namespaces
    #[command(hide = true)]
    E2eInside(LabArgs),
    /// The background process that `up` starts
    #[command(hide = true)]
    Serve {
        #[command(flatten)]
        lab: LabArgs,
        binary: PathBuf,
    },
}

#[derive(Args)]
struct LabArgs {
    /// The version of RabbitMQ
    #[arg(long, value_enum, default_value_t)]
    rabbitmq: RabbitMqVersion,
}

async fn run_command(command: Command) -> Result<()> {
    match command {
        Command::Demo(lab) => commands::demo::run_demo(lab.rabbitmq).await,
        Command::Test { lab, filter } => commands::test::run_tests(lab.rabbitmq, &filter).await,
        Command::Up(lab) => commands::up::start_background_lab(lab.rabbitmq).await,
        Command::Bench { lab, args } => bench::run_benchmark(lab.rabbitmq, args).await,
        Command::Chaos { lab, args } => chaos::run_chaos_test(lab.rabbitmq, args).await,
        Command::Upgrade(lab) => upgrade::run_upgrade_test(lab.rabbitmq).await,
        Command::Fuzz { seconds } => commands::fuzz::run_fuzzer(seconds).await,
        Command::Down => commands::up::stop_background_lab().await,
        Command::Generate { check } => commands::generate::generate_files(check).await,
        Command::Lint => commands::lint::run_linters(),
        Command::E2e(lab) => e2e::run_e2e_test(lab.rabbitmq).await,
        Command::E2eInside(lab) => e2e::run_isolated(lab.rabbitmq).await,
        Command::Package(lab) => commands::package::verify_packages(lab.rabbitmq).await,
        Command::Serve { lab, binary } => commands::up::serve_lab(lab.rabbitmq, &binary).await,
    }
}

/// A signal drops the command's future, which stops its servers and deletes their data.
async fn run_until_signal(command: Command) -> Result<()> {
    let mut sigint = signal(SignalKind::interrupt())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sighup = signal(SignalKind::hangup())?;
    tokio::select! {
        result = run_command(command) => result,
        _ = sigint.recv() => bail!("interrupted by SIGINT"),
        _ = sigterm.recv() => bail!("terminated by SIGTERM"),
        _ = sighup.recv() => bail!("terminated by SIGHUP"),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match run_until_signal(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
