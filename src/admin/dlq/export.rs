//! Streams the messages of a dead-letter queue without removing them.

use anyhow::Result;

use super::scan::{DeadLetter, Scan};

/// Calls `on_message` for each matching message, in queue order. It holds one batch in memory at a
/// time. An error from `on_message` ends the export.
pub async fn export_messages(
    scan: &mut Scan<'_>,
    mut on_message: impl FnMut(&DeadLetter) -> Result<()>,
) -> Result<()> {
    while let Some(batch) = scan.read_batch().await? {
        for dead_letter in batch
            .iter()
            .filter(|dead_letter| dead_letter.matches_filter)
        {
            on_message(dead_letter)?;
        }
        scan.keep_messages(&batch);
    }
    Ok(())
}
