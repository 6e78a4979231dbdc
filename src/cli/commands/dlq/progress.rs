//! Connects a scan to the terminal: a progress bar, and cancellation with Ctrl-C.

use anyhow::Result;
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use crate::{
    admin::dlq::ScanObserver, cli::output::stderr::create_progress_bar,
    telemetry::shutdown::cancel_on_signal,
};

#[derive(Default)]
pub struct TerminalObserver {
    progress_bar: Option<ProgressBar>,
}

impl ScanObserver for TerminalObserver {
    fn on_start(&mut self, message_count: u32, cancellation: &CancellationToken) -> Result<()> {
        // Until now, for example at a confirmation prompt, Ctrl-C has terminated the process.
        cancel_on_signal(cancellation)?;
        self.progress_bar = Some(create_progress_bar(message_count));
        Ok(())
    }

    fn on_batch(&mut self, message_count: usize) {
        if let Some(progress_bar) = &self.progress_bar {
            progress_bar.inc(message_count as u64);
        }
    }

    fn on_end(&mut self) {
        if let Some(progress_bar) = &self.progress_bar {
            progress_bar.finish_and_clear();
        }
    }
}
