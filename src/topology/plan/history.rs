//! The state that one plan passes to the next, and the times at which the broker was read.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::rabbitmq::model::TopologyNode;

/// The default and minimum of [`PlanHistory::settle_time`]: twice the 7.5 s by which the message
/// counts of the management API can lag.
pub const MIN_SETTLE_TIME: Duration = Duration::from_secs(15);

/// The inputs of a plan that one snapshot cannot provide.
#[derive(Clone, Copy)]
pub struct PlanHistory<'a> {
    /// The `empty_start_times` of the previous plan.
    pub empty_start_times: &'a EmptyStartTimes,
    /// The `timers` of the previous plan.
    pub timers: &'a QueueFaultTimers,
    /// True if the spec was fully applied before, so that every difference is drift.
    pub is_spec_applied: bool,
    /// When reading the snapshot started. A queue's empty interval is measured up to this time.
    pub read_started_at: Instant,
    /// When reading the snapshot ended. A queue's empty interval starts at this time.
    pub read_ended_at: Instant,
    /// How long a queue must be reported empty before it is deleted.
    pub settle_time: Duration,
}

/// The time since which each queue has been unreachable and reported empty. Losing an entry only
/// delays the queue's deletion.
pub type EmptyStartTimes = BTreeMap<TopologyNode, Instant>;

/// The timers that track queue statistics from one plan to the next.
#[derive(Clone, Debug, Default)]
pub struct QueueFaultTimers {
    pub(super) stall_timers: StallTimers,
    pub(super) fault_start_times: FaultStartTimes,
}

/// A timer for each queue whose `messages_dlx` is nonzero. It restarts when the count decreases,
/// because a busy queue always has a few unconfirmed dead letters.
pub(super) type StallTimers = BTreeMap<TopologyNode, StallTimer>;

#[derive(Clone, Copy, Debug)]
pub(super) struct StallTimer {
    /// The most recent `messages_dlx`.
    pub dead_letter_count: i64,
    pub started_at: Instant,
    /// When redelivery was last triggered, or `started_at` if it has not been.
    pub last_redelivery_at: Instant,
}

/// When each current fault was first observed.
pub(super) type FaultStartTimes = BTreeMap<(TopologyNode, QueueFault), Instant>;

/// A fault that is reported only if it persists, because queue statistics lag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QueueFault {
    /// The queue's statistics do not name the Dormouse policy that should apply to it.
    WrongPolicy,
    /// Consumers requeue messages with `basic.nack`, which bypasses the delivery limit.
    NackLoop,
}
