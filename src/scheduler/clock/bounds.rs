//! Bounds on the broker's clock, derived from timestamps that have a resolution of one second.
//!
//! All values are microseconds. A local time is read from this process's monotonic clock. An offset
//! is the value to add to a local time to get the broker's epoch time.

use std::ops::Range;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
/// The two clocks are assumed to drift apart by at most one part in this many.
const DRIFT_DIVISOR: i64 = 20_000;
/// The largest error that a replica accepts in order to use its own wall clock.
const WALL_CLOCK_TOLERANCE_MICROS: i64 = 5_000;
/// Beyond this difference, the broker's clock is as likely to be wrong as the local one.
const MAX_TRUSTED_SKEW_MICROS: i64 = 2 * MICROS_PER_SECOND;
/// Probes are sent this long before and after the window in which the broker's second is expected
/// to change.
const WINDOW_MARGIN_MICROS: i64 = 3_000;
/// The width at which bounds are narrow enough, besides what the latency of the probes explains.
const TARGET_WIDTH_MICROS: i64 = 6_000;
const MIN_PROBE_COUNT: i64 = 8;
const MAX_PROBE_SPACING_MICROS: i64 = 25_000;

/// An inclusive range of offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OffsetBounds {
    pub min_micros: i64,
    pub max_micros: i64,
}

impl OffsetBounds {
    /// Returns bounds that contain only `offset`.
    pub fn from_exact_offset(offset: i64) -> Self {
        Self {
            min_micros: offset,
            max_micros: offset,
        }
    }

    /// The bounds given by a timestamp of `unix_seconds` that the broker wrote during
    /// `local_interval`.
    pub fn from_timestamp(unix_seconds: i64, local_interval: Range<i64>) -> Self {
        let second_start = unix_seconds * MICROS_PER_SECOND;
        Self {
            min_micros: second_start - local_interval.end,
            max_micros: second_start + MICROS_PER_SECOND - local_interval.start,
        }
    }

    /// Returns the uncertainty of the offset.
    pub fn get_width_micros(self) -> i64 {
        self.max_micros - self.min_micros
    }

    /// True if more probes that take `min_latency` cannot narrow the bounds much.
    ///
    /// A round that fails to narrow them proves nothing, because its probes may have been lost.
    pub fn is_converged(self, min_latency: i64) -> bool {
        self.get_width_micros() <= TARGET_WIDTH_MICROS + 2 * min_latency
    }

    /// Widens the bounds by the drift that is possible during `elapsed`.
    pub fn add_drift(self, elapsed: i64) -> Self {
        let drift = elapsed / DRIFT_DIVISOR;
        Self {
            min_micros: self.min_micros - drift,
            max_micros: self.max_micros + drift,
        }
    }

    /// Intersects the bounds with a newer `sample`. If they are disjoint, a clock has been set and
    /// `sample` is returned.
    pub fn merge_sample(self, sample: Self) -> Self {
        let intersection = Self {
            min_micros: self.min_micros.max(sample.min_micros),
            max_micros: self.max_micros.min(sample.max_micros),
        };
        if intersection.min_micros <= intersection.max_micros {
            intersection
        } else {
            sample
        }
    }

    /// How far the bounds lie above `offset`. It is negative if they lie below, and 0 if they
    /// contain it.
    fn get_distance_from(self, offset: i64) -> i64 {
        offset.clamp(self.min_micros, self.max_micros) - offset
    }

    fn is_within_trusted_skew(self, offset: i64) -> bool {
        self.get_distance_from(offset).abs() <= MAX_TRUSTED_SKEW_MICROS
    }

    /// Returns the local times, after `now`, at which to probe so that the probes span the broker's
    /// next full second.
    pub fn plan_probes(self, now: i64) -> Vec<i64> {
        let window_width =
            self.get_width_micros().min(MICROS_PER_SECOND) + 2 * WINDOW_MARGIN_MICROS;
        let phase = (-self.max_micros - WINDOW_MARGIN_MICROS - now).rem_euclid(MICROS_PER_SECOND);
        // A window of a full second spans a change of second wherever it starts.
        let window_start = if window_width > MICROS_PER_SECOND * 9 / 10 {
            now
        } else {
            now + phase
        };
        let window_width = if window_start == now {
            MICROS_PER_SECOND + 2 * WINDOW_MARGIN_MICROS
        } else {
            window_width
        };
        let probe_count = MIN_PROBE_COUNT.max(window_width / MAX_PROBE_SPACING_MICROS + 2);
        (0..probe_count)
            .map(|index| window_start + window_width * index / (probe_count - 1))
            .collect()
    }
}

/// The time that a replica schedules by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeBase {
    /// A delay's start is measured with `max_micros` and its end with `min_micros`, so that it is
    /// never shortened.
    pub offset: OffsetBounds,
    /// How far the broker's clock is ahead of the wall clock, if that is over
    /// [`MAX_TRUSTED_SKEW_MICROS`]. Otherwise 0.
    pub skew_micros: i64,
    /// The broker's offset when it last agreed with the wall clock, or with the previous value of
    /// this field.
    trusted_offset: Option<i64>,
}

impl TimeBase {
    /// For a replica that has never been able to read the broker's clock.
    pub fn from_wall_clock(wall_offset: i64) -> Self {
        Self {
            offset: OffsetBounds::from_exact_offset(wall_offset),
            skew_micros: 0,
            trusted_offset: None,
        }
    }

