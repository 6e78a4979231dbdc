//! The counters and gauges of one worker.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Mutex, atomic::AtomicU64},
    time::{Duration, Instant},
};

use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};

use crate::{message::reject_reason::ReasonCode, util::sync::lock_mutex};

/// Retries that start within this interval of each other share one [`RetryBucket`].
const RETRY_BUCKET_WIDTH: Duration = Duration::from_secs(1);

/// Shared with the probe server, which reads it on each scrape.
#[derive(Debug)]
pub struct WorkerMetrics {
    pub accepted_count: Counter,
    pub replaced_count: Counter,
    pub cancelled_count: Counter,
    pub clock_offset_seconds: Gauge<f64, AtomicU64>,
    pub(super) released_count: Counter,
    pub(super) retried_count: Counter,
    /// By reason code.
    pub(super) dead_letter_counts: Mutex<BTreeMap<&'static str, u64>>,
    pub(super) lateness_seconds: Histogram,
    state: Mutex<BacklogState>,
}

/// The inputs of the `pending` and `oldest_overdue` gauges.
#[derive(Debug, Default)]
struct BacklogState {
    /// `None` while the store cannot be queried.
    pending_count: Option<i64>,
    /// The due time of the oldest overdue message in the store.
    oldest_stored_due_at: Option<Instant>,
    /// The number of releases that await their confirm, by due time.
    in_flight_counts: BTreeMap<Instant, usize>,
    retry_buckets: Vec<RetryBucket>,
}

/// Messages that are waiting for a retry, and count as overdue until `expires_at`.
#[derive(Debug)]
struct RetryBucket {
    oldest_due_at: Instant,
    expires_at: Instant,
}

impl BacklogState {
    /// Returns the earliest due time of all messages that are overdue at `now`.
    fn find_oldest_due_time(&self, now: Instant) -> Option<Instant> {
        let active_buckets = self
            .retry_buckets
            .iter()
            .filter(|bucket| bucket.expires_at > now);
        let retry_due_times = active_buckets.map(|bucket| bucket.oldest_due_at);
        let oldest_in_flight = self.in_flight_counts.keys().next().copied();
        retry_due_times
            .chain(self.oldest_stored_due_at)
            .chain(oldest_in_flight)
            .min()
    }
}

impl WorkerMetrics {
    /// `clock_offset_seconds` can be shared with other workers.
    pub fn new(clock_offset_seconds: Gauge<f64, AtomicU64>) -> Self {
        let lateness_buckets = [
            0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0,
        ];
        Self {
            accepted_count: Counter::default(),
            replaced_count: Counter::default(),
            cancelled_count: Counter::default(),
            released_count: Counter::default(),
            retried_count: Counter::default(),
            dead_letter_counts: Mutex::default(),
            lateness_seconds: Histogram::new(lateness_buckets),
            clock_offset_seconds,
            state: Mutex::default(),
        }
    }
}

/// A message counts as overdue until this is dropped.
pub struct InFlightGuard<'a> {
    metrics: &'a WorkerMetrics,
    due_at: Instant,
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        let mut state = lock_mutex(&self.metrics.state);
        if let Entry::Occupied(mut entry) = state.in_flight_counts.entry(self.due_at) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }
}

impl WorkerMetrics {
    /// Records the store's message count, and how long ago its oldest overdue message became due.
    pub fn set_backlog(&self, pending_count: i64, oldest_overdue_age: Option<Duration>) {
        let mut state = lock_mutex(&self.state);
        state.pending_count = Some(pending_count);
        state.oldest_stored_due_at =
            oldest_overdue_age.and_then(|age| Instant::now().checked_sub(age));
    }

    /// Marks the store's backlog as unknown. The `pending` metric is then omitted.
    pub fn clear_backlog(&self) {
        let mut state = lock_mutex(&self.state);
        state.pending_count = None;
        state.oldest_stored_due_at = None;
    }

    /// Counts a message as overdue since `due_at`, until the guard is dropped.
    pub fn track_in_flight(&self, due_at: Instant) -> InFlightGuard<'_> {
        *lock_mutex(&self.state)
            .in_flight_counts
            .entry(due_at)
            .or_default() += 1;
        InFlightGuard {
            metrics: self,
            due_at,
        }
    }

    /// Records that the target has just confirmed a message that became due at `due_at`.
    pub fn record_release(&self, due_at: Instant) {
        self.released_count.inc();
        self.lateness_seconds
            .observe(due_at.elapsed().as_secs_f64());
    }

    /// Counts a message that was sent to the DLQ, with `code` as its `reason` label.
    pub fn record_dead_letter(&self, code: ReasonCode) {
        *lock_mutex(&self.dead_letter_counts)
            .entry(code.as_str())
            .or_default() += 1;
    }

    /// Records that a message that became due at `due_at` is retried after `delay`. It counts as
    /// overdue until one or two bucket widths after that.
    pub fn record_retry(&self, due_at: Instant, delay: Duration) {
        self.retried_count.inc();
        let now = Instant::now();
        let min_expiry = now + delay + RETRY_BUCKET_WIDTH;
        let max_expiry = min_expiry + RETRY_BUCKET_WIDTH;
        let mut state = lock_mutex(&self.state);
        let buckets = &mut state.retry_buckets;
        buckets.retain(|bucket| bucket.expires_at > now);
        match buckets
            .iter_mut()
            .find(|bucket| (min_expiry..max_expiry).contains(&bucket.expires_at))
        {
            Some(bucket) => bucket.oldest_due_at = due_at.min(bucket.oldest_due_at),
            None => buckets.push(RetryBucket {
                oldest_due_at: due_at,
                expires_at: max_expiry,
            }),
        }
    }

    /// Returns `None` while the store cannot be queried.
    pub(super) fn get_pending_count(&self) -> Option<i64> {
        lock_mutex(&self.state).pending_count
    }

    /// Returns how long ago the oldest undelivered message became due, or 0 if none is overdue.
    pub fn get_oldest_overdue_seconds(&self) -> f64 {
        let now = Instant::now();
        let oldest_due_at = lock_mutex(&self.state).find_oldest_due_time(now);
        oldest_due_at.map_or(0.0, |due_at| (now - due_at).as_secs_f64())
    }
}
