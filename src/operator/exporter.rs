//! Collects the operator's metrics at each scrape. `docs/reference/metrics.md` lists them.
//!
//! The series for resources come from the watch cache, so those of a deleted resource disappear.

use std::fmt;

use kube::ResourceExt;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{
    cache::CachedResource,
    conditions::{DEGRADED, DRAINING_REASON, DRIFTED, READY, is_condition_true},
    context::Context,
};
use crate::api::{
    dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
};

type Labels = [(&'static str, String); 3];

const EXPORTED_CONDITIONS: [&str; 3] = [READY, DRIFTED, DEGRADED];

/// A gauge with one series for each resource whose value is known.
struct ResourceGauge {
    name: &'static str,
    help: &'static str,
    get_value: fn(&ResourceSample) -> Option<i64>,
}

const RESOURCE_GAUGES: [ResourceGauge; 4] = [
    ResourceGauge {
        name: "resource_pending",
        help: "Messages waiting.",
        get_value: |sample| sample.pending_count,
    },
    ResourceGauge {
        name: "resource_dlq_depth",
        help: "Messages in dead-letter queues.",
        get_value: |sample| sample.dlq_depth,
    },
    ResourceGauge {
        name: "resource_draining",
        help: "Whether the resource is deleted and still delivers pending messages.",
        get_value: |sample| Some(sample.is_draining.into()),
    },
    ResourceGauge {
        name: "resource_jammed",
        help: "Whether due messages are stuck in one of the resource's queues.",
        get_value: |sample| Some(sample.has_stalled_queue.into()),
    },
];

/// The metric values of one resource.
#[derive(Debug)]
struct ResourceSample {
    labels: Labels,
    /// Whether each of `EXPORTED_CONDITIONS` is true.
    conditions: [bool; 3],
    pending_count: Option<i64>,
    dlq_depth: Option<i64>,
    is_draining: bool,
    /// Whether a queue has stalled dead-lettering. It is unrelated to the `Stalled` condition.
    has_stalled_queue: bool,
    /// The value of the `drift_corrected` counter.
    correction_count: u64,
}

/// A Prometheus [`Collector`] that encodes the series of each resource.
#[derive(Debug)]
struct ResourceCollector {
    samples: Vec<ResourceSample>,
}

impl Collector for ResourceCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(
            "resource_condition",
            "Whether a condition is true.",
            None,
            MetricType::Gauge,
        )?;
        for sample in &self.samples {
            for (type_, is_true) in EXPORTED_CONDITIONS.into_iter().zip(sample.conditions) {
                let labels = [&sample.labels[..], &[("type", type_.into())]].concat();
                family
                    .encode_family(&labels)?
                    .encode_gauge(&i64::from(is_true))?;
            }
        }
        for gauge in RESOURCE_GAUGES {
            let mut family =
                encoder.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            for sample in &self.samples {
                if let Some(value) = (gauge.get_value)(sample) {
                    family.encode_family(&sample.labels)?.encode_gauge(&value)?;
                }
            }
        }
        let help = "Differences that were repaired.";
        let mut family =
            encoder.encode_descriptor("drift_corrected", help, None, MetricType::Counter)?;
        for sample in &self.samples {
            ConstCounter::new(sample.correction_count)
                .encode(family.encode_family(&sample.labels)?)?;
        }
        Ok(())
    }
}

/// Adds the current metrics to `registry`. `context` is `None` unless this replica is the leader.
pub fn register_metrics(registry: &mut Registry, context: Option<&Context>) {
    let is_leader = ConstGauge::new(i64::from(context.is_some()));
    registry.register("leader", "Whether this replica is the leader", is_leader);
    let Some(context) = context else { return };
    context.metrics.register(registry);

    let samples = sample_resources::<DelayQueue>(context)
        .chain(sample_resources::<DeadLetterPolicy>(context))
        .chain(sample_resources::<DelayGateway>(context));
    registry.register_collector(Box::new(ResourceCollector {
        samples: samples.collect(),
    }));
    registry.register(
        "schedulers_ready",
        "Ready replicas of a scheduler",
        count_ready_replicas::<DelayQueue>(context),
    );
    registry.register(
        "gateways_ready",
        "Ready replicas of a gateway",
        count_ready_replicas::<DelayGateway>(context),
    );
}

/// Returns a sample for each resource of kind `K` that has a status.
fn sample_resources<K: CachedResource>(context: &Context) -> impl Iterator<Item = ResourceSample> {
    context.iter_resources::<K>().filter_map(|watched| {
        let status = watched.0.as_ref().ok()?.get_status()?;
        let is_true = |type_| {
            status
                .conditions
                .iter()
                .any(|condition| condition.type_ == type_ && is_condition_true(condition))
        };
        Some(ResourceSample {
            labels: [
                ("kind", K::kind(&()).into()),
                ("namespace", watched.namespace()?),
                ("name", watched.name_any()),
            ],
            conditions: EXPORTED_CONDITIONS.map(is_true),
            pending_count: status.pending,
            dlq_depth: status.dlq_depth,
            is_draining: status
                .conditions
                .iter()
                .any(|condition| condition.reason == DRAINING_REASON),
            has_stalled_queue: context
                .state_store
                .with_state(&*watched, |state| state.has_stalled_queue),
            correction_count: context
                .state_store
                .with_state(&*watched, |state| state.correction_count),
        })
    })
}

/// Returns the number of pods in which each resource of kind `K` was ready at its last reconcile.
fn count_ready_replicas<K: CachedResource>(context: &Context) -> Family<Labels, Gauge> {
    let gauges = Family::<Labels, Gauge>::default();
    for resource in context.iter_resources::<K>() {
        let counts = context
            .state_store
            .with_state(&*resource, |state| state.ready_replica_counts.clone());
        for (deployment_name, ready_count) in counts.into_values() {
            let labels = [
                ("namespace", resource.namespace().unwrap_or_default()),
                ("name", resource.name_any()),
                ("deployment", deployment_name),
            ];
            gauges.get_or_create(&labels).set(ready_count as i64);
        }
    }
    gauges
}
