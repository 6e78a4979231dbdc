//! Records what happens to each message, and finds the violations. It does no I/O.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// Where a message must be at the end of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// Acknowledged by the consumer of the target queue.
    Delivered,
    DeadLettered,
    /// Still waiting, because its delay is longer than the run.
    Pending,
    /// Cancelled or replaced through its `x-delay-id`.
    Removed,
}

/// The expected outcome and the observed deliveries of one published message.
#[derive(Clone, Debug)]
pub struct Record {
    pub expected_outcome: Outcome,
    pub published_at: Instant,
    /// For each expected delivery, the minimum time since the previous one, or since `published_at`
    /// for the first.
    pub delays: Vec<Duration>,
    pub deliveries: Vec<Instant>,
    /// The `x-dormouse-reason` of each copy in the DLQ. It is empty where the broker dead-lettered
    /// the message.
    pub dlq_reasons: Vec<String>,
    /// True if a copy had another body, routing key or application header than expected.
    pub is_corrupted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    Lost,
    MissingFromDlq,
    Early { by: Duration },
    UnexpectedDelivery,
    UnexpectedDeadLetter { reason: String },
    Corrupted,
}

impl Violation {
    /// True if a later arrival can resolve it.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Lost | Self::MissingFromDlq)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost => write!(formatter, "did not reach the target queue"),
            Self::MissingFromDlq => write!(formatter, "is missing from the DLQ"),
            Self::Early { by } => write!(formatter, "was delivered {by:?} early"),
            Self::UnexpectedDelivery => write!(
                formatter,
                "was delivered although it was cancelled or unroutable"
            ),
            Self::UnexpectedDeadLetter { reason } => {
                write!(formatter, "was dead-lettered with reason {reason:?}")
            }
            Self::Corrupted => write!(formatter, "arrived with different content"),
        }
    }
}

impl Record {
    pub fn new(expected_outcome: Outcome, published_at: Instant, delays: Vec<Duration>) -> Self {
        Self {
            expected_outcome,
            published_at,
            delays,
            deliveries: Vec::new(),
            dlq_reasons: Vec::new(),
            is_corrupted: false,
        }
    }

    /// True if the consumer acknowledges the latest delivery, and false if it rejects it.
    pub fn should_acknowledge(&self) -> bool {
        self.expected_outcome != Outcome::DeadLettered && self.deliveries.len() >= self.delays.len()
    }

    pub fn is_duplicated(&self) -> bool {
        self.deliveries.len() > self.delays.len() || self.dlq_reasons.len() > 1
    }

    /// Returns the longest time between a due time and its delivery.
    pub fn get_max_lateness(&self) -> Duration {
        let previous_events = std::iter::once(&self.published_at).chain(&self.deliveries);
        let due_times = previous_events
            .zip(&self.delays)
            .map(|(&previous_event, &delay)| previous_event + delay);
        let latenesses = due_times
            .zip(&self.deliveries)
            .map(|(due_at, &delivered_at)| delivered_at - due_at);
        latenesses.max().unwrap_or_default()
    }

    pub fn find_violation(&self) -> Option<Violation> {
        if self.is_corrupted {
            return Some(Violation::Corrupted);
        }
        if let Some(by) = self.find_early_delivery() {
            return Some(Violation::Early { by });
        }
        let expects_dlq = self.expected_outcome == Outcome::DeadLettered;
        if let Some(reason) = self
            .dlq_reasons
            .iter()
            .find(|reason| !expects_dlq || reason.starts_with("unreadable"))
        {
            return Some(Violation::UnexpectedDeadLetter {
                reason: reason.clone(),
            });
        }
        let expects_delivery = self.expected_outcome != Outcome::Removed && !self.delays.is_empty();
        if !expects_delivery && !self.deliveries.is_empty() {
            return Some(Violation::UnexpectedDelivery);
        }
        let lacks_deliveries = self.deliveries.len() < self.delays.len();
        match self.expected_outcome {
            Outcome::Delivered | Outcome::DeadLettered if lacks_deliveries => Some(Violation::Lost),
            Outcome::DeadLettered if self.dlq_reasons.is_empty() => Some(Violation::MissingFromDlq),
            _ => None,
        }
    }

    /// Returns how long before its due time the first early delivery arrived.
    fn find_early_delivery(&self) -> Option<Duration> {
        let mut previous_event = self.published_at;
        for (&delivered_at, &delay) in self.deliveries.iter().zip(&self.delays) {
            let due_at = previous_event + delay;
            if delivered_at < due_at {
                return Some(due_at - delivered_at);
            }
            previous_event = delivered_at;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `delays` and `deliveries` are in seconds. `deliveries` count from the time of publishing.
    fn build_record(expected_outcome: Outcome, delays: &[u64], deliveries: &[u64]) -> Record {
        let published_at = Instant::now();
        let delays = delays.iter().copied().map(Duration::from_secs).collect();
        let deliveries = deliveries
            .iter()
            .map(|&seconds| published_at + Duration::from_secs(seconds))
            .collect();
        Record {
            deliveries,
            ..Record::new(expected_outcome, published_at, delays)
        }
    }

    #[test]
    fn each_delivery_must_arrive_and_must_not_be_early() {
        let check =
            |deliveries| build_record(Outcome::Delivered, &[0, 5], deliveries).find_violation();
        assert_eq!(check(&[2, 7]), None);
        assert_eq!(
            check(&[2, 6]),
            Some(Violation::Early {
                by: Duration::from_secs(1)
            })
        );
        assert_eq!(check(&[2]), Some(Violation::Lost));
    }

    #[test]
    fn cancelled_message_must_not_be_delivered() {
        assert_eq!(
            build_record(Outcome::Removed, &[5], &[]).find_violation(),
            None
        );
        assert_eq!(
            build_record(Outcome::Removed, &[5], &[5]).find_violation(),
            Some(Violation::UnexpectedDelivery)
        );
    }

    #[test]
    fn dlq_must_hold_the_expected_messages_and_none_as_unreadable() {
        let check = |expected_outcome, reasons: &[&str]| {
            let dlq_reasons = reasons.iter().map(ToString::to_string).collect();
            Record {
                dlq_reasons,
                ..build_record(expected_outcome, &[], &[])
            }
            .find_violation()
        };
        let unexpected = |reason: &str| {
            Some(Violation::UnexpectedDeadLetter {
                reason: reason.into(),
            })
        };
        assert_eq!(check(Outcome::DeadLettered, &["no-route"]), None);
        assert_eq!(
            check(Outcome::DeadLettered, &[]),
            Some(Violation::MissingFromDlq)
        );
        assert_eq!(
            check(Outcome::DeadLettered, &["unreadable-record"]),
            unexpected("unreadable-record")
        );
        assert_eq!(
            check(Outcome::Pending, &["no-route"]),
            unexpected("no-route")
        );
    }
}
