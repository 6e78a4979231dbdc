//! Estimates a message's arrival time from the broker's `timestamp_in_ms` header, so that time
//! spent in the inbox counts towards its delay.
//!
//! A publisher can set that header too. It is therefore used only if a probe shows that the
//! broker's interceptor overwrites it.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::publisher::MessagePublisher;
use crate::{
    amqp::{
        Message,
        client::publisher::PublishOutcome,
        codec::{
            properties::Properties,
            table::{Field, FieldTable},
        },
    },
    message::headers::{ARRIVAL_TIME_HEADER, ID_HEADER},
    naming::OUTPUT_FALLBACK_ROLE,
};

/// How far the clocks of a cluster's nodes may differ without making a message early.
pub const CLOCK_SKEW_MARGIN: Duration = Duration::from_millis(100);
/// After one node starts to overwrite the header, the others have this long to restart with the
/// same setting. Until then they may still accept a publisher's value.
const ROLLOUT_PERIOD_MS: i64 = 3_600_000;
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The timestamp that a probe is sent with.
const SENTINEL_TIMESTAMP_MS: i64 = 1;

/// Estimates the age of messages from the last probe. It outlives sessions, so that it can detect
/// when the broker starts to overwrite the header.
#[derive(Default)]
pub struct ArrivalTimeEstimator {
    state: Cell<InterceptorState>,
}

#[derive(Clone, Copy, Default)]
enum InterceptorState {
    #[default]
    Unknown,
    NotOverwriting,
    Overwriting {
        /// At `probed_at`, the broker's clock showed at least this many epoch milliseconds.
        broker_time_ms: i64,
        probed_at: Instant,
        /// An earlier timestamp may be a publisher's, so it is raised to this value.
        trusted_from_ms: i64,
    },
}

impl ArrivalTimeEstimator {
    /// Publishes an unroutable probe with a sentinel timestamp. The broker returns the probe after
    /// its interceptors have run.
    pub async fn probe_broker(&self, publisher: &MessagePublisher<'_>) -> Result<()> {
        let worker = publisher.worker;
        let headers = FieldTable::from_fields([
            (
                ARRIVAL_TIME_HEADER,
                Field::from_integer(SENTINEL_TIMESTAMP_MS),
            ),
            (
                ID_HEADER,
                Field::from_text(worker.services.id_generator.generate_id()),
            ),
        ]);
        let probe = Message {
            properties: Properties::new_persistent(headers),
            ..Message::default()
        };
        let confirm = publisher
            .channel
            .publish_message(&worker.owner.get_object_name(OUTPUT_FALLBACK_ROLE), &probe);
        // A resource alarm blocks the probe, and may not clear until intake drains the inbox.
        let Ok(outcome) = tokio::time::timeout(PROBE_TIMEOUT, confirm).await else {
            return Ok(());
        };
        let broker_time_ms = match outcome? {
            PublishOutcome::Returned(headers) => get_timestamp_ms(&headers)
                .filter(|timestamp_ms| *timestamp_ms != SENTINEL_TIMESTAMP_MS),
            _ => None,
        };
        self.record_probe(broker_time_ms, Instant::now());
        Ok(())
    }

    /// `broker_time_ms` is `None` if the broker did not overwrite the probe's timestamp.
    fn record_probe(&self, broker_time_ms: Option<i64>, probed_at: Instant) {
        let Some(broker_time_ms) = broker_time_ms else {
            self.state.set(InterceptorState::NotOverwriting);
            return;
        };
        let trusted_from_ms = match self.state.get() {
            InterceptorState::Unknown => 0,
            InterceptorState::NotOverwriting => broker_time_ms + ROLLOUT_PERIOD_MS,
            InterceptorState::Overwriting {
                trusted_from_ms, ..
            } => trusted_from_ms,
        };
        self.state.set(InterceptorState::Overwriting {
            broker_time_ms,
            probed_at,
            trusted_from_ms,
        });
    }

    /// Repeats the probe to limit clock drift. It returns only on an error.
    ///
    /// A broker that does not overwrite the header is not probed again, because interceptors change
    /// only with a restart, which ends the session.
    pub async fn run_probe_loop(&self, publisher: &MessagePublisher<'_>) -> Result<()> {
        while !matches!(self.state.get(), InterceptorState::NotOverwriting) {
            tokio::time::sleep(PROBE_INTERVAL).await;
            self.probe_broker(publisher).await?;
        }
        std::future::pending().await
    }

    /// Returns a lower bound on the time since the message with `headers` reached the broker. It
    /// does not depend on the local wall clock.
    pub fn estimate_min_age(&self, headers: &FieldTable, now: Instant) -> Duration {
        let InterceptorState::Overwriting {
            broker_time_ms,
            probed_at,
            trusted_from_ms,
        } = self.state.get()
        else {
            return Duration::ZERO;
        };
        let probe_age = now - probed_at;
        if probe_age >= 2 * PROBE_INTERVAL {
            return Duration::ZERO;
        }
        let Some(timestamp_ms) = get_timestamp_ms(headers) else {
            return Duration::ZERO;
        };
        let broker_now_ms = broker_time_ms + probe_age.as_millis() as i64;
        let age_ms = broker_now_ms.saturating_sub(timestamp_ms.max(trusted_from_ms));
        Duration::from_millis(age_ms.max(0).cast_unsigned()).saturating_sub(CLOCK_SKEW_MARGIN)
    }
}

fn get_timestamp_ms(headers: &FieldTable) -> Option<i64> {
    headers.get(ARRIVAL_TIME_HEADER).and_then(Field::as_integer)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Estimates the age of a message with the timestamp 10,000, `elapsed_seconds` after the
    /// probes.
    fn estimate_age_ms(probe_results: &[Option<i64>], elapsed_seconds: u64) -> u128 {
        let now = Instant::now();
        let estimator = ArrivalTimeEstimator::default();
        for broker_time_ms in probe_results {
            estimator.record_probe(*broker_time_ms, now);
        }
        let headers = FieldTable::from_fields([(ARRIVAL_TIME_HEADER, Field::from_integer(10_000))]);
        estimator
            .estimate_min_age(&headers, now + Duration::from_secs(elapsed_seconds))
            .as_millis()
    }

    #[test]
    fn timestamp_is_used_if_the_broker_overwrites_it() {
        assert_eq!(estimate_age_ms(&[Some(50_000)], 1), 40_900);
    }

    #[test]
    fn timestamp_is_not_trusted_during_the_rollout_of_the_interceptor() {
        assert_eq!(estimate_age_ms(&[None, Some(50_000)], 1), 0);
        assert_eq!(
            estimate_age_ms(&[None, Some(50_000), Some(3_650_000)], 1),
            900
        );
    }

    #[test]
    fn timestamp_is_ignored_without_a_recent_successful_probe() {
        assert_eq!(estimate_age_ms(&[], 1), 0);
        assert_eq!(estimate_age_ms(&[Some(50_000), None], 1), 0);
        assert_eq!(estimate_age_ms(&[Some(50_000)], 500), 0);
    }
}
