//! A connection to the master that holds a DelayQueue's keys.
//!
//! It never reconnects, because `WAITAOF` and `WAIT` are meaningful only on the server that
//! accepted the writes. After a restart or a failover it fails, and the caller starts a new
//! session.

use std::time::Duration;

use futures::future::select_ok;
use redis::{
    Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value,
    aio::MultiplexedConnection, cmd,
};

use super::{
    error::classify_error,
    info::ServerInfo,
    script::{LuaScript, STATS_SCRIPT, ScriptCall},
    transport,
};
use crate::{
    config::redis::{HostPort, RedisConnectionConfig},
    diagnostic::Finding,
};

/// The last segment of each key's name, in the order of `KEYS` in `scripts/common.lua`.
const KEY_SUFFIXES: [&str; 5] = ["due", "messages", "leases", "meta", "dictionaries"];

/// A connection to one master, bound to the keys of one store. A clone shares the socket.
#[derive(Clone)]
pub struct RedisConnection {
    pub address: RedisConnectionConfig,
    /// The master that `address` resolved to.
    pub host: HostPort,
    /// The id in the names of the keys.
    pub store_id: String,
    connection: MultiplexedConnection,
    keys: [String; KEY_SUFFIXES.len()],
}

/// The state of one store at one instant.
pub struct StoreStats {
    /// When the keys were created, in epoch milliseconds. It changes if Redis is flushed or
    /// replaced.
    pub created_at_ms: i64,
    /// Identifies the intake session that may write. It is empty until the first one starts.
    pub intake_epoch: String,
    pub pending_count: i64,
    /// How long ago the oldest unclaimed message became due, or `None` if none is due.
    pub oldest_overdue_age: Option<Duration>,
}

impl RedisConnection {
    /// Connects to the master that holds the keys of `store_id`, and checks that it is supported.
    pub async fn connect(address: &RedisConnectionConfig, store_id: &str) -> Result<Self, Finding> {
        let result = Self::connect_to_master(address, store_id).await;
        let redis = result.map_err(|error| classify_error(address, &error))?;
        redis.fetch_info().await?.check_compatibility()?;
        Ok(redis)
    }

    /// Returns a connection for the keys of another `store_id`. In a Cluster they can be on another
    /// node. Otherwise the socket is shared.
    pub async fn connect_to_store(&self, store_id: &str) -> Result<Self, Finding> {
        if self.fetch_info().await?.is_cluster() {
            return Self::connect(&self.address, store_id).await;
        }
        Ok(self.with_store_id(store_id))
    }

    /// Returns a connection that shares this one's socket, for the keys of `store_id`.
    pub(super) fn with_store_id(&self, store_id: &str) -> Self {
        Self::from_connection(
            &self.address,
            self.host.clone(),
            self.connection.clone(),
            store_id,
        )
    }

    /// Opens a separate socket to the same server, for the same keys.
    pub async fn open_second_connection(&self) -> Result<Self, Finding> {
        let connection =
            self.classify_result(transport::connect_to_server(&self.address, &self.host).await)?;
        Ok(Self::from_connection(
            &self.address,
            self.host.clone(),
            connection,
            &self.store_id,
        ))
    }

    fn from_connection(
        address: &RedisConnectionConfig,
        host: HostPort,
        connection: MultiplexedConnection,
        store_id: &str,
    ) -> Self {
        // The braces are a hash tag, which keeps all keys in one slot of a Cluster.
        let keys = KEY_SUFFIXES.map(|suffix| format!("dormouse:{{{store_id}}}:{suffix}"));
        Self {
            address: address.clone(),
            host,
            store_id: store_id.into(),
            connection,
            keys,
        }
    }

    async fn connect_to_master(
        address: &RedisConnectionConfig,
        store_id: &str,
    ) -> RedisResult<Self> {
        let hosts = match &address.sentinel_master {
            Some(master_name) => vec![transport::query_sentinels(address, master_name).await?],
            None => address.hosts.clone(),
        };
        let attempts = hosts
            .into_iter()
            .map(|host| Box::pin(Self::connect_to_host(address, host, store_id)));
        let (redis, _) = select_ok(attempts).await?;
        let info = ServerInfo(redis.run_raw_command(&cmd("INFO")).await?);
        if info.is_cluster()
            && let Some(slot_master) = redis.find_redirection().await?
        {
            return Self::connect_to_host(address, slot_master, store_id).await;
        }
        Ok(redis)
    }

