//! Reports Redis settings that can lose or delay messages. This module does no I/O.

use crate::{
    diagnostic::{Finding, Reason},
    store::redis::{info::ServerInfo, permissions::WaitSupport},
};

/// Returns `RedisFull` if the server has reached `maxmemory`.
pub fn check_memory(info: &ServerInfo) -> Option<Finding> {
    let cause = "Redis is full, so new messages wait in the inbox and will be late";
    info.is_out_of_memory()
        .then(|| Finding::new(Reason::RedisFull, cause).with_remedy("raise its maxmemory"))
}

/// Returns `RedisNotDurable` if a crash or a failover would lose messages. `is_fsync_disabled` is
/// true for `appendfsync no`.
pub fn check_persistence(info: &ServerInfo, is_fsync_disabled: bool) -> Option<Finding> {
    if info.has_online_replica() {
        return None;
    }
    if !info.has_aof() || is_fsync_disabled {
        let cause = "Redis has neither a synced AOF nor a replica, so a crash loses waiting \
                     messages";
        let remedy = "set appendonly yes with appendfsync everysec or always, or add a replica";
        return Some(Finding::new(Reason::RedisNotDurable, cause).with_remedy(remedy));
    }
    let cause = "no replica of Redis is keeping up, so a failover loses messages";
    info.has_replica()
        .then(|| Finding::new(Reason::RedisNotDurable, cause).with_remedy("restart or remove it"))
}

/// Returns `RedisNotDurable` if the schedulers need `WAIT` or `WAITAOF` on this server but cannot
/// run it.
pub fn check_wait_support(
    info: &ServerInfo,
    uses_sentinel: bool,
    support: WaitSupport,
) -> Option<Finding> {
    let lacks_wait = (info.has_replica() || uses_sentinel) && !support.has_wait;
    let lacks_waitaof = info.has_aof() && !support.has_waitaof;
    let commands = match (lacks_wait, lacks_waitaof) {
        (false, false) => return None,
        (true, false) => "WAIT",
        (false, true) => "WAITAOF",
        (true, true) => "WAIT and WAITAOF",
    };
    let cause = format!(
        "Redis refuses {commands}, so messages leave the inbox before Redis confirms them, and a \
         crash or failover can lose the latest ones"
    );
    let remedy = "add +wait +waitaof to the user's ACL, or use a Redis that has these commands";
    Some(Finding::new(Reason::RedisNotDurable, cause).with_remedy(remedy))
}
