//! Records what happens to each message, and computes totals and recovery times. It does no I/O.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde::Serialize;

/// Messages that are expected up to this long after a fault ends count towards its recovery time.
const RECOVERY_WINDOW: Duration = Duration::from_secs(4);

/// The queue in which a message arrives.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Target,
    Dlq,
}

/// The history of one message.
#[derive(Clone, Copy)]
pub struct MessageHistory {
    pub published_at: Instant,
    pub delay: Duration,
    /// The time of the first rejection, at which the delay of a retry starts.
    pub rejected_at: Option<Instant>,
    pub is_confirmed: bool,
    /// True if a cancel message was published for it.
    pub is_cancelled: bool,
    /// The time of the first arrival, whether in the target queue or in the DLQ.
    pub arrived_at: Option<Instant>,
    /// True if it has arrived, and every copy arrived in the DLQ.
    pub is_dead_lettered: bool,
    pub arrival_count: u32,
}

impl MessageHistory {
    pub fn new(published_at: Instant, delay: Duration) -> Self {
        Self {
            published_at,
            delay,
            rejected_at: None,
            is_confirmed: false,
            is_cancelled: false,
            arrived_at: None,
            is_dead_lettered: false,
            arrival_count: 0,
        }
    }

    /// Records that a copy of the message was acknowledged at `destination`.
    pub fn add_arrival(&mut self, arrived_at: Instant, destination: Destination) {
        self.is_dead_lettered =
            destination == Destination::Dlq && (self.is_dead_lettered || self.arrival_count == 0);
        self.arrived_at.get_or_insert(arrived_at);
        self.arrival_count += 1;
    }

    /// True if the message must arrive, and has not yet.
    pub fn is_outstanding(&self) -> bool {
        self.must_arrive() && self.arrived_at.is_none()
    }

    fn must_arrive(&self) -> bool {
        self.is_confirmed && !self.is_cancelled
    }

    fn get_due_time(&self) -> Instant {
        self.rejected_at.unwrap_or(self.published_at) + self.delay
    }
}

/// Numbers of messages. The field names are keys in `target/chaos.json`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct DeliveryTotals {
    pub confirmed: usize,
    pub delivered: usize,
    pub in_dlq: usize,
    pub cancelled: usize,
    /// Messages that arrived because their cancel was too late or was never confirmed.
    pub despite_cancel: usize,
    pub lost: usize,
    /// Includes unconfirmed messages.
    pub early: usize,
    /// Includes unconfirmed messages.
    pub duplicated: usize,
}

impl DeliveryTotals {
    pub fn from_records<'a>(records: impl IntoIterator<Item = &'a MessageHistory>) -> Self {
        let mut totals = Self::default();
        for record in records {
            totals.early += usize::from(
                record
                    .arrived_at
                    .is_some_and(|arrived_at| arrived_at < record.get_due_time()),
            );
            totals.duplicated += usize::from(record.arrival_count > 1);
            if !record.is_confirmed {
                continue;
            }
            totals.confirmed += 1;
            totals.despite_cancel +=
                usize::from(record.is_cancelled && record.arrived_at.is_some());
            match record.arrived_at {
                Some(_) if record.is_dead_lettered => totals.in_dlq += 1,
                Some(_) => totals.delivered += 1,
                None if record.is_cancelled => totals.cancelled += 1,
                None => totals.lost += 1,
            }
        }
        totals
    }

    /// True if at least one message was delivered, and none was lost or early.
    pub fn is_success(&self) -> bool {
        self.delivered > 0 && self.lost == 0 && self.early == 0
    }
}

/// The totals of a run after one record was falsified. Both must fail, or the checker is broken.
pub struct MutatedTotals {
    /// The record's arrival was removed.
    pub with_lost_message: DeliveryTotals,
    /// The record's arrival was moved to one microsecond before its due time.
    pub with_early_message: DeliveryTotals,
}

impl MutatedTotals {
    /// Returns `None` if no message that must arrive has arrived.
    pub fn from_records(records: &[MessageHistory]) -> Option<Self> {
        let index = records
            .iter()
            .rposition(|record| record.must_arrive() && record.arrived_at.is_some())?;
        let count_with_arrival = |arrived_at| {
            let mutated_record = MessageHistory {
                arrived_at,
                ..records[index]
            };
            DeliveryTotals::from_records(
                records[..index]
                    .iter()
                    .chain([&mutated_record])
                    .chain(&records[index + 1..]),
            )
        };
        let early_arrival = records[index].get_due_time() - Duration::from_micros(1);
        Some(Self {
            with_lost_message: count_with_arrival(None),
            with_early_message: count_with_arrival(Some(early_arrival)),
        })
    }
}

