//! Emits Kubernetes Events about a resource.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::PostParams};

use super::{
    conditions::{DEGRADED, DRAINING_REASON, READY, RECONCILED_REASON, is_condition_true},
    context::Context,
    labels::MANAGER_NAME,
    resource::ManagedResource,
};
use crate::{api::shared_fields::DeletionPolicy, diagnostic::Drift, kubernetes::send_request};

/// The API server's limit for the note of an Event.
const MAX_NOTE_BYTES: usize = 1024;
const REMOVED_REASON: &str = "Removed";
const RETAINED_REASON: &str = "Retained";
/// The reasons of Events of type `Normal`. All others have the type `Warning`.
const NORMAL_REASONS: [&str; 4] = [
    RECONCILED_REASON,
    "Progressing",
    DRAINING_REASON,
    REMOVED_REASON,
];

/// Why a resource is finalized while its objects and messages are left in place.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum RetentionCause {
    #[strum(to_string = "deletionPolicy is Retain")]
    RetainPolicy,
    #[strum(to_string = "its namespace is being deleted")]
    NamespaceTerminating,
    #[strum(to_string = "its credentials are gone")]
    CredentialsUnavailable,
    /// Only the data outside the vhost remains.
    #[strum(to_string = "its vhost is gone")]
    VhostDeleted,
}

/// Emits one `DriftCorrected` Event that lists all of `corrected_drift`.
pub async fn emit_drift_corrected_event(
    context: &Context,
    resource: &impl ManagedResource,
    corrected_drift: &[Drift],
) {
    let descriptions: Vec<_> = corrected_drift
        .iter()
        .map(|drift| format!("{} was {}", drift.object, drift.found))
        .collect();
    emit_event(
        context,
        resource,
        "DriftCorrected",
        &descriptions.join("; "),
    )
    .await;
}

/// Emits an Event for `Ready` and for `Degraded=True` if its reason is not the `previous` one.
pub async fn emit_condition_events(
    context: &Context,
    resource: &impl ManagedResource,
    previous: &[Condition],
    current: &[Condition],
) {
    for condition in current {
        if is_reportable_transition(previous, condition) {
            emit_event(context, resource, &condition.reason, &condition.message).await;
        }
    }
}

fn is_reportable_transition(previous: &[Condition], condition: &Condition) -> bool {
    let is_reported_type =
        condition.type_ == READY || (condition.type_ == DEGRADED && is_condition_true(condition));
    // Creating a thousand working resources must not cause a thousand more writes.
    let is_initial_success = previous.is_empty() && condition.reason == RECONCILED_REASON;
    let has_same_reason = previous
        .iter()
        .any(|old| old.type_ == condition.type_ && old.reason == condition.reason);
    is_reported_type && !is_initial_success && !has_same_reason
}

/// Emits the `Removed` Event for a completed deletion. `dlq_depth` is the last count of the DLQs.
pub async fn emit_removed_event(
    context: &Context,
    resource: &impl ManagedResource,
    dlq_depth: Option<i64>,
) {
    let is_dlq_retained =
        dlq_depth > Some(0) && resource.get_deletion_policy() == DeletionPolicy::Drain;
    let note = if is_dlq_retained {
        "removed from the broker, except for each dead-letter queue that holds messages"
    } else {
        "removed from the broker"
    };
    emit_event(context, resource, REMOVED_REASON, note).await;
}

/// Emits the `Retained` Event, which lists what remains of `resource`, unless nothing remains.
pub async fn emit_retained_event<K: ManagedResource>(
    context: &Context,
    resource: &K,
    cause: RetentionCause,
) {
    let Some(note) = describe_retained_objects(resource, cause) else {
        return;
    };
    let namespace = resource.get_namespace();
    // A terminating namespace rejects new Events, so this one refers to the operator's Lease.
    if context.fetch_is_namespace_terminating(namespace).await {
        let note = format!(
            "{} {namespace}/{}: {note}",
            K::kind(&()),
            resource.name_any()
        );
        create_event(
            context,
            context.leader_elector.get_lease_reference(),
            RETAINED_REASON,
            &note,
        )
        .await;
    } else {
        emit_event(context, resource, RETAINED_REASON, &note).await;
    }
}

fn describe_retained_objects<K: ManagedResource>(
    resource: &K,
    cause: RetentionCause,
) -> Option<String> {
    let prefix = format!("{cause}, so these stay with their messages");
    let external_objects = resource.describe_external_objects();
    if cause == RetentionCause::VhostDeleted {
        return Some(format!("{prefix}: {}", external_objects?));
    }
    Some(format!(
        "{prefix}: {} in {}{}; a {} with the same names takes them over",
        resource.describe_broker_objects(),
        resource.describe_vhosts(),
        external_objects
            .map(|objects| format!(", and {objects}"))
            .unwrap_or_default(),
        K::kind(&())
    ))
}

async fn emit_event(context: &Context, resource: &impl ManagedResource, reason: &str, note: &str) {
    create_event(context, resource.object_ref(&()), reason, note).await;
}

/// Logs and creates an Event. A failure to create it is only logged.
///
/// kube's `Recorder` is not used, because it would merge Events that differ only in their note.
async fn create_event(context: &Context, regarding: ObjectReference, reason: &str, note: &str) {
    tracing::info!(reason, note);
    let api = context.build_api::<Event>(regarding.namespace.as_deref().unwrap_or_default());
    let event_type = if NORMAL_REASONS.contains(&reason) {
        "Normal"
    } else {
        "Warning"
    };
    let request = || async {
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("dormouse-".into()),
                ..ObjectMeta::default()
            },
            type_: Some(event_type.into()),
            reason: Some(reason.into()),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            action: Some("Reconcile".into()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(MANAGER_NAME.into()),
            reporting_instance: Some(context.settings.identity.clone()),
            regarding: Some(regarding),
            ..Event::default()
        };
        api.create(&PostParams::default(), &event).await.map(drop)
    };
    if let Err(error) = send_request("record an Event", request).await {
        tracing::warn!(%error);
    }
}
