use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::api::pool::{PoolReport, WorkerSpec};

const WORKER_NAME: &str = "orders";
const ENTRY_REVISION: i64 = 1000;

fn build_report(revision: i64, worker: Option<WorkerReport>) -> ReportResult {
    let workers = worker.map(|worker| (WORKER_NAME.to_owned(), worker));
    ReportResult::Report(PoolReport {
        gateway: None,
        revision,
        workers: workers.into_iter().collect(),
    })
}

fn build_ready_report(revision: i64) -> ReportResult {
    let worker = WorkerReport {
        is_ready: true,
        ..WorkerReport::default()
    };
    build_report(revision, Some(worker))
}

/// Calls `inspect` for a pool that has one running and ready pod for each of `report_results`.
fn with_health<T>(
    report_results: [ReportResult; 2],
    is_stopping: bool,
    inspect: impl FnOnce(WorkerHealth) -> T,
) -> T {
    let report_results: ReportResults = ["first", "second"]
        .map(String::from)
        .into_iter()
        .zip(report_results)
        .collect();
    let build_pod = |name| {
        let container = json!({"name": "scheduler", "state": {"running": {}}});
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"containerStatuses": [container], "conditions": conditions});
        Arc::new(
            serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap(),
        )
    };
    let mut workload = Workload::default();
    workload.pods = report_results.keys().map(build_pod).collect();
    let entry = WorkerEntry {
        revision: ENTRY_REVISION,
        is_stopping,
        spec: WorkerSpec::default(),
    };
    inspect(WorkerHealth {
        worker_name: WORKER_NAME,
        entry: &entry,
        workload: &workload,
        report_results: &report_results,
    })
}

fn find_reason(report_results: [ReportResult; 2], inbox_has_consumers: bool) -> Option<Reason> {
    let finding = with_health(report_results, false, |health| {
        health.check_readiness(inbox_has_consumers)
    });
    finding.map(|finding| finding.reason)
}

#[test]
fn worker_is_not_ready_while_a_pod_has_its_previous_spec() {
    let report_results = [ENTRY_REVISION, ENTRY_REVISION - 1].map(build_ready_report);
    assert_eq!(
        find_reason(report_results, true),
        Some(Reason::SchedulerNotReady)
    );
    let report_results = [ENTRY_REVISION, ENTRY_REVISION + 1].map(build_ready_report);
    assert_eq!(find_reason(report_results, false), None);
}

#[test]
fn worker_that_fails_in_one_pod_is_impaired() {
    let worker = WorkerReport {
        failure: Some("intake: refused".into()),
        ..WorkerReport::default()
    };
    let report_results = [
        build_ready_report(ENTRY_REVISION),
        build_report(ENTRY_REVISION, Some(worker)),
    ];
    assert_eq!(
        find_reason(report_results, true),
        Some(Reason::SchedulerImpaired)
    );
}

#[test]
fn consumers_of_the_inbox_decide_if_no_pod_can_be_reached() {
    let build_results = || [ReportResult::TimedOut, ReportResult::Failed];
    assert_eq!(find_reason(build_results(), true), None);
    assert_eq!(
        find_reason(build_results(), false),
        Some(Reason::SchedulerNotReady)
    );
}

#[test]
fn worker_has_stopped_only_when_no_pod_can_run_it() {
    let timeout_at_ms = ENTRY_REVISION + REFRESH_TIMEOUT_MS + 1;
    let has_stopped = |second_result, now_ms| {
        let report_results = [build_report(ENTRY_REVISION, None), second_result];
        with_health(report_results, true, |health| health.has_stopped(now_ms))
    };
    assert!(has_stopped(
        build_report(ENTRY_REVISION, None),
        ENTRY_REVISION
    ));
    assert!(!has_stopped(
        build_report(ENTRY_REVISION - 1, None),
        timeout_at_ms
    ));
    assert!(!has_stopped(
        build_ready_report(ENTRY_REVISION),
        timeout_at_ms
    ));
    assert!(!has_stopped(ReportResult::TimedOut, timeout_at_ms - 1));
    assert!(has_stopped(ReportResult::TimedOut, timeout_at_ms));
}
