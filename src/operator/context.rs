//! The clients, caches and state that all reconciles share.

use std::sync::Arc;

use kube::{Api, Client};

use super::{
    cache::{CachedResource, WatchCache},
    leader_election::LeaderElector,
    metrics::OperatorMetrics,
    namespace_poller,
    pool_state::PoolStateStore,
    resource::{ManagedResource, NamespacedObject, WatchedResource},
    settings::OperatorSettings,
    state::StateStore,
    vhost_lock::VhostRegistry,
};
use crate::kubernetes::credentials::CredentialCache;

/// The controllers' context. A replica creates it when it becomes the leader.
pub struct Context {
    pub client: Client,
    pub settings: OperatorSettings,
    pub leader_elector: LeaderElector,
    pub credential_cache: CredentialCache,
    pub vhosts: VhostRegistry,
    /// One cache for each watched namespace, or a single one for all namespaces.
    pub caches: Vec<WatchCache>,
    pub state_store: StateStore,
    pub pools: PoolStateStore,
    pub metrics: OperatorMetrics,
}

impl Context {
    pub fn new(
        client: Client,
        settings: OperatorSettings,
        leader_elector: LeaderElector,
        caches: Vec<WatchCache>,
    ) -> Self {
        Self {
            client,
            settings,
            leader_elector,
            credential_cache: CredentialCache::default(),
            vhosts: VhostRegistry::default(),
            caches,
            state_store: StateStore::default(),
            pools: PoolStateStore::default(),
            metrics: OperatorMetrics::default(),
        }
    }

    /// Returns the API for objects of kind `K` in `namespace`.
    pub fn build_api<K: NamespacedObject>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Iterates over the cached resources of kind `K` in all watched namespaces.
    pub fn iter_resources<K: CachedResource>(
        &self,
    ) -> impl Iterator<Item = Arc<WatchedResource<K>>> {
        self.caches
            .iter()
            .flat_map(|cache| K::get_store(cache).state())
    }

    /// True if `resource` has a deletion timestamp, or its namespace is known to be terminating.
    pub fn is_deleted(&self, resource: &impl ManagedResource) -> bool {
        resource.meta().deletion_timestamp.is_some()
            || self.is_known_terminating(resource.get_namespace())
    }

    /// Returns whether `namespace` is terminating, and asks the API server unless a poller has
    /// already seen that. Returns false if the request fails, which only lets a drain continue.
    pub async fn fetch_is_namespace_terminating(&self, namespace: &str) -> bool {
        if self.is_known_terminating(namespace) {
            return true;
        }
        let result = namespace_poller::fetch_is_terminating(&self.client, namespace).await;
        result
            .inspect_err(|error| tracing::warn!(%error))
            .unwrap_or(false)
    }

    /// True if a poller has seen that `namespace` is terminating.
    pub fn is_known_terminating(&self, namespace: &str) -> bool {
        self.caches
            .iter()
            .any(|cache| cache.is_namespace_terminating(namespace))
    }
}
