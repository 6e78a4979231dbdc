//! Decides from the pods and their reports whether a gateway works. It does no I/O.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    api::pool::PoolReport,
    diagnostic::{Finding, Reason},
    kubernetes::is_pod_ready,
    operator::{
        labels::CHECKSUM_ANNOTATION,
        pool_state::{ReportResult, ReportResults},
        workloads::{
            health::{check_delivery, summarize_causes},
            pods,
            workload::Workload,
        },
    },
};

/// What is known about the pods of one gateway.
pub struct GatewayHealth<'a> {
    pub workload: &'a Workload,
    pub report_results: &'a ReportResults,
    /// The checksum annotation of a pod that has the current settings.
    pub template_checksum: &'a str,
}

impl GatewayHealth<'_> {
    pub fn count_ready_replicas(&self) -> usize {
        self.iter_active_pods()
            .filter(|pod| is_pod_ready(pod))
            .count()
    }

    /// Returns the problems of the pods and of their workers. `may_have_messages` is false if no
    /// message is pending.
    pub fn list_findings(&self, may_have_messages: bool) -> Vec<Finding> {
        let name = &self.workload.name;
        let is_current = |pod: &Arc<Pod>| {
            pod.annotations()
                .get(CHECKSUM_ANNOTATION)
                .is_some_and(|checksum| checksum == self.template_checksum)
        };
        let is_rolled_out = self.iter_active_pods().all(is_current);
        let is_available = is_rolled_out && self.count_ready_replicas() > 0;
        let failures = summarize_causes(self.list_pod_failures(), self.workload);
        let mut findings = Vec::from_iter(match failures {
            None if is_available => None,
            None => Some(Finding::new(
                Reason::GatewayNotReady,
                format!("Deployment {name} is starting"),
            )),
            Some(cause) if is_available => Some(Finding::new(
                Reason::GatewayImpaired,
                format!("a replica of the gateway has a problem: {cause}"),
            )),
            Some(cause) => Some(Finding::new(
                Reason::GatewayNotReady,
                format!("Deployment {name} is not ready: {cause}"),
            )),
        });
        if may_have_messages {
            let worker_reports = self.iter_reports().flat_map(|(pod_name, report)| {
                report
                    .workers
                    .values()
                    .map(move |worker| (pod_name, worker))
            });
            findings.extend(check_delivery(worker_reports, name));
        }
        findings
    }

    /// Returns each pod's name with its report.
    pub fn iter_reports(&self) -> impl Iterator<Item = (&String, &PoolReport)> {
        self.report_results
            .iter()
            .filter_map(|(pod_name, result)| match result {
                ReportResult::Report(report) => Some((pod_name, report)),
                ReportResult::TimedOut | ReportResult::Failed => None,
            })
    }

    fn iter_active_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.workload
            .pods
            .iter()
            .filter(|pod| pods::is_pod_active(pod))
    }

    fn list_pod_failures(&self) -> Vec<String> {
        let describe_failure = |pod: &Arc<Pod>| {
            let cause = match self.report_results.get(&pod.name_any()) {
                Some(ReportResult::Report(report)) => find_reported_failure(report),
                Some(ReportResult::TimedOut) if !is_pod_ready(pod) => {
                    Some("it runs but is not ready; its log says why".into())
                }
                _ => pods::find_start_failure(pod),
            };
            Some(format!("pod {}: {}", pod.name_any(), cause?))
        };
        self.iter_active_pods()
            .filter_map(describe_failure)
            .collect()
    }
}

fn find_reported_failure(report: &PoolReport) -> Option<String> {
    let gateway_failure = report
        .gateway
        .as_ref()
        .and_then(|gateway| gateway.failures.first());
    gateway_failure.cloned().or_else(|| {
        let mut workers = report.workers.iter();
        workers
            .find_map(|(name, worker)| Some(format!("worker {name}: {}", worker.failure.as_ref()?)))
    })
}
