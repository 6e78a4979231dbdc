//! `dormouse dlq redrive`: republishes dead letters.

use std::num::NonZeroU32;

use anyhow::Result;

use crate::{
    admin::dlq::{RedriveOptions, RedriveOutcome, RedriveReport, Scan, redrive_messages},
    cli::{exit_status::ExitStatus, output::printer::Printer},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Redriving")]
pub struct RedriveArgs {
    /// The maximum number of messages per second [default: no limit]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Show how many messages would go to each destination, without moving any
    #[arg(long)]
    dry_run: bool,
    /// Also redrive messages that the scheduler rejected and that have an x-delay-id. Each replaces
    /// or cancels the pending message with that ID, which may be newer
    #[arg(long)]
    with_ids: bool,
}

/// Redrives the matching messages, and prints the counts, even after an error. A message that stays
/// in the queue or enters it during the redrive counts as a problem.
pub async fn run_redrive(
    args: &RedriveArgs,
    scan: &mut Scan<'_>,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let options = RedriveOptions {
        max_messages_per_second: args.rate.and_then(NonZeroU32::new),
        is_dry_run: args.dry_run,
        include_delay_ids: args.with_ids,
    };
    let RedriveOutcome { report, result } = redrive_messages(scan, options).await?;
    printer.print_result(&report, |printer| print_report(printer, &report, scan))?;
    result?;
    let is_complete = scan.check_completion()?;
    Ok(ExitStatus::from_success(
        is_complete && report.retained_counts.is_empty() && report.arrived_count == 0,
    ))
}

fn print_report(printer: &mut Printer, report: &RedriveReport, scan: &Scan<'_>) -> Result<()> {
    let queue_depth = scan.initial_message_count();
    let verb = if report.is_dry_run {
        "would redrive"
    } else {
        "redrove"
    };
    for (destination, count) in &report.redriven_counts {
        printer.print_line(&format!(
            "{verb} {count} of {queue_depth} messages to {destination}"
        ))?;
    }
    for (explanation, count) in &report.retained_counts {
        printer.print_line(&format!("{count} stay, because {explanation}"))?;
    }
    if report.arrived_count > 0 {
        printer.print_line(&format!(
            "{} came into the queue meanwhile: they failed again at once, or are new",
            report.arrived_count
        ))?;
    }
    if scan.matched_count() == 0 {
        printer.print_line(&format!("none of {queue_depth} messages to redrive"))?;
    }
    Ok(())
}
