//! Answers whether a name is that of a delayed exchange.
//!
//! A stale answer is dangerous: a queue that is bound to an entry exchange gets each message
//! without its delay. So an answer is a lease. A gateway uses it for [`LOOKUP_LEASE`], and waits
//! for that long before it acknowledges the creation or deletion of a delayed exchange.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;

use super::broker::VhostBroker;
use crate::{
    diagnostic::Finding,
    rabbitmq::{model::Exchange, snapshot::VhostSnapshot},
    topology::gateway::{
        exchanges::{
            find_routing_exchange, get_routing_exchange_name, is_entry_exchange,
            is_routing_exchange,
        },
        migration,
    },
    util::sync::lock_mutex,
};

/// How long an answer is used, from the start of its lookup.
pub const LOOKUP_LEASE: Duration = Duration::from_millis(100);
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_LOOKUPS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum ExchangeState {
    Missing,
    /// An exchange that needs no translation.
    Ordinary {
        exchange_type: String,
    },
    /// An exchange of the plugin that no gateway has prepared. It needs no translation.
    Plugin,
    /// An exchange of the plugin whose new messages wait in Dormouse.
    Migrating,
    /// A gateway's exchange. Without a routing exchange it has no `routing_type`, and is about to
    /// be deleted.
    Delayed {
        routing_type: Option<String>,
    },
}

impl ExchangeState {
    pub fn is_delayed(&self) -> bool {
        matches!(self, Self::Delayed { .. })
    }

    /// Returns `None` unless it is a delayed exchange with a routing exchange.
    pub fn get_routing_type(&self) -> Option<&str> {
        match self {
            Self::Delayed { routing_type } => routing_type.as_deref(),
            _ => None,
        }
    }

    /// True if the gateway delays the exchange's new messages.
    pub fn is_handled_by_gateway(&self) -> bool {
        self.is_delayed() || *self == Self::Migrating
    }

    /// True unless the exchange is missing or ordinary.
    pub fn can_delay_messages(&self) -> bool {
        self.is_handled_by_gateway() || *self == Self::Plugin
    }

    fn from_routing_exchange(routing_exchange: Option<&Exchange>) -> Self {
        Self::Delayed {
            routing_type: routing_exchange.map(|exchange| exchange.kind.clone()),
        }
    }
}

pub struct ExchangeCatalog {
    broker: Arc<VhostBroker>,
    /// False while the vhost drains. The plugin then gets the messages for its exchanges again.
    can_migrate: bool,
    /// By name: the delayed exchanges in the last snapshot, and every lookup since.
    entries: Mutex<HashMap<String, CatalogEntry>>,
    lookup_permits: Semaphore,
}

struct CatalogEntry {
    state: ExchangeState,
    read_started_at: Instant,
}

impl ExchangeCatalog {
    pub fn new(broker: Arc<VhostBroker>, can_migrate: bool) -> Self {
        Self {
            broker,
            can_migrate,
            entries: Mutex::default(),
            lookup_permits: Semaphore::new(MAX_CONCURRENT_LOOKUPS),
        }
    }

    /// Applies `read_state` to the last known state of `name`, which may be several seconds old.
    pub fn read_last_known<T>(
        &self,
        name: &str,
        read_state: impl FnOnce(&ExchangeState) -> T,
    ) -> Option<T> {
        let entries = lock_mutex(&self.entries);
        entries.get(name).map(|entry| read_state(&entry.state))
    }

    /// Returns the state of `name`, if there is a valid lease on it.
    fn get_leased_state(&self, name: &str) -> Option<ExchangeState> {
        let state = self.get_state_since(name, Instant::now().checked_sub(LOOKUP_LEASE)?)?;
        // Any client can create an ordinary exchange without waiting for a lease.
        (state != ExchangeState::Missing).then_some(state)
    }

    /// Returns the state of `name`, from a lookup that starts after this call does.
    pub async fn fetch_state(&self, name: &str) -> Result<ExchangeState, Finding> {
        let called_at = Instant::now();
        let _permit = self.lookup_permits.acquire().await;
        if let Some(state) = self.get_state_since(name, called_at) {
            return Ok(state);
        }
        let read_started_at = Instant::now();
        let state = self.look_up_state(name).await?;
        self.record_state(name, state.clone(), read_started_at);
        Ok(state)
    }

