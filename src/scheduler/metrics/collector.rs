//! Encodes the metrics of all workers, with the DelayQueue's name in the label `name`.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge},
    registry::Unit,
};

use super::recorder::WorkerMetrics;
use crate::util::sync::lock_mutex;

/// Implements Prometheus's [`Collector`] trait over the name and the metrics of each worker.
#[derive(Debug)]
pub struct WorkerMetricsEncoder(pub Vec<(String, Arc<WorkerMetrics>)>);

impl Collector for WorkerMetricsEncoder {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut writer = FamilyWriter {
            workers: &self.0,
            encoder: &mut encoder,
        };
        writer.write_counters()?;
        writer.write_dead_letter_counts()?;
        writer.write_gauges()?;
        let help = "From due time to the target's confirm.";
        writer.write_family("lateness", help, Some(&Unit::Seconds), |metrics| {
            Some(metrics.lateness_seconds.clone())
        })
    }
}

/// Encodes Prometheus metric families, with series for each of `workers`.
struct FamilyWriter<'a, 'encoder> {
    workers: &'a [(String, Arc<WorkerMetrics>)],
    encoder: &'a mut DescriptorEncoder<'encoder>,
}

impl FamilyWriter<'_, '_> {
    fn write_counters(&mut self) -> fmt::Result {
        let help = "Messages consumed from the inbox to be delayed.";
        self.write_family("accepted", help, None, |metrics| {
            Some(metrics.accepted_count.clone())
        })?;
        let help = "Pending messages replaced by a later one with the same id.";
        self.write_family("replaced", help, None, |metrics| {
            Some(metrics.replaced_count.clone())
        })?;
        let help = "Pending messages cancelled by id.";
        self.write_family("cancelled", help, None, |metrics| {
            Some(metrics.cancelled_count.clone())
        })?;
        let help = "Messages that the target confirmed.";
        self.write_family("released", help, None, |metrics| {
            Some(metrics.released_count.clone())
        })?;
        let help = "Releases that the target nacked, and that are retried.";
        self.write_family("retried", help, None, |metrics| {
            Some(metrics.retried_count.clone())
        })
    }

    fn write_gauges(&mut self) -> fmt::Result {
        let help = "Pending messages of the whole DelayQueue.";
        self.write_family("pending", help, None, |metrics| {
            metrics.get_pending_count().map(ConstGauge::new)
        })?;
        let help = "The time since the due time of the oldest undelivered message.";
        self.write_family("oldest_overdue", help, Some(&Unit::Seconds), |metrics| {
            Some(ConstGauge::new(metrics.get_oldest_overdue_seconds()))
        })?;
        let help = "How far the broker's clock is ahead of a Ladder scheduler's, or 0 if no \
                    offset is detected.";
        self.write_family("clock_offset", help, Some(&Unit::Seconds), |metrics| {
            Some(metrics.clock_offset_seconds.clone())
        })
    }

    fn write_dead_letter_counts(&mut self) -> fmt::Result {
        let help = "Messages sent to the dead-letter queue.";
        let mut family =
            self.encoder
                .encode_descriptor("dead_lettered", help, None, MetricType::Counter)?;
        for (worker_name, metrics) in self.workers {
            for (reason, count) in lock_mutex(&metrics.dead_letter_counts).iter() {
                let labels = [("name", worker_name.as_str()), ("reason", reason)];
                ConstCounter::new(*count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }

    /// Writes one series for each worker for which `get_metric` returns a value.
    fn write_family<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        unit: Option<&Unit>,
        get_metric: impl Fn(&WorkerMetrics) -> Option<M>,
    ) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, unit, M::TYPE)?;
        for (worker_name, metrics) in self.workers {
            if let Some(metric) = get_metric(metrics) {
                metric.encode(family.encode_family(&[("name", worker_name.as_str())])?)?;
            }
        }
        Ok(())
    }
}
