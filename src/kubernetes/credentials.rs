//! Reads and caches the Secrets and RabbitmqClusters that resources refer to.
//!
//! Each object is read by name. None is listed or watched.

use std::time::{Duration, Instant};

use kube::Client;

use super::{
    rabbitmq_cluster::{ClusterAccess, fetch_cluster_access},
    read_cache::{CachedRead, KeyedMutex},
    secrets::{build_secret_error_mapper, fetch_secret},
};
use crate::{
    api::shared_fields::{CredentialSource, RabbitMq},
    config::{rabbitmq::Credentials, secret::SecretData},
    diagnostic::Finding,
};

/// The last read of each Secret and RabbitmqCluster, by namespace and name.
#[derive(Default)]
pub struct CredentialCache {
    secrets: KeyedMutex<Option<CachedRead<SecretData>>>,
    clusters: KeyedMutex<Option<CachedRead<ClusterAccess>>>,
}

impl CredentialCache {
    /// Removes the entries that were not requested for `max_idle_time`.
    pub fn evict_unused(&self, max_idle_time: Duration) {
        self.secrets.evict_unused(max_idle_time);
        self.clusters.evict_unused(max_idle_time);
    }
}

/// Reads credentials through a [`CredentialCache`] on behalf of one resource.
pub struct CredentialReader<'a> {
    pub client: &'a Client,
    pub cache: &'a CredentialCache,
    /// The namespace of the resource.
    pub namespace: String,
    /// A cached read is reused only if it started at or after this time. For the operator, this is
    /// when the reconciliation became due.
    pub min_read_start_time: Instant,
}

impl CredentialReader<'_> {
    /// Returns the data of the Secret `name` in the resource's namespace.
    pub async fn read_secret(&self, name: &str) -> Result<SecretData, Finding> {
        let mut cached = self.cache.secrets.lock(&self.namespace, name).await;
        let fetch = || fetch_secret(self.client, &self.namespace, name);
        let read = CachedRead::get_or_refresh(&mut cached, self.min_read_start_time, fetch).await;
        read.result.clone()
    }

    /// Returns the credentials that `rabbitmq` refers to. Fails with `NotAllowed` if they belong to
    /// a RabbitmqCluster that does not allow the resource's namespace and vhost.
    pub async fn read_credentials(&self, rabbitmq: &RabbitMq) -> Result<Credentials, Finding> {
        match rabbitmq.get_credential_source(&self.namespace) {
            CredentialSource::Secret(name) => {
                let secret = self.read_secret(name).await?;
                Credentials::from_secret(&secret).map_err(build_secret_error_mapper(name))
            }
            CredentialSource::Cluster { namespace, name } => {
                let mut cached = self.cache.clusters.lock(namespace, name).await;
                let fetch = || fetch_cluster_access(self.client, namespace, name);
                let read =
                    CachedRead::get_or_refresh(&mut cached, self.min_read_start_time, fetch).await;
                let access = read.result.clone()?;
                access.into_authorized_credentials(&self.namespace, &rabbitmq.vhost)
            }
        }
    }
}
