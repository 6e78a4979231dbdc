//! The owner that the `meta` key records, and its heartbeat.
//!
//! Importing broker definitions copies the store id to another vhost or broker, so the id alone
//! does not identify the owner of the keys. The operator assigns the owner, and schedulers check
//! it.

use super::{
    connection::RedisConnection,
    script::{DELETE_KEYS_SCRIPT, HEARTBEAT_SCRIPT, READ_OWNER_SCRIPT, SET_OWNER_SCRIPT},
};
use crate::diagnostic::Finding;

/// Where a DelayQueue's entry exchange is.
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeLocation {
    /// The broker's identity, as in `status.broker`.
    pub broker_id: String,
    pub vhost: String,
    pub exchange: String,
}

/// The DelayQueue that a set of keys belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyOwner {
    /// The resource's Kubernetes UID.
    pub uid: String,
    pub location: ExchangeLocation,
    /// Incremented by each takeover from an owner whose schedulers had stopped. Schedulers with a
    /// lower generation refuse the keys.
    pub generation: u32,
}

/// The ownership fields of `meta`. Times are epoch milliseconds on Redis's clock.
#[derive(Clone, Debug, Default)]
pub struct KeyMetadata {
    pub read_at_ms: i64,
    /// `None` if the keys do not exist.
    pub created_at_ms: Option<i64>,
    /// `None` if the keys do not exist, or were created by a version that records no owner.
    pub owner: Option<KeyOwner>,
    /// When the owner was recorded, or one of its schedulers last reported that it is connected to
    /// its broker.
    pub heartbeat_at_ms: i64,
}

/// The DelayQueue that a scheduler was started for.
pub struct SchedulerIdentity<'a> {
    pub vhost: &'a str,
    pub exchange: &'a str,
    /// See [`KeyOwner::generation`].
    pub generation: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum HeartbeatMode {
    CheckOnly,
    CheckAndWrite,
}

impl RedisConnection {
    /// Reads the owner of the keys without creating them.
    pub async fn read_key_metadata(&self) -> Result<KeyMetadata, Finding> {
        type OptionalString = Option<String>;
        type Fields = (
            Option<i64>,
            OptionalString,
            OptionalString,
            OptionalString,
            OptionalString,
            Option<u32>,
            Option<i64>,
        );
        let call = self.build_script_call(&READ_OWNER_SCRIPT);
        let (read_at_ms, fields): (i64, Fields) = self.run_script(&call).await?;
        let (created_at_ms, uid, broker_id, vhost, exchange, generation, heartbeat_at_ms) = fields;
        let location = ExchangeLocation {
            broker_id: broker_id.unwrap_or_default(),
            vhost: vhost.unwrap_or_default(),
            exchange: exchange.unwrap_or_default(),
        };
        let owner = uid.map(|uid| KeyOwner {
            uid,
            location,
            generation: generation.unwrap_or_default(),
        });
        Ok(KeyMetadata {
            read_at_ms,
            created_at_ms,
            owner,
            heartbeat_at_ms: heartbeat_at_ms.unwrap_or_default(),
        })
    }

    /// Records `owner`. Returns false, without writing, if the current owner is no longer the one
    /// in `expected`, or if `owner` raises the generation and the heartbeat has advanced since
    /// `expected` was read.
    pub async fn set_key_owner(
        &self,
        owner: &KeyOwner,
        expected: &KeyMetadata,
    ) -> Result<bool, Finding> {
        let previous = expected.owner.as_ref();
        let expected_uid = previous.map_or("", |previous| &previous.uid);
        let is_takeover = previous.is_some_and(|previous| previous.generation < owner.generation);
        let expected_heartbeat = if is_takeover {
            expected.heartbeat_at_ms.to_string()
        } else {
            String::new()
        };
        let ExchangeLocation {
            broker_id,
            vhost,
            exchange,
        } = &owner.location;
        let mut call = self.build_script_call(&SET_OWNER_SCRIPT);
        call.arg(expected_uid).arg(expected_heartbeat);
        call.arg(&owner.uid)
            .arg(broker_id)
            .arg(vhost)
            .arg(exchange)
            .arg(owner.generation);
        self.run_script(&call).await
    }

    /// Deletes the keys with their messages if the resource with `uid` owns them, or if they have
    /// no owner and `include_unowned` is set. Otherwise it does nothing.
    pub async fn delete_keys(&self, uid: &str, include_unowned: bool) -> Result<(), Finding> {
        let mut call = self.build_script_call(&DELETE_KEYS_SCRIPT);
        call.arg(uid).arg(u8::from(include_unowned));
        self.run_script(&call).await
    }

    /// Fails if the keys belong to a DelayQueue other than `identity`.
    pub async fn check_ownership(&self, identity: &SchedulerIdentity<'_>) -> anyhow::Result<()> {
        self.run_heartbeat_script(identity, HeartbeatMode::CheckOnly)
            .await
    }

    /// Like [`Self::check_ownership`], and also advances the heartbeat. Call it only while
    /// connected to the broker, so that schedulers of a lost broker do not keep a restored
    /// DelayQueue from taking over.
    pub async fn write_heartbeat(&self, identity: &SchedulerIdentity<'_>) -> anyhow::Result<()> {
        self.run_heartbeat_script(identity, HeartbeatMode::CheckAndWrite)
            .await
    }

    async fn run_heartbeat_script(
        &self,
        identity: &SchedulerIdentity<'_>,
        mode: HeartbeatMode,
    ) -> anyhow::Result<()> {
        let should_write = mode == HeartbeatMode::CheckAndWrite;
        let mut call = self.build_script_call(&HEARTBEAT_SCRIPT);
        call.arg(identity.vhost)
            .arg(identity.exchange)
            .arg(identity.generation)
            .arg(u8::from(should_write));
        let is_owner: bool = self.run_script(&call).await?;
        anyhow::ensure!(
            is_owner,
            "the Redis keys dormouse:{{{}}}:* belong to another DelayQueue; the operator assigns \
             new keys to this one",
            self.store_id
        );
        Ok(())
    }
}
