//! Writes the status of a resource when it has changed.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::error_boundary::InvalidObject,
};
use serde_json::json;

use super::{
    conditions,
    context::Context,
    events,
    labels::MANAGER_NAME,
    outcome::ReconcileOutcome,
    resource::{ManagedResource, WatchedResource},
};
use crate::{
    api::status::{Status, StatusDetail},
    diagnostic::{Finding, Reason},
    kubernetes::{ignore_conflict_or_not_found, send_request},
    util::text::to_single_line,
};

/// The length at which a deserialisation error is truncated in a condition.
const MAX_ERROR_LENGTH: usize = 300;

/// How a status differs from the previous one.
#[derive(Clone, Copy, PartialEq)]
enum StatusChange {
    /// At most `connection.pending` differs, which alone does not cause a write.
    Unchanged,
    /// Only message counts differ. There is at most one such write per
    /// `min_count_write_interval`.
    CountsOnly,
    /// A field other than a message count differs, so the status is written at once.
    Significant,
}

fn classify_change<D: StatusDetail>(previous: &Status<D>, status: &Status<D>) -> StatusChange {
    if status.without_counts() != previous.without_counts() {
        StatusChange::Significant
    } else if status.without_connection_pending_count()
        != previous.without_connection_pending_count()
    {
        StatusChange::CountsOnly
    } else {
        StatusChange::Unchanged
    }
}

/// Writes the status for `outcome` if it has changed, and emits the Events that go with it.
///
/// Returns false if the write failed because `resource` was modified or deleted after it was read.
pub async fn patch_status<K: ManagedResource>(
    context: &Context,
    resource: &K,
    outcome: &ReconcileOutcome<K::Detail>,
) -> Result<bool, Finding> {
    let state_store = &context.state_store;
    state_store.with_state(resource, |state| {
        state.correction_count += outcome.corrected_drift.len() as u64;
        state.has_stalled_queue = outcome.has_finding(Reason::TargetNotAccepting);
    });
    if !outcome.corrected_drift.is_empty() {
        events::emit_drift_corrected_event(context, resource, &outcome.corrected_drift).await;
    }
    let previous = resource.get_status().cloned().unwrap_or_default();
    let status = conditions::build_status(&previous, resource.meta(), outcome, Timestamp::now());
    let change = classify_change(&previous, &status);
    let counts_written_at = state_store.with_state(resource, |state| state.counts_written_at);
    let is_throttled = counts_written_at
        .is_some_and(|time| time.elapsed() < context.settings.min_count_write_interval);
    if change == StatusChange::Unchanged || (change == StatusChange::CountsOnly && is_throttled) {
        return Ok(true);
    }
    if !apply_status(context, resource, &status).await? {
        return Ok(false);
    }
    if change == StatusChange::CountsOnly {
        state_store.with_state(resource, |state| {
            state.counts_written_at = Some(Instant::now())
        });
    }
    events::emit_condition_events(context, resource, &previous.conditions, &status.conditions)
        .await;
    Ok(true)
}

/// Returns false if the `resourceVersion` of `resource` is stale.
async fn apply_status<K: ManagedResource>(
    context: &Context,
    resource: &K,
    status: &Status<K::Detail>,
) -> Result<bool, Finding> {
    let patch = Patch::Apply(json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"resourceVersion": resource.resource_version()},
        "status": status,
    }));
    let api = context.build_api::<K>(resource.get_namespace());
    let name = resource.name_any();
    let params = PatchParams::apply(MANAGER_NAME).force();
    let request = || async {
        ignore_conflict_or_not_found(api.patch_status(&name, &params, &patch).await.map(drop))
    };
    Ok(send_request("write the status", request).await?.is_some())
}

/// Reports `InvalidSpec` in the conditions of a resource that cannot be deserialised, and leaves
/// the rest of its status unchanged. The API server admits one if the CRD is from another version.
pub async fn report_invalid_resource<K: ManagedResource>(
    context: &Context,
    invalid: &InvalidObject,
) -> Result<(), Finding> {
    let InvalidObject { error, metadata } = invalid;
    let cause = format!(
        "the operator cannot read this resource ({})",
        to_single_line(error, MAX_ERROR_LENGTH)
    );
    let finding = Finding::new(Reason::InvalidSpec, cause)
        .with_remedy("correct it, or use the operator version that matches the CRDs");
    tracing::warn!("{finding}");
    let outcome = ReconcileOutcome::<()> {
        findings: vec![finding],
        ..ReconcileOutcome::default()
    };
    let conditions =
        conditions::build_status(&Status::default(), metadata, &outcome, Timestamp::now())
            .conditions;
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": metadata.resource_version},
        "status": {"observedGeneration": metadata.generation, "conditions": conditions},
    }));
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    let name = metadata.name.as_deref().unwrap_or_default();
    let api = Api::<WatchedResource<K>>::namespaced(context.client.clone(), namespace);
    let params = PatchParams::default();
    context.leader_elector.check_leadership()?;
    send_request("write the status", || {
        api.patch_status(name, &params, &patch)
    })
    .await?;
    Ok(())
}