    async fn look_up_state(&self, name: &str) -> Result<ExchangeState, Finding> {
        // A request for the plugin's exchange itself is slow, because it counts all messages.
        let was_migrating = self.read_last_known(name, |state| *state == ExchangeState::Migrating);
        if was_migrating == Some(true) && self.fetch_is_prepared(name).await? {
            return Ok(ExchangeState::Migrating);
        }
        let management = self.broker.get_management_client();
        let Some(exchange) = management.fetch_exchange(name).await? else {
            return Ok(ExchangeState::Missing);
        };
        Ok(if is_entry_exchange(&exchange) {
            ExchangeState::from_routing_exchange(self.fetch_routing_exchange(name).await?.as_ref())
        } else if !exchange.is_plugin() {
            ExchangeState::Ordinary {
                exchange_type: exchange.kind,
            }
        } else if self.can_migrate && self.fetch_is_prepared(name).await? {
            ExchangeState::Migrating
        } else {
            ExchangeState::Plugin
        })
    }

    async fn fetch_routing_exchange(&self, name: &str) -> Result<Option<Exchange>, Finding> {
        let management = self.broker.get_management_client();
        let exchange = management
            .fetch_exchange(&get_routing_exchange_name(name))
            .await?;
        Ok(exchange.filter(is_routing_exchange))
    }

    /// True if `name` has the release binding and the routing exchange of a migration.
    async fn fetch_is_prepared(&self, name: &str) -> Result<bool, Finding> {
        let binding = migration::build_release_binding(name);
        let management = self.broker.get_management_client();
        let bindings = management
            .list_bindings_from_exchange(&binding.source)
            .await?;
        Ok(bindings.contains(&binding) && self.fetch_routing_exchange(name).await?.is_some())
    }

    /// True if `dormouse migrate finish` has redirected the bindings that lead to `name`.
    pub async fn fetch_has_redirected_inputs(&self, name: &str) -> Result<bool, Finding> {
        let management = self.broker.get_management_client();
        let standby_name = migration::get_standby_entry_name(name);
        Ok(!management
            .list_bindings_to_exchange(&standby_name)
            .await?
            .is_empty())
    }

    /// Returns the state of `name` from a lease, or else from the broker.
    pub async fn get_state(&self, name: &str) -> Result<ExchangeState, Finding> {
        match self.get_leased_state(name) {
            Some(state) => Ok(state),
            None => self.fetch_state(name).await,
        }
    }

    /// Like [`Self::get_state`], for a caller that must not wait long or fail. A failure is stored
    /// as `Missing`, which is never a lease, so that the next such caller does not wait again.
    pub async fn get_state_or_assume_missing(&self, name: &str) -> ExchangeState {
        let started_at = Instant::now();
        if let Ok(Ok(state)) =
            tokio::time::timeout(OPTIONAL_LOOKUP_TIMEOUT, self.get_state(name)).await
        {
            return state;
        }
        self.record_state(name, ExchangeState::Missing, started_at);
        ExchangeState::Missing
    }

    /// Stores `state` for `name`, unless a later read has been stored.
    pub fn record_state(&self, name: &str, state: ExchangeState, read_started_at: Instant) {
        let mut entries = lock_mutex(&self.entries);
        if entries
            .get(name)
            .is_none_or(|entry| entry.read_started_at < read_started_at)
        {
            entries.insert(
                name.into(),
                CatalogEntry {
                    state,
                    read_started_at,
                },
            );
        }
    }

    /// Replaces every entry that is older than `snapshot` with the delayed exchanges in it.
    pub fn record_snapshot(&self, snapshot: &VhostSnapshot, read_started_at: Instant) {
        for (name, exchange) in &snapshot.exchanges {
            let state = if is_entry_exchange(exchange) {
                ExchangeState::from_routing_exchange(find_routing_exchange(name, snapshot))
            } else if self.can_migrate && migration::is_migrating(name, snapshot) {
                ExchangeState::Migrating
            } else if migration::is_application_plugin_exchange(exchange) {
                ExchangeState::Plugin
            } else {
                continue;
            };
            self.record_state(name, state, read_started_at);
        }
        lock_mutex(&self.entries).retain(|_, entry| entry.read_started_at >= read_started_at);
    }

    fn get_state_since(&self, name: &str, min_start_time: Instant) -> Option<ExchangeState> {
        let entries = lock_mutex(&self.entries);
        let entry = entries.get(name)?;
        (entry.read_started_at >= min_start_time).then(|| entry.state.clone())
    }
}
