//! Decides which deliveries to acknowledge.
//!
//! The broker is slow to find one tag among thousands, so acks are sent in order with `multiple`.

use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq)]
enum DeliveryState {
    InProgress,
    /// Ready to be acknowledged.
    Processed,
    /// Acknowledged individually, rejected, or deliberately left unacknowledged.
    Excluded,
}

/// Tracks the deliveries of one channel, whose tags count up from 1.
#[derive(Default)]
pub struct AckTracker {
    /// The tags up to and including this one are no longer tracked.
    last_settled_tag: u64,
    /// The state of each tag after `last_settled_tag`.
    states: VecDeque<DeliveryState>,
    /// The oldest tracked tag at the previous call of [`Self::take_out_of_order_acks`].
    oldest_tag_at_last_check: u64,
    in_progress_count: usize,
    processed_count: usize,
}

impl AckTracker {
    /// Starts tracking the next delivery tag.
    pub fn record_delivery(&mut self) {
        self.states.push_back(DeliveryState::InProgress);
        self.in_progress_count += 1;
    }

    /// Makes `tag` eligible for an ack. It has no effect unless that delivery is in progress.
    pub fn mark_processed(&mut self, tag: u64) {
        self.finish_delivery(tag, DeliveryState::Processed);
    }

    /// Stops tracking a delivery that the caller rejects, or leaves unacknowledged.
    pub fn exclude_delivery(&mut self, tag: u64) {
        self.finish_delivery(tag, DeliveryState::Excluded);
    }

    fn finish_delivery(&mut self, tag: u64, new_state: DeliveryState) {
        let index = tag.checked_sub(self.last_settled_tag + 1);
        let Some(state @ DeliveryState::InProgress) =
            index.and_then(|index| self.states.get_mut(index as usize))
        else {
            return;
        };
        *state = new_state;
        self.in_progress_count -= 1;
        if new_state == DeliveryState::Processed {
            self.processed_count += 1;
        }
    }

    /// Returns the number of deliveries that are still being processed.
    pub fn in_progress_count(&self) -> usize {
        self.in_progress_count
    }

    /// Returns the number of deliveries that are processed and not acknowledged yet.
    pub fn processed_count(&self) -> usize {
        self.processed_count
    }

    /// Returns the tag up to which every delivery is acknowledged or excluded.
    pub fn last_settled_tag(&self) -> u64 {
        self.last_settled_tag
    }

    pub fn last_delivered_tag(&self) -> u64 {
        self.last_settled_tag + self.states.len() as u64
    }

    /// True if no delivery is tracked.
    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    /// Stops tracking the deliveries before the oldest one in progress. Returns the last processed
    /// tag among them, to be acknowledged with `multiple`.
    pub fn take_cumulative_ack(&mut self) -> Option<u64> {
        let mut last_processed_tag = None;
        while let Some(state) = self
            .states
            .pop_front_if(|state| *state != DeliveryState::InProgress)
        {
            self.last_settled_tag += 1;
            // The broker closes the channel if an ack names a tag that is already settled.
            if state == DeliveryState::Processed {
                self.processed_count -= 1;
                last_processed_tag = Some(self.last_settled_tag);
            }
        }
        last_processed_tag
    }

    /// Returns the tags to acknowledge individually, if the oldest delivery is the same as at the
    /// previous call.
    pub fn take_out_of_order_acks(&mut self) -> Vec<u64> {
        let oldest_tag = self.last_settled_tag + 1;
        let is_stalled = oldest_tag == self.oldest_tag_at_last_check;
        self.oldest_tag_at_last_check = oldest_tag;
        if is_stalled {
            self.take_processed_tags()
        } else {
            Vec::new()
        }
    }

    /// Returns every processed tag, to be acknowledged individually.
    pub fn take_processed_tags(&mut self) -> Vec<u64> {
        let mut tags = Vec::with_capacity(self.processed_count);
        self.processed_count = 0;
        for (tag, state) in (self.last_settled_tag + 1..)
            .zip(&mut self.states)
            .filter(|(_, state)| **state == DeliveryState::Processed)
        {
            *state = DeliveryState::Excluded;
            tags.push(tag);
        }
        tags
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_tag_is_acknowledged_once_and_only_after_processing(
            processing_order in Just(Vec::from_iter(1..=20_u64)).prop_shuffle(),
            choices: [u8; 20],
        ) {
            let mut tracker = AckTracker::default();
            let mut unacknowledged = BTreeSet::from_iter(1..=20);
            let mut in_progress = unacknowledged.clone();
            (0..20).for_each(|_| tracker.record_delivery());
            for (tag, choice) in processing_order.into_iter().zip(choices) {
                tracker.mark_processed(tag);
                in_progress.remove(&tag);
                if choice % 2 == 0 {
                    for individual_tag in tracker.take_out_of_order_acks() {
                        prop_assert!(unacknowledged.remove(&individual_tag));
                    }
                }
                if (choice % 3 == 0 || in_progress.is_empty())
                    && let Some(cumulative_tag) = tracker.take_cumulative_ack()
                {
                    prop_assert!(unacknowledged.contains(&cumulative_tag));
                    unacknowledged.retain(|tag| *tag > cumulative_tag);
                }
                prop_assert!(in_progress.is_subset(&unacknowledged));
            }
            prop_assert!(unacknowledged.is_empty() && tracker.is_empty());
        }
    }

    #[test]
    fn stalled_delivery_does_not_block_later_acks() {
        let mut tracker = AckTracker::default();
        (0..3).for_each(|_| tracker.record_delivery());
        tracker.mark_processed(3);
        assert_eq!(tracker.take_cumulative_ack(), None);
        assert!(tracker.take_out_of_order_acks().is_empty());
        assert_eq!(tracker.take_out_of_order_acks(), [3]);
    }
}
