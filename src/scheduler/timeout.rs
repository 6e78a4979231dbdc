//! How long the broker may leave a publish or a subscription unanswered before a session restarts.
//!
//! A channel that first uses a queue during a change of its leader hangs for 65 s, while heartbeats
//! continue. That is most likely right after a lost connection, so the timeout is short then. At
//! other times it is longer, because a restart duplicates the messages in flight.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(4);
const MAX_TIMEOUT: Duration = Duration::from_secs(80);
/// A timeout that a failure has set applies for its own duration plus this period.
const OVERRIDE_RETENTION: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Holds the timeout that was exceeded.
#[derive(Debug, thiserror::Error)]
#[error("the broker has not answered for {} s; check that its queues have a leader", .0.as_secs())]
struct BrokerTimeoutError(Duration);

/// A timeout for the broker's replies that adapts to recent failures.
#[derive(Default)]
pub struct AdaptiveTimeout {
    last_override: Cell<Option<TimeoutOverride>>,
}

/// A timeout that replaces [`DEFAULT_TIMEOUT`] after a session has failed.
#[derive(Clone, Copy)]
struct TimeoutOverride {
    timeout: Duration,
    set_at: Instant,
}

impl AdaptiveTimeout {
    fn get_override(&self) -> Option<Duration> {
        let TimeoutOverride { timeout, set_at } = self.last_override.get()?;
        (set_at.elapsed() < timeout + OVERRIDE_RETENTION).then_some(timeout)
    }

    fn get_timeout(&self) -> Duration {
        self.get_override().unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Adapts the timeout to the `error` that ended a session.
    ///
    /// Each expiry doubles the timeout, so that a broker that is merely slow can answer. Other
    /// errors do not undo that.
    pub fn record_failure(&self, error: &anyhow::Error) {
        let timeout = match error.downcast_ref() {
            Some(BrokerTimeoutError(expired_timeout)) => MAX_TIMEOUT.min(*expired_timeout * 2),
            None => TIMEOUT_AFTER_FAILURE,
        };
        let timeout = timeout.max(self.get_override().unwrap_or_default());
        self.last_override.set(Some(TimeoutOverride {
            timeout,
            set_at: Instant::now(),
        }));
    }

    /// Polls `get_wait_time`, and returns the timeout error once that reaches the timeout.
    pub async fn wait_for_expiry(&self, get_wait_time: impl Fn() -> Duration) -> anyhow::Error {
        while get_wait_time() < self.get_timeout() {
            // No timeout is shorter than this one, so an idle session is rarely woken.
            let min_remaining_time = TIMEOUT_AFTER_FAILURE.saturating_sub(get_wait_time());
            tokio::time::sleep(min_remaining_time.max(CHECK_INTERVAL)).await;
        }
        BrokerTimeoutError(self.get_timeout()).into()
    }

    /// Runs `request`, and fails if it does not complete within the timeout.
    pub async fn run_with_timeout<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let started_at = Instant::now();
        tokio::select! {
            biased;
            result = request => result,
            error = self.wait_for_expiry(|| started_at.elapsed()) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeout_doubles_with_each_expiry_despite_other_failures_in_between() {
        let timeout = AdaptiveTimeout::default();
        let mut timeout_seconds = vec![timeout.get_timeout().as_secs()];
        for _ in 0..7 {
            timeout.record_failure(&anyhow::anyhow!("Redis is full"));
            timeout_seconds.push(timeout.get_timeout().as_secs());
            timeout.record_failure(&BrokerTimeoutError(timeout.get_timeout()).into());
        }
        assert_eq!(timeout_seconds, [20, 4, 8, 16, 32, 64, 80, 80]);
    }
}
