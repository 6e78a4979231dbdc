//! Checks which commands the Redis user's ACL allows.

use redis::{Cmd, FromRedisValue, Value, cmd};

use super::{connection::RedisConnection, script::CHECK_PERMISSIONS_SCRIPT};
use crate::diagnostic::Finding;

/// Which of the commands that confirm a write are available to this user on this server.
#[derive(Clone, Copy)]
pub struct WaitSupport {
    pub has_wait: bool,
    pub has_waitaof: bool,
}

impl RedisConnection {
    /// Fails with `PermissionDenied` unless the user may run everything that intake and release
    /// need.
    pub async fn check_permissions(&self) -> Result<(), Finding> {
        self.run_script(&self.build_script_call(&CHECK_PERMISSIONS_SCRIPT))
            .await
    }

    /// Runs `WAIT` and `WAITAOF` for zero confirmations, which does not block.
    pub async fn probe_wait_support(&self) -> Result<WaitSupport, Finding> {
        let wait_reply = self
            .run_wait_command::<Value>(cmd("WAIT").arg(0).arg(1))
            .await?;
        let waitaof_reply = self
            .run_wait_command::<Value>(cmd("WAITAOF").arg(0).arg(0).arg(1))
            .await?;
        Ok(WaitSupport {
            has_wait: wait_reply.is_some(),
            has_waitaof: waitaof_reply.is_some(),
        })
    }

    /// Runs `WAIT` or `WAITAOF`. Returns `None` if the ACL denies the command or the server does
    /// not implement it.
    pub async fn run_wait_command<T: FromRedisValue>(
        &self,
        command: &Cmd,
    ) -> Result<Option<T>, Finding> {
        match self.run_raw_command(command).await {
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            // Servers word "unknown command" differently. A master that became a replica also
            // replies ERR, and its writes must not be acknowledged, so check the role.
            Err(error) if error.code() == Some("ERR") => self
                .fetch_info()
                .await?
                .check_compatibility()
                .map(|()| None),
            result => self.classify_result(result).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_of_the_scheduler_scripts_is_checked() {
        let checks = [
            include_str!("scripts/check_permissions.lua"),
            include_str!("scripts/permission_guard.lua"),
        ]
        .concat();
        let scripts = [
            include_str!("scripts/claim.lua"),
            include_str!("scripts/common.lua"),
            include_str!("scripts/heartbeat.lua"),
            include_str!("scripts/put.lua"),
            include_str!("scripts/settle.lua"),
            include_str!("scripts/stats.lua"),
            include_str!("scripts/swap_epoch.lua"),
        ]
        .concat();
        let calls = ["redis.call('", "call_batch('"]
            .into_iter()
            .flat_map(|prefix| scripts.split(prefix).skip(1));
        // Every script starts with TIME, so a denial of it needs no check.
        let calls = Vec::from_iter(calls.filter(|call| !call.starts_with("TIME")));
        assert!(!calls.is_empty());
        for call in calls {
            let (command, arguments) = call.split_once("', ").expect("the command has a key");
            let key = arguments
                .split([',', ')'])
                .next()
                .expect("split yields at least one item");
            assert!(
                checks.contains(&format!("{{ '{command}', {key}")),
                "{command} on {key} is not checked"
            );
        }
    }
}
