//! Graceful shutdown on SIGTERM and SIGINT.

use std::{io, process};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// By shell convention, a process that signal `n` terminates has the exit code `128 + n`.
const SIGNAL_EXIT_CODE_BASE: i32 = 128;

/// Cancels `shutdown` on SIGTERM or SIGINT. A second signal of the same kind exits the process
/// immediately. Must be called inside a Tokio runtime.
pub fn cancel_on_signal(shutdown: &CancellationToken) -> io::Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
            if signals.recv().await.is_some() {
                process::exit(SIGNAL_EXIT_CODE_BASE + kind.as_raw_value());
            }
        });
    }
    Ok(())
}
