//! Wall-clock time.

use std::time::SystemTime;

/// Returns the microseconds since the Unix epoch, according to the local system clock.
pub fn get_unix_micros() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as i64
}
