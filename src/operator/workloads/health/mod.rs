//! Decides from the pods' reports whether a worker is ready, delivers on time, or has stopped. It
//! does no I/O.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{pods, workload::Workload};
use crate::{
    api::pool::{WorkerEntry, WorkerReport},
    diagnostic::{Finding, Reason},
    kubernetes::is_pod_ready,
    operator::pool_state::{ReportResult, ReportResults},
    util::text::to_single_line,
};

/// How long a message may be overdue before `MessagesOverdue` is reported.
const MAX_OVERDUE_SECONDS: f64 = 10.0;
/// The maximum number of pods whose failure is described.
const MAX_DESCRIBED_PODS: usize = 3;
/// The length at which the combined description of failures is truncated.
const MAX_CAUSE_LENGTH: usize = 800;
/// A pod that cannot be reached has applied a change to the ConfigMap after this time. A
/// kubelet refreshes the volume within 90 s, and a worker drains within 25 s.
const REFRESH_TIMEOUT_MS: i64 = 150_000;

/// What is known about one worker in the pods of one pool.
pub struct WorkerHealth<'a> {
    pub worker_name: &'a str,
    pub entry: &'a WorkerEntry,
    pub workload: &'a Workload,
    pub report_results: &'a ReportResults,
}

/// The worker's state in one pod.
#[derive(Debug, PartialEq)]
enum ReplicaState {
    Ready,
    Starting,
    /// The pod has not read the worker's entry yet, so it may still act on an earlier spec.
    Outdated,
    /// Kubernetes finds the pod ready, but the operator cannot reach it.
    Unreachable,
    /// The pod or its worker has failed. The string has the pod's name and the cause.
    Failed(String),
}

impl WorkerHealth<'_> {
    /// Returns the number of pods in which the worker is ready, as far as the operator can tell.
    pub fn count_ready_replicas(&self) -> usize {
        let is_ready = |state: &&ReplicaState| {
            matches!(state, ReplicaState::Ready | ReplicaState::Unreachable)
        };
        self.list_replica_states().iter().filter(is_ready).count()
    }

    /// True if a running pod is about to apply the worker's entry.
    pub fn is_being_applied(&self) -> bool {
        let states = self.list_replica_states();
        let has_reports = self
            .report_results
            .values()
            .any(|result| matches!(result, ReportResult::Report(_)));
        let is_starting =
            states.contains(&ReplicaState::Starting) && !states.contains(&ReplicaState::Ready);
        has_reports && (is_starting || states.contains(&ReplicaState::Outdated))
    }

    /// Returns a finding unless the worker is ready in every pod that has started.
    ///
    /// If a NetworkPolicy blocks the operator from all pods, `inbox_has_consumers` decides.
    pub fn check_readiness(&self, inbox_has_consumers: bool) -> Option<Finding> {
        let states = self.list_replica_states();
        let is_working = states.contains(&ReplicaState::Ready)
            || (states.contains(&ReplicaState::Unreachable) && inbox_has_consumers);
        let is_available = is_working && !states.contains(&ReplicaState::Outdated);
        let description = match self.describe_failures(&states) {
            None if is_available => return None,
            Some(cause) if is_available => {
                let cause = format!("a replica of the scheduler is not working: {cause}");
                return Some(Finding::new(Reason::SchedulerImpaired, cause));
            }
            Some(cause) => format!("is not ready: {cause}"),
            None if states.contains(&ReplicaState::Unreachable) => {
                "does not answer on port 8080, and does not consume the inbox".into()
            }
            None => "is starting".into(),
        };
        let cause = format!("Deployment {} {description}", self.workload.name);
        Some(Finding::new(Reason::SchedulerNotReady, cause))
    }

    /// Reports clock skew, overdue messages and the worker's own warnings.
    pub fn check_delivery(&self) -> Vec<Finding> {
        check_delivery(self.iter_reports(), &self.workload.name)
    }

    /// True if a pod reports that it runs the worker, or has not read that it must stop.
    pub fn is_reported_running(&self) -> bool {
        self.report_results.values().any(|result| match result {
            ReportResult::Report(report) => {
                report.revision < self.entry.revision
                    || report.workers.contains_key(self.worker_name)
            }
            ReportResult::TimedOut | ReportResult::Failed => false,
        })
    }

    /// True if the worker was told to stop, and no pod can still run it at `now_ms`.
    pub fn has_stopped(&self, now_ms: i64) -> bool {
        let has_timed_out = self.has_refresh_timed_out(now_ms);
        let may_run_unobserved = |pod: &Arc<Pod>| match self.report_results.get(&pod.name_any()) {
            Some(ReportResult::Report(_)) => false,
            // Its node may be partitioned from the API server, and then never gets the ConfigMap.
            Some(_) => !has_timed_out || !is_pod_ready(pod),
            // Its container can still start with the volume as it was mounted.
            None => !has_timed_out && pods::can_start_container(pod),
        };
        self.entry.is_stopping
            && !self.is_reported_running()
            && !self.workload.pods.iter().any(may_run_unobserved)
    }

    /// True if the worker's predecessor in another Deployment may be stopped at `now_ms`, given
    /// that [`Self::check_readiness`] finds this one working.
    ///
    /// Without a report, the consumers of the inbox may be the predecessor's.
    pub fn can_take_over(&self, now_ms: i64) -> bool {
        self.list_replica_states().contains(&ReplicaState::Ready)
            || self.has_refresh_timed_out(now_ms)
    }

    fn has_refresh_timed_out(&self, now_ms: i64) -> bool {
        now_ms - self.entry.revision > REFRESH_TIMEOUT_MS
    }

    fn iter_reports(&self) -> impl Iterator<Item = (&String, &WorkerReport)> {
        self.report_results
            .iter()
            .filter_map(|(pod_name, result)| match result {
                ReportResult::Report(report) => {
                    Some((pod_name, report.workers.get(self.worker_name)?))
                }
                ReportResult::TimedOut | ReportResult::Failed => None,
            })
    }

    fn list_replica_states(&self) -> Vec<ReplicaState> {
        let active_pods = self
            .workload
            .pods
            .iter()
            .filter(|pod| pods::is_pod_active(pod));
        active_pods
            .map(|pod| {
                let pod_name = pod.name_any();
                let cause = match self.report_results.get(&pod_name) {
                    Some(ReportResult::Report(report)) if report.revision < self.entry.revision => {
                        return ReplicaState::Outdated;
                    }
                    Some(ReportResult::Report(report)) => {
                        match report.workers.get(self.worker_name) {
                            Some(worker) if worker.is_ready => return ReplicaState::Ready,
                            worker => worker.and_then(|worker| worker.failure.clone()),
                        }
                    }
                    Some(_) if is_pod_ready(pod) => return ReplicaState::Unreachable,
                    Some(ReportResult::TimedOut) => {
                        Some("it runs but is not ready; its log says why".into())
                    }
                    Some(ReportResult::Failed) | None => pods::find_start_failure(pod),
                };
                cause.map_or(ReplicaState::Starting, |cause| {
                    ReplicaState::Failed(format!("pod {pod_name}: {cause}"))
                })
            })
            .collect()
    }

    /// Describes why pods fail or cannot be created. Returns `None` if they are only starting.
    fn describe_failures(&self, states: &[ReplicaState]) -> Option<String> {
        let pod_causes = states.iter().filter_map(|state| match state {
            ReplicaState::Failed(cause) => Some(cause.clone()),
            _ => None,
        });
        summarize_causes(pod_causes.collect(), self.workload)
    }
}

