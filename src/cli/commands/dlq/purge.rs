//! `dormouse dlq purge`: deletes dead letters after a confirmation.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    admin::dlq::{Scan, purge_messages},
    cli::{
        exit_status::ExitStatus,
        output::{printer::Printer, stderr::prompt_for_confirmation},
    },
};

#[derive(clap::Args)]
pub struct PurgeArgs {
    /// Do not ask for confirmation
    #[arg(short = 'y', long = "yes")]
    skip_confirmation: bool,
}

/// Deletes the matching messages, and prints their number.
pub async fn run_purge(
    args: &PurgeArgs,
    scan: &mut Scan<'_>,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let queue_depth = scan.initial_message_count();
    if !args.skip_confirmation && queue_depth > 0 {
        confirm_purge(scan)?;
    }
    let deleted_count = purge_messages(scan).await?;
    printer.print_result(&json!({"deleted": deleted_count}), |printer| {
        let queue_name = scan.queue().get_name();
        printer.print_line(&format!(
            "deleted {deleted_count} of {queue_depth} messages from {queue_name}"
        ))
    })?;
    Ok(ExitStatus::from_success(scan.check_completion()?))
}

/// Fails unless the user confirms on a terminal.
fn confirm_purge(scan: &Scan<'_>) -> Result<()> {
    let queue_name = scan.queue().get_name();
    ensure!(
        io::stdin().is_terminal(),
        "standard input is not a terminal; pass --yes to delete from {queue_name}"
    );
    let quantifier = if scan.filter().is_empty() {
        "all"
    } else {
        "those that match, of the"
    };
    let question = format!(
        "Delete {quantifier} {} messages in {queue_name}, in vhost {}?",
        scan.initial_message_count(),
        scan.queue().vhost()
    );
    let is_confirmed = prompt_for_confirmation(&question)?;
    ensure!(is_confirmed, "nothing was deleted");
    Ok(())
}
