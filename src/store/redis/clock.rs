//! Bounds on Redis's clock, derived from the times in script replies.
//!
//! The bounds from successive replies are intersected, so one slow reply makes no message late.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The two clocks drift apart by at most one part in this many, even while NTP slews both.
const DRIFT_DIVISOR: i64 = 1000;

/// At `local_time`, Redis's clock was between `min_micros` and `max_micros` since the epoch.
#[derive(Clone, Copy)]
pub struct RedisTimeBounds {
    local_time: Instant,
    min_micros: i64,
    max_micros: i64,
}

impl RedisTimeBounds {
    /// Returns the bounds at the later instant `local_time`, widened for drift and rounding.
    fn advance_to(self, local_time: Instant) -> Self {
        let elapsed_micros = (local_time - self.local_time).as_micros() as i64;
        let drift_micros = elapsed_micros / DRIFT_DIVISOR;
        Self {
            local_time,
            min_micros: self.min_micros + elapsed_micros - drift_micros - 1,
            max_micros: self.max_micros + elapsed_micros + drift_micros + 2,
        }
    }

    /// Returns the intersection with `sample`, or `None` if the two are disjoint.
    fn intersect(self, sample: Self) -> Option<Self> {
        let previous = self.advance_to(sample.local_time);
        let min_micros = previous.min_micros.max(sample.min_micros);
        let max_micros = previous.max_micros.min(sample.max_micros);
        (min_micros <= max_micros).then_some(Self {
            min_micros,
            max_micros,
            ..sample
        })
    }

    /// Returns a local instant at which Redis's clock has reached `epoch_micros`.
    pub fn to_instant(self, epoch_micros: i64) -> Instant {
        let remaining_micros = epoch_micros.saturating_sub(self.min_micros);
        let distance = Duration::from_micros(
            (remaining_micros + remaining_micros / DRIFT_DIVISOR).unsigned_abs(),
        );
        if remaining_micros >= 0 {
            self.local_time + distance
        } else {
            self.local_time
                .checked_sub(distance)
                .unwrap_or(self.local_time)
        }
    }
}

/// Accumulates the bounds from the replies of one Redis server.
#[derive(Default)]
pub struct RedisClock {
    bounds: Cell<Option<RedisTimeBounds>>,
}

impl RedisClock {
    /// Records that Redis read `epoch_micros` between `sent_at` and `received_at`, and returns the
    /// bounds at `received_at`.
    pub fn record_sample(
        &self,
        sent_at: Instant,
        epoch_micros: i64,
        received_at: Instant,
    ) -> RedisTimeBounds {
        let round_trip_micros = (received_at - sent_at).as_micros() as i64;
        let sample = RedisTimeBounds {
            local_time: received_at,
            min_micros: epoch_micros,
            max_micros: epoch_micros + round_trip_micros + 2,
        };
        // If the bounds are disjoint, Redis's clock has been set, and the old ones are discarded.
        let bounds = self
            .bounds
            .get()
            .and_then(|previous| previous.intersect(sample))
            .unwrap_or(sample);
        self.bounds.set(Some(bounds));
        bounds
    }

    /// Returns the latest time that Redis's clock can show at `now`, or `i64::MAX` before the first
    /// sample.
    pub fn get_upper_bound_micros(&self, now: Instant) -> i64 {
        self.bounds
            .get()
            .map_or(i64::MAX, |bounds| bounds.advance_to(now).max_micros)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bounds_contain_the_true_time_and_are_no_wider_than_the_round_trip(
            drift_ppm in -900..900_i64,
            calls in proptest::collection::vec([0..50_000_u64, 0..3000, 0..3000], 1..50),
        ) {
            let clock = RedisClock::default();
            let start = Instant::now();
            let to_instant = |micros: u64| start + Duration::from_micros(micros);
            let to_redis_time = |micros: u64| {
                1_800_000_000_000_000 + micros as i64 + micros as i64 * drift_ppm / 1_000_000
            };
            let mut received_micros = 0;
            for [idle_micros, request_latency_micros, reply_latency_micros] in calls {
                let sent_micros = received_micros + idle_micros;
                let round_trip_micros = request_latency_micros + reply_latency_micros;
                received_micros = sent_micros + round_trip_micros;
                let sent_at = to_instant(sent_micros);
                prop_assert!(clock.get_upper_bound_micros(sent_at) >= to_redis_time(sent_micros));
                let redis_micros = to_redis_time(sent_micros + request_latency_micros);
                let RedisTimeBounds { min_micros, max_micros, .. } =
                    clock.record_sample(sent_at, redis_micros, to_instant(received_micros));
                prop_assert!((min_micros..=max_micros).contains(&to_redis_time(received_micros)));
                prop_assert!(max_micros - min_micros <= (round_trip_micros + 2) as i64);
            }
        }
    }

    #[test]
    fn slow_reply_keeps_the_bounds_and_clock_jump_replaces_them() {
        let clock = RedisClock::default();
        let start = Instant::now();
        let to_instant = |micros| start + Duration::from_micros(micros);
        clock.record_sample(to_instant(0), 50, to_instant(100));
        assert!(
            clock
                .record_sample(to_instant(1000), 1050, to_instant(9000))
                .min_micros
                > 8900
        );
        assert_eq!(
            clock
                .record_sample(to_instant(9000), 5, to_instant(9100))
                .min_micros,
            5
        );
    }
}
