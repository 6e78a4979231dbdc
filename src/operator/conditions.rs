//! Builds the status and its conditions from the outcome of a reconcile. This module does no I/O.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time},
    jiff::Timestamp,
};

use super::{incidents, labels::RECONCILE_ANNOTATION, outcome::ReconcileOutcome};
use crate::{
    api::status::{Incident, Status},
    diagnostic::{Drift, Finding, Severity},
};

/// Condition types.
pub const READY: &str = "Ready";
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
pub const DRIFTED: &str = "Drifted";
pub const DEGRADED: &str = "Degraded";

/// The reason of `Ready=True`.
pub const RECONCILED_REASON: &str = "Reconciled";
/// The reason of `Ready=False` while a deleted resource delivers its pending messages.
pub const DRAINING_REASON: &str = "Draining";

/// The maximum length of `status.drift` and `status.draining`. It keeps the status small when a
/// whole vhost has been emptied, or hundreds of queues drain.
const MAX_LIST_LENGTH: usize = 50;
/// The maximum number of findings in the message of one condition.
const MAX_FINDINGS_PER_CONDITION: usize = 5;

/// The `reason` and `message` of a condition.
#[derive(Clone)]
struct ConditionDetail {
    reason: String,
    message: String,
}

impl ConditionDetail {
    fn new(reason: impl ToString, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_string(),
            message: message.into(),
        }
    }
}

/// True if the status of `condition` is `True`.
pub fn is_condition_true(condition: &Condition) -> bool {
    condition.status == "True"
}

/// True if `status` reflects the generation and the reconcile annotation in `metadata`.
pub fn is_status_current<D>(status: &Status<D>, metadata: &ObjectMeta) -> bool {
    status.observed_generation == metadata.generation
        && status.last_handled_reconcile.as_ref() == get_reconcile_request(metadata)
}

fn get_reconcile_request(metadata: &ObjectMeta) -> Option<&String> {
    metadata.annotations.as_ref()?.get(RECONCILE_ANNOTATION)
}

/// Returns the status that follows `previous` after a reconcile with this `outcome`.
pub fn build_status<D: Clone + Default>(
    previous: &Status<D>,
    metadata: &ObjectMeta,
    outcome: &ReconcileOutcome<D>,
    now: Timestamp,
) -> Status<D> {
    let incidents = incidents::merge_incidents(&previous.incidents, &outcome.new_incidents, now);
    let mut conditions = build_conditions(metadata, outcome, &incidents, now);
    for condition in &mut conditions {
        let is_unchanged =
            |old: &&Condition| old.type_ == condition.type_ && old.status == condition.status;
        if let Some(old) = previous.conditions.iter().find(is_unchanged) {
            condition.last_transition_time = old.last_transition_time.clone();
        }
    }
    let is_ready = conditions
        .iter()
        .any(|condition| condition.type_ == READY && is_condition_true(condition));
    let uncorrectable_drift = outcome
        .findings
        .iter()
        .filter_map(|finding| finding.drift.as_deref());
    let mut status = Status {
        observed_generation: metadata.generation,
        applied_generation: previous.applied_generation,
        topology_revision: previous.topology_revision.clone(),
        applied_owner_fingerprints: outcome.applied_owner_fingerprints.clone(),
        last_handled_reconcile: get_reconcile_request(metadata).cloned(),
        conditions,
        pending: outcome.pending_count,
        dlq_depth: outcome.dlq_depth,
        drift: uncorrectable_drift
            .chain(&outcome.uncorrected_drift)
            .take(MAX_LIST_LENGTH)
            .cloned()
            .collect(),
        draining: outcome
            .draining_queues
            .iter()
            .take(MAX_LIST_LENGTH)
            .cloned()
            .collect(),
        broker: outcome.broker_identity.clone(),
        connection: outcome.connection.clone(),
        incidents,
        detail: outcome.status_detail.clone(),
    };
    if outcome.is_plan_applied && is_ready {
        status.applied_generation = metadata.generation;
        status
            .topology_revision
            .clone_from(&outcome.topology_revision);
        status.applied_owner_fingerprints.clear();
    }
    status
}

