//! Selects dead letters by reason, failure time and routing key.

use crate::{amqp::Message, message::dead_letter::FailureDetails};

/// The criteria that a message must all meet. The default matches every message.
#[derive(Default)]
pub struct MessageFilter {
    /// The accepted failure reasons, or empty for any. Case is ignored, and `_` equals `-`.
    pub reasons: Vec<String>,
    /// The earliest failure time, in epoch milliseconds. It excludes messages with no such time.
    pub min_failure_time_ms: Option<i64>,
    pub routing_key: Option<String>,
    /// The maximum number of messages to match.
    pub max_count: Option<u32>,
}

impl MessageFilter {
    /// Returns true if the filter matches every message.
    pub fn is_empty(&self) -> bool {
        !self.has_content_criteria() && self.max_count.is_none()
    }

    /// Returns true if any criterion other than `max_count` is set.
    pub(super) fn has_content_criteria(&self) -> bool {
        !self.reasons.is_empty() || self.min_failure_time_ms.is_some() || self.routing_key.is_some()
    }

    /// Applies every criterion except `max_count`.
    pub(super) fn matches_message(&self, message: &Message, failure: &FailureDetails) -> bool {
        let matches_reason = self.reasons.is_empty()
            || self
                .reasons
                .iter()
                .any(|reason| is_same_reason(reason, &failure.reason));
        let matches_time = self.min_failure_time_ms.is_none_or(|min_failure_time_ms| {
            // The broker records the failure time in whole seconds.
            let earliest_ms = min_failure_time_ms - min_failure_time_ms % 1000;
            failure
                .failed_at_ms
                .is_some_and(|failed_at_ms| failed_at_ms >= earliest_ms)
        });
        let matches_routing_key = self
            .routing_key
            .as_ref()
            .is_none_or(|key| message.routing_key == *key);
        matches_reason && matches_time && matches_routing_key
    }
}

fn is_same_reason(left: &str, right: &str) -> bool {
    left.replace('_', "-")
        .eq_ignore_ascii_case(&right.replace('_', "-"))
}
