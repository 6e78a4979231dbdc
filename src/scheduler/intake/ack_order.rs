//! Keeps the broker from redelivering a command without the commands that followed it.
//!
//! The inbox and the expired queue are acknowledged on separate connections. If only the inbox's
//! ack reached the broker, an earlier command from the expired queue would be applied again, and
//! would undo a later cancellation or replacement. So the inbox is acknowledged only after the
//! broker has answered an *ack barrier*: a request for the expired queue's counts, which is sent on
//! that queue's channel after its acks.

use super::parser::DeliverySource;

/// Decides when the inbox may be acknowledged. It performs no I/O. Each field is a delivery tag of
/// the expired queue.
#[derive(Default)]
pub struct AckOrder {
    /// The last command that was submitted from the expired queue.
    last_command_tag: u64,
    /// The last command that precedes a command from the inbox.
    required_tag: u64,
    /// The last delivery that was acknowledged before the unanswered ack barrier.
    unanswered_barrier_tag: Option<u64>,
    /// The last delivery that was acknowledged before an answered ack barrier.
    answered_barrier_tag: u64,
}

impl AckOrder {
    /// Records that a command with an `x-delay-id` was submitted to the store.
    pub fn record_command(&mut self, source: DeliverySource, delivery_tag: u64) {
        match source {
            DeliverySource::ExpiredQueue => self.last_command_tag = delivery_tag,
            DeliverySource::Inbox => self.required_tag = self.last_command_tag,
        }
    }

    pub fn can_acknowledge_inbox(&self) -> bool {
        self.answered_barrier_tag >= self.required_tag
    }

    /// Whether the required acks have been sent, although the broker may not have them yet. The
    /// expired queue has been acknowledged up to `last_settled_tag`.
    pub fn are_required_acks_sent(&self, last_settled_tag: u64) -> bool {
        last_settled_tag >= self.required_tag
    }

    /// Returns true if the caller has to send an ack barrier now.
    pub fn begin_ack_barrier(&mut self, last_settled_tag: u64) -> bool {
        let is_needed = !self.can_acknowledge_inbox()
            && self.unanswered_barrier_tag.is_none()
            && self.are_required_acks_sent(last_settled_tag);
        if is_needed {
            self.unanswered_barrier_tag = Some(last_settled_tag);
        }
        is_needed
    }

    /// Records the broker's answer to the ack barrier.
    pub fn finish_ack_barrier(&mut self) {
        self.answered_barrier_tag = self
            .unanswered_barrier_tag
            .take()
            .unwrap_or(self.answered_barrier_tag);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inbox_waits_until_the_broker_has_the_acks_of_earlier_commands() {
        let mut order = AckOrder::default();
        order.record_command(DeliverySource::ExpiredQueue, 7);
        assert!(order.can_acknowledge_inbox());

        order.record_command(DeliverySource::Inbox, 1);
        assert!(!order.can_acknowledge_inbox());
        assert!(!order.begin_ack_barrier(6));
        assert!(!order.are_required_acks_sent(6));

        assert!(order.begin_ack_barrier(7));
        assert!(!order.begin_ack_barrier(7));
        assert!(!order.can_acknowledge_inbox());

        order.finish_ack_barrier();
        assert!(order.can_acknowledge_inbox());
    }

    #[test]
    fn ack_barrier_does_not_cover_a_later_command() {
        let mut order = AckOrder::default();
        order.record_command(DeliverySource::ExpiredQueue, 1);
        order.record_command(DeliverySource::Inbox, 1);
        assert!(order.begin_ack_barrier(1));

        order.record_command(DeliverySource::ExpiredQueue, 2);
        order.record_command(DeliverySource::Inbox, 2);
        assert!(order.are_required_acks_sent(2));
        order.finish_ack_barrier();
        assert!(!order.can_acknowledge_inbox());
        assert!(order.begin_ack_barrier(2));
    }
}
