//! Polls a condition until it holds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// It is long because it determines only how soon a failure is reported.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Calls `check` until it succeeds. After [`WAIT_TIMEOUT`], returns its last error with
/// `description` as the context.
pub async fn wait_until<T>(description: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait_with_timeout(description, WAIT_TIMEOUT, check).await
}

/// Like [`wait_until`], but it fails after `timeout`.
pub async fn wait_with_timeout<T>(
    description: &str,
    timeout: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let started_at = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if started_at.elapsed() > timeout => {
                return Err(error).with_context(|| format!("timed out waiting for {description}"));
            }
            Err(_) => {
                let interval =
                    (started_at.elapsed() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
                tokio::time::sleep(interval).await;
            }
        }
    }
}
