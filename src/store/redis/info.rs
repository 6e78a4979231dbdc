//! Parses the reply to `INFO`, and checks that the server is usable.

use crate::{
    diagnostic::{Finding, Reason},
    util::{text::to_single_line, version::Version},
};

/// A replica counts as online only if its last acknowledgement is more recent than this.
const MAX_REPLICA_LAG_SECONDS: u32 = 10;
/// The length to which a finding truncates the server's `maxmemory_policy`.
const MAX_POLICY_NAME_LENGTH: usize = 40;

/// The text of a reply to `INFO`.
pub struct ServerInfo(pub String);

impl ServerInfo {
    /// Returns an empty string if the field is absent.
    fn get_field(&self, name: &str) -> &str {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .unwrap_or_default()
    }

    /// Returns 0 if the field is absent or not a number.
    fn get_number(&self, name: &str) -> u64 {
        self.get_field(name).parse().unwrap_or(0)
    }

    /// Returns the id of the server process, which is the same at each of its addresses.
    pub fn get_run_id(&self) -> &str {
        self.get_field("run_id")
    }

    /// Whether the server is a node of a Redis Cluster.
    pub fn is_cluster(&self) -> bool {
        self.get_field("cluster_enabled") == "1"
    }

    /// Whether the append-only file (AOF) is enabled.
    pub fn has_aof(&self) -> bool {
        self.get_field("aof_enabled") == "1"
    }

    /// Whether a write to the AOF is in progress or has failed. False if none is being attempted.
    pub fn is_aof_write_pending(&self) -> bool {
        // A rewrite or a snapshot can defer the fsync until it ends.
        let activity_fields = [
            "aof_pending_bio_fsync",
            "aof_rewrite_in_progress",
            "rdb_bgsave_in_progress",
        ];
        activity_fields.iter().any(|name| self.get_number(name) > 0)
            || self.get_field("aof_last_write_status") == "err"
    }

    /// Whether a replica is connected, in any state.
    pub fn has_replica(&self) -> bool {
        self.get_number("connected_slaves") > 0
    }

    /// Whether a replica is synchronised and has a lag under [`MAX_REPLICA_LAG_SECONDS`].
    pub fn has_online_replica(&self) -> bool {
        (0..self.get_number("connected_slaves")).any(|index| {
            let replica = self.get_field(&format!("slave{index}"));
            let lag_seconds = replica
                .split(',')
                .find_map(|pair| pair.strip_prefix("lag=")?.parse::<u32>().ok());
            replica.contains("state=online")
                && lag_seconds.is_some_and(|seconds| seconds < MAX_REPLICA_LAG_SECONDS)
        })
    }

    /// Whether the server has a `maxmemory` and has reached it.
    pub fn is_out_of_memory(&self) -> bool {
        let used_bytes = self
            .get_number("used_memory")
            .saturating_sub(self.get_number("mem_not_counted_for_evict"));
        let max_bytes = self.get_number("maxmemory");
        max_bytes > 0 && used_bytes >= max_bytes
    }

    /// Fails if the server can evict the store's keys. Intake must then stop, but stored messages
    /// are still released.
    pub fn check_eviction_policy(&self) -> Result<(), Finding> {
        let policy = self.get_field("maxmemory_policy");
        if !policy.starts_with("allkeys-") {
            return Ok(());
        }
        let cause = format!(
            "Redis has maxmemory-policy {} and can evict waiting messages, so new ones are not \
             stored in it",
            to_single_line(policy, MAX_POLICY_NAME_LENGTH)
        );
        Err(Finding::new(Reason::RedisEvicts, cause)
            .with_remedy("set maxmemory-policy to noeviction"))
    }

    /// Fails if the server can be used for neither intake nor release.
    pub fn check_compatibility(&self) -> Result<(), Finding> {
        if self.get_field("redis_mode") == "sentinel" || self.get_field("server_mode") == "sentinel"
        {
            return Err(
                Finding::new(Reason::SecretInvalid, "the Redis url names a Sentinel")
                    .with_remedy("write it as redis+sentinel://host:26379/master"),
            );
        }
        let version = Version::parse(self.get_field("redis_version"));
        if version.is_none_or(|version| (version.major, version.minor) < (7, 2)) {
            return Err(Finding::new(
                Reason::RedisTooOld,
                "this Redis cannot confirm writes to disk",
            )
            .with_remedy("upgrade it to 7.2 or later, or to Valkey"));
        }
        if self.get_field("role") != "master" {
            return Err(
                Finding::new(Reason::RedisUnreachable, "this Redis is a replica")
                    .with_remedy("point the url at the master, or at its Sentinels"),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redis_before_7_2_is_incompatible() {
        let check_version = |version| {
            let info = ServerInfo(format!("redis_version:{version}\r\nrole:master\r\n"));
            info.check_compatibility().map_err(|finding| finding.reason)
        };
        assert_eq!(check_version("7.0.15"), Err(Reason::RedisTooOld));
        assert_eq!(check_version("7.2.0"), Ok(()));
        assert_eq!(check_version("10.0.1"), Ok(()));
    }
}