    /// Chooses the time base from the `broker`'s offset, the wall clock's offset and the `previous`
    /// choice.
    pub fn from_clock_offsets(
        broker: OffsetBounds,
        wall_offset: i64,
        previous: Option<Self>,
    ) -> Self {
        let distance = broker.get_distance_from(wall_offset);
        if distance == 0 {
            // Synchronised replicas then agree exactly, and the probes' latency makes no message
            // late.
            let min_micros = wall_offset.min(broker.min_micros + WALL_CLOCK_TOLERANCE_MICROS);
            let max_micros = wall_offset.max(broker.max_micros - WALL_CLOCK_TOLERANCE_MICROS);
            return Self {
                offset: OffsetBounds {
                    min_micros,
                    max_micros,
                },
                skew_micros: 0,
                trusted_offset: Some(wall_offset),
            };
        }
        if broker.is_within_trusted_skew(wall_offset) {
            return Self {
                offset: broker,
                skew_micros: 0,
                trusted_offset: Some(broker.min_micros),
            };
        }
        let trusted_offset = previous.and_then(|previous| previous.trusted_offset);
        if trusted_offset
            .is_some_and(|trusted_offset| broker.is_within_trusted_skew(trusted_offset))
        {
            // The broker's clock has not jumped relative to the monotonic clock, so it is the wall
            // clock that was set.
            return Self {
                offset: broker,
                skew_micros: distance,
                trusted_offset: Some(broker.min_micros),
            };
        }
        let offset = OffsetBounds {
            min_micros: broker.min_micros.min(wall_offset),
            max_micros: broker.max_micros.max(wall_offset),
        };
        Self {
            offset,
            skew_micros: distance,
            trusted_offset,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EPOCH_OFFSET_MICROS: i64 = 1_800_000_000 * MICROS_PER_SECOND;

    /// Simulates three rounds of probes, each of which takes `latency` to reach the broker and
    /// `latency` to return.
    fn measure_offset(true_offset: i64, latency: i64) -> OffsetBounds {
        let probe = |sent: i64| {
            let unix_seconds = (sent + latency + true_offset).div_euclid(MICROS_PER_SECOND);
            OffsetBounds::from_timestamp(unix_seconds, sent..sent + 2 * latency)
        };
        let mut bounds = probe(0);
        for round_start in [2 * latency, 2 * MICROS_PER_SECOND, 4 * MICROS_PER_SECOND] {
            bounds = bounds
                .plan_probes(round_start)
                .into_iter()
                .map(probe)
                .fold(bounds, OffsetBounds::merge_sample);
        }
        bounds
    }

    proptest! {
        #[test]
        fn probes_converge_on_the_true_offset(
            phase in 0..MICROS_PER_SECOND,
            latency in 100..2000_i64,
        ) {
            let true_offset = EPOCH_OFFSET_MICROS + phase;
            let bounds = measure_offset(true_offset, latency);
            prop_assert_eq!(bounds.get_distance_from(true_offset), 0);
            prop_assert!(bounds.get_width_micros() <= 2 * latency + 3000, "{bounds:?}");
        }

        #[test]
        fn replicas_disagree_by_at_most_10_ms(
            skews in proptest::array::uniform2(prop_oneof![
                -20_000..20_000_i64,
                -600 * MICROS_PER_SECOND..600 * MICROS_PER_SECOND,
            ]),
            latencies in [100..50_000_i64, 100..50_000],
        ) {
            let [first, second] = [0, 1].map(|index| {
                let broker_offset = measure_offset(EPOCH_OFFSET_MICROS, latencies[index]);
                TimeBase::from_clock_offsets(broker_offset, EPOCH_OFFSET_MICROS + skews[index], None).offset
            });
            prop_assert!(first.min_micros - second.max_micros <= 10_000);
            prop_assert!(second.min_micros - first.max_micros <= 10_000);
        }
    }

    #[test]
    fn bounds_converge_at_any_latency_but_not_from_a_single_probe() {
        for latency in [100, 2000, 40_000] {
            let bounds = measure_offset(EPOCH_OFFSET_MICROS + 123_456, latency);
            assert!(bounds.is_converged(2 * latency), "{bounds:?}");
            assert!(!OffsetBounds::from_timestamp(0, 0..2 * latency).is_converged(2 * latency));
        }
    }

    #[test]
    fn synchronised_wall_clock_is_used_without_a_margin() {
        let time_base = TimeBase::from_clock_offsets(
            measure_offset(EPOCH_OFFSET_MICROS, 1000),
            EPOCH_OFFSET_MICROS,
            None,
        );
        assert_eq!(
            time_base.offset,
            OffsetBounds::from_exact_offset(EPOCH_OFFSET_MICROS)
        );
    }

    #[test]
    fn large_skew_allows_for_both_clocks_unless_the_wall_clock_was_set() {
        let broker = OffsetBounds::from_exact_offset(EPOCH_OFFSET_MICROS);
        let wrong_offset = EPOCH_OFFSET_MICROS - 300 * MICROS_PER_SECOND;
        let at_start = TimeBase::from_clock_offsets(broker, wrong_offset, None);
        assert_eq!(
            at_start.offset,
            OffsetBounds {
                min_micros: wrong_offset,
                max_micros: EPOCH_OFFSET_MICROS
            }
        );
        assert_eq!(at_start.skew_micros, 300 * MICROS_PER_SECOND);

        let synchronised = TimeBase::from_clock_offsets(broker, EPOCH_OFFSET_MICROS, None);
        assert_eq!(
            TimeBase::from_clock_offsets(broker, wrong_offset, Some(synchronised)).offset,
            broker
        );
        let after_broker_jump = TimeBase::from_clock_offsets(
            OffsetBounds::from_exact_offset(EPOCH_OFFSET_MICROS + 300 * MICROS_PER_SECOND),
            EPOCH_OFFSET_MICROS,
            Some(synchronised),
        );
        assert_eq!(after_broker_jump.offset.min_micros, EPOCH_OFFSET_MICROS);
    }
}
