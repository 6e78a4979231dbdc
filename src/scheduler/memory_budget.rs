//! Limits the memory that messages in flight use.

use std::{cell::Cell, rc::Rc};

use futures::FutureExt;
use tokio::sync::Notify;

use crate::amqp::Message;

/// The limit that the sessions of all workers share.
const PROCESS_LIMIT_BYTES: usize = 32 << 20;
/// A blocked session does not free the memory that exceeds its share. The other sessions can still
/// reserve their shares, up to this total.
const PROCESS_HARD_LIMIT_BYTES: usize = 48 << 20;
/// What a session may use even above the hard limit.
const MIN_SESSION_BYTES: usize = 64 << 10;
/// The limit of one session. It stops reading at its limit, which it can exceed by one message.
const SESSION_LIMIT_BYTES: usize = 16 << 20;
/// The memory that a message in flight uses besides its properties and body.
const MESSAGE_OVERHEAD_BYTES: usize = 1536;
/// For a larger reservation, [`MemoryReservation::may_block_deliveries`] has a lower threshold.
const LARGE_MESSAGE_BYTES: usize = 8 << 10;

/// Counts the bytes that all sessions of this process have in flight.
#[derive(Default)]
pub struct ProcessMemoryUsage {
    used_bytes: Cell<usize>,
    /// The number of sessions that have a message in flight.
    active_session_count: Cell<usize>,
}

/// Counts the bytes that one session has in flight.
pub struct MemoryBudget {
    process_usage: Rc<ProcessMemoryUsage>,
    used_bytes: Cell<usize>,
    capacity_freed: Notify,
    is_prefetch_low: Cell<bool>,
}

/// Counts against the budget until it is dropped.
pub struct MemoryReservation<'a> {
    budget: &'a MemoryBudget,
    byte_count: usize,
}

/// Returns the number of bytes that `message` uses while it is in flight.
pub fn estimate_size(message: &Message) -> usize {
    // A release clones the list of headers, and many tiny headers use far more memory in that list
    // than when encoded.
    let header_list_bytes = 2 * size_of_val(&*message.properties.headers.0);
    MESSAGE_OVERHEAD_BYTES
        + message.body.len()
        + message.properties.encoded_len()
        + header_list_bytes
}

impl MemoryBudget {
    pub fn new(process_usage: Rc<ProcessMemoryUsage>) -> Self {
        Self {
            process_usage,
            used_bytes: Cell::new(0),
            capacity_freed: Notify::new(),
            is_prefetch_low: Cell::new(false),
        }
    }

    /// Returns the part of [`PROCESS_LIMIT_BYTES`] that other sessions do not use, or an equal
    /// share if that is larger. So a session under high load does not starve the others.
    fn get_limit_bytes(&self) -> usize {
        let process_usage = &self.process_usage;
        let other_sessions_bytes = process_usage.used_bytes.get() - self.used_bytes.get();
        let unused_bytes = PROCESS_LIMIT_BYTES.saturating_sub(other_sessions_bytes);
        let share_bytes = (PROCESS_LIMIT_BYTES / process_usage.active_session_count.get().max(1))
            .min(PROCESS_HARD_LIMIT_BYTES.saturating_sub(other_sessions_bytes));
        unused_bytes
            .max(share_bytes)
            .clamp(MIN_SESSION_BYTES, SESSION_LIMIT_BYTES)
    }

    fn set_used_bytes(&self, used_bytes: usize) {
        let previous_bytes = self.used_bytes.replace(used_bytes);
        let process_usage = &self.process_usage;
        process_usage
            .used_bytes
            .update(|total| total + used_bytes - previous_bytes);
        process_usage
            .active_session_count
            .update(|count| count + usize::from(used_bytes > 0) - usize::from(previous_bytes > 0));
    }

    /// True if the session has no message in memory.
    pub fn is_unused(&self) -> bool {
        self.used_bytes.get() == 0
    }

    /// Reserves memory for `message`, even if that exceeds the limit.
    pub fn reserve_bytes(&self, message: &Message) -> MemoryReservation<'_> {
        let byte_count = estimate_size(message);
        self.set_used_bytes(self.used_bytes.get() + byte_count);
        MemoryReservation {
            budget: self,
            byte_count,
        }
    }

    /// Records whether the prefetch is so low that holding a message soon blocks other deliveries.
    pub fn set_prefetch_low(&self, is_prefetch_low: bool) {
        self.is_prefetch_low.set(is_prefetch_low);
    }

    /// Whether another message may be read.
    pub fn has_capacity(&self) -> bool {
        self.used_bytes.get() < self.get_limit_bytes()
    }

    /// Waits until [`Self::has_capacity`] is true.
    pub async fn wait_for_capacity(&self) {
        while !self.has_capacity() {
            self.capacity_freed.notified().await;
        }
    }
}

impl MemoryReservation<'_> {
    /// Whether keeping this message in memory could delay others.
    pub fn may_block_deliveries(&self) -> bool {
        let limit_bytes = self.budget.get_limit_bytes();
        let threshold_bytes = if self.byte_count > LARGE_MESSAGE_BYTES {
            limit_bytes / 2
        } else {
            limit_bytes / 8 * 7
        };
        self.budget.is_prefetch_low.get() || self.budget.used_bytes.get() > threshold_bytes
    }

    /// Keeps this reservation until `future` completes or is dropped.
    pub fn hold_during<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        future.inspect(move |_| drop(self))
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        let budget = self.budget;
        budget.set_used_bytes(budget.used_bytes.get() - self.byte_count);
        // Other sessions can free capacity too, but a session that waits always has a reservation.
        budget.capacity_freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill_budget(budget: &MemoryBudget) -> Vec<MemoryReservation<'_>> {
        let message = Message {
            body: vec![0; 10_000].into(),
            ..Message::default()
        };
        let reserve_bytes = || {
            budget
                .has_capacity()
                .then(|| budget.reserve_bytes(&message))
        };
        std::iter::from_fn(reserve_bytes).collect()
    }

    #[test]
    fn saturated_sessions_converge_on_equal_shares_and_leave_capacity_for_an_idle_one() {
        let process_usage = Rc::new(ProcessMemoryUsage::default());
        let budgets = Vec::from_iter((0..20).map(|_| MemoryBudget::new(process_usage.clone())));
        let mut reservations = Vec::from_iter(budgets.iter().map(fill_budget));
        assert!(process_usage.used_bytes.get() < PROCESS_HARD_LIMIT_BYTES + (2 << 20));
        assert!(MemoryBudget::new(process_usage.clone()).has_capacity());

        // Each round moves some memory from the first sessions, which took the most, to the others.
        for _ in 0..3 {
            for (budget, held) in budgets.iter().zip(&mut reservations) {
                held.clear();
                *held = fill_budget(budget);
            }
        }
        assert!(process_usage.used_bytes.get() < PROCESS_LIMIT_BYTES + (1 << 20));
        for budget in &budgets {
            assert!(budget.used_bytes.get() >= PROCESS_LIMIT_BYTES / budgets.len());
        }

        drop(reservations);
        assert_eq!(process_usage.used_bytes.get(), 0);
        assert_eq!(process_usage.active_session_count.get(), 0);
    }
}
