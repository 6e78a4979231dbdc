//! Moves a resource to another broker without abandoning its messages.
//!
//! `status.connection` records the broker that holds the topology. It changes in a separate status
//! write, before anything is built on the new broker.
//!
//! The *old* broker is the one in `status.connection`, and the *new* broker is the one in the spec.
//! `recorded` is the stored value of `status.connection`, as opposed to a current observation.

mod decision;
pub mod identity;

use self::decision::BrokerSelection;
use super::{reconciler::Reconciler, run::ReconcileRun};
use crate::{
    api::{
        shared_fields::RabbitMq,
        status::{BrokerConnection, BrokerReference, IncidentReason},
    },
    diagnostic::{Finding, Reason},
    operator::finalizer,
    topology::desired::state::ReconcileMode,
};

/// Reconciles the resource on the broker that holds its topology, which may differ from the one in
/// its spec.
pub async fn reconcile_on_current_broker<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
) -> Result<(), Finding> {
    identity::restore_last_pending_count(run);
    match find_old_connection(run) {
        Some(recorded) => Box::pin(reconcile_after_reference_change(run, recorded)).await,
        None => K::reconcile_topology(run).await,
    }
}

/// Returns the recorded connection if the spec now has another reference, and the old broker may
/// still hold messages that the user has not abandoned.
fn find_old_connection<K: Reconciler>(run: &ReconcileRun<'_, K>) -> Option<BrokerConnection> {
    let resource = &run.resource;
    let recorded = run.outcome.connection.as_ref()?;
    let spec_reference =
        BrokerReference::from_spec(resource.get_rabbitmq(), resource.get_namespace());
    // Without the finalizer, nothing has been built.
    let is_in_use =
        finalizer::has_finalizer(resource) && !identity::is_abandoned(resource, recorded);
    (recorded.reference != spec_reference && is_in_use).then(|| recorded.clone())
}

async fn reconcile_after_reference_change<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
    recorded: BrokerConnection,
) -> Result<(), Finding> {
    let old_rabbitmq = recorded
        .reference
        .to_spec(&run.resource.get_rabbitmq().vhost);
    let old_broker = inspect_broker(run, &old_rabbitmq).await;
    let new_broker = inspect_broker(run, run.resource.get_rabbitmq()).await;
    let is_deleted = run.mode != ReconcileMode::Active;
    match decision::select_broker(&recorded, &old_broker, &new_broker, is_deleted)? {
        BrokerSelection::New => {
            if old_broker.is_err_and(|finding| finding.reason == Reason::VhostNotFound) {
                run.outcome.connection = Some(BrokerConnection {
                    pending: Some(0),
                    ..recorded
                });
            }
            K::reconcile_topology(run).await
        }
        BrokerSelection::Old { blocking_finding } => {
            *run.resource.get_rabbitmq_mut() = old_rabbitmq;
            if is_deleted {
                return K::reconcile_topology(run).await;
            }
            let new_broker = blocking_finding.map_or(new_broker, Err);
            migrate_from_old_broker(run, &recorded, new_broker).await
        }
    }
}

/// Runs the old topology while it has pending messages, then drains it, and then switches to
/// `new_broker`. If `new_broker` is an error, that finding is reported and no drain starts.
async fn migrate_from_old_broker<K: Reconciler>(
    run: &mut ReconcileRun<'_, K>,
    recorded: &BrokerConnection,
    new_broker: Result<BrokerConnection, Finding>,
) -> Result<(), Finding> {
    // `closing` is true if an earlier reconcile has started to drain the old broker.
    if recorded.closing {
        run.mode = ReconcileMode::Drain;
    }
    let result = K::reconcile_topology(run).await;
    run.mode = ReconcileMode::Active;
    let is_drained = run.outcome.is_cleanup_finished && result.is_ok();
    // The resource is not deleted, so the end of this drain must not remove its finalizer.
    run.outcome.is_cleanup_finished = false;
    // Another resource owns the objects on the old broker, so this one has nothing to drain there.
    let has_lost_ownership = result
        .as_ref()
        .is_err_and(|finding| finding.reason == Reason::Conflict);
    let can_start_drain =
        new_broker.is_ok() && result.is_ok() && run.outcome.pending_count == Some(0);
    let is_draining = recorded.closing || can_start_drain;
    if let Some(connection) = &mut run.outcome.connection {
        connection.closing = is_draining;
    }

    let finding = match new_broker {
        Ok(new_broker) if is_drained || has_lost_ownership => {
            if let Some(dlq_depth @ 1..) = run.outcome.dlq_depth {
                let message = decision::describe_remaining_dead_letters(recorded, dlq_depth);
                run.record_incident(IncidentReason::BrokerReplaced, message);
            }
            return Err(identity::switch_connection(run, new_broker));
        }
        Ok(new_broker) => decision::build_pending_migration_finding(
            recorded,
            &new_broker,
            is_draining,
            run.outcome.pending_count,
        ),
        Err(finding) => finding,
    };
    run.outcome.findings.insert(0, finding);
    result
}

/// Observes the broker that `rabbitmq` refers to, without changing it.
async fn inspect_broker<K: Reconciler>(
    run: &ReconcileRun<'_, K>,
    rabbitmq: &RabbitMq,
) -> Result<BrokerConnection, Finding> {
    let rabbitmq = &RabbitMq {
        vhost: run.resource.get_main_vhost().into(),
        ..rabbitmq.clone()
    };
    let credentials = run
        .build_credential_reader()
        .read_credentials(rabbitmq)
        .await?;
    let vhost = run
        .context
        .vhosts
        .observe_vhost(&credentials, &rabbitmq.vhost, run.min_read_time)
        .await?;
    Ok(identity::build_connection(
        &run.resource,
        rabbitmq,
        &credentials,
        vhost.get_snapshot()?,
    ))
}
