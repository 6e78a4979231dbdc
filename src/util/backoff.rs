//! Retry delays.

use std::time::Duration;

/// Returns a random duration from half of `backoff` to all of it, so that replicas do not retry
/// together.
pub fn apply_jitter(backoff: Duration) -> Duration {
    backoff.mul_f32(0.5 + fastrand::f32() / 2.0)
}
