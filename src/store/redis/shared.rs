//! Shares two connections to each Redis server among all stores on it: one for commands, and one
//! for the blocking durability waits.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use super::{connection::RedisConnection, durability::DurabilityTracker, info::ServerInfo};
use crate::{config::redis::RedisConnectionConfig, diagnostic::Finding};

/// How long the stores on a server share the result of a periodic check.
const MAX_CHECK_AGE: Duration = Duration::from_secs(1);

/// Holds the servers that a store is using.
#[derive(Default)]
pub struct RedisServerRegistry {
    servers: RefCell<Vec<Weak<SharedServer>>>,
    /// Locked during an attempt to connect.
    last_attempt: Mutex<Option<ConnectAttempt>>,
}

struct ConnectAttempt {
    finished_at: Instant,
    error: Option<Finding>,
}

/// The connections to one run of one server. They are never reopened, because a durability wait
/// means nothing on a server that has restarted since the writes.
struct SharedServer {
    /// Bound to the keys of the store that connected first.
    connection: RedisConnection,
    is_cluster: bool,
    has_failed: Cell<bool>,
    durability: Mutex<DurabilityTracker>,
    started_wait_count: Cell<u64>,
    /// The value of `started_wait_count` for the last durability wait that succeeded.
    last_completed_wait_number: Cell<u64>,
    recent_info: Mutex<(Rc<ServerInfo>, Instant)>,
    master_checked_at: Cell<Option<Instant>>,
    has_master_changed: Cell<bool>,
}

/// One store's access to a shared server.
pub struct SharedRedis {
    /// Bound to the store's keys.
    pub connection: RedisConnection,
    server: Rc<SharedServer>,
}

impl RedisServerRegistry {
    /// Returns the master that holds the keys of `store_id`. It connects only if no other store has
    /// a working connection to that master.
    pub async fn connect(
        &self,
        address: &RedisConnectionConfig,
        store_id: &str,
    ) -> Result<SharedRedis, Finding> {
        loop {
            let started_at = Instant::now();
            for server in self.list_servers(address) {
                let redis = SharedRedis::new(server, store_id);
                if redis.is_usable().await {
                    return Ok(redis);
                }
            }
            let mut last_attempt = self.last_attempt.lock().await;
            match &*last_attempt {
                Some(attempt) if attempt.finished_at > started_at => match &attempt.error {
                    Some(error) => return Err(error.clone()),
                    None => continue,
                },
                _ => {}
            }
            let result = SharedServer::connect(address, store_id).await;
            *last_attempt = Some(ConnectAttempt {
                finished_at: Instant::now(),
                error: result.as_ref().err().cloned(),
            });
            let server = Rc::new(result?);
            self.servers.borrow_mut().push(Rc::downgrade(&server));
            return Ok(SharedRedis::new(server, store_id));
        }
    }

    fn list_servers(&self, address: &RedisConnectionConfig) -> Vec<Rc<SharedServer>> {
        let mut servers = self.servers.borrow_mut();
        servers.retain(|server| {
            server
                .upgrade()
                .is_some_and(|server| !server.has_failed.get())
        });
        let has_address = |server: &Rc<SharedServer>| {
            let other = &server.connection.address;
            other.to_string() == address.to_string() && other.username == address.username
        };
        servers
            .iter()
            .filter_map(Weak::upgrade)
            .filter(has_address)
            .collect()
    }
}

impl SharedServer {
    async fn connect(address: &RedisConnectionConfig, store_id: &str) -> Result<Self, Finding> {
        let connection = RedisConnection::connect(address, store_id).await?;
        let durability = DurabilityTracker::new(connection.open_second_connection().await?).await?;
        // This request also shows that the server has not restarted between the two connections.
        let info = connection.fetch_info().await?;
        Ok(Self {
            connection,
            is_cluster: info.is_cluster(),
            has_failed: Cell::new(false),
            durability: Mutex::new(durability),
            started_wait_count: Cell::new(0),
            last_completed_wait_number: Cell::new(0),
            recent_info: Mutex::new((Rc::new(info), Instant::now())),
            master_checked_at: Cell::new(None),
            has_master_changed: Cell::new(false),
        })
    }
}