/// Returns all five conditions, each with `now` as its transition time.
fn build_conditions<D>(
    metadata: &ObjectMeta,
    outcome: &ReconcileOutcome<D>,
    incidents: &[Incident],
    now: Timestamp,
) -> Vec<Condition> {
    let mut stalled = summarize_findings(&outcome.findings, Severity::Stalled);
    let mut waiting = summarize_findings(&outcome.findings, Severity::Waiting);
    if metadata.deletion_timestamp.is_some() {
        for detail in stalled.iter_mut().chain(&mut waiting) {
            detail.message +=
                ". Deletion waits for this; deletionPolicy: Retain completes it immediately";
        }
        let message = "closed to new messages; each queue is deleted once it is known to be empty";
        waiting.get_or_insert(ConditionDetail::new(DRAINING_REASON, message));
    }
    let correctable_drift = summarize_correctable_drift(&outcome.uncorrected_drift);
    let not_ready = stalled
        .as_ref()
        .or(waiting.as_ref())
        .or(correctable_drift.as_ref())
        .cloned();
    let reconciling = waiting.filter(|_| stalled.is_none());
    let drifted = correctable_drift.or_else(|| summarize_uncorrectable_drift(&outcome.findings));
    let incident_findings: Vec<_> = incidents.iter().map(incidents::to_finding).collect();
    let degraded = summarize_findings(
        incident_findings.iter().chain(&outcome.findings),
        Severity::Degraded,
    );

    let build_condition = |type_: &str, status: &str, detail: ConditionDetail| Condition {
        last_transition_time: Time(now),
        observed_generation: metadata.generation,
        type_: type_.into(),
        status: status.into(),
        reason: detail.reason,
        message: detail.message,
    };
    // These conditions have abnormal-true polarity: `True` reports a problem.
    let build_problem_condition = |type_: &str, problem: Option<ConditionDetail>| match problem {
        Some(detail) => build_condition(type_, "True", detail),
        None => build_condition(type_, "False", ConditionDetail::new("AsExpected", "")),
    };
    // The absence of drift and degradation is known only if the broker has been observed.
    let is_observed = outcome.is_plan_applied || !outcome.uncorrected_drift.is_empty();
    let build_observed_condition = |type_: &str, problem: Option<ConditionDetail>| match problem {
        None if !is_observed => {
            build_condition(type_, "Unknown", ConditionDetail::new("NotObserved", ""))
        }
        problem => build_problem_condition(type_, problem),
    };
    let ready = match not_ready {
        Some(detail) => build_condition(READY, "False", detail),
        None => build_condition(
            READY,
            "True",
            ConditionDetail::new(RECONCILED_REASON, "the broker matches the spec"),
        ),
    };
    vec![
        ready,
        build_problem_condition(RECONCILING, reconciling),
        build_problem_condition(STALLED, stalled),
        build_observed_condition(DRIFTED, drifted),
        build_observed_condition(DEGRADED, degraded),
    ]
}

/// Returns the reason of the first of `findings` that has `severity`, with the messages of the
/// first `MAX_FINDINGS_PER_CONDITION` that have it.
fn summarize_findings<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    severity: Severity,
) -> Option<ConditionDetail> {
    let matching: Vec<_> = findings
        .into_iter()
        .filter(|finding| finding.reason.get_severity() == severity)
        .collect();
    let messages: Vec<_> = matching
        .iter()
        .take(MAX_FINDINGS_PER_CONDITION)
        .map(ToString::to_string)
        .collect();
    Some(ConditionDetail::new(
        matching.first()?.reason,
        messages.join(". "),
    ))
}

fn summarize_correctable_drift(drift: &[Drift]) -> Option<ConditionDetail> {
    let Drift { object, found, .. } = drift.first()?;
    let message = format!(
        "{} differences, first {object} is {found}; driftPolicy: Correct repairs them",
        drift.len()
    );
    Some(ConditionDetail::new("DriftDetected", message))
}

fn summarize_uncorrectable_drift(findings: &[Finding]) -> Option<ConditionDetail> {
    let finding = findings.iter().find(|finding| finding.drift.is_some())?;
    Some(ConditionDetail::new(finding.reason, finding.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Reason;

    type Status = super::Status<()>;

    /// Returns the status of generation 3 after a complete reconcile with findings of `reasons`.
    fn build_status_at(unix_seconds: i64, previous: &Status, reasons: &[Reason]) -> Status {
        let findings = reasons
            .iter()
            .map(|reason| Finding::new(*reason, "cause"))
            .collect();
        let outcome = ReconcileOutcome {
            is_plan_applied: true,
            findings,
            ..ReconcileOutcome::default()
        };
        let metadata = ObjectMeta {
            generation: Some(3),
            ..ObjectMeta::default()
        };
        build_status(
            previous,
            &metadata,
            &outcome,
            Timestamp::from_second(unix_seconds).unwrap(),
        )
    }

    fn build_first_status(reasons: &[Reason]) -> Status {
        build_status_at(1, &Status::default(), reasons)
    }

    fn list_true_conditions(reasons: &[Reason]) -> Vec<String> {
        let conditions = build_first_status(reasons).conditions.into_iter();
        conditions
            .filter(is_condition_true)
            .map(|condition| condition.type_)
            .collect()
    }

    #[test]
    fn repeated_outcome_leaves_the_status_unchanged() {
        let first = build_first_status(&[]);
        assert_eq!(build_status_at(99, &first, &[]), first);
    }

    #[test]
    fn each_severity_sets_the_conditions_that_kstatus_expects() {
        assert_eq!(
            list_true_conditions(&[Reason::OperatorPolicy]),
            ["Ready", "Degraded"]
        );
        assert_eq!(
            list_true_conditions(&[Reason::TargetNotFound]),
            ["Reconciling"]
        );
        assert_eq!(
            list_true_conditions(&[Reason::TargetNotFound, Reason::ForeignObject]),
            ["Stalled"]
        );
    }

    #[test]
    fn generation_counts_as_applied_only_once_it_is_ready() {
        assert_eq!(
            build_first_status(&[Reason::TargetNotFound]).applied_generation,
            None
        );
        assert_eq!(build_first_status(&[]).applied_generation, Some(3));
    }
}
