//! Checks periodically that a session may still use its Redis server.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use crate::{
    scheduler::worker::Worker,
    store::redis::{ownership::SchedulerIdentity, shared::SharedRedis},
};

const SERVER_CHECK_INTERVAL: Duration = Duration::from_millis(4500);
const SENTINEL_CHECK_INTERVAL: Duration = Duration::from_millis(1500);

/// Fails when `shared_redis` must no longer be used, and never returns otherwise. It also updates
/// the backlog metrics and the heartbeat, so it must run only while the session is connected to the
/// broker.
///
/// Cancels `intake_drain_token` when Redis is configured to evict keys, so that intake acknowledges
/// what it has stored and stops.
pub async fn monitor_redis(
    worker: &Worker,
    shared_redis: &SharedRedis,
    identity: &SchedulerIdentity<'_>,
    intake_drain_token: Option<&CancellationToken>,
) -> Result<()> {
    let redis = &shared_redis.connection;
    let check_server = async {
        loop {
            let info = shared_redis.get_recent_info().await?;
            info.check_compatibility()?;
            if let Some(drain_token) = intake_drain_token
                && info.check_eviction_policy().is_err()
            {
                drain_token.cancel();
            }
            redis.check_permissions().await?;
            redis.write_heartbeat(identity).await?;
            let stats = redis.fetch_stats().await?;
            worker
                .metrics
                .set_backlog(stats.pending_count, stats.oldest_overdue_age);
            tokio::time::sleep(SERVER_CHECK_INTERVAL).await;
        }
    };
    // This is a separate loop, because an unresponsive master blocks `check_server`.
    let check_sentinels = async {
        if redis.address.sentinel_master.is_none() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(SENTINEL_CHECK_INTERVAL).await;
            ensure!(
                !shared_redis.has_master_changed().await,
                "Redis has a new master"
            );
        }
    };
    tokio::select! {
        result = check_server => result,
        result = check_sentinels => result,
    }
}
