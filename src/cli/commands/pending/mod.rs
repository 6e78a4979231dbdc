//! `dormouse pending`: lists, shows, cancels and reschedules pending messages.

mod list;
mod message;
mod summary;

use anyhow::{Context, Result};

use self::{
    list::{ListArgs, run_list},
    message::{MessageArgs, run_get, run_update},
};
use crate::{
    admin::Session,
    cli::{args::time::DeliveryTimeArgs, exit_status::ExitStatus, output::printer::Printer},
    message::delay_request::{DelayRequest, DeliveryTime},
};

#[derive(clap::Subcommand)]
pub enum PendingCommand {
    /// List pending messages in order of due time, with a histogram
    List(ListArgs),
    /// Show one pending message
    Get(MessageArgs),
    /// Delete one pending message without delivering it
    Cancel(MessageArgs),
    /// Change the due time of one pending message
    Reschedule {
        #[command(flatten)]
        message: MessageArgs,
        #[command(flatten)]
        delivery_time: DeliveryTimeArgs,
    },
    /// Deliver one pending message now
    Release(MessageArgs),
}

/// Runs a subcommand. A message that is not found, or can no longer be changed, is a problem.
pub async fn run_command(
    command: PendingCommand,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    match command {
        PendingCommand::List(args) => run_list(args, session, printer).await,
        PendingCommand::Get(message) => run_get(message, session, printer).await,
        PendingCommand::Cancel(message) => {
            run_update(message, DelayRequest::Cancel, session, printer).await
        }
        PendingCommand::Reschedule {
            message,
            delivery_time,
        } => {
            let delivery_time = delivery_time
                .to_delivery_time()
                .context("--delay or --at is required")?;
            run_update(
                message,
                DelayRequest::Deliver(delivery_time),
                session,
                printer,
            )
            .await
        }
        PendingCommand::Release(message) => {
            let request = DelayRequest::Deliver(DeliveryTime::AfterMillis(0));
            run_update(message, request, session, printer).await
        }
    }
}
