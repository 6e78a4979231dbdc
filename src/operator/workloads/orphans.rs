//! Removes the workers and Kubernetes objects of resources that no longer exist.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams, runtime::reflector::ObjectRef};

use super::{
    health::WorkerHealth,
    legacy,
    pool::{
        config_map::{PoolEditor, list_pools},
        reports,
    },
    workload::Workload,
};
use crate::{
    api::pool::RETRY_WORKER_PREFIX,
    diagnostic::Finding,
    kubernetes::{build_scoped_api, send_request},
    operator::{
        cache::WatchCache,
        context::Context,
        labels::{DELAY_QUEUE_ANNOTATION, GATEWAY_ANNOTATION, POOL_ANNOTATION, SCHEDULER_LABEL},
        pool_state::Pool,
        resource::NamespacedObject,
    },
    topology::strategy::stores::StoreKind,
    util::time::get_unix_micros,
};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);

/// Scans the namespaces that have a scheduler Deployment. It never returns.
pub async fn delete_orphans_periodically(context: &Context) {
    let mut namespaces = list_pool_namespaces(context).await;
    loop {
        tokio::time::sleep(SCAN_INTERVAL).await;
        let deployments = context
            .caches
            .iter()
            .flat_map(|cache| cache.deployments.state());
        let pool_deployments =
            deployments.filter(|deployment| deployment.annotations().contains_key(POOL_ANNOTATION));
        namespaces.extend(pool_deployments.filter_map(|deployment| deployment.namespace()));
        for cache in &context.caches {
            // Until its first list is complete, the cache lacks every DelayQueue.
            if cache.wait_for_sync(Instant::now()).await.is_err() {
                continue;
            }
            for namespace in namespaces.clone() {
                if !cache.covers_namespace(&namespace) {
                    continue;
                }
                match scan_namespace(context, cache, &namespace).await {
                    Ok(0) => _ = namespaces.remove(&namespace),
                    Ok(_) => {}
                    Err(error) => tracing::warn!(%error, namespace, "cannot remove unused workers"),
                }
            }
            if let Err(error) = delete_gateway_orphans(context, cache).await {
                tracing::warn!(%error, "cannot delete the pods of a deleted DelayGateway");
            }
            if let Err(error) = delete_legacy_orphans(context, cache).await {
                tracing::warn!(%error, "cannot delete the scheduler of a deleted DelayQueue");
            }
        }
    }
}

/// Returns the namespaces that have a pool's ConfigMap. A pool has no Deployment while the deletion
/// of its broker user is retried.
async fn list_pool_namespaces(context: &Context) -> BTreeSet<String> {
    let mut namespaces = BTreeSet::new();
    let params = ListParams::default().labels(SCHEDULER_LABEL);
    for scope in context.settings.list_watch_scopes() {
        let api = build_scoped_api::<ConfigMap>(&context.client, scope);
        match send_request("list ConfigMaps", || api.list_metadata(&params)).await {
            Ok(config_maps) => {
                namespaces.extend(config_maps.iter().filter_map(ResourceExt::namespace))
            }
            Err(error) => tracing::warn!(%error),
        }
    }
    namespaces
}

/// Returns the number of pools that `namespace` had.
async fn scan_namespace(
    context: &Context,
    cache: &WatchCache,
    namespace: &str,
) -> Result<usize, Finding> {
    let pools = list_pools(context, namespace).await?;
    for pool in &pools {
        remove_orphaned_workers(context, cache, pool).await?;
    }
    Ok(pools.len())
}

/// Stops the workers in `pool` that have no resource, and removes every entry that has stopped.
async fn remove_orphaned_workers(
    context: &Context,
    cache: &WatchCache,
    pool: &Arc<Pool>,
) -> Result<(), Finding> {
    let entries = &pool.config.workers;
    // Only a resource in this cache gets a worker, so the cache cannot be too old.
    let is_orphaned =
        |name: &&str| !entries[*name].is_stopping && !has_member(cache, &pool.namespace, name);
    let names = entries.keys().map(String::as_str);
    if names.clone().any(|name| is_orphaned(&name)) {
        let mut editor = PoolEditor::lock_namespace(context, &pool.namespace).await?;
        let orphans = Vec::from_iter(names.filter(is_orphaned));
        return editor.stop_workers(&pool.name, &orphans).await;
    }
    if !entries.is_empty() && entries.values().all(|entry| !entry.is_stopping) {
        return Ok(());
    }

    let workload = Workload::from_cache(context, &pool.namespace, &pool.name);
    let report_results =
        reports::fetch_pod_reports(context, pool, &workload.pods, Instant::now()).await;
    let has_stopped = |name: &&str| {
        let health = WorkerHealth {
            worker_name: name,
            entry: &entries[*name],
            workload: &workload,
            report_results: &report_results,
        };
        health.has_stopped(get_unix_micros() / 1000)
    };
    let stopped_names = Vec::from_iter(names.filter(has_stopped));
    let mut editor = PoolEditor::lock_namespace(context, &pool.namespace).await?;
    editor.remove_workers(pool, &stopped_names).await
}

/// Deletes the Deployments that commit 53e5cea left when a finalizer was removed during a drain.
/// They have no owner reference, so Kubernetes does not.
async fn delete_legacy_orphans(context: &Context, cache: &WatchCache) -> Result<(), Finding> {
    for deployment in cache.deployments.state() {
        let namespace = deployment.get_namespace();
        let Some(delay_queue_name) = deployment.annotations().get(DELAY_QUEUE_ANNOTATION) else {
            continue;
        };
        if has_delay_queue(cache, namespace, delay_queue_name) {
            continue;
        }
        context.leader_elector.check_leadership()?;
        for store in StoreKind::ALL {
            let workload = legacy::find_workload(context, namespace, delay_queue_name, store);
            workload.delete_objects(context).await?;
        }
    }
    Ok(())
}

/// Deletes the objects of each gateway whose finalizer was removed by hand.
async fn delete_gateway_orphans(context: &Context, cache: &WatchCache) -> Result<(), Finding> {
    if cache.wait_for_gateway_sync(Instant::now()).await.is_err() {
        return Ok(());
    }
    for deployment in cache.deployments.state() {
        let namespace = deployment.get_namespace();
        let Some(gateway_name) = deployment.annotations().get(GATEWAY_ANNOTATION) else {
            continue;
        };
        if cache
            .delay_gateways
            .get(&ObjectRef::new(gateway_name).within(namespace))
            .is_none()
        {
            context.leader_elector.check_leadership()?;
            let workload = Workload::from_cache(context, namespace, &deployment.name_any());
            workload.delete_objects(context).await?;
        }
    }
    Ok(())
}

/// True if the resource exists whose worker is named `worker_name`.
fn has_member(cache: &WatchCache, namespace: &str, worker_name: &str) -> bool {
    match worker_name.strip_prefix(RETRY_WORKER_PREFIX) {
        Some(name) => cache
            .dead_letter_policies
            .get(&ObjectRef::new(name).within(namespace))
            .is_some(),
        None => has_delay_queue(cache, namespace, worker_name),
    }
}

fn has_delay_queue(cache: &WatchCache, namespace: &str, name: &str) -> bool {
    cache
        .delay_queues
        .get(&ObjectRef::new(name).within(namespace))
        .is_some()
}
