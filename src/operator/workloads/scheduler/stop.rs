//! Stops all workers of a resource, without waiting for them.

use kube::ResourceExt;

use super::member::PoolMember;
use crate::{
    api::pool::PoolBroker,
    diagnostic::Finding,
    operator::{
        context::Context,
        object_client::is_foreign,
        reconcile::BrokerAccess,
        workloads::{
            legacy,
            pool::config_map::{PoolEditor, list_pools},
            user_secret,
        },
    },
    topology::{desired::broker_user::get_pool_user_name, strategy::stores::StoreKind},
};

/// Tells every pool to stop the workers of `resource`. The periodic scan removes their entries.
///
/// With [`BrokerAccess::Revoke`], the entries are removed at once. The broker user is deleted with
/// the pool, all of whose members lose their access together.
pub async fn stop_schedulers(
    context: &Context,
    resource: &impl PoolMember,
    access: BrokerAccess,
) -> Result<(), Finding> {
    context.leader_elector.check_leadership()?;
    let name = resource.get_worker_name();
    let namespace = resource.get_namespace();
    let is_namespace_terminating = context.fetch_is_namespace_terminating(namespace).await;
    for pool in list_pools(context, namespace).await? {
        if !pool.config.workers.contains_key(&name) {
            continue;
        }
        let mut editor = PoolEditor::lock_namespace(context, namespace).await?;
        match access {
            // The operator may lose its Role within seconds, so it must not edit each worker.
            _ if is_namespace_terminating => editor.delete_pool(&pool.name).await?,
            BrokerAccess::Keep => editor.stop_workers(&pool.name, &[&name]).await?,
            BrokerAccess::Revoke => editor.remove_workers(&pool, &[&name]).await?,
        }
    }
    context
        .state_store
        .with_state(resource, |state| state.ready_replica_counts.clear());

    for store in StoreKind::ALL {
        let workload = legacy::find_workload(context, namespace, &name, store);
        workload.delete_objects(context).await?;
    }
    if let Err(error) = delete_users_without_pool(context, resource, is_namespace_terminating).await
    {
        tracing::warn!(%error, "cannot remove the broker user of the schedulers");
    }
    Ok(())
}

/// Deletes the broker users of `resource` that no pool's ConfigMap accounts for: the one from
/// commit 53e5cea, and that of a pool which Kubernetes is deleting with its namespace.
async fn delete_users_without_pool(
    context: &Context,
    resource: &impl PoolMember,
    is_namespace_terminating: bool,
) -> Result<(), Finding> {
    if resource.get_rabbitmq().cluster_ref.is_none() {
        return Ok(());
    }
    let namespace = resource.get_namespace();
    let broker = PoolBroker::from_spec(resource.get_rabbitmq(), namespace);
    let pool_name = resource.get_status_pool();
    if is_namespace_terminating && let Some(pool_name) = pool_name {
        user_secret::delete_broker_user(
            context,
            &broker,
            &get_pool_user_name(namespace, pool_name),
        )
        .await?;
    }
    let Some(user_name) = resource.get_legacy_user_name() else {
        return Ok(());
    };
    // The user's name does not include the namespace, so only the Secret shows whose it is.
    let secret_client = legacy::build_secret_client(context, namespace, &resource.name_any());
    let has_legacy_secret = secret_client
        .fetch()
        .await?
        .is_some_and(|secret| !is_foreign(&secret));
    if has_legacy_secret {
        user_secret::delete_broker_user(context, &broker, &user_name).await?;
        user_secret::delete_secret(&secret_client).await?;
    }
    Ok(())
}
