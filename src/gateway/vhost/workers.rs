//! Starts and stops the workers of one vhost's delayed exchanges. They run on another thread.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;

use super::redis::ClaimedKeys;
use crate::{
    api::{
        pool::{PoolConfig, WorkerSpec},
        scheduler::DEFAULT_MAX_DELAY,
    },
    scheduler::WorkerRegistry,
    telemetry::health::Readiness,
    topology::{gateway::VhostSpec, strategy::stores::StoreKind},
    util::time::get_unix_micros,
};

/// The first worker in a vhost needs a few seconds to read the broker's clock.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const START_CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// The characters that are percent-encoded in a worker's name, which is a metric label.
const ENCODED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct WorkerControl {
    vhost: String,
    /// The store for new messages.
    current_store: StoreKind,
    /// It lists the workers of all vhosts.
    config: watch::Sender<PoolConfig>,
    registry: Arc<WorkerRegistry>,
}

impl WorkerControl {
    pub fn new(
        spec: &VhostSpec,
        config: watch::Sender<PoolConfig>,
        registry: Arc<WorkerRegistry>,
    ) -> Self {
        Self {
            vhost: spec.vhost.clone(),
            current_store: spec.store,
            config,
            registry,
        }
    }

    /// Returns the number of exchanges that have a worker, other than `exchange_name`.
    pub fn count_other_exchanges(&self, exchange_name: &str) -> usize {
        let config = self.config.borrow();
        let specs = config.workers.values().map(|entry| &entry.spec);
        let other_specs =
            specs.filter(|spec| spec.vhost == self.vhost && spec.exchange != exchange_name);
        BTreeSet::from_iter(other_specs.map(|spec| &spec.exchange)).len()
    }

    /// Starts or updates the worker of `exchange_name` for `store`. A Redis worker needs
    /// `redis_keys`, and is not started without them.
    pub fn start_worker(
        &self,
        exchange_name: &str,
        store: StoreKind,
        redis_keys: Option<&ClaimedKeys>,
    ) {
        let redis_keys = match (store, redis_keys) {
            (StoreKind::Ladder, _) => None,
            (StoreKind::Redis, None) => return,
            (StoreKind::Redis, redis_keys) => redis_keys,
        };
        let spec = WorkerSpec {
            vhost: self.vhost.clone(),
            exchange: exchange_name.into(),
            max_delay_ms: DEFAULT_MAX_DELAY.as_millis(),
            redis_id: redis_keys.map(|keys| keys.id.clone()),
            redis_owner_generation: redis_keys.map(|keys| keys.generation),
            is_gateway_exchange: true,
            ..WorkerSpec::default()
        };
        let name = self.get_worker_name(exchange_name, store);
        self.edit_config(|config, now_ms| config.set_worker(&name, &spec, now_ms));
    }

    /// Stops each worker of this vhost that is not in `required_stores`, by exchange name.
    pub fn stop_other_workers(&self, required_stores: &BTreeMap<String, BTreeSet<StoreKind>>) {
        let is_obsolete = |spec: &WorkerSpec| {
            let stores = required_stores.get(&spec.exchange);
            spec.vhost == self.vhost
                && stores.is_none_or(|stores| !stores.contains(&StoreKind::from_worker_spec(spec)))
        };
        self.edit_config(|config, now_ms| {
            let obsolete_workers = config
                .workers
                .iter()
                .filter(|(_, entry)| is_obsolete(&entry.spec));
            for name in Vec::from_iter(obsolete_workers.map(|(name, _)| name.clone())) {
                config.remove_worker(&name, now_ms);
            }
        });
    }

    /// Waits until the worker for the new messages of `exchange_name` is ready, for at most
    /// [`START_TIMEOUT`].
    pub async fn wait_for_worker(&self, exchange_name: &str) {
        let name = self.get_worker_name(exchange_name, self.current_store);
        let wait_until_ready = async {
            while self.registry.get_worker_readiness(&name) != Some(Readiness::Ready) {
                tokio::time::sleep(START_CHECK_INTERVAL).await;
            }
        };
        // The inbox keeps the messages until the worker is ready, so a timeout only delays them.
        let _ = tokio::time::timeout(START_TIMEOUT, wait_until_ready).await;
    }

    /// Returns `<vhost>/<exchange>`, with both parts percent-encoded. The worker that drains an
    /// earlier strategy has the name of its `store` as a third part.
    fn get_worker_name(&self, exchange_name: &str, store: StoreKind) -> String {
        let encode = |name| utf8_percent_encode(name, ENCODED_CHARACTERS);
        let name = format!("{}/{}", encode(&self.vhost), encode(exchange_name));
        if store == self.current_store {
            return name;
        }
        format!("{name}/{}", store.as_str())
    }

    fn edit_config(&self, edit: impl FnOnce(&mut PoolConfig, i64)) {
        self.config.send_if_modified(|config| {
            let previous_revision = config.revision;
            edit(config, get_unix_micros() / 1000);
            config.revision != previous_revision
        });
    }
}