impl SharedRedis {
    fn new(server: Rc<SharedServer>, store_id: &str) -> Self {
        Self {
            connection: server.connection.with_store_id(store_id),
            server,
        }
    }

    /// True if the server still works, and is the master for this store's keys.
    async fn is_usable(&self) -> bool {
        if self.has_master_changed().await {
            return false;
        }
        let info = self.connection.fetch_info().await;
        if info.and_then(|info| info.check_compatibility()).is_err() {
            self.server.has_failed.set(true);
            return false;
        }
        !self.server.is_cluster
            || self
                .connection
                .find_redirection()
                .await
                .is_ok_and(|node| node.is_none())
    }

    /// Returns the result of `INFO`, which is at most [`MAX_CHECK_AGE`] old.
    pub async fn get_recent_info(&self) -> Result<Rc<ServerInfo>> {
        let mut recent_info = self.server.recent_info.lock().await;
        self.check_not_failed()?;
        let (info, fetched_at) = &mut *recent_info;
        if fetched_at.elapsed() > MAX_CHECK_AGE {
            let result = self.connection.fetch_info().await;
            *info = Rc::new(self.record_result(result.map_err(Into::into))?);
            *fetched_at = Instant::now();
        }
        Ok(info.clone())
    }

    /// See [`RedisConnection::has_master_changed`]. It asks at most once in [`MAX_CHECK_AGE`].
    pub async fn has_master_changed(&self) -> bool {
        let server = &self.server;
        let checked_at = server.master_checked_at.get();
        if checked_at.is_none_or(|time| time.elapsed() > MAX_CHECK_AGE) {
            server.master_checked_at.set(Some(Instant::now()));
            if self.connection.has_master_changed().await {
                server.has_master_changed.set(true);
            }
        }
        server.has_master_changed.get()
    }

    /// Waits until every write that the server has accepted is durable. Returns false if the
    /// store's intake epoch is no longer `epoch`.
    ///
    /// One wait covers the earlier writes of all stores, so concurrent calls share it.
    pub async fn wait_until_durable(&self, epoch: &[u8]) -> Result<bool> {
        let server = &self.server;
        let earlier_wait_count = server.started_wait_count.get();
        let mut durability = server.durability.lock().await;
        self.check_not_failed()?;
        if server.last_completed_wait_number.get() > earlier_wait_count {
            drop(durability);
            return Ok(self.connection.swap_epoch(epoch, epoch).await?);
        }
        server.started_wait_count.update(|count| count + 1);
        // This is also the write on that connection that `WAITAOF` and `WAIT` wait for.
        let wait_connection = durability
            .connection()
            .with_store_id(&self.connection.store_id);
        let result = wait_connection.swap_epoch(epoch, epoch).await;
        if result.is_err() {
            // The error may concern only this store. Then the connection still answers.
            self.record_result(durability.refresh_info().await)?;
        }
        if !result? {
            return Ok(false);
        }
        self.record_result(durability.wait_until_durable().await)?;
        server
            .last_completed_wait_number
            .set(server.started_wait_count.get());
        Ok(true)
    }

    /// See [`DurabilityTracker::refresh_replica_state`]. It does nothing during a durability wait.
    pub async fn refresh_replica_state(&self) -> Result<()> {
        self.check_not_failed()?;
        match self.server.durability.try_lock() {
            Ok(mut durability) => self.record_result(durability.refresh_replica_state().await),
            Err(_) => Ok(()),
        }
    }

    /// Returns `result`. If it is an error, marks the server as failed for all of its stores.
    fn record_result<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.server.has_failed.set(true))
    }

    fn check_not_failed(&self) -> Result<()> {
        let address = &self.connection.address;
        ensure!(
            !self.server.has_failed.get(),
            "the connection to {address} has failed"
        );
        Ok(())
    }
}
