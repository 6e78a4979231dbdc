//! `dormouse dlq export`: prints dead letters as JSON Lines.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    admin::dlq::{DeadLetter, Scan, export_messages},
    amqp::json::message_to_json,
    cli::{
        exit_status::ExitStatus,
        output::{format::format_timestamp, printer::Printer},
    },
};

/// Prints each matching message when it is read, whatever the output format is.
pub async fn run_export(scan: &mut Scan<'_>, printer: &mut Printer) -> Result<ExitStatus> {
    export_messages(scan, |dead_letter| {
        printer.print_line(&dead_letter_to_json(dead_letter).to_string())
    })
    .await?;
    Ok(ExitStatus::from_success(scan.check_completion()?))
}

/// Returns the JSON form of the message, with the fields `reason`, `origin` and `failedAt` added.
pub fn dead_letter_to_json(
    DeadLetter {
        message, failure, ..
    }: &DeadLetter,
) -> Value {
    let mut object = message_to_json(message);
    object["reason"] = json!(failure.reason);
    object["origin"] = json!(failure.origin);
    object["failedAt"] = json!(failure.failed_at_ms.map(format_timestamp));
    object
}
