//! Decides when to claim from Redis next: at the next known due time, or after [`POLL_INTERVAL`].

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

/// The longest time between two polls. It bounds the time to find a message that another replica
/// has stored or abandoned.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A claim is a write, so it may wait for the disk. Starting it this long before the due time keeps
/// that wait from making the message late.
const CLAIM_LEAD_TIME: Duration = Duration::from_millis(25);

/// The deadline of the next poll, which intake and release can both bring forward.
#[derive(Default)]
pub struct PollTimer {
    /// `None` means immediately, and compares as less than any instant.
    next_poll_at: Cell<Option<Instant>>,
    rescheduled: Notify,
}

impl PollTimer {
    /// Ensures that a poll starts in time for a message that is due at `due_at`.
    pub fn schedule_poll(&self, due_at: Instant) {
        let poll_at = due_at.checked_sub(CLAIM_LEAD_TIME);
        if poll_at < self.next_poll_at.get() {
            self.next_poll_at.set(poll_at);
            self.rescheduled.notify_one();
        }
    }

    /// Waits for the deadline, and then sets the next one to [`POLL_INTERVAL`] from now.
    pub async fn wait_for_poll(&self) {
        while let Some(poll_at) = self
            .next_poll_at
            .get()
            .filter(|poll_at| *poll_at > Instant::now())
        {
            let _ = tokio::time::timeout_at(poll_at.into(), self.rescheduled.notified()).await;
        }
        self.next_poll_at.set(Some(Instant::now() + POLL_INTERVAL));
    }
}
