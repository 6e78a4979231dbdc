//! `dormouse status`: shows the health and the routes of resources.

use anyhow::Result;

use crate::{
    admin::{
        Session,
        status::{Health, StatusDetailLevel, StatusReport, StatusRequest, fetch_status},
    },
    cli::{
        args::gateway::GatewaySelectorArgs,
        exit_status::ExitStatus,
        output::{
            format::format_count,
            printer::{OutputFormat, Printer},
            route::{print_mermaid, print_route_tree},
            stderr::{DiagnosticLevel, print_diagnostic},
            style::{BOLD, ERROR, PLAIN, SUCCESS, WARNING},
        },
    },
    diagnostic::Drift,
};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// The name of a resource, such as jobs, dq/jobs or dgw/main, or of a gateway's exchange
    /// [default: list all]
    name: Option<String>,
    #[command(flatten)]
    selector: GatewaySelectorArgs,
}

/// Prints the status. Any warning on a resource counts as a problem.
pub async fn run_command(
    args: StatusArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let detail = match args.name {
        _ if printer.format() == OutputFormat::Mermaid => StatusDetailLevel::AllRoutes,
        Some(_) => StatusDetailLevel::Live,
        None => StatusDetailLevel::Summary,
    };
    let request = StatusRequest {
        name: args.name,
        selector: args.selector.load_selector()?,
        detail,
    };
    let reports = fetch_status(session, &request).await?;
    if reports.is_empty() {
        let note = match (
            &request.selector.broker.source,
            &request.selector.gateway_name,
        ) {
            (None, None) => format!(
                "there is no Dormouse resource in {}",
                session.describe_scope().await?
            ),
            _ => "no delayed exchange has been declared through a gateway".into(),
        };
        print_diagnostic(DiagnosticLevel::Note, &note);
    }
    printer.print_result(&reports, |printer| match printer.format() {
        OutputFormat::Mermaid => print_mermaid(
            printer,
            reports
                .iter()
                .map(|report| (report.vhost.as_str(), report.routes.as_slice())),
        ),
        _ if detail == StatusDetailLevel::Live => reports
            .iter()
            .try_for_each(|report| print_details(printer, report)),
        _ => print_overview(printer, &reports),
    })?;
    Ok(ExitStatus::from_success(
        reports.iter().all(|report| report.warnings.is_empty()),
    ))
}

fn print_overview(printer: &mut Printer, reports: &[StatusReport]) -> Result<()> {
    if reports.is_empty() {
        return Ok(());
    }
    // The exchanges of a gateway without Kubernetes have no namespace.
    let has_namespaces = reports.iter().any(|report| !report.namespace.is_empty());
    let rows = reports.iter().map(|report| {
        let scope = if has_namespaces {
            &report.namespace
        } else {
            &report.vhost
        };
        [
            scope.clone(),
            report.kind.clone(),
            report.name.clone(),
            report.health.to_string(),
            format_count(report.pending_count),
            format_count(report.dlq_depth),
        ]
    });
    let scope_heading = if has_namespaces { "NAMESPACE" } else { "VHOST" };
    printer.print_table(
        [scope_heading, "KIND", "NAME", "HEALTH", "PENDING", "DLQ"],
        rows,
    )?;
    for report in reports.iter().filter(|report| !report.warnings.is_empty()) {
        printer.print_line("")?;
        printer.print_styled(&[(BOLD, &format_resource_id(report))])?;
        print_problems(printer, report)?;
    }
    Ok(())
}

fn print_details(printer: &mut Printer, report: &StatusReport) -> Result<()> {
    let health_style = match report.health {
        Health::Ready => SUCCESS,
        Health::Stalled | Health::Unreadable => ERROR,
        Health::Reconciling | Health::Degraded | Health::Drifted | Health::Unseen => WARNING,
    };
    let pending_count = format_count(report.pending_count);
    let dlq_depth = format_count(report.dlq_depth);
    printer.print_styled(&[
        (BOLD, &format!("{}: ", format_resource_id(report))),
        (health_style, &report.health.to_string()),
        (
            PLAIN,
            &format!(", {pending_count} pending, {dlq_depth} in the DLQ"),
        ),
    ])?;
    print_problems(printer, report)?;
    if let Some(address) = &report.address {
        printer.print_line(&format!("  Applications connect to {address}"))?;
    }
    print_exchanges(printer, report)?;
    for route in &report.routes {
        printer.print_line("")?;
        print_route_tree(printer, route)?;
    }
    printer.print_line("")
}

fn print_exchanges(printer: &mut Printer, report: &StatusReport) -> Result<()> {
    if report.exchanges.is_empty() {
        return Ok(());
    }
    let rows = report.exchanges.iter().map(|exchange| {
        [
            exchange.vhost.clone(),
            exchange.name.clone(),
            exchange.state.to_string(),
            format_count(exchange.pending),
            format_count(exchange.dlq_depth),
        ]
    });
    printer.print_line("")?;
    printer.print_table(["VHOST", "EXCHANGE", "STATE", "PENDING", "DLQ"], rows)
}

fn print_problems(printer: &mut Printer, report: &StatusReport) -> Result<()> {
    for warning in &report.warnings {
        printer.print_styled(&[(WARNING, "  ! "), (PLAIN, warning)])?;
    }
    for Drift {
        object,
        expected,
        found,
        remedy,
    } in &report.drift
    {
        let mut description = format!("{object} is {found}, and should be {expected}");
        if let Some(remedy) = remedy {
            description = format!("{description}; {remedy}");
        }
        printer.print_styled(&[(WARNING, "  ~ "), (PLAIN, &description)])?;
    }
    Ok(())
}

fn format_resource_id(report: &StatusReport) -> String {
    if report.namespace.is_empty() {
        return format!("{} {}", report.kind, report.name);
    }
    format!("{} {}/{}", report.kind, report.namespace, report.name)
}
