//! Decides when a resource runs, is cleaned up, or is finalized. This module does no I/O.

use super::reconciler::BrokerAccess;
use crate::{
    api::shared_fields::DeletionPolicy, diagnostic::Reason, topology::desired::state::ReconcileMode,
};

/// What a reconcile does with a resource, as decided before the broker is contacted.
#[derive(Debug, PartialEq)]
pub enum ModeSelection {
    Reconcile(ReconcileMode),
    /// Remove the finalizer, and leave the broker unchanged.
    Retain,
    /// The resource is deleted and has no finalizer, so there is nothing to clean up.
    Skip,
}

/// Selects the mode for a resource. `policy` matters only if it is deleted and has the finalizer.
pub fn select_mode(is_deleted: bool, has_finalizer: bool, policy: DeletionPolicy) -> ModeSelection {
    match policy {
        _ if !is_deleted => ModeSelection::Reconcile(ReconcileMode::Active),
        _ if !has_finalizer => ModeSelection::Skip,
        DeletionPolicy::Delete => ModeSelection::Reconcile(ReconcileMode::Destroy),
        DeletionPolicy::Drain => ModeSelection::Reconcile(ReconcileMode::Drain),
        DeletionPolicy::Retain => ModeSelection::Retain,
    }
}

/// Why a deleted resource is finalized although its cleanup failed.
#[derive(Debug, PartialEq)]
pub enum Finalization {
    /// Another resource now owns the objects, and delivers their messages.
    TakenOver,
    VhostDeleted,
    CredentialsUnavailable,
}

/// What to do after a finding has ended a reconcile.
#[derive(Debug, PartialEq)]
pub struct FailureResponse {
    /// If set, the workloads are stopped first.
    pub stop_workloads: Option<BrokerAccess>,
    /// If set, the finalizer is removed. Otherwise the finding is written to the status.
    pub finalization: Option<Finalization>,
}

/// Selects the response to a finding with `reason` that ended a reconcile in `mode`.
pub fn select_failure_response(reason: Reason, mode: ReconcileMode) -> FailureResponse {
    let is_deleted = mode != ReconcileMode::Active;
    let stop_workloads = match reason {
        Reason::NotAllowed => Some(BrokerAccess::Revoke),
        Reason::VhostNotFound if is_deleted => Some(BrokerAccess::Revoke),
        // A running scheduler would consume the messages of the resource that won the conflict.
        Reason::Conflict if !is_deleted => Some(BrokerAccess::Keep),
        _ => None,
    };
    let finalization = match reason {
        _ if !is_deleted => None,
        Reason::Conflict => Some(Finalization::TakenOver),
        Reason::VhostNotFound => Some(Finalization::VhostDeleted),
        Reason::SecretNotFound | Reason::ClusterNotFound | Reason::NotAllowed => {
            Some(Finalization::CredentialsUnavailable)
        }
        _ => None,
    };
    FailureResponse {
        stop_workloads,
        finalization,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleted_resource_without_the_finalizer_is_not_cleaned_up() {
        let is_deleted = true;
        let has_finalizer = false;
        assert_eq!(
            select_mode(is_deleted, has_finalizer, DeletionPolicy::Delete),
            ModeSelection::Skip
        );
    }

    #[test]
    fn deletion_waits_for_an_unreachable_broker() {
        let response = select_failure_response(Reason::BrokerUnreachable, ReconcileMode::Drain);
        assert_eq!(
            response,
            FailureResponse {
                stop_workloads: None,
                finalization: None
            }
        );
    }

    #[test]
    fn missing_secret_finalizes_only_a_deleted_resource() {
        let get_finalization =
            |mode| select_failure_response(Reason::SecretNotFound, mode).finalization;
        assert_eq!(get_finalization(ReconcileMode::Active), None);
        assert_eq!(
            get_finalization(ReconcileMode::Drain),
            Some(Finalization::CredentialsUnavailable)
        );
    }

    #[test]
    fn lost_conflict_stops_the_schedulers_and_keeps_the_broker_user() {
        let response = select_failure_response(Reason::Conflict, ReconcileMode::Active);
        assert_eq!(
            response,
            FailureResponse {
                stop_workloads: Some(BrokerAccess::Keep),
                finalization: None
            }
        );
    }
}
