//! One reconcile of a resource of any kind: select the mode, converge the broker, and then write
//! the status or remove the finalizer.

mod applied_state;
mod broker_change;
mod delay_bypass;
mod diff;
mod lifecycle;
mod reconciler;
mod requeue;
mod run;
mod vhost_session;

use std::{sync::Arc, time::Instant};

use futures::future::BoxFuture;
use kube::{ResourceExt, runtime::controller::Action};

use self::lifecycle::{Finalization, ModeSelection};
pub use self::{
    reconciler::{BrokerAccess, Reconciler},
    requeue::SHORT_REQUEUE_DELAY,
    run::ReconcileRun,
    vhost_session::VhostSession,
};
use super::{
    cache::CACHE_SYNC_TIMEOUT,
    context::Context,
    events::{self, RetentionCause},
    finalizer,
    outcome::ReconcileOutcome,
    resource::WatchedResource,
    status,
};
use crate::{
    diagnostic::{Finding, Reason},
    topology::desired::state::ReconcileMode,
};

/// How [`reconcile_with_restarts`] ended.
enum TopologyReconcileResult {
    Complete,
    Failed(Finding),
    /// The finalizer could not be added, because the cached resource is stale.
    WriteConflict,
}

/// The reconciler function of every controller.
///
/// Every resource has one of these futures waiting at each tick. To keep it small, the stages that
/// are rare or come last are boxed.
#[tracing::instrument(
    skip_all,
    fields(kind = %K::kind(&()), namespace = watched.namespace(), name = watched.name_any())
)]
pub async fn reconcile<K: Reconciler>(
    watched: Arc<WatchedResource<K>>,
    context: Arc<Context>,
) -> Result<Action, Finding> {
    let context = &*context;
    let resource = match &watched.0 {
        Ok(resource) => resource,
        Err(invalid) => {
            Box::pin(status::report_invalid_resource::<K>(context, invalid)).await?;
            return Ok(Action::await_change());
        }
    };
    let started_at = Instant::now();
    if let Err(finding) = wait_for_caches::<K>(context, resource.get_namespace()).await {
        return Box::pin(report_unsynced_cache(context, resource, finding)).await;
    }

    let selection = lifecycle::select_mode(
        context.is_deleted(resource),
        finalizer::has_finalizer(resource),
        resource.get_deletion_policy(),
    );
    let mode = match selection {
        ModeSelection::Skip => return Ok(Action::await_change()),
        ModeSelection::Retain => {
            return finalize_resource(context, resource, Some(RetentionCause::RetainPolicy)).await;
        }
        ModeSelection::Reconcile(mode) => mode,
    };
    // No scheduler can run in a terminating namespace, and a drain could block it for days.
    if mode == ReconcileMode::Drain
        && context
            .fetch_is_namespace_terminating(resource.get_namespace())
            .await
    {
        return finalize_resource(
            context,
            resource,
            Some(RetentionCause::NamespaceTerminating),
        )
        .await;
    }

    let mut run = ReconcileRun::new(context, resource, mode, started_at);
    let failure = match reconcile_with_restarts(&mut run).await {
        TopologyReconcileResult::Complete => None,
        TopologyReconcileResult::Failed(finding) => Some(finding),
        TopologyReconcileResult::WriteConflict => {
            return Ok(requeue::requeue_after_conflict(context, resource));
        }
    };
    context
        .metrics
        .record_reconcile(failure.is_none(), started_at.elapsed());
    context.leader_elector.check_leadership()?;
    match failure {
        Some(finding) => Box::pin(handle_failure(&mut run, finding)).await,
        None if run.outcome.is_cleanup_finished => {
            events::emit_removed_event(context, &run.resource, run.outcome.dlq_depth).await;
            finalize_resource(context, &run.resource, None).await
        }
        None => Box::pin(write_status_and_requeue(&mut run)).await,
    }
}

/// Waits for the initial list of every cache. Fails only if the cache for `namespace` times out.
///
/// Another namespace that cannot be watched may hide a conflicting resource, but it must not block
/// the resources in all the others.
async fn wait_for_caches<K: Reconciler>(context: &Context, namespace: &str) -> Result<(), Finding> {
    let deadline = context.state_store.started_at() + CACHE_SYNC_TIMEOUT;
    for cache in &context.caches {
        let result = cache
            .wait_for_sync(deadline)
            .await
            .and(K::wait_for_own_stores(cache, deadline).await);
        if cache.covers_namespace(namespace) {
            result?;
        }
    }
    Ok(())
}

