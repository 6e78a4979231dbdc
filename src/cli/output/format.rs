//! Formats counts and times.

use jiff::Timestamp;

use crate::util::duration::DurationMs;

const SECOND_MS: u64 = 1000;
const MINUTE_MS: u64 = 60 * SECOND_MS;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;

/// The placeholder for a value that is not known.
pub const UNKNOWN: &str = "?";

/// Returns `count` in decimal, or [`UNKNOWN`] if it is `None`.
pub fn format_count(count: Option<i64>) -> String {
    count.map_or_else(|| UNKNOWN.into(), |count| count.to_string())
}

/// Returns epoch milliseconds as RFC 3339 in UTC, or as a number if they are out of range.
pub fn format_timestamp(time_ms: i64) -> String {
    match Timestamp::from_millisecond(time_ms) {
        Ok(timestamp) => format!("{timestamp:.3}"),
        Err(_) => time_ms.to_string(),
    }
}

/// Returns text such as `in 1h30m` or `5s ago`. Longer intervals are rounded down to larger units.
pub fn format_relative_time(time_ms: i64, now_ms: i64) -> String {
    let interval_ms = time_ms.abs_diff(now_ms);
    let resolution_ms = match interval_ms {
        ..SECOND_MS => 1,
        SECOND_MS..HOUR_MS => SECOND_MS,
        HOUR_MS..DAY_MS => MINUTE_MS,
        DAY_MS.. => HOUR_MS,
    };
    let interval = DurationMs::from_millis(interval_ms - interval_ms % resolution_ms);
    if time_ms >= now_ms {
        format!("in {interval}")
    } else {
        format!("{interval} ago")
    }
}

/// Returns the relative time, followed by the timestamp in parentheses.
pub fn format_due_time(due_at_ms: i64, now_ms: i64) -> String {
    format!(
        "{} ({})",
        format_relative_time(due_at_ms, now_ms),
        format_timestamp(due_at_ms)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_time_is_coarser_for_longer_intervals() {
        assert_eq!(format_relative_time(999, 0), "in 999ms");
        assert_eq!(format_relative_time(0, 61_500), "1m1s ago");
        assert_eq!(format_relative_time(3_661_000, 0), "in 1h1m");
        assert_eq!(format_relative_time(90_060_000, 0), "in 1d1h");
    }
}
