//! The Lua scripts. Each file in `scripts/` documents its arguments and its reply.

use std::sync::LazyLock;

use redis::{Cmd, Script, ToRedisArgs, cmd};

type LazyScript = LazyLock<LuaScript>;

pub static STATS_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/stats.lua")));
pub static SWAP_EPOCH_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/swap_epoch.lua")));
pub static PUT_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::with_permission_guard(include_str!("scripts/put.lua")));
pub static CLAIM_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::with_permission_guard(include_str!("scripts/claim.lua")));
pub static SETTLE_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/settle.lua")));
pub static PAGE_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/page.lua")));
pub static FIND_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/find.lua")));
pub static UPDATE_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::with_permission_guard(include_str!("scripts/update.lua")));
pub static READ_OWNER_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/read_owner.lua")));
pub static SET_OWNER_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/set_owner.lua")));
pub static HEARTBEAT_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/heartbeat.lua")));
pub static DELETE_KEYS_SCRIPT: LazyScript =
    LazyLock::new(|| LuaScript::new(include_str!("scripts/delete_keys.lua")));
pub static CHECK_PERMISSIONS_SCRIPT: LazyScript = LazyLock::new(|| {
    LuaScript::with_permission_guard(include_str!("scripts/check_permissions.lua"))
});

/// The complete source of a script, and the SHA-1 hash by which Redis caches it.
pub struct LuaScript {
    source: String,
    hash: String,
}

impl LuaScript {
    /// Inserts `common.lua` after the shebang, which must remain the first line of `script`.
    fn new(script: &str) -> Self {
        let source = script.replacen('\n', concat!("\n", include_str!("scripts/common.lua")), 1);
        Self {
            hash: Script::new(&source).get_hash().into(),
            source,
        }
    }

    /// Like [`Self::new`], for a script that must not start unless the ACL allows every command
    /// that changes a message.
    fn with_permission_guard(script: &str) -> Self {
        Self::new(&script.replacen(
            '\n',
            concat!("\n", include_str!("scripts/permission_guard.lua")),
            1,
        ))
    }
}

/// An `EVALSHA` command. It is used instead of [`Script`], which copies each argument twice more.
pub struct ScriptCall {
    script: &'static LuaScript,
    pub command: Cmd,
}

impl ScriptCall {
    pub fn new(script: &'static LuaScript, keys: &[String]) -> Self {
        let mut command = cmd("EVALSHA");
        command.arg(&script.hash).arg(keys.len()).arg(keys);
        Self { script, command }
    }

    /// Appends `value` to `ARGV`.
    pub fn arg(&mut self, value: impl ToRedisArgs) -> &mut Self {
        self.command.arg(value);
        self
    }

    /// Returns the command that adds the script to the server's cache.
    pub fn build_load_command(&self) -> Cmd {
        cmd("SCRIPT").arg("LOAD").arg(&self.script.source).take()
    }
}

/// The state in which a script found a message id.
#[derive(Clone, Copy, PartialEq)]
pub enum MessageState {
    NotFound,
    /// The message was waiting for its due time or for a retry.
    Pending,
    /// A scheduler had claimed the message.
    Releasing,
}

impl MessageState {
    /// Decodes one of the state constants in `common.lua`.
    pub(super) fn from_code(code: u8) -> Self {
        match code {
            0 => Self::NotFound,
            1 => Self::Pending,
            _ => Self::Releasing,
        }
    }
}
