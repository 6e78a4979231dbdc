//! The current time, in the unit that requests and reports use.

use crate::util::time::get_unix_micros;

/// Returns the milliseconds since the Unix epoch, by the local clock.
pub fn get_unix_millis() -> i64 {
    get_unix_micros() / 1000
}
