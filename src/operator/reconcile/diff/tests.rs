//! Tests that an upgrade is applied, and drift is not, under `driftPolicy: Report`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::*;
use crate::{
    api::delay_queue::DelayQueue,
    topology::{
        desired::{revision::get_topology_revision, state::ReconcileMode},
        strategy::{self, stores::StoreTopologyInputs},
    },
    util::version::Version,
};

const APPLIED_GENERATION: i64 = 2;
const BROKER_VERSION: Version = Version { major: 4, minor: 2 };

/// Returns a status with every field that commit 53e5cea wrote. It has no `topologyRevision`.
fn build_legacy_status() -> Value {
    json!({
        "observedGeneration": APPLIED_GENERATION,
        "appliedGeneration": APPLIED_GENERATION,
        "appliedParts": ["5d41402abc4b2a76b9719d911017c592"],
        "lastHandledReconcile": "1",
        "conditions": [{
            "type": "Ready",
            "status": "True",
            "reason": "Reconciled",
            "message": "the broker matches the spec",
            "observedGeneration": APPLIED_GENERATION,
            "lastTransitionTime": "2026-12-01T00:00:00Z",
        }],
        "pending": 7,
        "dlqDepth": 1,
        "drift": [{
            "object": "queue dormouse.in.ttl-1s",
            "expected": "flowing",
            "found": "jammed",
            "remedy": "check the target",
        }],
        "draining": [{"queue": "dormouse.in.ttl-2s", "messages": 3}],
        "broker": "7d793037a0760186",
        "redis": {
            "id": "f3f17d31a6e81aae",
            "secretName": "redis",
            "created": 1_796_083_200_000_i64,
            "emptiedAt": "2026-12-01T00:00:00Z",
        },
    })
}

fn build_resource(generation: i64, status: &Value) -> DelayQueue {
    let manifest = json!({
        "apiVersion": "dormouse.dev/v1alpha1",
        "kind": "DelayQueue",
        "metadata": {"name": "test", "namespace": "default", "generation": generation},
        "spec": {
            "rabbitmq": {"secretRef": {"name": "rabbitmq"}},
            "exchange": "in",
            "target": {"queue": "target", "create": true},
            "strategy": "Fixed",
            "delay": "1s",
            "driftPolicy": "Report",
        },
        "status": status,
    });
    serde_json::from_value(manifest).unwrap()
}

/// Compares `resource` with an empty vhost, in which every desired object is a difference.
fn diff_with_empty_vhost(resource: &DelayQueue) -> (TopologyDiff, ApplyScope) {
    let snapshot = VhostSnapshot {
        version: BROKER_VERSION,
        ..VhostSnapshot::default()
    };
    let spec = resource.spec.validate().unwrap();
    let owners = [strategy::build_desired_state(
        &spec,
        &StoreTopologyInputs::default(),
        ReconcileMode::Active,
        &snapshot,
    )];
    let revision = get_topology_revision(BROKER_VERSION);
    let applied = AppliedState::new(resource, ReconcileMode::Active, Some(&revision), &owners);
    let now = Instant::now();
    let history = PlanHistory {
        empty_start_times: &Default::default(),
        timers: &Default::default(),
        is_spec_applied: applied.is_fully_applied(),
        read_started_at: now,
        read_ended_at: now,
        settle_time: Duration::from_secs(15),
    };
    let diff = TopologyDiff::new(&owners, &applied, &snapshot, history, None);
    assert!(!diff.plan.changes.is_empty());
    let scope = select_apply_scope(resource.spec.drift_policy, &applied, !diff.drift.is_empty());
    (diff, scope)
}

#[test]
fn legacy_status_deserialises_without_loss() {
    let status = build_legacy_status();
    assert_eq!(
        json!(build_resource(APPLIED_GENERATION, &status).status),
        status
    );
}

#[test]
fn differences_after_a_legacy_status_are_applied_as_an_upgrade() {
    // `appliedGeneration` decides for the first generation, and `appliedParts` for the second.
    for generation in [APPLIED_GENERATION, APPLIED_GENERATION + 1] {
        let (diff, scope) =
            diff_with_empty_vhost(&build_resource(generation, &build_legacy_status()));
        assert_eq!(diff.drift, [], "generation {generation}");
        assert_eq!(scope, ApplyScope::All, "generation {generation}");
    }
}

#[test]
fn differences_at_the_current_topology_revision_are_only_reported() {
    let mut status = build_legacy_status();
    status["topologyRevision"] = get_topology_revision(BROKER_VERSION).into();
    let (diff, scope) = diff_with_empty_vhost(&build_resource(APPLIED_GENERATION, &status));
    assert_eq!(diff.drift.len(), diff.plan.changes.len());
    assert_eq!(scope, ApplyScope::EditsOnly);
    assert!(
        diff.list_operations(scope)
            .iter()
            .all(|operation| !diff.plan.changes.contains(operation))
    );
}
