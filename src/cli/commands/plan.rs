//! `dormouse plan`: shows what applying manifests would change.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;

use crate::{
    admin::{
        Session,
        plan::{Action, ObjectChange, ObjectKind, PlanReport, PlanRequest, plan_manifests},
    },
    cli::{
        exit_status::ExitStatus,
        input::read_manifests,
        output::{
            printer::{OutputFormat, Printer},
            route::print_mermaid,
            stderr::{DiagnosticLevel, print_diagnostic},
            style::{BOLD, ERROR, PLAIN, SUCCESS, WARNING},
        },
    },
};

/// Without `--verbose`, more created objects of one kind than this are shown as a count.
const MAX_LISTED_CREATIONS: usize = 8;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A manifest file, a directory to search recursively, or - for standard input. Objects that
    /// are not Dormouse resources are ignored
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Do not connect to Kubernetes or RabbitMQ. Validate the manifests, and plan for an empty
    /// vhost
    #[arg(long)]
    offline: bool,
    /// List every created object with its settings
    #[arg(short, long)]
    verbose: bool,
}

/// Prints the plan. Any error in a report counts as a problem.
pub async fn run_command(
    args: PlanArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let request = PlanRequest {
        manifests: read_manifests(&args.paths)?,
        is_offline: args.offline,
    };
    let reports = plan_manifests(session, request).await?;
    printer.print_result(&reports, |printer| match printer.format() {
        OutputFormat::Mermaid => print_flowchart(printer, &reports),
        _ => reports
            .iter()
            .try_for_each(|report| print_report(printer, report, args.verbose)),
    })?;
    Ok(ExitStatus::from_success(
        reports.iter().all(|report| report.errors.is_empty()),
    ))
}

/// Prints errors to standard error, so that standard output is valid Mermaid.
fn print_flowchart(printer: &mut Printer, reports: &[PlanReport]) -> Result<()> {
    for report in reports {
        for error in &report.errors {
            print_diagnostic(
                DiagnosticLevel::Error,
                &format!("{}: {error}", report.resource_id),
            );
        }
    }
    print_mermaid(
        printer,
        reports
            .iter()
            .map(|report| (report.vhost.as_str(), report.routes.as_slice())),
    )
}

fn print_report(printer: &mut Printer, report: &PlanReport, is_verbose: bool) -> Result<()> {
    printer.print_styled(&[
        (BOLD, &report.resource_id),
        (PLAIN, &format!(", in {}", report.file_name)),
    ])?;
    for error in &report.errors {
        printer.print_styled(&[(ERROR, "  error   "), (PLAIN, error)])?;
    }
    for warning in &report.warnings {
        printer.print_styled(&[(WARNING, "  warning "), (PLAIN, warning)])?;
    }

    let collapsed_counts = if is_verbose {
        BTreeMap::new()
    } else {
        count_collapsed_creations(&report.changes)
    };
    for change in &report.changes {
        let is_creation = change.action == Action::Create;
        if is_creation && collapsed_counts.contains_key(&change.object_kind) {
            continue;
        }
        let description = match &change.detail {
            Some(detail) if is_verbose || !is_creation => &format!("{}: {detail}", change.object),
            _ => &change.object,
        };
        print_action(printer, change.action, description)?;
    }
    for (kind, count) in collapsed_counts {
        let description = format!("{count} {}, which -v lists", get_plural_name(kind));
        print_action(printer, Action::Create, &description)?;
    }
    if report.changes.is_empty() && report.errors.is_empty() {
        printer.print_line("  no changes")?;
    }
    Ok(())
}

/// Returns the number of creations for each kind that has too many to list.
fn count_collapsed_creations(changes: &[ObjectChange]) -> BTreeMap<ObjectKind, usize> {
    let mut counts = BTreeMap::new();
    for change in changes
        .iter()
        .filter(|change| change.action == Action::Create)
    {
        *counts.entry(change.object_kind).or_default() += 1;
    }
    counts.retain(|_, count| *count > MAX_LISTED_CREATIONS);
    counts
}

fn print_action(printer: &mut Printer, action: Action, description: &str) -> Result<()> {
    let style = match action {
        Action::Create => SUCCESS,
        Action::Change | Action::Drain => WARNING,
        Action::Remove => ERROR,
    };
    printer.print_styled(&[(style, &format!("  {action:<8}")), (PLAIN, description)])
}

fn get_plural_name(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Binding => "bindings",
        ObjectKind::Exchange => "exchanges",
        ObjectKind::Permissions => "permissions",
        ObjectKind::Policy => "policies",
        ObjectKind::Queue => "queues",
        ObjectKind::User => "users",
    }
}
