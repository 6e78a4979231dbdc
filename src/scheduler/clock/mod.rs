//! The time base that the scheduler pods of a vhost share, which is the clock of one broker node.
//!
//! Under Ladder, one replica sets a due time and another acts on it, so a difference between their
//! clocks would make messages early. Both stores also compare the broker's `x-death` timestamps
//! with this clock.
//!
//! A *check* is one measurement of that clock. It consists of *rounds* of probes, which are
//! repeated until the bounds on the offset have converged.

mod bounds;
mod probe;

use std::{
    cell::Cell,
    convert::Infallible,
    ops::Range,
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use self::{
    bounds::{MICROS_PER_SECOND, OffsetBounds, TimeBase},
    probe::ClockProbe,
};
use super::services::SharedServices;
use crate::util::time::get_unix_micros;

/// Each interval is chosen at random from this range, so that replicas rarely probe at the same
/// time.
const CHECK_INTERVAL_MS: Range<u64> = 8_000..12_000;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// A round of probes that takes longer is abandoned, as when an alarm blocks the probes.
const ROUND_TIMEOUT: Duration = Duration::from_secs(5);
/// The wall clock is used after this many checks have failed and none has succeeded.
const MAX_INITIAL_FAILURES: u32 = 3;
/// A larger change between the wall clock and the monotonic clock means that one of them jumped.
const JUMP_THRESHOLD_MICROS: i64 = 100_000;
/// A check ends after this many rounds of probes, even if the bounds have not converged.
const MAX_ROUND_COUNT: u32 = 5;
/// The range of the random delay before a round is repeated.
const ROUND_JITTER_MS: Range<u64> = 0..2000;
/// Wider bounds are not used before the check has ended, because messages are late by their width.
const MAX_PRELIMINARY_WIDTH_MICROS: i64 = 100_000;
/// A larger change in the skew is logged.
const SKEW_WARNING_THRESHOLD_SECONDS: f64 = 1.5;

/// Inclusive bounds on the current time, in epoch microseconds.
pub struct TimeBounds {
    pub min_micros: i64,
    pub max_micros: i64,
}

/// The result of one round of probes.
struct ProbeRound {
    offset: OffsetBounds,
    /// The shortest time between the rejection of a probe and its return, or 0 if none returned.
    min_latency_micros: i64,
}

/// Estimates the broker's clock from periodic probes.
pub struct BrokerClock {
    /// Local times are microseconds since this instant.
    origin: Instant,
    /// The broker's offset, and the local time at which it was measured.
    measurement: Cell<Option<(OffsetBounds, i64)>>,
    /// The time base, and the wall clock's offset when it was selected.
    selected_time_base: Cell<Option<(TimeBase, i64)>>,
    check_requested: Notify,
    check_finished: Notify,
    /// How far the broker's clock is ahead of the wall clock in seconds, or 0 if that is small.
    pub skew_gauge: Gauge<f64, AtomicU64>,
}

impl Default for BrokerClock {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            measurement: Cell::default(),
            selected_time_base: Cell::default(),
            check_requested: Notify::new(),
            check_finished: Notify::new(),
            skew_gauge: Gauge::default(),
        }
    }
}

impl BrokerClock {
    /// Returns bounds on the current time. At startup, and after the wall clock has jumped, it
    /// first waits for a check.
    pub async fn get_time_bounds(&self) -> TimeBounds {
        loop {
            let local_time = self.to_local_time(Instant::now());
            let wall_offset = get_unix_micros() - local_time;
            if let Some((time_base, wall_offset_at_selection)) = self.selected_time_base.get()
                && (wall_offset - wall_offset_at_selection).abs() < JUMP_THRESHOLD_MICROS
            {
                return TimeBounds {
                    min_micros: local_time + time_base.offset.min_micros,
                    max_micros: local_time + time_base.offset.max_micros,
                };
            }
            self.check_requested.notify_one();
            Box::pin(self.check_finished.notified()).await;
        }
    }

    /// Returns the minimum time that has passed at `now` since the broker wrote the timestamp
    /// `unix_seconds`.
    pub fn get_min_age(&self, unix_seconds: i64, now: Instant) -> Duration {
        let local_time = self.to_local_time(now);
        let Some(offset) = self.get_offset(local_time) else {
            return Duration::ZERO;
        };
        let latest_write_time = unix_seconds
            .saturating_add(1)
            .saturating_mul(MICROS_PER_SECOND);
        let age = (local_time + offset.min_micros).saturating_sub(latest_write_time);
        Duration::from_micros(age.max(0).cast_unsigned())
    }