    /// Returns the Cluster node that serves this store's keys, if it is another one.
    pub(super) async fn find_redirection(&self) -> RedisResult<Option<HostPort>> {
        match self
            .run_raw_command::<Value>(cmd("EXISTS").arg(&self.keys[0]))
            .await
        {
            Ok(_) => Ok(None),
            Err(error) => parse_redirection(&error, &self.host).map(Some).ok_or(error),
        }
    }

    async fn connect_to_host(
        address: &RedisConnectionConfig,
        host: HostPort,
        store_id: &str,
    ) -> RedisResult<Self> {
        let connection = transport::connect_to_server(address, &host).await?;
        Ok(Self::from_connection(address, host, connection, store_id))
    }

    /// Runs `command` and decodes its reply.
    pub async fn run_command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Finding> {
        self.classify_result(self.run_raw_command(command).await)
    }

    /// Like [`Self::run_command`], for a caller that handles specific error codes.
    pub(super) async fn run_raw_command<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        command.query_async(&mut self.connection.clone()).await
    }

    /// Returns a call of `script` with this store's `KEYS` and an empty `ARGV`.
    pub(super) fn build_script_call(&self, script: &'static LuaScript) -> ScriptCall {
        ScriptCall::new(script, &self.keys)
    }

    /// Runs `call` and decodes its reply. The script is loaded if the server has not cached it.
    pub(super) async fn run_script<T: FromRedisValue>(
        &self,
        call: &ScriptCall,
    ) -> Result<T, Finding> {
        self.classify_result(self.run_raw_script(call).await)
    }

    /// Like [`Self::run_script`], for a caller that handles specific error codes.
    pub(super) async fn run_raw_script<T: FromRedisValue>(
        &self,
        call: &ScriptCall,
    ) -> RedisResult<T> {
        match self.run_raw_command(&call.command).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.run_raw_command::<Value>(&call.build_load_command())
                    .await?;
                self.run_raw_command(&call.command).await
            }
            result => result,
        }
    }

    pub(super) fn classify_result<T>(&self, result: RedisResult<T>) -> Result<T, Finding> {
        result.map_err(|error| classify_error(&self.address, &error))
    }

    /// Runs `INFO`.
    pub async fn fetch_info(&self) -> Result<ServerInfo, Finding> {
        self.run_command(&cmd("INFO")).await.map(ServerInfo)
    }

    /// Reads the store's statistics, and records its creation time if it has none.
    pub async fn fetch_stats(&self) -> Result<StoreStats, Finding> {
        let should_record_creation_time = true;
        self.run_stats_script(should_record_creation_time).await
    }

    /// Returns the number of pending messages. It creates no key.
    pub async fn count_messages(&self) -> Result<i64, Finding> {
        let should_record_creation_time = false;
        Ok(self
            .run_stats_script(should_record_creation_time)
            .await?
            .pending_count)
    }

    /// Reads the store's statistics. Unless `should_record_creation_time` is set, it writes
    /// nothing, so deleted keys are not recreated.
    pub async fn run_stats_script(
        &self,
        should_record_creation_time: bool,
    ) -> Result<StoreStats, Finding> {
        let mut call = self.build_script_call(&STATS_SCRIPT);
        call.arg(u8::from(should_record_creation_time));
        let (created_at_ms, intake_epoch, pending_count, overdue_micros): (_, _, _, i64) =
            self.run_script(&call).await?;
        let oldest_overdue_age =
            (overdue_micros > 0).then(|| Duration::from_micros(overdue_micros.cast_unsigned()));
        Ok(StoreStats {
            created_at_ms,
            intake_epoch,
            pending_count,
            oldest_overdue_age,
        })
    }

    /// Whether the Sentinels have promoted another server. The old master may still report that it
    /// is the master.
    pub async fn has_master_changed(&self) -> bool {
        let Some(master_name) = &self.address.sentinel_master else {
            return false;
        };
        transport::query_sentinels(&self.address, master_name)
            .await
            .is_ok_and(|master| master != self.host)
    }
}

/// Returns the node that a `MOVED` or `ASK` error from `replying_host` redirects to.
fn parse_redirection(error: &RedisError, replying_host: &HostPort) -> Option<HostPort> {
    let (node, _slot) = error.redirect_node()?;
    let (host, port) = node.rsplit_once(':')?;
    // An empty host name stands for the host that replied.
    let host = if host.is_empty() {
        &replying_host.0
    } else {
        host
    };
    Some((host.to_owned(), port.parse().ok()?))
}
