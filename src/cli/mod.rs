//! The command line: it parses arguments, calls a use case, and renders the result.

mod args;
mod commands;
mod exit_status;
mod input;
mod output;

use std::{env, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use self::{
    args::kubernetes::KubernetesArgs,
    commands::{
        completions, crds, dlq, doctor, gateway, migrate, operator, pending, plan, scheduler, send,
        status,
    },
    exit_status::ExitStatus,
    output::{
        printer::{OutputClosed, OutputFormat, Printer},
        stderr::{DiagnosticLevel, print_diagnostic},
    },
};
use crate::admin::{Session, Warning};

const EXIT_CODES_HELP: &str = "Exit codes: 0 success, 1 the command failed, 2 invalid usage, \
                               3 it found a problem.";

/// Delayed delivery and retries for RabbitMQ, from Kubernetes resources
#[derive(Parser)]
#[command(name = "dormouse", version, after_help = EXIT_CODES_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
    /// The output format
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: OutputFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Show the health of all resources, or the message route of one resource
    Status(status::StatusArgs),
    /// Show what applying manifests would change on the broker, without changing anything
    Plan(plan::PlanArgs),
    /// Publish a delayed message
    Send(send::SendArgs),
    /// List, show, cancel or reschedule messages that are not yet delivered
    #[command(subcommand)]
    Pending(pending::PendingCommand),
    /// Inspect, export, redrive or purge a dead-letter queue
    #[command(subcommand)]
    Dlq(dlq::DlqCommand),
    /// Audit a vhost for configuration that loses or blocks messages
    Doctor(doctor::DoctorArgs),
    /// Move exchanges from the delayed-message plugin to a gateway, or show how far that is
    Migrate(migrate::MigrateArgs),
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Print the CustomResourceDefinitions
    Crds,
    /// Run an AMQP proxy through which applications for the delayed-message plugin work without it
    Gateway(gateway::GatewayArgs),
    /// Run the operator, which applies Dormouse's resources to RabbitMQ
    Operator(operator::OperatorArgs),
    /// Run the workers of one scheduler pool. The operator starts this command in its own pods
    Scheduler(scheduler::SchedulerArgs),
}

/// Runs the command in the arguments of the process, and returns its exit code.
pub fn main() -> ExitCode {
    match run_command(parse_arguments()) {
        Ok(exit_status) => exit_status.into(),
        Err(error) if error.is::<OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            print_diagnostic(DiagnosticLevel::Error, &format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Exits the process after printing help, the version or a usage error.
fn parse_arguments() -> Cli {
    let mut definition = Cli::command();
    if is_kubectl_plugin() {
        definition = definition.bin_name("kubectl dormouse");
    }
    let cli = Cli::from_arg_matches(&definition.get_matches()).unwrap_or_else(|error| error.exit());
    let supports_mermaid = matches!(cli.command, Command::Plan(_) | Command::Status(_));
    if cli.output == OutputFormat::Mermaid && !supports_mermaid {
        Cli::command()
            .error(
                ErrorKind::InvalidValue,
                "only plan and status support -o mermaid",
            )
            .exit();
    }
    cli
}

fn is_kubectl_plugin() -> bool {
    let program = env::args_os().next();
    program.is_some_and(|program| program.to_string_lossy().ends_with("kubectl-dormouse"))
}

fn run_command(
    Cli {
        command,
        kubernetes,
        output,
    }: Cli,
) -> Result<ExitStatus> {
    let printer = &mut Printer::new(output);
    let on_warning = Arc::new(|warning: Warning| {
        print_diagnostic(DiagnosticLevel::Warning, &warning.to_string())
    });
    let session = &Session::new(kubernetes.to_session_options(), on_warning);
    let result = match command {
        Command::Status(args) => block_on(status::run_command(args, session, printer)),
        Command::Plan(args) => block_on(plan::run_command(args, session, printer)),
        Command::Send(args) => block_on(send::run_command(args, session, printer)),
        Command::Pending(command) => block_on(pending::run_command(command, session, printer)),
        Command::Dlq(command) => block_on(dlq::run_command(command, session, printer)),
        Command::Doctor(args) => block_on(doctor::run_command(args, session, printer)),
        Command::Migrate(args) => block_on(migrate::run_command(args, session, printer)),
        Command::Completions { shell } => completions::run_command(shell, Cli::command(), printer),
        Command::Crds => crds::run_command(printer),
        // The daemons write their log to standard output, and do not use `printer`.
        Command::Gateway(args) => return gateway::run_command(args),
        Command::Operator(args) => return operator::run_command(args, &kubernetes),
        Command::Scheduler(args) => return scheduler::run_command(args),
    };
    // Flush after an error too, because a command can fail after it has printed a partial result.
    let flush_result = printer.flush();
    let exit_status = result?;
    match flush_result {
        Err(error) if !error.is::<OutputClosed>() => Err(error),
        _ => Ok(exit_status),
    }
}

/// Runs an administrative command on a new runtime.
fn block_on(command: impl Future<Output = Result<ExitStatus>>) -> Result<ExitStatus> {
    // The worker thread keeps heartbeats and port-forwards running while the main thread is
    // blocked on a pager or a confirmation prompt.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
