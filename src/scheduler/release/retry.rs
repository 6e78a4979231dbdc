//! The retry state of a stored message after a failed release, and the backoff between attempts.
//!
//! The state is kept in two of the message's headers, so both stores persist it without a change of
//! format.

use std::time::Duration;

use crate::{
    amqp::codec::table::{Field, FieldTable},
    message::headers::{DESTINATIONS_HEADER, UNROUTABLE_SINCE_HEADER},
};

/// The longest retry delay after a nack.
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(32);
/// How long a message without a route is retried before it goes to the DLQ.
const NO_ROUTE_GRACE_PERIOD_MS: i64 = 30_000;
const MAX_NO_ROUTE_DELAY: Duration = Duration::from_secs(8);
const MIN_NO_ROUTE_DELAY: Duration = Duration::from_secs(1);

/// The default value is the state of a message that has not failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RetryState {
    /// The ids of the destinations that still need the message. If there are none, it goes to the
    /// whole target.
    pub destination_ids: Vec<String>,
    /// When the message first had no route, in epoch milliseconds.
    pub unroutable_since_ms: Option<i64>,
}

impl RetryState {
    /// Reads the state that [`Self::write_headers`] stored.
    pub fn from_headers(headers: &FieldTable) -> Self {
        let ids = headers
            .get(DESTINATIONS_HEADER)
            .and_then(Field::as_text)
            .and_then(|ids| str::from_utf8(ids).ok());
        Self {
            destination_ids: ids
                .into_iter()
                .flat_map(str::split_whitespace)
                .map(str::to_owned)
                .collect(),
            unroutable_since_ms: headers
                .get(UNROUTABLE_SINCE_HEADER)
                .and_then(Field::as_integer),
        }
    }

    /// Replaces the state in `headers`. The default state removes both headers.
    pub fn write_headers(&self, headers: &mut FieldTable) {
        headers.remove(DESTINATIONS_HEADER);
        headers.remove(UNROUTABLE_SINCE_HEADER);
        if !self.destination_ids.is_empty() {
            headers.set(
                DESTINATIONS_HEADER,
                Field::from_text(self.destination_ids.join(" ")),
            );
        }
        if let Some(since_ms) = self.unroutable_since_ms {
            headers.set(UNROUTABLE_SINCE_HEADER, Field::from_integer(since_ms));
        }
    }

    /// Whether some queue may already have the message, because another nacked it in an earlier
    /// attempt.
    pub fn may_be_partly_delivered(&self, failed_release_count: u32) -> bool {
        !self.destination_ids.is_empty()
            || (failed_release_count > 0 && self.unroutable_since_ms.is_none())
    }

    /// Records a nack after `failed_release_count` earlier failures, and returns the retry delay.
    pub fn record_nack(&mut self, failed_release_count: u32) -> Duration {
        self.unroutable_since_ms = None;
        compute_backoff(failed_release_count).min(MAX_RETRY_DELAY)
    }

    /// Records that the message was returned as unroutable. Returns the retry delay, or `None` if
    /// the grace period is over.
    pub fn record_missing_route(
        &mut self,
        failed_release_count: u32,
        now_ms: i64,
    ) -> Option<Duration> {
        let since_ms = *self.unroutable_since_ms.get_or_insert(now_ms);
        let remaining_ms = NO_ROUTE_GRACE_PERIOD_MS - now_ms.saturating_sub(since_ms).max(0);
        if remaining_ms <= 0 {
            return None;
        }
        let remaining = Duration::from_millis(remaining_ms.cast_unsigned());
        let max_delay = remaining.clamp(MIN_NO_ROUTE_DELAY, MAX_NO_ROUTE_DELAY);
        Some(compute_backoff(failed_release_count).min(max_delay))
    }
}

fn compute_backoff(failed_release_count: u32) -> Duration {
    Duration::from_secs(1 << failed_release_count.min(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_without_a_route_is_retried_for_30_seconds() {
        let mut state = RetryState::default();
        let mut now_ms = 1_000_000;
        let mut delay_seconds = Vec::new();
        while let Some(delay) = state.record_missing_route(delay_seconds.len() as u32, now_ms) {
            delay_seconds.push(delay.as_secs());
            now_ms += delay.as_millis() as i64;
        }
        assert_eq!(delay_seconds, [1, 2, 4, 8, 8, 7]);
        assert!(!state.may_be_partly_delivered(6));
    }

    #[test]
    fn state_survives_a_round_trip_through_headers() {
        let state = RetryState {
            destination_ids: vec!["a1".into(), "b2".into()],
            unroutable_since_ms: Some(7),
        };
        let mut headers = FieldTable::default();
        state.write_headers(&mut headers);
        assert_eq!(RetryState::from_headers(&headers), state);
        RetryState::default().write_headers(&mut headers);
        assert_eq!(headers, FieldTable::default());
    }
}