async fn report_unsynced_cache<K: Reconciler>(
    context: &Context,
    resource: &K,
    finding: Finding,
) -> Result<Action, Finding> {
    let mut outcome = ReconcileOutcome::from_previous_status(resource.get_status());
    outcome.findings.push(finding);
    status::patch_status(context, resource, &outcome).await?;
    Ok(context
        .state_store
        .requeue_at_next_tick(resource, SHORT_REQUEUE_DELAY))
}

/// Reconciles the topology. It starts again after the broker first refuses a queue because of a
/// limit, and after adding the finalizer.
async fn reconcile_with_restarts<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
) -> TopologyReconcileResult {
    loop {
        // `reconcile_on_current_broker` may replace this with the reference of the old broker.
        let spec_rabbitmq = run.resource.get_rabbitmq().clone();
        match broker_change::reconcile_on_current_broker(run).await {
            // Plan again without new queues, so that the other repairs and removals are applied.
            Err(finding)
                if finding.reason == Reason::QueueLimit && run.queue_limit_error.is_none() =>
            {
                run.queue_limit_error = Some(finding);
                *run.resource.get_rabbitmq_mut() = spec_rabbitmq;
                run.reset_outcome();
                continue;
            }
            _ if run.outcome.needs_finalizer => {}
            Ok(()) => return TopologyReconcileResult::Complete,
            Err(finding) => return TopologyReconcileResult::Failed(finding),
        }
        // The vhost is unlocked here, so no other resource waits for this API request.
        match finalizer::add_finalizer(run.context, &mut run.resource).await {
            Ok(true) => {}
            Ok(false) => return TopologyReconcileResult::WriteConflict,
            Err(finding) => return TopologyReconcileResult::Failed(finding),
        }
        // The status may still name a broker on which nothing was built.
        let connection = run.outcome.connection.take();
        run.reset_outcome();
        run.outcome.connection = connection;
    }
}

/// Applies the result of [`lifecycle::select_failure_response`] for the `finding` that ended `run`.
async fn handle_failure<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
    finding: Finding,
) -> Result<Action, Finding> {
    let context = run.context;
    let response = lifecycle::select_failure_response(finding.reason, run.mode);
    if let Some(access) = response.stop_workloads {
        run.resource.stop_workloads(context, access).await?;
        if access == BrokerAccess::Revoke {
            // A resource that cannot use a broker must not conflict with other resources there.
            run.outcome.broker_identity = None;
        }
    }
    match response.finalization {
        Some(Finalization::TakenOver) => finalize_resource(context, &run.resource, None).await,
        Some(Finalization::VhostDeleted) => {
            events::emit_retained_event(context, &run.resource, RetentionCause::VhostDeleted).await;
            finalize_resource(context, &run.resource, None).await
        }
        Some(Finalization::CredentialsUnavailable) => {
            finalize_resource(
                context,
                &run.resource,
                Some(RetentionCause::CredentialsUnavailable),
            )
            .await
        }
        None => {
            run.outcome.findings.insert(0, finding);
            write_status_and_requeue(run).await
        }
    }
}

async fn write_status_and_requeue<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
) -> Result<Action, Finding> {
    let context = run.context;
    let resource = &run.resource;
    run.outcome.new_incidents = context
        .state_store
        .with_state(resource, |state| state.unsaved_incidents.clone());
    if !status::patch_status(context, resource, &run.outcome).await? {
        return Ok(requeue::requeue_after_conflict(context, resource));
    }
    context.state_store.with_state(resource, |state| {
        state.unsaved_incidents.clear();
        state.conflict_count = 0;
    });
    Ok(requeue::requeue_after_outcome(
        context,
        resource,
        &run.outcome,
    ))
}

/// Stops the workloads of `resource` and removes its finalizer. With a `retention_cause`, it also
/// emits the Event that lists the objects left on the broker.
fn finalize_resource<'a, K: Reconciler>(
    context: &'a Context,
    resource: &K,
    retention_cause: Option<RetentionCause>,
) -> BoxFuture<'a, Result<Action, Finding>> {
    let mut resource = resource.clone();
    Box::pin(async move {
        resource.stop_workloads(context, BrokerAccess::Keep).await?;
        if let Some(cause) = retention_cause {
            events::emit_retained_event(context, &resource, cause).await;
        }
        if finalizer::remove_finalizer(context, &mut resource).await? {
            Ok(Action::await_change())
        } else {
            Ok(requeue::requeue_after_conflict(context, &resource))
        }
    })
}
