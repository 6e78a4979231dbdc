//! The lateness distribution and the delivery counts of a trial.

use serde::Deserialize;

use super::report::Measurements;

/// `bullmq.js` prints it as JSON, without `lost_count`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialResult {
    /// One value for each message that arrived, in ascending order. An early message is negative.
    pub lateness_ms: Vec<f64>,
    #[serde(skip)]
    pub lost_count: usize,
    pub duplicate_count: usize,
    /// The time from the start of the trial to the last confirm.
    pub publish_seconds: f64,
}

impl TrialResult {
    /// Returns the lateness at `quantile`, which is above 0 and at most 1. A lost message counts as
    /// infinitely late.
    pub fn get_lateness_ms(&self, quantile: f64) -> f64 {
        let message_count = self.lateness_ms.len() + self.lost_count;
        let rank = (message_count as f64 * quantile).ceil() as usize;
        self.lateness_ms
            .get(rank - 1)
            .copied()
            .unwrap_or(f64::INFINITY)
    }

    pub fn count_early_messages(&self) -> usize {
        self.lateness_ms
            .partition_point(|lateness_ms| *lateness_ms < 0.0)
    }

    /// Adds the `lateness_ms` and the `lost_count` of `other`.
    pub fn merge_distribution(&mut self, other: &Self) {
        self.lateness_ms.extend(&other.lateness_ms);
        self.lateness_ms.sort_by(f64::total_cmp);
        self.lost_count += other.lost_count;
    }

    pub fn to_measurements(&self) -> Measurements {
        vec![
            ("p50 lateness, ms", self.get_lateness_ms(0.5)),
            ("p99 lateness, ms", self.get_lateness_ms(0.99)),
            ("worst lateness, ms", self.get_lateness_ms(1.0)),
            ("lost", self.lost_count as f64),
            ("duplicated", self.duplicate_count as f64),
            ("early", self.count_early_messages() as f64),
        ]
    }
}
