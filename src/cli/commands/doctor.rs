//! `dormouse doctor`: audits vhosts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    admin::{
        Session,
        doctor::{
            DefinitionsFile, SuggestedManifest, VhostReport, audit_brokers, audit_definitions,
        },
    },
    cli::{
        args::broker::BrokerArgs,
        exit_status::ExitStatus,
        input::{format_path, read_text},
        output::{
            printer::Printer,
            style::{BOLD, PLAIN, SUCCESS, WARNING},
        },
    },
};

/// The Secret that suggested manifests refer to if `--secret` is not given.
const DEFAULT_SECRET_NAME: &str = "rabbitmq";

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Audit a RabbitMQ definitions export, from a file or from - for standard input [default:
    /// audit the vhosts that the resources refer to]
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with_all = ["url", "secret"])]
    definitions: Option<PathBuf>,
    /// Print manifests for the findings that a Dormouse resource would resolve
    #[arg(long)]
    suggest: bool,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// Prints the findings or the suggested manifests. Without `--suggest`, any finding counts as a
/// problem. If a vhost could not be audited, it fails after printing the others.
pub async fn run_command(
    args: DoctorArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let report = match &args.definitions {
        Some(path) => {
            let file = DefinitionsFile {
                name: format_path(path),
                json: read_text(path)?,
            };
            audit_definitions(&file, args.broker.vhost.as_deref())?
        }
        None => audit_brokers(session, &args.broker.load_selector()?).await?,
    };
    if args.suggest {
        let secret_name = args.broker.secret.as_deref().unwrap_or(DEFAULT_SECRET_NAME);
        print_suggestions(printer, &report.suggest_manifests(secret_name))?;
    } else {
        printer.print_result(&report.vhosts, |printer| {
            report
                .vhosts
                .iter()
                .try_for_each(|vhost_report| print_vhost_report(printer, vhost_report))
        })?;
    }
    ensure!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    let has_issues = report
        .vhosts
        .iter()
        .any(|vhost_report| !vhost_report.issues.is_empty());
    Ok(ExitStatus::from_success(args.suggest || !has_issues))
}

fn print_vhost_report(
    printer: &mut Printer,
    VhostReport { vhost, issues }: &VhostReport,
) -> Result<()> {
    let heading = format!("vhost {vhost}: ");
    if issues.is_empty() {
        return printer.print_styled(&[(BOLD, &heading), (SUCCESS, "nothing found")]);
    }
    printer.print_styled(&[
        (BOLD, &heading),
        (WARNING, &format!("{} found", issues.len())),
    ])?;
    for issue in issues {
        printer.print_styled(&[
            (WARNING, &format!("  {}: ", issue.check)),
            (PLAIN, &issue.cause),
        ])?;
        if let Some(remedy) = &issue.remedy {
            printer.print_line(&format!("    Remedy: {remedy}"))?;
        }
    }
    if issues.iter().any(|issue| issue.suggestion.is_some()) {
        printer.print_line("  --suggest prints manifests for some of these.")?;
    }
    Ok(())
}

/// Prints a Kubernetes `List`, or as text, YAML documents with their issues as comments.
fn print_suggestions(printer: &mut Printer, suggestions: &[SuggestedManifest]) -> Result<()> {
    let manifests: Vec<_> = suggestions
        .iter()
        .map(|suggestion| &suggestion.manifest)
        .collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    printer.print_result(&list, |printer| {
        for suggestion in suggestions {
            printer.print_line("---")?;
            for message in &suggestion.issue_messages {
                printer.print_line(&format!("# {message}"))?;
            }
            printer.print_yaml(&suggestion.manifest)?;
        }
        Ok(())
    })
}
