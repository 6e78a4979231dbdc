//! Assertions on message timing and on text.

use std::time::{Duration, Instant};

use xtask::amqp::ReceivedMessage;

/// Asserts that `message` arrived at least `delay_ms` after `sent_at`.
#[track_caller]
pub fn assert_not_early(message: &ReceivedMessage, sent_at: Instant, delay_ms: u64) {
    let elapsed = message.duration_since(sent_at);
    assert!(
        elapsed >= Duration::from_millis(delay_ms),
        "message {:?} arrived after {elapsed:?}, expected at least {delay_ms} ms",
        message.get_body()
    );
}

/// Asserts that `text` contains `expected`, and prints both if it does not.
#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(
        text.contains(expected),
        "{expected:?} not found in:\n{text}"
    );
}