    /// Checks the broker's clock periodically, through the clock queue of `vhost`. It never
    /// returns.
    pub async fn run_sync_loop(&self, services: &SharedServices, vhost: &str) {
        let mut failure_count = 0;
        loop {
            let Err(error) = tokio::select! {
                result = self.run_checks(services, vhost, &mut failure_count) => result,
                () = services.endpoint_changed.notified() => continue,
            };
            failure_count += 1;
            if failure_count == MAX_INITIAL_FAILURES {
                tracing::warn!("cannot read the broker's clock: {error:#}");
            }
            if failure_count >= MAX_INITIAL_FAILURES || self.selected_time_base.get().is_some() {
                self.select_time_base();
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    /// Connects, and checks the clock until an error occurs. Each success resets `failure_count`.
    async fn run_checks(
        &self,
        services: &SharedServices,
        vhost: &str,
        failure_count: &mut u32,
    ) -> Result<Infallible> {
        let mut probe = ClockProbe::connect(services, vhost).await?;
        loop {
            for round_number in 1..=MAX_ROUND_COUNT {
                let round = tokio::time::timeout(ROUND_TIMEOUT, self.measure_offset(&mut probe));
                let ProbeRound {
                    offset,
                    min_latency_micros,
                } = round.await??;
                let width_micros = offset.get_width_micros();
                tracing::debug!(
                    round_number,
                    width_micros,
                    min_latency_micros,
                    "measured the broker's clock"
                );
                *failure_count = 0;
                let is_final =
                    offset.is_converged(min_latency_micros) || round_number == MAX_ROUND_COUNT;
                if is_final || width_micros <= MAX_PRELIMINARY_WIDTH_MICROS {
                    self.select_time_base();
                }
                if is_final {
                    break;
                }
                if round_number > 1 {
                    // Pods that probe in the same second consume each other's probes.
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(ROUND_JITTER_MS))).await;
                }
            }
            let interval = Duration::from_millis(fastrand::u64(CHECK_INTERVAL_MS));
            tokio::select! {
                result = probe.wait_for_failure() => result?,
                _ = tokio::time::timeout(interval, self.check_requested.notified()) => {}
            }
        }
    }

    /// Sends one round of probes, and narrows the stored offset with their samples.
    async fn measure_offset(&self, probe: &mut ClockProbe<'_>) -> Result<ProbeRound> {
        let start_time = self.to_local_time(Instant::now());
        let mut offset = self.get_offset(start_time);
        let unknown_offset = OffsetBounds {
            min_micros: 0,
            max_micros: MICROS_PER_SECOND,
        };
        let send_times = offset.unwrap_or(unknown_offset).plan_probes(start_time);
        let to_instant =
            |local_time: i64| self.origin + Duration::from_micros(local_time.cast_unsigned());
        let samples = probe
            .collect_samples(send_times.into_iter().map(to_instant).collect())
            .await?;
        let latencies = samples
            .iter()
            .map(|sample| sample.interval.end - sample.interval.start);
        let min_latency_micros = latencies.min().unwrap_or_default().as_micros() as i64;
        for sample in samples {
            let interval = self.to_local_time(sample.interval.start)
                ..self.to_local_time(sample.interval.end) + 1;
            let bounds = OffsetBounds::from_timestamp(sample.unix_seconds, interval);
            offset = Some(offset.map_or(bounds, |offset| offset.merge_sample(bounds)));
        }
        let offset = offset.context("no probe returned from the clock queue")?;
        self.measurement.set(Some((offset, start_time)));
        Ok(ProbeRound {
            offset,
            min_latency_micros,
        })
    }

    fn select_time_base(&self) {
        let (local_time, wall_offset) = self.read_wall_offset();
        let previous = self
            .selected_time_base
            .get()
            .map(|(time_base, _)| time_base);
        let time_base = match self.get_offset(local_time) {
            Some(broker_offset) => {
                TimeBase::from_clock_offsets(broker_offset, wall_offset, previous)
            }
            None => TimeBase::from_wall_clock(wall_offset),
        };
        self.selected_time_base.set(Some((time_base, wall_offset)));
        self.check_finished.notify_waiters();
        let skew_seconds = time_base.skew_micros as f64 / MICROS_PER_SECOND as f64;
        let previous_skew_seconds = self.skew_gauge.set(skew_seconds);
        if (previous_skew_seconds - skew_seconds).abs() > SKEW_WARNING_THRESHOLD_SECONDS {
            tracing::warn!("the broker's clock is about {skew_seconds:+.0} s from this node's");
        }
    }

    /// Returns the local time and the wall clock's offset from it. The thread can be preempted
    /// between two readings, which only increases the offset, so the minimum of several is used.
    fn read_wall_offset(&self) -> (i64, i64) {
        let read_once = || {
            let local_time = self.to_local_time(Instant::now());
            (local_time, get_unix_micros() - local_time)
        };
        let readings = [read_once(), read_once(), read_once()];
        readings
            .into_iter()
            .min_by_key(|(_, wall_offset)| *wall_offset)
            .unwrap_or(readings[0])
    }

    /// Returns the last measured offset, widened by the drift up to `local_time`.
    fn get_offset(&self, local_time: i64) -> Option<OffsetBounds> {
        let (offset, measured_at) = self.measurement.get()?;
        Some(offset.add_drift((local_time - measured_at).max(0)))
    }

    fn to_local_time(&self, instant: Instant) -> i64 {
        instant.saturating_duration_since(self.origin).as_micros() as i64
    }
}