/// Returns the longest time for which a fault delayed a message beyond `fault_interval`.
/// Returns `None` until a message published after the fault has arrived, and so has every message
/// that is expected within [`RECOVERY_WINDOW`].
///
/// `records` are in the order of publishing. Those published before `previous_recovery_at` are
/// ignored, because an earlier fault may have delayed them.
pub fn compute_recovery_seconds(
    records: &[MessageHistory],
    fault_interval: Range<Instant>,
    previous_recovery_at: Instant,
) -> Option<f64> {
    let records =
        &records[records.partition_point(|record| record.published_at < previous_recovery_at)..];
    // The earliest time at which a new message was accepted, relative to the end of the fault.
    let mut recovery_time = records
        .iter()
        .filter(|record| record.published_at >= fault_interval.end && !record.is_dead_lettered)
        .filter_map(|record| {
            Some(
                record
                    .arrived_at?
                    .saturating_duration_since(fault_interval.end + record.delay),
            )
        })
        .min()?;
    for record in records.iter().filter(|record| record.must_arrive()) {
        // A delay starts when a scheduler receives the message, which the fault may have postponed.
        let expected_at = if record.published_at >= fault_interval.start {
            record.published_at.max(fault_interval.end) + record.delay
        } else {
            (record.published_at + record.delay).max(fault_interval.end)
        };
        if expected_at <= fault_interval.end + RECOVERY_WINDOW {
            recovery_time =
                recovery_time.max(record.arrived_at?.saturating_duration_since(expected_at));
        }
    }
    Some(recovery_time.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns confirmed records with a delay of 2 s. Each of `messages` is a publish time and the
    /// arrival times, in seconds after `started_at`.
    fn build_records(started_at: Instant, messages: &[(u64, &[u64])]) -> Vec<MessageHistory> {
        let to_instant = |seconds| started_at + Duration::from_secs(seconds);
        let build_record = |&(publish_seconds, arrival_seconds): &(u64, &[u64])| {
            let mut record =
                MessageHistory::new(to_instant(publish_seconds), Duration::from_secs(2));
            record.is_confirmed = true;
            for &seconds in arrival_seconds {
                record.add_arrival(to_instant(seconds), Destination::Target);
            }
            record
        };
        messages.iter().map(build_record).collect()
    }

    /// Returns a duplicated, a delivered, a cancelled, an unconfirmed and a dead-lettered message.
    fn build_successful_run() -> Vec<MessageHistory> {
        let mut records = build_records(
            Instant::now(),
            &[(0, &[2, 9]), (1, &[3]), (2, &[]), (3, &[]), (4, &[])],
        );
        records[2].is_cancelled = true;
        records[3].is_confirmed = false;
        let due_at = records[4].get_due_time();
        records[4].add_arrival(due_at, Destination::Dlq);
        records
    }

    /// The fault lasts from second 5 to second 10.
    fn compute_recovery(messages: &[(u64, &[u64])]) -> Option<f64> {
        let started_at = Instant::now();
        let fault_interval =
            started_at + Duration::from_secs(5)..started_at + Duration::from_secs(10);
        compute_recovery_seconds(
            &build_records(started_at, messages),
            fault_interval,
            started_at,
        )
    }

    #[test]
    fn run_without_lost_or_early_messages_succeeds() {
        let totals = DeliveryTotals::from_records(&build_successful_run());
        let expected = DeliveryTotals {
            confirmed: 4,
            delivered: 2,
            in_dlq: 1,
            cancelled: 1,
            duplicated: 1,
            ..Default::default()
        };
        assert_eq!(totals, expected);
        assert!(totals.is_success());
    }

    #[test]
    fn one_lost_or_early_message_fails_the_run() {
        let mutated = MutatedTotals::from_records(&build_successful_run()).unwrap();
        let summarize = |totals: DeliveryTotals| (totals.lost, totals.early, totals.is_success());
        assert_eq!(summarize(mutated.with_lost_message), (1, 0, false));
        assert_eq!(summarize(mutated.with_early_message), (0, 1, false));
    }

    #[test]
    fn run_without_deliveries_fails() {
        assert!(!DeliveryTotals::from_records(&[]).is_success());
    }

    #[test]
    fn recovery_time_is_the_worst_lateness_after_the_fault() {
        assert_eq!(compute_recovery(&[(4, &[17]), (11, &[15])]), Some(7.0));
        assert_eq!(
            compute_recovery(&[(6, &[13]), (11, &[13]), (12, &[20])]),
            Some(6.0)
        );
    }

    #[test]
    fn recovery_time_is_unknown_until_due_messages_and_a_new_message_arrive() {
        assert_eq!(compute_recovery(&[(4, &[]), (11, &[15])]), None);
        assert_eq!(compute_recovery(&[(4, &[17])]), None);
    }
}
