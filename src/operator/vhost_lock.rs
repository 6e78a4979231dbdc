//! Cached snapshots of vhosts, and the lock that serialises the writes to each vhost.
//!
//! A snapshot is shared only by resources with the same endpoint, vhost and credentials. The write
//! lock is shared by all credentials that lead to the same vhost of the same broker.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::{
    config::rabbitmq::Credentials,
    diagnostic::{Finding, Reason},
    kubernetes::read_cache::{CachedRead, KeyedMutex},
    rabbitmq::{
        management::{ConsumerDetails, ManagementClient, consumers::ConsumerCache},
        model::{ReplicaState, TopologyNode},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    util::version::Version,
};

/// The snapshots and write locks of all vhosts in use.
#[derive(Default)]
pub struct VhostRegistry {
    /// Keyed by the fingerprint of the credentials and the vhost name.
    vhost_states: KeyedMutex<Option<VhostState>>,
    /// Keyed by the cluster ID and the vhost name. Always locked after an entry of `vhost_states`.
    write_locks: KeyedMutex<Option<LastWrite>>,
}

/// The most recent write to a vhost.
struct LastWrite {
    credentials_fingerprint: String,
    finished_at: Instant,
}

/// A locked [`VhostState`] that has a snapshot.
pub type ObservedVhost = OwnedMappedMutexGuard<Option<VhostState>, VhostState>;

/// The exclusive right to write to a vhost, with a snapshot that includes every earlier write.
pub struct VhostGuard {
    vhost: ObservedVhost,
    credentials_fingerprint: String,
    last_write: OwnedMutexGuard<Option<LastWrite>>,
}

impl VhostRegistry {
    /// Returns `vhost_name` with a snapshot whose read started at `min_read_time` or later. It does
    /// not take the write lock.
    pub async fn observe_vhost(
        &self,
        credentials: &Credentials,
        vhost_name: &str,
        min_read_time: Instant,
    ) -> Result<ObservedVhost, Finding> {
        let mut entry = self
            .vhost_states
            .lock(&credentials.compute_fingerprint(), vhost_name)
            .await;
        let state = match entry.take() {
            Some(state) => state,
            None => VhostState::new(credentials, vhost_name)?,
        };
        let mut vhost = OwnedMutexGuard::map(entry, |entry| entry.insert(state));
        vhost.refresh_snapshot(min_read_time).await?;
        Ok(vhost)
    }

    /// Like [`Self::observe_vhost`], and also takes the write lock. Plans change objects that
    /// resources share, so only one plan at a time is applied to a vhost.
    ///
    /// The first read is made without the write lock, so credentials that fail or time out never
    /// hold it.
    pub async fn lock_vhost(
        &self,
        credentials: &Credentials,
        vhost_name: &str,
        min_read_time: Instant,
    ) -> Result<VhostGuard, Finding> {
        let credentials_fingerprint = credentials.compute_fingerprint();
        let mut vhost = self
            .observe_vhost(credentials, vhost_name, min_read_time)
            .await?;
        loop {
            let broker_identity = vhost.get_snapshot()?.broker_identity.clone();
            let last_write = self.write_locks.lock(&broker_identity, vhost_name).await;
            // A snapshot already includes the writes that were made with its own credentials.
            let other_credentials_write = last_write
                .as_ref()
                .filter(|write| write.credentials_fingerprint != credentials_fingerprint);
            let min_read_time = other_credentials_write
                .map_or(min_read_time, |write| write.finished_at.max(min_read_time));
            vhost.refresh_snapshot(min_read_time).await?;
            if vhost.get_snapshot()?.broker_identity == broker_identity {
                return Ok(VhostGuard {
                    vhost,
                    credentials_fingerprint,
                    last_write,
                });
            }
        }
    }

    /// Drops the snapshots and locks that have not been used for `idle_timeout`.
    pub fn evict_unused(&self, idle_timeout: Duration) {
        self.vhost_states.evict_unused(idle_timeout);
        self.write_locks.evict_unused(idle_timeout);
    }
}

impl VhostGuard {
    /// See [`VhostState::get_snapshot`].
    pub fn get_snapshot(&self) -> Result<&VhostSnapshot, Finding> {
        self.vhost.get_snapshot()
    }

