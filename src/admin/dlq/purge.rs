//! Deletes messages from a dead-letter queue.

use anyhow::Result;

use super::scan::Scan;

/// Deletes the matching messages, and returns their number.
///
/// It acknowledges each message instead of sending `queue.purge`. A message that arrives after the
/// scan was opened, for example while the user confirms, is therefore not deleted.
pub async fn purge_messages(scan: &mut Scan<'_>) -> Result<u32> {
    while let Some(batch) = scan.read_batch().await? {
        let settlements = batch
            .iter()
            .map(|dead_letter| (dead_letter.handle, dead_letter.matches_filter));
        scan.acknowledger.settle_deliveries(settlements);
    }
    Ok(scan.matched_count())
}
