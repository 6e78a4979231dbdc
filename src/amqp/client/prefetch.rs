//! Adapts a consumer's prefetch count to the size of its messages.
//!
//! Small messages need a prefetch of thousands, because deliveries stay unacknowledged during short
//! delays and disk writes. But the broker loads all prefetched messages into memory at once, and
//! limits them only by count, so large messages need a low prefetch.

/// The intended total size of the unacknowledged deliveries.
const TARGET_UNACKNOWLEDGED_BYTES: usize = 64 << 20;
pub(super) const MAX_PREFETCH: usize = 16_384;
const MIN_PREFETCH: usize = 4;
/// The prefetch for a backlog whose message sizes are unknown.
const INITIAL_PREFETCH: usize = 64;
/// The number of large messages that is required to reduce the prefetch.
const MIN_LARGE_SAMPLES: usize = 8;
/// The sample count at which the statistics are halved. It is high enough that one large message
/// among small ones has little effect on the mean.
const MAX_SAMPLES: usize = 1024;

/// Selects prefetch counts. It outlives connections, so a new subscription uses earlier samples.
#[derive(Default)]
pub struct PrefetchController {
    prefetch: usize,
    recent_messages: SizeSamples,
    /// The number of recent messages whose size times `prefetch` is over 4 times
    /// `TARGET_UNACKNOWLEDGED_BYTES`.
    large_message_count: usize,
    /// The latest consecutive messages whose size times `prefetch` is at most 1/16 of
    /// `TARGET_UNACKNOWLEDGED_BYTES`. They are counted only while the prefetch is low.
    consecutive_small_messages: SizeSamples,
}

#[derive(Default)]
struct SizeSamples {
    total_bytes: usize,
    count: usize,
}

impl SizeSamples {
    fn add_sample(&mut self, size: usize) {
        self.total_bytes += size;
        self.count += 1;
    }
}

impl PrefetchController {
    /// Selects the prefetch count for a new subscription to a queue with `backlog` ready messages.
    pub fn select_prefetch(&mut self, backlog: u32) -> u16 {
        let sample_count = self.recent_messages.count;
        let has_few_samples =
            self.large_message_count < MIN_LARGE_SAMPLES && sample_count < INITIAL_PREFETCH;
        self.large_message_count = 0;
        self.prefetch = if sample_count == 0 && backlog as usize > INITIAL_PREFETCH {
            INITIAL_PREFETCH
        } else if has_few_samples && backlog as usize <= MIN_PREFETCH {
            MAX_PREFETCH
        } else {
            self.compute_target_prefetch()
        };
        self.prefetch as u16
    }

    /// Returns the count that was last selected.
    pub fn prefetch(&self) -> usize {
        self.prefetch
    }

    /// Records a delivery of `size` bytes.
    pub fn record_delivery(&mut self, size: usize) {
        if self.recent_messages.count >= MAX_SAMPLES {
            self.recent_messages.total_bytes /= 2;
            self.recent_messages.count /= 2;
            self.large_message_count /= 2;
        }
        self.recent_messages.add_sample(size);
        let projected_bytes = size * self.prefetch;
        if projected_bytes > 4 * TARGET_UNACKNOWLEDGED_BYTES {
            self.large_message_count += 1;
        }
        if self.is_prefetch_low() && projected_bytes <= TARGET_UNACKNOWLEDGED_BYTES / 16 {
            self.consecutive_small_messages.add_sample(size);
        } else {
            self.consecutive_small_messages = SizeSamples::default();
        }
        // Large messages would dominate the mean for thousands of deliveries, which take long at a
        // low prefetch. So a full prefetch of small messages replaces the statistics.
        if self.consecutive_small_messages.count >= self.prefetch.max(INITIAL_PREFETCH) {
            self.recent_messages = std::mem::take(&mut self.consecutive_small_messages);
            self.large_message_count = 0;
        }
    }

    /// True if a few deliveries that stay unacknowledged for seconds could exhaust the prefetch.
    pub fn is_prefetch_low(&self) -> bool {
        self.prefetch <= MAX_PREFETCH / 4
    }

    /// True if the prefetch is off by a factor of 4, which justifies a new subscription.
    pub fn needs_resize(&self) -> bool {
        let is_too_high = self.compute_target_prefetch() * 4 < self.prefetch
            && self.large_message_count >= MIN_LARGE_SAMPLES;
        is_too_high || self.needs_larger_prefetch()
    }

    /// True if there are enough samples, and they allow at least 4 times the current prefetch.
    pub fn needs_larger_prefetch(&self) -> bool {
        self.compute_target_prefetch() >= self.prefetch * 4
            && self.recent_messages.count >= INITIAL_PREFETCH
    }

    /// Returns the number of messages of the mean size that fit in `TARGET_UNACKNOWLEDGED_BYTES`.
    fn compute_target_prefetch(&self) -> usize {
        let SizeSamples { total_bytes, count } = self.recent_messages;
        (TARGET_UNACKNOWLEDGED_BYTES * count.max(1) / total_bytes.max(1))
            .clamp(MIN_PREFETCH, MAX_PREFETCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the prefetch count after deliveries of `sizes`, and the number of resizes.
    fn simulate_deliveries(backlog: u32, sizes: impl IntoIterator<Item = usize>) -> (u16, usize) {
        let mut controller = PrefetchController::default();
        let mut prefetch = controller.select_prefetch(backlog);
        let mut resize_count = 0;
        for size in sizes {
            controller.record_delivery(size);
            if controller.needs_resize() {
                prefetch = controller.select_prefetch(backlog);
                resize_count += 1;
            }
        }
        (prefetch, resize_count)
    }

    #[test]
    fn backlog_is_sampled_before_the_prefetch_increases() {
        assert_eq!(simulate_deliveries(1_000_000, [500; 5000]), (16_384, 1));
        assert_eq!(simulate_deliveries(1_000_000, [1 << 20; 5000]), (64, 0));
    }

    #[test]
    fn consecutive_small_messages_restore_the_prefetch_and_mixed_sizes_do_not() {
        assert_eq!(
            simulate_deliveries(0, [1 << 20; 2000].into_iter().chain([500; 64])),
            (16_384, 2)
        );
        let mut random = fastrand::Rng::with_seed(1);
        let (prefetch, resize_count) = simulate_deliveries(
            0,
            (0..50_000).map(|_| if random.u8(..16) == 0 { 1 << 20 } else { 500 }),
        );
        assert!(
            (256..4096).contains(&prefetch) && resize_count <= 2,
            "prefetch {prefetch} after {resize_count} resizes"
        );
    }

    #[test]
    fn many_large_messages_reduce_the_prefetch_and_a_single_one_does_not() {
        assert_eq!(simulate_deliveries(0, [1 << 20; 5000]), (64, 1));
        assert_eq!(
            simulate_deliveries(
                0,
                std::iter::repeat_n(500, 200_000)
                    .chain([16 << 20])
                    .chain([500; 3000])
            ),
            (16_384, 0)
        );
    }
}
