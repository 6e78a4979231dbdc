//! The workers' Prometheus metrics. `docs/reference/metrics.md` lists them.

mod collector;
mod recorder;

pub use self::{
    collector::WorkerMetricsEncoder,
    recorder::{InFlightGuard, WorkerMetrics},
};
