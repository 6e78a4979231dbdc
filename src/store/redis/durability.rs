//! Waits until earlier writes can survive a crash or a failover of Redis.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::cmd;

use super::{connection::RedisConnection, info::ServerInfo};
use crate::diagnostic::Finding;

/// Twice the fsync interval of `appendfsync everysec`.
const FSYNC_TIMEOUT_MS: u64 = 2000;
const REPLICA_TIMEOUT_MS: u64 = 500;
/// Replaces [`REPLICA_TIMEOUT_MS`] once [`REPLICA_GRACE_PERIOD`] has passed.
const DEGRADED_REPLICA_TIMEOUT_MS: u64 = 5;
/// A replica that stops acknowledging writes may have been promoted. This gives the Sentinels or
/// the Cluster time to report that. Only acks are delayed: messages are stored and released
/// meanwhile.
const REPLICA_GRACE_PERIOD: Duration = Duration::from_secs(10);
const MAX_INFO_AGE: Duration = Duration::from_secs(1);

/// Runs `WAITAOF` and `WAIT` as the server's configuration requires. Both block the connection, so
/// it should not be shared with concurrent writes.
pub struct DurabilityTracker {
    redis: RedisConnection,
    info: ServerInfo,
    info_fetched_at: Instant,
    /// When `WAIT` first timed out after its last success. The grace period starts here and not at
    /// that success, because idle time is no evidence of a failover.
    unreplicated_since: Option<Instant>,
    /// True if a durability wait must run `WAIT`. When the last replica disconnects, it stays true
    /// until [`REPLICA_GRACE_PERIOD`] has passed.
    expects_replica: bool,
}

impl DurabilityTracker {
    /// Reads the server's persistence and replication state.
    pub async fn new(redis: RedisConnection) -> Result<Self, Finding> {
        let info = redis.fetch_info().await?;
        // Under Sentinel, a master may have no replica because its replica has just been promoted.
        let expects_replica = redis.address.sentinel_master.is_some() && !info.has_replica();
        Ok(Self {
            redis,
            info,
            info_fetched_at: Instant::now(),
            unreplicated_since: None,
            expects_replica,
        })
    }

    pub fn connection(&self) -> &RedisConnection {
        &self.redis
    }

    /// Waits for every write that the server accepted up to this connection's last write.
    ///
    /// If `WAIT` or `WAITAOF` is unavailable, that confirmation is skipped, and the operator
    /// reports `RedisNotDurable`. Failing instead would store and release the unacknowledged
    /// messages again in every session.
    pub async fn wait_until_durable(&mut self) -> Result<()> {
        self.expects_replica |= self.info.has_replica();
        if self.info_fetched_at.elapsed() > MAX_INFO_AGE {
            self.refresh_info().await?;
        }
        self.wait_for_fsync().await?;
        self.wait_for_replica().await
    }

    async fn wait_for_fsync(&mut self) -> Result<()> {
        while self.info.has_aof() && self.is_fsync_pending().await? {
            self.refresh_info().await?;
            // Under `appendfsync no`, `WAITAOF` never succeeds. The operator reports that setting.
            if !self.info.is_aof_write_pending() {
                break;
            }
        }
        Ok(())
    }

    async fn wait_for_replica(&mut self) -> Result<()> {
        while self.expects_replica {
            let is_degraded = self
                .unreplicated_since
                .is_some_and(|since| since.elapsed() > REPLICA_GRACE_PERIOD);
            let timeout_ms = if is_degraded {
                DEGRADED_REPLICA_TIMEOUT_MS
            } else {
                REPLICA_TIMEOUT_MS
            };
            let command = cmd("WAIT").arg(1).arg(timeout_ms).take();
            let Some(replica_count) = self.redis.run_wait_command::<u32>(&command).await? else {
                break;
            };
            if replica_count > 0 {
                self.unreplicated_since = None;
                break;
            }
            self.unreplicated_since.get_or_insert_with(Instant::now);
            if is_degraded {
                self.expects_replica = self.info.has_replica();
                break;
            }
        }
        Ok(())
    }

    /// Call this periodically while nothing is written. A replica that reconnects during that time
    /// could be promoted before the next write, so it gets a new grace period.
    pub async fn refresh_replica_state(&mut self) -> Result<()> {
        if self.info_fetched_at.elapsed() > MAX_INFO_AGE / 2 {
            self.refresh_info().await?;
        }
        if self.info.has_online_replica() {
            self.unreplicated_since = None;
        }
        Ok(())
    }

    /// Reads the persistence and replication state again.
    pub async fn refresh_info(&mut self) -> Result<()> {
        self.info = self.redis.fetch_info().await?;
        self.info_fetched_at = Instant::now();
        if !self.expects_replica && self.info.has_replica() {
            self.expects_replica = true;
            self.unreplicated_since = None;
        }
        Ok(())
    }

    /// True if `WAITAOF` timed out. False if it confirmed the fsync or is unavailable.
    async fn is_fsync_pending(&self) -> Result<bool> {
        let command = cmd("WAITAOF").arg(1).arg(0).arg(FSYNC_TIMEOUT_MS).take();
        let reply = self.redis.run_wait_command::<(u32, u32)>(&command).await?;
        Ok(reply.is_some_and(|(local_count, _)| local_count == 0))
    }
}
