//! The state of one reconcile in progress.

use std::time::Instant;

use super::applied_state::AppliedState;
use crate::{
    api::status::IncidentReason,
    config::rabbitmq::Credentials,
    diagnostic::Finding,
    kubernetes::credentials::CredentialReader,
    operator::{
        conditions, context::Context, incidents, outcome::ReconcileOutcome,
        resource::ManagedResource,
    },
    topology::desired::state::{DesiredState, ReconcileMode},
};

/// One reconcile of one resource. Each stage reads from it and adds to `outcome`.
pub struct ReconcileRun<'a, K: ManagedResource> {
    pub context: &'a Context,
    /// A copy of the cached resource. During a change of broker, its `spec.rabbitmq` can be
    /// replaced with the reference of the old broker.
    pub resource: K,
    pub mode: ReconcileMode,
    pub outcome: ReconcileOutcome<K::Detail>,
    /// A cached read of a Secret or vhost is reused if it started at this time or later.
    pub min_read_time: Instant,
    /// The error, if the broker has refused a queue in this reconcile because of a limit.
    pub queue_limit_error: Option<Finding>,
    /// A status detail that must be stored before the broker is changed, because messages could not
    /// be found without it. A status write can fail, and the spec can change before it is repeated.
    pub write_ahead_detail: Option<K::Detail>,
}

impl<'a, K: ManagedResource> ReconcileRun<'a, K> {
    /// Prepares a reconcile of `resource` that began at `started_at`.
    pub(super) fn new(
        context: &'a Context,
        resource: &K,
        mode: ReconcileMode,
        started_at: Instant,
    ) -> Self {
        let due_at = context
            .state_store
            .with_state(resource, |state| state.next_reconcile_at.take());
        let is_periodic = resource
            .get_status()
            .is_some_and(|status| conditions::is_status_current(status, resource.meta()));
        // The periodic reconciles of one tick share their reads. A user's change gets fresh ones.
        let min_read_time = match due_at {
            Some(due_at) if is_periodic => due_at.min(started_at),
            _ => started_at,
        };
        Self {
            context,
            resource: resource.clone(),
            mode,
            outcome: ReconcileOutcome::from_previous_status(resource.get_status()),
            min_read_time,
            queue_limit_error: None,
            write_ahead_detail: None,
        }
    }

    /// Discards everything that this reconcile has recorded in `outcome`.
    pub(super) fn reset_outcome(&mut self) {
        self.outcome = ReconcileOutcome::from_previous_status(self.resource.get_status());
    }

    /// Returns a reader for Secrets and RabbitmqClusters that honours `min_read_time`.
    pub fn build_credential_reader(&self) -> CredentialReader<'a> {
        CredentialReader {
            client: &self.context.client,
            cache: &self.context.credential_cache,
            namespace: self.resource.get_namespace().into(),
            min_read_start_time: self.min_read_time,
        }
    }

    /// Reads the credentials that `spec.rabbitmq` refers to.
    pub async fn read_credentials(&self) -> Result<Credentials, Finding> {
        self.build_credential_reader()
            .read_credentials(self.resource.get_rabbitmq())
            .await
    }

    /// Returns which of `owners` an earlier reconcile has applied. Call it after `lock_vhost`,
    /// which determines the topology revision.
    pub fn get_applied_state(&self, owners: &[DesiredState]) -> AppliedState {
        AppliedState::new(
            &self.resource,
            self.mode,
            self.outcome.topology_revision.as_deref(),
            owners,
        )
    }

    /// Replaces `connection.pending`, for a resource whose messages are in several vhosts.
    pub fn record_broker_pending_count(&mut self, pending_count: Option<i64>) {
        let Some(connection) = &mut self.outcome.connection else {
            return;
        };
        connection.pending = pending_count;
        self.context
            .state_store
            .with_state(&self.resource, |state| {
                state.last_connection = Some(connection.clone())
            });
    }

    /// See [`incidents::record_incident`].
    pub fn record_incident(&self, reason: IncidentReason, message: String) {
        incidents::record_incident(self.context, &self.resource, reason, message);
    }
}
