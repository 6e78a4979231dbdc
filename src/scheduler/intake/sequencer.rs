//! Keeps commands with an `x-delay-id` in publish order, although they arrive from two queues.
//!
//! A message leaves the inbox either to this consumer or, after the inbox's TTL, to the expired
//! queue. It can expire only while the consumer has no prefetch credit. Two rules restore the
//! order:
//!
//! 1. Acknowledgements return credit. They are sent, and the expired queue is read, only shortly
//!    after a *credit check* has shown that credit was left. Otherwise the whole prefetch is stored
//!    and acknowledged first, which starts a new *round*.
//! 2. Each round, one early inbox delivery is rejected as a *marker*. The broker forwards it to the
//!    expired queue behind all earlier messages. Later commands from the inbox are buffered until
//!    the marker has arrived there.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::topology::desired::shared_policies::INBOX_TTL_MS;

/// How many deliveries of a round may precede its marker. In light traffic without ids, few
/// messages then pass through the expired queue.
const MAX_DELIVERIES_BEFORE_MARKER: usize = 16;
/// The inbox is not read while the buffered commands take more memory than this.
const MAX_BUFFERED_BYTES: usize = 4 << 20;
/// A marker is considered lost when the expired queue has delivered nothing for this long.
const MARKER_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of the current round's marker.
enum Marker {
    NotInserted {
        remaining_deliveries: usize,
    },
    InTransit {
        fingerprint: String,
        arrival_time: Instant,
        deadline: Instant,
    },
    /// It has arrived from the expired queue, or its deadline has passed.
    Completed,
}

/// What to do with a delivery from the inbox.
#[derive(Debug, PartialEq)]
pub enum InboxAction {
    /// Pass it to the store now.
    Submit,
    /// Pass it to [`CommandSequencer::buffer_command`].
    Buffer,
    /// Reject it, and call [`CommandSequencer::insert_marker`].
    RejectAsMarker,
}

/// The state of the ordering protocol. It performs no I/O. `T` is a buffered command.
pub struct CommandSequencer<T> {
    marker: Marker,
    /// The fingerprints of earlier rounds' markers that have not arrived yet, in the order in which
    /// they will.
    abandoned_markers: VecDeque<String>,
    prefetch: usize,
    buffered_commands: VecDeque<T>,
    buffered_bytes: usize,
    /// How long a credit check remains valid after it was sent.
    credit_check_validity: Duration,
    credit_check_sent_at: Option<Instant>,
    credit_check_valid_until: Option<Instant>,
}

impl<T> CommandSequencer<T> {
    /// `prefetch` is that of the inbox's consumer, and `round_trip_time` is the latency of its
    /// connection.
    pub fn new(prefetch: usize, round_trip_time: Duration) -> Self {
        let mut sequencer = Self {
            marker: Marker::Completed,
            abandoned_markers: VecDeque::new(),
            prefetch,
            buffered_commands: VecDeque::new(),
            buffered_bytes: 0,
            // The other half of the TTL is the time that the broker has to apply an
            // acknowledgement.
            credit_check_validity: Duration::from_millis(INBOX_TTL_MS) / 2 + round_trip_time,
            credit_check_sent_at: None,
            credit_check_valid_until: None,
        };
        sequencer.start_prefetch_round();
        sequencer
    }

    /// Starts a round that needs a new marker. Call it after acknowledging the whole prefetch.
    pub fn start_prefetch_round(&mut self) {
        let new_marker = Marker::NotInserted {
            remaining_deliveries: MAX_DELIVERIES_BEFORE_MARKER.min(self.prefetch / 4),
        };
        if let Marker::InTransit { fingerprint, .. } =
            std::mem::replace(&mut self.marker, new_marker)
        {
            self.abandoned_markers.push_back(fingerprint);
        }
    }

