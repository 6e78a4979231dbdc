//! The Deployments that run a DelayQueue's worker for one store. It has several while it moves.

use std::{sync::Arc, time::Instant};

use super::member::PoolMember;
use crate::{
    api::pool::WorkerEntry,
    diagnostic::Finding,
    operator::{
        context::Context,
        pool_state::{Pool, ReportResults},
        workloads::{
            health::WorkerHealth,
            legacy,
            pool::{config_map::PoolEditor, reports},
            workload::Workload,
        },
    },
    topology::strategy::stores::StoreKind,
    util::time::get_unix_micros,
};

/// A pool that has an entry for a worker, with the state of its pods.
pub struct PoolMembership {
    pub pool: Arc<Pool>,
    pub worker_name: String,
    pub workload: Workload,
    report_results: Arc<ReportResults>,
}

impl PoolMembership {
    /// `pool` must have the entry `worker_name`. See [`reports::fetch_pod_reports`] for
    /// `min_read_time`.
    pub async fn observe(
        context: &Context,
        pool: Arc<Pool>,
        worker_name: &str,
        min_read_time: Instant,
    ) -> Self {
        let workload = Workload::from_cache(context, &pool.namespace, &pool.name);
        let report_results =
            reports::fetch_pod_reports(context, &pool, &workload.pods, min_read_time).await;
        Self {
            pool,
            worker_name: worker_name.into(),
            workload,
            report_results,
        }
    }

    pub fn get_entry(&self) -> &WorkerEntry {
        &self.pool.config.workers[&self.worker_name]
    }

    pub fn get_health(&self) -> WorkerHealth<'_> {
        WorkerHealth {
            worker_name: &self.worker_name,
            entry: self.get_entry(),
            workload: &self.workload,
            report_results: &self.report_results,
        }
    }
}

/// The instances of one DelayQueue's worker for `store`, in every Deployment that may run it.
pub struct StoreWorkers {
    pub store: StoreKind,
    pub memberships: Vec<PoolMembership>,
    /// The objects that predate pools, which need not exist. See [`legacy`].
    pub legacy_workload: Workload,
    /// The pool in `status.pool`, if it has pods and no valid ConfigMap. Those pods keep the
    /// workers that they last read.
    unlisted_workload: Option<Workload>,
}

impl StoreWorkers {
    /// Finds the workers of `resource` for `store` in `pools`, and removes the entries of those
    /// that have stopped.
    pub async fn observe(
        context: &Context,
        resource: &impl PoolMember,
        store: StoreKind,
        pools: &[Arc<Pool>],
        min_read_time: Instant,
    ) -> Result<Self, Finding> {
        let name = resource.get_worker_name();
        let namespace = resource.get_namespace();
        let mut memberships = Vec::new();
        let mut deleted_pool_names = Vec::new();
        for pool in pools {
            if pool.get_store() != store || !pool.config.workers.contains_key(&name) {
                continue;
            }
            if context.is_known_terminating(namespace) {
                // The operator may lose its Role within seconds, so it must not edit each worker.
                let mut editor = PoolEditor::lock_namespace(context, namespace).await?;
                Box::pin(editor.delete_pool(&pool.name)).await?;
                deleted_pool_names.push(&pool.name);
                continue;
            }
            let membership =
                PoolMembership::observe(context, pool.clone(), &name, min_read_time).await;
            if membership
                .get_health()
                .has_stopped(get_unix_micros() / 1000)
            {
                let mut editor = PoolEditor::lock_namespace(context, namespace).await?;
                Box::pin(editor.remove_workers(pool, &[&name])).await?;
            } else {
                memberships.push(membership);
            }
        }
        let is_listed = |name: &&String| {
            pools.iter().any(|pool| pool.name == **name) && !deleted_pool_names.contains(name)
        };
        let unlisted_workload = resource
            .get_status_pool()
            .filter(|name| !is_listed(name))
            .map(|name| Workload::from_cache(context, namespace, name))
            .filter(|workload| workload.find_store() == Some(store));
        Ok(Self {
            store,
            unlisted_workload,
            memberships,
            legacy_workload: legacy::find_workload(context, namespace, &name, store),
        })
    }

    /// True until every pod is known to have stopped the worker.
    pub fn may_be_running(&self) -> bool {
        self.is_configured() || self.unlisted_workload.is_some()
    }

    /// True if a pool's ConfigMap has an entry for the worker, or commit 53e5cea's pods run it.
    pub fn is_configured(&self) -> bool {
        !self.memberships.is_empty() || self.legacy_workload.has_deployment_or_pods()
    }

    /// Returns the membership whose entry was written last, and is not stopping if there is a
    /// choice.
    pub fn find_latest_membership(&self) -> Option<&PoolMembership> {
        self.memberships.iter().max_by_key(|membership| {
            let entry = membership.get_entry();
            (!entry.is_stopping, entry.revision)
        })
    }

    /// Tells the worker to stop everywhere, except in the pool `kept_pool_name`.
    pub async fn stop_workers(
        &self,
        context: &Context,
        kept_pool_name: Option<&str>,
    ) -> Result<(), Finding> {
        for membership in &self.memberships {
            let pool = &membership.pool;
            if Some(pool.name.as_str()) != kept_pool_name && !membership.get_entry().is_stopping {
                let mut editor = PoolEditor::lock_namespace(context, &pool.namespace).await?;
                Box::pin(editor.stop_workers(&pool.name, &[&membership.worker_name])).await?;
            }
        }
        if let Some(workload) = &self.unlisted_workload
            && Some(workload.name.as_str()) != kept_pool_name
        {
            workload.delete_objects(context).await?;
        }
        self.legacy_workload.delete_objects(context).await
    }
}
