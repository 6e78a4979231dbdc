//! Summarizes a dead-letter queue by failure reason and origin, in bounded memory.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use bytes::Bytes;

use super::scan::{DeadLetter, Scan};
use crate::admin::excerpt::format_excerpt;

/// Publishers control routing keys and can forge failure reasons. Without these two limits, memory
/// would grow with the number of messages.
const MAX_GROUPS: usize = 50;
const MAX_ROUTING_KEYS_PER_GROUP: usize = 500;
/// The reason of the group that collects the messages beyond `MAX_GROUPS` groups.
const OVERFLOW_REASON: &str = "others";

const TOP_ROUTING_KEY_COUNT: usize = 3;
const MAX_ROUTING_KEY_BYTES: usize = 255;
const MAX_SAMPLE_BODY_BYTES: usize = 64 << 10;

/// A summary of the matching messages.
pub struct PeekReport {
    /// The number of messages in the queue, whether or not they match.
    pub queue_depth: u32,
    pub matched_count: u32,
    /// The groups in descending order of size.
    pub groups: Vec<FailureGroup>,
    /// Messages taken from the groups in round-robin order. Bodies are truncated to 64 KiB.
    pub samples: Vec<DeadLetter>,
}

/// Why and where messages failed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct FailureKey {
    pub reason: String,
    pub origin: String,
}

/// The messages that have one [`FailureKey`].
pub struct FailureGroup {
    pub key: FailureKey,
    pub message_count: u32,
    /// `None` if no message has a failure time.
    pub failure_times: Option<TimeRange>,
    /// The most frequent routing keys with their message counts, in descending order.
    pub top_routing_keys: Vec<(String, u32)>,
}

/// An inclusive range of epoch milliseconds.
#[derive(Clone, Copy)]
pub struct TimeRange {
    pub first_ms: i64,
    pub last_ms: i64,
}

/// Reads the whole scan, and returns its summary with up to `max_samples` messages. It removes no
/// message.
pub async fn peek_messages(scan: &mut Scan<'_>, max_samples: usize) -> Result<PeekReport> {
    let mut accumulators = BTreeMap::<FailureKey, GroupAccumulator>::new();
    while let Some(batch) = scan.read_batch().await? {
        scan.keep_messages(&batch);
        for dead_letter in batch
            .into_iter()
            .filter(|dead_letter| dead_letter.matches_filter)
        {
            let failure = &dead_letter.failure;
            let mut key = FailureKey {
                reason: failure.reason.clone(),
                origin: failure.origin.clone(),
            };
            if accumulators.len() >= MAX_GROUPS && !accumulators.contains_key(&key) {
                key = FailureKey {
                    reason: OVERFLOW_REASON.into(),
                    origin: String::new(),
                };
            }
            accumulators
                .entry(key)
                .or_default()
                .add_message(dead_letter, max_samples);
        }
    }

    let mut accumulators = Vec::from_iter(accumulators);
    accumulators.sort_by_key(|(_, accumulator)| Reverse(accumulator.message_count));
    let mut groups = Vec::new();
    let mut samples_by_group = Vec::new();
    for (key, accumulator) in accumulators {
        groups.push(FailureGroup {
            key,
            message_count: accumulator.message_count,
            failure_times: accumulator.failure_times,
            top_routing_keys: select_top_routing_keys(accumulator.routing_key_counts),
        });
        samples_by_group.push(accumulator.samples);
    }
    Ok(PeekReport {
        queue_depth: scan.initial_message_count(),
        matched_count: scan.matched_count(),
        groups,
        samples: take_round_robin(samples_by_group, max_samples),
    })
}

#[derive(Default)]
struct GroupAccumulator {
    message_count: u32,
    failure_times: Option<TimeRange>,
    routing_key_counts: BTreeMap<String, u32>,
    samples: Vec<DeadLetter>,
}

impl GroupAccumulator {
    fn add_message(&mut self, mut dead_letter: DeadLetter, max_samples: usize) {
        self.message_count += 1;
        if let Some(time_ms) = dead_letter.failure.failed_at_ms {
            let range = self.failure_times.get_or_insert(TimeRange {
                first_ms: time_ms,
                last_ms: time_ms,
            });
            range.first_ms = range.first_ms.min(time_ms);
            range.last_ms = range.last_ms.max(time_ms);
        }
        let routing_key = format_excerpt(&dead_letter.message.routing_key, MAX_ROUTING_KEY_BYTES);
        if self.routing_key_counts.len() < MAX_ROUTING_KEYS_PER_GROUP
            || self.routing_key_counts.contains_key(&routing_key)
        {
            *self.routing_key_counts.entry(routing_key).or_default() += 1;
        }
        if self.samples.len() < max_samples {
            // A slice would keep the whole body allocated, so the prefix is copied.
            let body = &dead_letter.message.body;
            let prefix_length = body.len().min(MAX_SAMPLE_BODY_BYTES);
            dead_letter.message.body = Bytes::copy_from_slice(&body[..prefix_length]);
            self.samples.push(dead_letter);
        }
    }
}

fn select_top_routing_keys(counts: BTreeMap<String, u32>) -> Vec<(String, u32)> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.truncate(TOP_ROUTING_KEY_COUNT);
    counts
}

/// Returns the first item of each list, then the second of each, up to `max_count` items.
fn take_round_robin<T>(lists: Vec<Vec<T>>, max_count: usize) -> Vec<T> {
    let mut indexed_items: Vec<_> = lists
        .into_iter()
        .flat_map(|list| list.into_iter().enumerate())
        .collect();
    // The sort is stable, so items with the same index keep the order of their lists.
    indexed_items.sort_by_key(|(index, _)| *index);
    indexed_items
        .into_iter()
        .take(max_count)
        .map(|(_, item)| item)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_alternate_between_groups() {
        let lists = vec![vec!["a1", "a2", "a3"], vec!["b1"], vec!["c1", "c2"]];
        assert_eq!(take_round_robin(lists, 5), ["a1", "b1", "c1", "a2", "c2"]);
    }
}