    /// Whether the inbox must be read regardless of the memory budget, so that the marker is
    /// inserted in time.
    pub fn needs_marker(&self) -> bool {
        matches!(self.marker, Marker::NotInserted { .. })
    }

    /// Whether the buffered commands are under [`MAX_BUFFERED_BYTES`].
    pub fn has_buffer_capacity(&self) -> bool {
        self.buffered_bytes < MAX_BUFFERED_BYTES
    }

    pub fn has_buffered_commands(&self) -> bool {
        !self.buffered_commands.is_empty()
    }

    /// Whether a successful credit check is still valid at `now`.
    pub fn can_acknowledge(&self, now: Instant) -> bool {
        self.credit_check_valid_until
            .is_some_and(|credit_check_valid_until| now < credit_check_valid_until)
    }

    /// Whether a delivery from the expired queue can be submitted at `now` without reordering.
    pub fn can_read_expired_queue(&self, now: Instant) -> bool {
        !matches!(self.marker, Marker::Completed) || self.can_acknowledge(now)
    }

    /// Returns true if the caller has to send a credit check now.
    pub fn begin_credit_check(&mut self, now: Instant) -> bool {
        let is_needed = self.credit_check_sent_at.is_none();
        self.credit_check_sent_at.get_or_insert(now);
        is_needed
    }

    /// Records the reply to a credit check. `unacknowledged_count` covers all deliveries that were
    /// read before the broker's reply.
    pub fn finish_credit_check(&mut self, unacknowledged_count: usize) {
        if let Some(sent_at) = self.credit_check_sent_at.take()
            && unacknowledged_count < self.prefetch
        {
            self.credit_check_valid_until = Some(sent_at + self.credit_check_validity);
        }
    }

    /// Selects the action for an inbox delivery. `has_capacity` is that of the memory budget.
    pub fn classify_delivery(&mut self, has_delay_id: bool, has_capacity: bool) -> InboxAction {
        match &mut self.marker {
            Marker::NotInserted {
                remaining_deliveries: 0,
            } => InboxAction::RejectAsMarker,
            Marker::NotInserted { .. } if has_delay_id || !has_capacity => {
                InboxAction::RejectAsMarker
            }
            Marker::NotInserted {
                remaining_deliveries,
            } => {
                *remaining_deliveries -= 1;
                InboxAction::Submit
            }
            Marker::InTransit { .. } if has_delay_id => InboxAction::Buffer,
            Marker::InTransit { .. } | Marker::Completed => InboxAction::Submit,
        }
    }

    /// Records that the message with `fingerprint` and `arrival_time` was rejected as the marker.
    pub fn insert_marker(&mut self, fingerprint: String, arrival_time: Instant, now: Instant) {
        self.marker = Marker::InTransit {
            fingerprint,
            arrival_time,
            deadline: now + MARKER_TIMEOUT,
        };
    }

    /// Keeps `command`, which uses `byte_count` bytes, until [`Self::complete_marker`].
    pub fn buffer_command(&mut self, command: T, byte_count: usize) {
        self.buffered_commands.push_back(command);
        self.buffered_bytes += byte_count;
    }

    /// Records a delivery from the expired queue. `fingerprint` is given if it had been rejected
    /// from the inbox.
    ///
    /// Every call restarts the timeout of a marker in transit. If the delivery is that marker, this
    /// returns the time at which it first arrived.
    pub fn record_expired_delivery(
        &mut self,
        fingerprint: Option<String>,
        now: Instant,
    ) -> Option<Instant> {
        let abandoned_marker = self
            .abandoned_markers
            .pop_front_if(|abandoned| Some(&*abandoned) == fingerprint.as_ref());
        let Marker::InTransit {
            fingerprint: expected,
            arrival_time,
            deadline,
        } = &mut self.marker
        else {
            return None;
        };
        *deadline = now + MARKER_TIMEOUT;
        (abandoned_marker.is_none() && fingerprint.as_ref() == Some(expected))
            .then_some(*arrival_time)
    }

