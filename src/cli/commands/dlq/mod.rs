//! `dormouse dlq`: inspects, exports, redrives and purges a dead-letter queue.

mod export;
mod peek;
mod progress;
mod purge;
mod redrive;
mod selection;

use anyhow::Result;

use self::{
    peek::PeekArgs, progress::TerminalObserver, purge::PurgeArgs, redrive::RedriveArgs,
    selection::SelectionArgs,
};
use crate::{
    admin::{
        Session,
        dlq::{DeadLetterQueue, Scan},
    },
    cli::{exit_status::ExitStatus, output::printer::Printer},
};

#[derive(clap::Subcommand)]
pub enum DlqCommand {
    /// Summarize the messages by failure reason and origin, and show samples. No message is removed
    Peek {
        #[command(flatten)]
        selection: SelectionArgs,
        #[command(flatten)]
        args: PeekArgs,
    },
    /// Print each message as one line of JSON. No message is removed
    Export(SelectionArgs),
    /// Republish each message to where it failed, and remove it from the dead-letter queue
    Redrive {
        #[command(flatten)]
        selection: SelectionArgs,
        #[command(flatten)]
        args: RedriveArgs,
    },
    /// Delete messages permanently
    Purge {
        #[command(flatten)]
        selection: SelectionArgs,
        #[command(flatten)]
        args: PurgeArgs,
    },
}

impl DlqCommand {
    fn selection(&self) -> &SelectionArgs {
        match self {
            Self::Peek { selection, .. }
            | Self::Export(selection)
            | Self::Redrive { selection, .. }
            | Self::Purge { selection, .. } => selection,
        }
    }
}

/// Runs a subcommand on one scan of the queue. An incomplete scan counts as a problem.
pub async fn run_command(
    command: DlqCommand,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let selection = command.selection();
    let broker_selector = selection.broker.load_selector()?;
    let queue = DeadLetterQueue::find(session, &selection.queue, &broker_selector).await?;
    let filter = selection.filter.to_message_filter();
    let mut scan = Scan::open(session, &queue, &filter, TerminalObserver::default()).await?;
    let command_result = match &command {
        DlqCommand::Peek { args, .. } => peek::run_peek(args, &mut scan, printer).await,
        DlqCommand::Export(_) => export::run_export(&mut scan, printer).await,
        DlqCommand::Redrive { args, .. } => redrive::run_redrive(args, &mut scan, printer).await,
        DlqCommand::Purge { args, .. } => purge::run_purge(args, &mut scan, printer).await,
    };
    // Close the scan after an error too, so that its messages are requeued in order.
    let close_result = scan.close().await;
    let exit_status = command_result?;
    close_result?;
    Ok(exit_status)
}
