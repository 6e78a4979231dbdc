//! Selects the connection for a new channel.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;

use super::{
    channel::{Channel, ChannelHandle},
    connection::SharedConnection,
};
use crate::{amqp::client::connection::BrokerAddress, util::sync::lock_mutex};

/// For this long, other callers get the error of a failed attempt instead of making their own.
const FAILURE_REUSE_DURATION: Duration = Duration::from_millis(100);

/// Holds the connections that have a channel.
#[derive(Default)]
pub struct ConnectionPool {
    groups: Mutex<HashMap<GroupKey, Arc<ConnectionGroup>>>,
}

/// Channels can share a connection only if they have the same key.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    amqp_url: url::Url,
    username: String,
    vhost: String,
    purpose: &'static str,
}

#[derive(Default)]
struct ConnectionGroup {
    /// Oldest first.
    connections: Mutex<Vec<Weak<SharedConnection>>>,
    /// Locked during an attempt to connect. It holds the last attempt if that failed.
    last_failure: AsyncMutex<Option<FailedAttempt>>,
}

struct FailedAttempt {
    failed_at: Instant,
    cause: String,
}

/// How [`ConnectionPool::open_channel`] selects a connection.
#[derive(Default)]
pub struct ChannelOptions {
    /// If true, the channel gets a new, reserved connection.
    pub is_isolated: bool,
    /// Cancelled when the channel must be replaced with an isolated one. The caller must then stop
    /// consuming, because it may lose further deliveries.
    pub isolation_token: CancellationToken,
}

impl ConnectionPool {
    /// Opens a channel on a connection that the broker lists as `dormouse {purpose}`.
    pub async fn open_channel(
        &self,
        address: &BrokerAddress,
        purpose: &'static str,
        options: ChannelOptions,
    ) -> Result<Channel> {
        let group = self.get_or_insert_group(address, purpose);
        // The broker may limit the number of connections, and a shared one is better than none.
        let connection = if options.is_isolated
            && let Ok(connection) = group.open_reserved_connection(address, purpose).await
        {
            connection
        } else {
            group.get_or_open_connection(address, purpose).await?
        };
        Channel::register(connection, options.isolation_token)
            .wait_until_open()
            .await
    }

    /// True if `channel` is alone on a connection that it no longer reserves, and a new channel
    /// would get another connection. Replacing the channel then saves a connection.
    pub fn has_redundant_connection(&self, channel: &ChannelHandle) -> bool {
        if channel.core.lock_state().get_channel_count() != 1 {
            return false;
        }
        let is_own =
            |connection: &Arc<SharedConnection>| Arc::ptr_eq(&connection.core, &channel.core);
        lock_mutex(&self.groups).values().any(|group| {
            let connections = group.list_available_connections();
            connections.iter().skip(1).any(is_own)
        })
    }

    fn get_or_insert_group(
        &self,
        address: &BrokerAddress,
        purpose: &'static str,
    ) -> Arc<ConnectionGroup> {
        let key = GroupKey {
            amqp_url: address.credentials.amqp_url.clone(),
            username: address.credentials.username.clone(),
            vhost: address.vhost.clone(),
            purpose,
        };
        lock_mutex(&self.groups).entry(key).or_default().clone()
    }
}

impl ConnectionGroup {
    /// Returns the connections that accept channels, oldest first.
    fn list_available_connections(&self) -> Vec<Arc<SharedConnection>> {
        lock_mutex(&self.connections)
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|connection| connection.accepts_channels())
            .collect()
    }

    fn add_connection(&self, connection: &Arc<SharedConnection>) {
        let mut connections = lock_mutex(&self.connections);
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(connection));
    }

    async fn open_reserved_connection(
        &self,
        address: &BrokerAddress,
        purpose: &str,
    ) -> Result<Arc<SharedConnection>> {
        let connection = SharedConnection::open(address, purpose).await?;
        connection.core.lock_state().try_reserve(Instant::now());
        self.add_connection(&connection);
        Ok(connection)
    }

    async fn get_or_open_connection(
        &self,
        address: &BrokerAddress,
        purpose: &str,
    ) -> Result<Arc<SharedConnection>> {
        let requested_at = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        if let Some(connection) = self.list_available_connections().into_iter().next() {
            return Ok(connection);
        }
        if let Some(attempt) = &*last_failure
            && requested_at < attempt.failed_at + FAILURE_REUSE_DURATION
        {
            return Err(anyhow!(attempt.cause.clone()));
        }
        let result = SharedConnection::open(address, purpose).await;
        *last_failure = result.as_ref().err().map(|error| FailedAttempt {
            failed_at: Instant::now(),
            cause: format!("{error:#}"),
        });
        result.inspect(|connection| self.add_connection(connection))
    }
}