    /// Restarts the time after which the marker in transit is considered lost.
    pub fn extend_marker_deadline(&mut self, now: Instant) {
        if let Marker::InTransit { deadline, .. } = &mut self.marker {
            *deadline = now + MARKER_TIMEOUT;
        }
    }

    /// Returns when the marker is considered lost, or `None` if none is in transit.
    pub fn get_marker_deadline(&self) -> Option<Instant> {
        if let Marker::InTransit { deadline, .. } = self.marker {
            Some(deadline)
        } else {
            None
        }
    }

    /// Returns the buffered commands in order, once the marker has arrived or its deadline has
    /// passed.
    pub fn complete_marker(&mut self) -> VecDeque<T> {
        self.marker = Marker::Completed;
        self.abandoned_markers.clear();
        self.buffered_bytes = 0;
        std::mem::take(&mut self.buffered_commands)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WITH_ID: bool = true;
    const WITHOUT_ID: bool = false;
    const HAS_CAPACITY: bool = true;

    fn create_sequencer() -> CommandSequencer<&'static str> {
        CommandSequencer::new(100, Duration::ZERO)
    }

    #[test]
    fn commands_wait_for_the_marker_and_other_messages_do_not() {
        let mut sequencer = create_sequencer();
        let now = Instant::now();
        assert_eq!(
            sequencer.classify_delivery(WITHOUT_ID, HAS_CAPACITY),
            InboxAction::Submit
        );
        assert_eq!(
            sequencer.classify_delivery(WITH_ID, HAS_CAPACITY),
            InboxAction::RejectAsMarker
        );
        sequencer.insert_marker("marker".into(), now, now);
        assert_eq!(
            sequencer.classify_delivery(WITH_ID, HAS_CAPACITY),
            InboxAction::Buffer
        );
        sequencer.buffer_command("cancel", 1);
        assert_eq!(
            sequencer.classify_delivery(WITHOUT_ID, HAS_CAPACITY),
            InboxAction::Submit
        );

        assert_eq!(sequencer.record_expired_delivery(None, now), None);
        assert_eq!(
            sequencer.record_expired_delivery(Some("marker of an earlier round".into()), now),
            None
        );
        assert_eq!(
            sequencer.record_expired_delivery(Some("marker".into()), now),
            Some(now)
        );
        assert_eq!(sequencer.complete_marker(), ["cancel"]);
        assert_eq!(
            sequencer.classify_delivery(WITH_ID, HAS_CAPACITY),
            InboxAction::Submit
        );
    }

    #[test]
    fn identical_marker_of_an_earlier_round_keeps_commands_buffered() {
        let mut sequencer = create_sequencer();
        let now = Instant::now();
        sequencer.insert_marker("same".into(), now, now);
        sequencer.start_prefetch_round();
        sequencer.insert_marker("same".into(), now, now);
        assert_eq!(
            sequencer.record_expired_delivery(Some("same".into()), now),
            None
        );
        assert_eq!(
            sequencer.record_expired_delivery(Some("same".into()), now),
            Some(now)
        );
    }

    #[test]
    fn credit_is_returned_only_while_no_message_can_have_expired() {
        let mut sequencer = create_sequencer();
        sequencer.complete_marker();
        let start = Instant::now();
        assert!(!sequencer.can_acknowledge(start) && !sequencer.can_read_expired_queue(start));

        assert!(sequencer.begin_credit_check(start));
        assert!(!sequencer.begin_credit_check(start));
        sequencer.finish_credit_check(100);
        assert!(!sequencer.can_acknowledge(start));

        sequencer.begin_credit_check(start);
        sequencer.finish_credit_check(99);
        assert!(sequencer.can_acknowledge(start) && sequencer.can_read_expired_queue(start));
        assert!(!sequencer.can_acknowledge(start + Duration::from_millis(INBOX_TTL_MS)));
    }
}
