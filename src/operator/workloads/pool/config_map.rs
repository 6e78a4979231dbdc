//! Lists the pools of a namespace, and edits their workers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use tokio::sync::OwnedMutexGuard;

use super::{
    broker_user::{self, POOL_FULL_REMEDY},
    manifests::{self, POOL_SPEC_KEY, WORKERS_KEY},
    reports,
};
use crate::{
    api::pool::{PoolConfig, PoolSpec, WorkerSpec},
    diagnostic::{Finding, Reason},
    kubernetes::send_request,
    operator::{
        context::Context,
        labels::{MANAGED_BY_LABEL, MANAGER_NAME, SCHEDULER_LABEL},
        object_client::ObjectClient,
        pool_state::{Pool, PoolListing},
        workloads::workload::Workload,
    },
    util::time::get_unix_micros,
};

/// Only the operator writes the ConfigMaps, so they are listed again only to find drift.
const MAX_LISTING_AGE: Duration = Duration::from_millis(1500);
/// A ConfigMap can hold 1 MiB. The rest is left for marking every worker as stopping.
const MAX_CONFIG_BYTES: usize = 900 << 10;

/// Returns the pools in `namespace`.
pub async fn list_pools(context: &Context, namespace: &str) -> Result<Vec<Arc<Pool>>, Finding> {
    let editor = PoolEditor::lock_namespace(context, namespace).await?;
    Ok(editor.listing.pools.values().cloned().collect())
}

/// Exclusive access to the pools of one namespace.
pub struct PoolEditor<'a> {
    context: &'a Context,
    namespace: &'a str,
    listing: OwnedMutexGuard<PoolListing>,
}

impl<'a> PoolEditor<'a> {
    pub async fn lock_namespace(context: &'a Context, namespace: &'a str) -> Result<Self, Finding> {
        let mut listing = context.pools.listings.lock(namespace, "").await;
        if listing
            .listed_at
            .is_none_or(|time| time.elapsed() > MAX_LISTING_AGE)
        {
            let api = context.build_api::<ConfigMap>(namespace);
            let params = ListParams::default().labels(&format!(
                "{MANAGED_BY_LABEL}={MANAGER_NAME},{SCHEDULER_LABEL}"
            ));
            let config_maps = send_request("list ConfigMaps", || api.list(&params)).await?;
            let pools = config_maps.iter().filter_map(parse_pool);
            listing.pools = pools
                .map(|pool| (pool.name.clone(), Arc::new(pool)))
                .collect();
            listing.listed_at = Some(Instant::now());
        }
        Ok(Self {
            context,
            namespace,
            listing,
        })
    }

    /// Adds or changes the worker `worker_name` in the pool for `pool_spec`, and returns that pool.
    /// It creates the pool's ConfigMap if there is none.
    pub async fn set_worker(
        &mut self,
        pool_spec: &PoolSpec,
        worker_name: &str,
        worker_spec: &WorkerSpec,
    ) -> Result<Arc<Pool>, Finding> {
        let pool_name = pool_spec.compute_name();
        let existing = self.listing.pools.get(&pool_name);
        if let Some(pool) = existing
            && pool.config.get_active_spec(worker_name) == Some(worker_spec)
            && pool.spec.compute_name() == pool_name
        {
            return Ok(pool.clone());
        }
        let mut config = existing.map(|pool| pool.config.clone()).unwrap_or_default();
        config.set_worker(worker_name, worker_spec, get_unix_micros() / 1000);
        if serde_json::json!(config).to_string().len() > MAX_CONFIG_BYTES {
            let cause = format!("ConfigMap {pool_name} has no space for another DelayQueue");
            return Err(Finding::new(Reason::PoolFull, cause).with_remedy(POOL_FULL_REMEDY));
        }
        self.write_pool(pool_name, pool_spec.clone(), config).await
    }

    /// Makes the pods of the pool `pool_name` stop the workers `worker_names`.
    pub async fn stop_workers(
        &mut self,
        pool_name: &str,
        worker_names: &[&str],
    ) -> Result<(), Finding> {
        self.edit_config(pool_name, |config, now_ms| {
            for name in worker_names {
                config.stop_worker(name, now_ms);
            }
        })
        .await
    }