/// Joins the first few `pod_causes` with the reason why `workload` cannot create pods. Returns
/// `None` if there is neither.
pub fn summarize_causes(mut pod_causes: Vec<String>, workload: &Workload) -> Option<String> {
    pod_causes.truncate(MAX_DESCRIBED_PODS);
    pod_causes.extend(workload.find_replica_failure().map(str::to_owned));
    (!pod_causes.is_empty()).then(|| to_single_line(&pod_causes.join("; "), MAX_CAUSE_LENGTH))
}

/// Reports clock skew, overdue messages and warnings in `reports`, each of which comes with the
/// name of its pod in the Deployment `deployment_name`.
pub fn check_delivery<'a>(
    reports: impl Iterator<Item = (&'a String, &'a WorkerReport)>,
    deployment_name: &str,
) -> Vec<Finding> {
    let reports = Vec::from_iter(reports.filter(|(_, report)| report.is_ready));
    let mut findings = Vec::new();
    if let Some((pod_name, report)) = reports
        .iter()
        .find(|(_, report)| report.clock_offset_seconds != 0.0)
    {
        let direction = if report.clock_offset_seconds > 0.0 {
            "behind"
        } else {
            "ahead of"
        };
        let cause = format!(
            "the clock of pod {pod_name} is {direction} the broker's, which can make messages \
                 late by as much"
        );
        findings.push(
            Finding::new(Reason::ClockSkew, cause)
                .with_remedy("synchronise the clocks of their nodes"),
        );
    }
    if reports
        .iter()
        .any(|(_, report)| report.oldest_overdue_seconds > MAX_OVERDUE_SECONDS)
    {
        let cause = format!("messages have been due for over {MAX_OVERDUE_SECONDS} s");
        findings.push(
            Finding::new(Reason::MessagesOverdue, cause).with_remedy(format!(
                "check whether a queue behind the target is full or down, and the log of \
             Deployment {deployment_name}"
            )),
        );
    }
    if let Some(warning) = reports
        .iter()
        .find_map(|(_, report)| report.warning.as_ref())
    {
        let cause = to_single_line(warning, MAX_CAUSE_LENGTH);
        findings.push(Finding::new(Reason::SchedulerImpaired, cause));
    }
    findings
}