    /// Returns the interval in which the snapshot's message counts were read.
    pub fn get_read_interval(&self) -> Range<Instant> {
        let read = self.vhost.get_last_read();
        read.started_at..read.finished_at
    }

    /// Returns the queues among `nodes` that have a consumer with automatic acknowledgement.
    pub async fn find_consumed_queues(
        &mut self,
        nodes: &[TopologyNode],
        is_selected: fn(&ConsumerDetails) -> bool,
    ) -> Result<Vec<TopologyNode>, Finding> {
        self.vhost.find_consumed_queues(nodes, is_selected).await
    }

    /// See [`ManagementClient::fetch_replica_states`].
    pub async fn fetch_replica_states(&self, queue: &str) -> Result<Vec<ReplicaState>, Finding> {
        Box::pin(self.vhost.management.fetch_replica_states(queue)).await
    }

    /// Applies `operation`, and invalidates the snapshots that were read with other credentials.
    pub async fn apply_operation(&mut self, operation: &Operation) -> Result<(), Finding> {
        let result = self.vhost.apply_operation(operation).await;
        // A request that failed may still have taken effect.
        *self.last_write = Some(LastWrite {
            credentials_fingerprint: self.credentials_fingerprint.clone(),
            finished_at: Instant::now(),
        });
        result
    }
}

/// The management client and the cached reads for one vhost and one set of credentials.
pub struct VhostState {
    management: ManagementClient,
    last_read: Option<CachedRead<VhostSnapshot>>,
    consumer_cache: ConsumerCache,
}

impl VhostState {
    fn new(credentials: &Credentials, vhost_name: &str) -> Result<Self, Finding> {
        let management =
            ManagementClient::new(credentials.clone(), vhost_name).map_err(|error| {
                Finding::new(
                    Reason::SecretInvalid,
                    format!("the broker's Secret cannot be used: {error}"),
                )
            })?;
        Ok(Self {
            management,
            last_read: None,
            consumer_cache: ConsumerCache::default(),
        })
    }

    /// Reads the vhost, unless the cached read started at `min_read_time` or later.
    async fn refresh_snapshot(&mut self, min_read_time: Instant) -> Result<(), Finding> {
        let fetch_snapshot = || {
            self.management
                .fetch_snapshot(Version::MIN_SUPPORTED_RABBITMQ)
        };
        CachedRead::get_or_refresh(&mut self.last_read, min_read_time, fetch_snapshot).await;
        self.get_snapshot().map(drop)
    }

    /// Returns the last snapshot, updated with the operations that have been applied since.
    pub fn get_snapshot(&self) -> Result<&VhostSnapshot, Finding> {
        self.get_last_read().result.as_ref().map_err(Finding::clone)
    }

    fn get_last_read(&self) -> &CachedRead<VhostSnapshot> {
        self.last_read
            .as_ref()
            .expect("observe_vhost reads the vhost before it returns the state")
    }

    async fn find_consumed_queues(
        &mut self,
        nodes: &[TopologyNode],
        is_selected: fn(&ConsumerDetails) -> bool,
    ) -> Result<Vec<TopologyNode>, Finding> {
        let mut cache = std::mem::take(&mut self.consumer_cache);
        let result = Box::pin(cache.find_consumed_queues(
            &self.management,
            self.get_snapshot()?,
            nodes,
            is_selected,
        ))
        .await;
        self.consumer_cache = cache;
        result
    }

    async fn apply_operation(&mut self, operation: &Operation) -> Result<(), Finding> {
        // The broker's state is unknown if the request fails or is cancelled, so the snapshot is
        // restored only afterwards.
        let mut last_read = self.last_read.take();
        if let Err(finding) = Box::pin(self.management.apply_operation(operation)).await {
            // A declaration that exceeds the queue limit has changed nothing.
            if finding.reason == Reason::QueueLimit {
                self.last_read = last_read;
            }
            return Err(finding);
        }
        if let Some(CachedRead {
            result: Ok(snapshot),
            ..
        }) = &mut last_read
        {
            snapshot.apply_operation(operation);
        }
        self.last_read = last_read;
        Ok(())
    }
}
