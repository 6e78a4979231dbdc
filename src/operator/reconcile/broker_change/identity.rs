//! Records which broker holds a resource's topology, and verifies each observed broker against it.

use kube::ResourceExt;

use super::decision::{self, IdentityCheck};
use crate::{
    api::{
        shared_fields::RabbitMq,
        status::{BrokerConnection, BrokerReference, IncidentReason},
    },
    config::rabbitmq::Credentials,
    diagnostic::{Finding, Reason},
    operator::{
        finalizer, labels::ABANDON_BROKER_ANNOTATION, reconcile::run::ReconcileRun,
        resource::ManagedResource, state::ResourceTimers,
    },
    rabbitmq::snapshot::VhostSnapshot,
    util::digest::compute_digest,
};

/// Records the broker of `snapshot` in the outcome.
///
/// Fails if the resource has been built on another broker: with `BrokerInUse` if it must stay
/// there, or with `Progressing` so that the change is written to the status first.
pub fn verify_identity<K: ManagedResource>(
    run: &mut ReconcileRun<'_, K>,
    credentials: &Credentials,
    snapshot: &VhostSnapshot,
) -> Result<(), Finding> {
    let observed = build_connection(
        &run.resource,
        run.resource.get_rabbitmq(),
        credentials,
        snapshot,
    );
    let check = match &run.outcome.connection {
        _ if !finalizer::has_finalizer(&run.resource) => IdentityCheck::Unchanged,
        Some(recorded) => {
            decision::check_identity(recorded, &observed, is_abandoned(&run.resource, recorded))
        }
        None => decision::check_legacy_identity(run.outcome.broker_identity.as_deref(), &observed),
    };
    match check {
        IdentityCheck::Unchanged => {
            set_connection(run, observed);
            Ok(())
        }
        IdentityCheck::Replaced(message) => {
            run.record_incident(IncidentReason::BrokerReplaced, message);
            Err(switch_connection(run, observed))
        }
        IdentityCheck::InUse(finding) => Err(finding),
    }
}

/// Returns the record of the broker that `rabbitmq` refers to, with the count of the messages that
/// `resource` has pending in `snapshot`.
pub fn build_connection(
    resource: &impl ManagedResource,
    rabbitmq: &RabbitMq,
    credentials: &Credentials,
    snapshot: &VhostSnapshot,
) -> BrokerConnection {
    let mut owners = resource.list_owners(snapshot);
    owners.retain(|owner| !owner.list_owned_nodes(snapshot).is_empty());
    let pending_counts = owners.iter().map(|owner| owner.get_pending_count(snapshot));
    BrokerConnection {
        reference: BrokerReference::from_spec(rabbitmq, resource.get_namespace()),
        broker: snapshot.broker_identity.clone(),
        address_digest: compute_digest([credentials.management_url.as_str()]),
        pending: pending_counts.sum(),
        closing: false,
    }
}

fn set_connection<K: ManagedResource>(run: &mut ReconcileRun<'_, K>, connection: BrokerConnection) {
    run.context.state_store.with_state(&run.resource, |state| {
        state.last_connection = Some(connection.clone())
    });
    run.outcome.broker_identity = Some(connection.broker.clone());
    run.outcome.connection = Some(connection);
}

/// Records `connection`, and discards the state that belongs to the old broker. Returns the
/// `Progressing` finding that ends this reconcile and requeues the resource immediately.
pub fn switch_connection<K: ManagedResource>(
    run: &mut ReconcileRun<'_, K>,
    connection: BrokerConnection,
) -> Finding {
    let finding = Finding::new(
        Reason::Progressing,
        format!("building on the broker of {}", connection.reference),
    );
    run.context.state_store.with_state(&run.resource, |state| {
        state.timers = ResourceTimers::default()
    });
    run.outcome.applied_owner_fingerprints.clear();
    set_connection(run, connection);
    finding
}

/// Replaces `connection.pending` from the status, whose writes are throttled, with the count from
/// the last observation of the same broker.
pub fn restore_last_pending_count<K: ManagedResource>(run: &mut ReconcileRun<'_, K>) {
    let Some(connection) = &mut run.outcome.connection else {
        return;
    };
    run.context.state_store.with_state(&run.resource, |state| {
        if let Some(last) = &state.last_connection
            && last.address_digest == connection.address_digest
            && last.broker == connection.broker
        {
            connection.pending = last.pending;
        }
    });
}

/// True if the user has annotated `resource` to abandon the broker of `connection`.
pub fn is_abandoned(resource: &impl ManagedResource, connection: &BrokerConnection) -> bool {
    resource.annotations().get(ABANDON_BROKER_ANNOTATION) == Some(&connection.broker)
}
