//! `dormouse pending get`, `cancel`, `reschedule` and `release`, which act on one message.

use std::ffi::OsString;

use anyhow::Result;
use serde_json::json;

use super::summary::{format_message_id, pending_message_to_json};
use crate::{
    admin::{
        Session,
        pending::{MessageRef, find_message, update_message},
        target::DelayTarget,
        time::get_unix_millis,
    },
    amqp::json::{bytes_to_json, message_to_json},
    cli::{
        args::gateway::GatewaySelectorArgs,
        exit_status::ExitStatus,
        output::{
            format::{format_due_time, format_timestamp},
            message::print_message,
            printer::Printer,
            stderr::{DiagnosticLevel, print_diagnostic},
            style::{BOLD, PLAIN},
        },
    },
    message::delay_request::DelayRequest,
    store::redis::query::UpdateOutcome,
};

const MAX_DISPLAYED_VALUE_BYTES: usize = 4096;

const NOT_FOUND_PROBLEM: &str = "is not waiting in Redis: it was delivered or cancelled, is still \
    in the inbox, or is in the DLQ; see `dormouse dlq peek`, and the scheduler's log, which has a \
    line for each event";
const RELEASE_IN_PROGRESS_PROBLEM: &str = "is being released, so it is too late";

#[derive(clap::Args)]
pub struct MessageArgs {
    /// The name of a DelayQueue, or of a gateway's exchange
    name: String,
    /// The x-delay-id of the message, or the ID that `pending list` shows
    id: OsString,
    #[command(flatten)]
    selector: GatewaySelectorArgs,
}

impl MessageArgs {
    async fn resolve_message(self, session: &Session) -> Result<MessageRef> {
        Ok(MessageRef {
            target: DelayTarget::find(session, &self.name, &self.selector.load_selector()?).await?,
            message_id: self.id.into_encoded_bytes(),
        })
    }
}

/// Prints the schedule and the content of a message.
pub async fn run_get(
    args: MessageArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let message_ref = args.resolve_message(session).await?;
    let Some((pending, message)) = find_message(session, &message_ref).await? else {
        return Ok(report_problem(&message_ref, NOT_FOUND_PROBLEM));
    };
    let mut message_json = pending_message_to_json(&pending);
    message_json["message"] = message_to_json(&message);
    printer.print_result(&message_json, |printer| {
        let due_time = format_due_time(pending.due_at_ms, get_unix_millis());
        printer.print_styled(&[
            (BOLD, &format_message_id(&message_ref.message_id)),
            (PLAIN, &format!(" is {}, due {due_time}", pending.state)),
        ])?;
        print_message(printer, &message, MAX_DISPLAYED_VALUE_BYTES)
    })?;
    Ok(ExitStatus::Success)
}

/// Applies `request` to a message, and prints its new state.
pub async fn run_update(
    args: MessageArgs,
    request: DelayRequest,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let message_ref = args.resolve_message(session).await?;
    let due_at_ms = match update_message(session, &message_ref, request).await? {
        UpdateOutcome::NotFound => return Ok(report_problem(&message_ref, NOT_FOUND_PROBLEM)),
        UpdateOutcome::ReleaseInProgress => {
            return Ok(report_problem(&message_ref, RELEASE_IN_PROGRESS_PROBLEM));
        }
        UpdateOutcome::Updated { due_at_ms } => due_at_ms,
    };
    let due_timestamp = match request {
        DelayRequest::Deliver(_) => Some(format_timestamp(due_at_ms)),
        DelayRequest::Cancel => None,
    };
    let update_json = json!({
        "id": bytes_to_json(&message_ref.message_id),
        "cancelled": due_timestamp.is_none(),
        "due": due_timestamp,
    });
    printer.print_result(&update_json, |printer| {
        let id = format_message_id(&message_ref.message_id);
        match &due_timestamp {
            Some(timestamp) => printer.print_line(&format!("{id} is now due at {timestamp}")),
            None => printer.print_line(&format!("{id} is cancelled")),
        }
    })?;
    Ok(ExitStatus::Success)
}

/// Prints `message <id> <problem>` as an error, and returns the exit status for it.
fn report_problem(message_ref: &MessageRef, problem: &str) -> ExitStatus {
    let id = String::from_utf8_lossy(&message_ref.message_id);
    print_diagnostic(DiagnosticLevel::Error, &format!("message {id} {problem}"));
    ExitStatus::ProblemFound
}
