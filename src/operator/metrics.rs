//! The counters and histograms that reconciles update. `docs/reference/metrics.md` lists them.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::{Registry, Unit},
};

const DURATION_BUCKETS_SECONDS: [f64; 7] = [0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0];

/// The metrics that are not specific to one resource.
pub struct OperatorMetrics {
    reconcile_count: Family<[(&'static str, &'static str); 1], Counter>,
    reconcile_duration: Histogram,
    /// The number of operations applied to brokers.
    pub broker_changes: Counter,
}

impl Default for OperatorMetrics {
    fn default() -> Self {
        Self {
            reconcile_count: Family::default(),
            reconcile_duration: Histogram::new(DURATION_BUCKETS_SECONDS),
            broker_changes: Counter::default(),
        }
    }
}

impl OperatorMetrics {
    /// Counts one reconcile that took `duration`. `is_plan_applied` is false if a finding ended it.
    pub fn record_reconcile(&self, is_plan_applied: bool, duration: Duration) {
        let result = if is_plan_applied {
            "complete"
        } else {
            "incomplete"
        };
        self.reconcile_count
            .get_or_create(&[("result", result)])
            .inc();
        self.reconcile_duration.observe(duration.as_secs_f64());
    }

    /// Adds these metrics to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "passes",
            "Reconciles of a resource",
            self.reconcile_count.clone(),
        );
        registry.register_with_unit(
            "pass_duration",
            "Duration of a reconcile",
            Unit::Seconds,
            self.reconcile_duration.clone(),
        );
        registry.register(
            "broker_changes",
            "Operations applied to brokers",
            self.broker_changes.clone(),
        );
    }
}