    /// Removes those of the entries `worker_names` that are unchanged since `observed` was read. If
    /// no entry remains, it deletes the pool.
    pub async fn remove_workers(
        &mut self,
        observed: &Pool,
        worker_names: &[&str],
    ) -> Result<(), Finding> {
        self.edit_config(&observed.name, |config, now_ms| {
            for &name in worker_names {
                if config.workers.get(name) == observed.config.workers.get(name) {
                    config.remove_worker(name, now_ms);
                }
            }
        })
        .await
    }

    /// Deletes the pool `pool_name` with all its workers, without waiting for them.
    pub async fn delete_pool(&mut self, pool_name: &str) -> Result<(), Finding> {
        self.edit_config(pool_name, |config, _| config.workers.clear())
            .await
    }

    async fn edit_config(
        &mut self,
        pool_name: &str,
        edit: impl FnOnce(&mut PoolConfig, i64),
    ) -> Result<(), Finding> {
        let Some(pool) = self.listing.pools.get(pool_name).cloned() else {
            return Ok(());
        };
        let mut config = pool.config.clone();
        edit(&mut config, get_unix_micros() / 1000);
        let is_empty = config.workers.is_empty();
        if is_empty && self.try_delete_pool(&pool).await? {
            return Ok(());
        }
        if config != pool.config {
            self.write_pool(pool.name.clone(), pool.spec.clone(), config)
                .await?;
        }
        Ok(())
    }

    async fn write_pool(
        &mut self,
        name: String,
        spec: PoolSpec,
        config: PoolConfig,
    ) -> Result<Arc<Pool>, Finding> {
        self.context.leader_elector.check_leadership()?;
        let client = ObjectClient::<ConfigMap>::new(self.context, self.namespace, &name);
        let fetched_object = if self.listing.pools.contains_key(&name) {
            None
        } else {
            client.fetch().await?
        };
        let manifest = manifests::build_config_map(&name, &spec, &config);
        // If the request fails or is cancelled, it may still take effect.
        let listed_at = self.listing.listed_at.take();
        let applied = client
            .apply_unless_foreign(&manifest, fetched_object.as_ref())
            .await?;
        self.listing.listed_at = listed_at;
        let pool = Arc::new(Pool {
            namespace: self.namespace.into(),
            name: name.clone(),
            uid: applied.uid().unwrap_or_default(),
            spec,
            config,
        });
        self.listing.pools.insert(name, pool.clone());
        let workload = Workload::from_cache(self.context, self.namespace, &pool.name);
        reports::request_volume_refresh(self.context, &workload.pods).await;
        Ok(pool)
    }

    /// Deletes all objects of `pool`. Returns false if its broker user could not be deleted. The
    /// ConfigMap and the user's Secret then remain for a later attempt.
    async fn try_delete_pool(&mut self, pool: &Pool) -> Result<bool, Finding> {
        let context = self.context;
        context.leader_elector.check_leadership()?;
        Workload::from_cache(context, self.namespace, &pool.name)
            .delete_objects(context)
            .await?;
        if !broker_user::try_delete_pool_user(context, pool).await {
            return Ok(false);
        }
        let listed_at = self.listing.listed_at.take();
        ObjectClient::<ConfigMap>::new(context, self.namespace, &pool.name)
            .delete(&DeleteParams::background())
            .await?;
        self.listing.listed_at = listed_at;
        self.listing.pools.remove(&pool.name);
        context
            .pools
            .remove_runtime_state(self.namespace, &pool.name);
        tracing::info!("deleted pool {}, which has no worker", pool.name);
        Ok(true)
    }
}

/// Returns `None` if `config_map` is being deleted, or is not valid. The next write replaces it.
fn parse_pool(config_map: &ConfigMap) -> Option<Pool> {
    let data = config_map.data.as_ref()?;
    let spec: PoolSpec = serde_json::from_str(data.get(POOL_SPEC_KEY)?).ok()?;
    let name = config_map.name_any();
    // A user's copy has the same labels under another name.
    let has_matching_name_label = config_map.labels().get(SCHEDULER_LABEL) == Some(&name);
    if !has_matching_name_label || config_map.metadata.deletion_timestamp.is_some() {
        return None;
    }
    Some(Pool {
        namespace: config_map.namespace()?,
        name,
        uid: config_map.uid()?,
        spec,
        config: serde_json::from_str(data.get(WORKERS_KEY)?).ok()?,
    })
}
