//! What the operator keeps in memory about scheduler pools. The members of a pool share it, so that
//! a pool is read once however many DelayQueues it has.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    api::pool::{PoolConfig, PoolReport, PoolSpec, WorkerSpec},
    kubernetes::read_cache::KeyedMutex,
    topology::strategy::stores::StoreKind,
    util::sync::lock_mutex,
};

/// The content of a pool's ConfigMap.
#[derive(Clone)]
pub struct Pool {
    pub namespace: String,
    pub name: String,
    /// The UID of the ConfigMap, which owns the pool's other objects.
    pub uid: String,
    /// The Secrets and pod settings that its members share. The name is derived from them.
    pub spec: PoolSpec,
    /// Its workers, which change as DelayQueues are added, edited and removed.
    pub config: PoolConfig,
}

impl Pool {
    /// Returns the store of all workers in the pool.
    pub fn get_store(&self) -> StoreKind {
        match self.spec.redis_secret {
            Some(_) => StoreKind::Redis,
            None => StoreKind::Ladder,
        }
    }
}

/// The cached reads and the in-memory state of all pools.
#[derive(Default)]
pub struct PoolStateStore {
    /// By namespace. It is locked while a pool of that namespace is written.
    pub listings: KeyedMutex<PoolListing>,
    /// By namespace and pool name.
    pub reports: KeyedMutex<ReportCache>,
    /// By namespace and Secret name.
    pub user_secrets: KeyedMutex<UserSecretCache>,
    /// By namespace and pool name.
    runtime_states: Mutex<HashMap<(String, String), PoolRuntimeState>>,
}

/// The pools of one namespace, including the operator's writes since they were listed.
#[derive(Default)]
pub struct PoolListing {
    /// `None` if they must be listed again.
    pub listed_at: Option<Instant>,
    pub pools: BTreeMap<String, Arc<Pool>>,
}

/// The result of asking one pod for its report.
pub enum ReportResult {
    Report(PoolReport),
    TimedOut,
    Failed,
}

/// By pod name. A pod without a running container has no entry.
pub type ReportResults = BTreeMap<String, ReportResult>;

/// The last reports that were fetched from a pool's pods.
#[derive(Default)]
pub struct ReportCache {
    /// When the requests for `results` started. `None` before the first fetch.
    pub started_at: Option<Instant>,
    pub results: Arc<ReportResults>,
    /// When pods were last made to refresh their ConfigMap volume because it was outdated.
    pub refresh_requested_at: Option<Instant>,
}

/// The Secret with the login of a pool's broker user.
#[derive(Default)]
pub struct UserSecretCache {
    pub read_at: Option<Instant>,
    pub live_secret: Option<Secret>,
    /// The password in `live_secret`, or the one that is to be stored there.
    pub password: Option<SecretString>,
}

/// The state of a pool that is guarded by a synchronous mutex, so access needs no `await`.
#[derive(Default)]
pub struct PoolRuntimeState {
    /// A fingerprint of each object as the last apply returned it, by kind and name. An admission
    /// webhook can make that object differ from the manifest.
    pub applied_fingerprints: HashMap<String, Value>,
    /// By exchange, the workers that the broker user was given access for before they were added,
    /// and when.
    pub pending_members: BTreeMap<String, (WorkerSpec, Instant)>,
    /// When the deletion of the broker user last failed.
    pub user_deletion_failed_at: Option<Instant>,
    /// When a member last updated the broker user's permissions.
    pub permissions_updated_at: Option<Instant>,
}

impl PoolStateStore {
    /// Calls `access` with the runtime state of the pool `name` in `namespace`.
    pub fn with_runtime_state<T>(
        &self,
        namespace: &str,
        name: &str,
        access: impl FnOnce(&mut PoolRuntimeState) -> T,
    ) -> T {
        let key = (namespace.into(), name.into());
        access(lock_mutex(&self.runtime_states).entry(key).or_default())
    }

    pub fn remove_runtime_state(&self, namespace: &str, name: &str) {
        lock_mutex(&self.runtime_states).remove(&(namespace.into(), name.into()));
    }

    /// Drops the cached reads that have not been used for `idle_timeout`.
    pub fn evict_unused(&self, idle_timeout: Duration) {
        self.listings.evict_unused(idle_timeout);
        self.reports.evict_unused(idle_timeout);
        self.user_secrets.evict_unused(idle_timeout);
    }
}
