//! Claims, counts and deletes the Redis keys of one vhost's delayed exchanges.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail};

use super::events::EventLog;
use crate::{
    api::{
        pool::GatewayEventKind,
        status::{IncidentReason, RedisStatus},
    },
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    scheduler::SecretSources,
    store::redis::{
        connection::RedisConnection,
        key_claim::{
            HeartbeatBaselines,
            decision::{self, ClaimDecision, KeyClaimant, OwnershipContext},
            read_candidates,
        },
        ownership::ExchangeLocation,
    },
    topology::{
        desired::state::ReconcileMode,
        gateway::{
            RedisCounts, VhostSpec, exchanges::list_exchange_names, get_redis_seed, select_mode,
        },
        strategy::stores::{StoreKind, find_redis_id},
    },
};

/// The keys that the Redis worker of one exchange uses.
#[derive(Clone)]
pub struct ClaimedKeys {
    pub id: String,
    /// See [`crate::store::redis::ownership::KeyOwner::generation`].
    pub generation: u32,
    /// When the keys were created, in epoch milliseconds. It is `None` if they do not exist.
    created_at_ms: Option<i64>,
    /// `None` if the last read failed.
    pending_count: Option<i64>,
}

pub struct RedisStores {
    secrets: SecretSources,
    spec: VhostSpec,
    /// The same for all replicas of this gateway.
    owner_uid: String,
    event_log: Arc<EventLog>,
    /// By exchange name.
    claims: BTreeMap<String, ClaimedKeys>,
    /// By exchange name, while the heartbeat of another owner is watched.
    key_owner_heartbeats: BTreeMap<String, HeartbeatBaselines>,
}

impl RedisStores {
    pub fn new(
        secrets: SecretSources,
        spec: VhostSpec,
        owner_uid: String,
        event_log: Arc<EventLog>,
    ) -> Self {
        Self {
            secrets,
            spec,
            owner_uid,
            event_log,
            claims: BTreeMap::new(),
            key_owner_heartbeats: BTreeMap::new(),
        }
    }

    pub fn get_keys(&self, exchange_name: &str) -> Option<&ClaimedKeys> {
        self.claims.get(exchange_name)
    }

    /// Returns the counts from the last call of [`Self::observe_stores`].
    pub fn get_counts(&self) -> RedisCounts {
        let claims = self.claims.iter();
        claims
            .map(|(name, keys)| (name.clone(), keys.pending_count))
            .collect()
    }

    /// Claims and counts the keys of each exchange in `snapshot` that has a Redis inbox. After an
    /// error for one exchange, it continues with the others.
    pub async fn observe_stores(&mut self, snapshot: &VhostSnapshot) -> Result<()> {
        for keys in self.claims.values_mut() {
            keys.pending_count = None;
        }
        let mut names = list_exchange_names(snapshot);
        self.claims.retain(|name, _| names.contains(name));
        names.retain(|name| self.claims.contains_key(name) || has_redis_inbox(name, snapshot));
        let Some(first_name) = names.first() else {
            return Ok(());
        };
        if self.secrets.redis.is_none() {
            bail!(
                "messages for exchange {first_name} may wait in Redis; add --redis-url until they \
                 are delivered"
            );
        }
        let connection = self
            .connect()
            .await
            .inspect_err(|_| self.key_owner_heartbeats.clear())?;
        let mut result = Ok(());
        for name in names {
            let mode = select_mode(&OwnerId::for_gateway(&name), snapshot);
            let is_in_use = self.spec.store == StoreKind::Redis
                && !self.spec.is_draining
                && mode == ReconcileMode::Active;
            let store_result = self
                .observe_store(&connection, &name, is_in_use, snapshot)
                .await;
            result = result.and(store_result.with_context(|| format!("exchange {name}")));
        }
        result
    }

    /// Claims the keys of the exchange `name`, which has just been created.
    pub async fn claim_new_store(&mut self, name: &str, snapshot: &VhostSnapshot) -> Result<()> {
        let connection = self.connect().await?;
        // Another replica may have deleted the keys of an earlier exchange with this name.
        self.claims.remove(name);
        let is_in_use = true;
        self.observe_store(&connection, name, is_in_use, snapshot)
            .await
    }

    /// Deletes the empty keys of each exchange that has no Redis inbox in `snapshot`. The caller
    /// must hold the vhost's lock, so that no other gateway declares the exchange again.
    pub async fn delete_unused_keys(&mut self, snapshot: &VhostSnapshot) -> Result<()> {
        let mut names = Vec::from_iter(self.claims.keys().cloned());
        names.retain(|name| !has_redis_inbox(name, snapshot));
        for name in names {
            let connection = self.connect().await?;
            let store = connection.connect_to_store(&self.claims[&name].id).await?;
            if store.count_messages().await? == 0 {
                let include_unowned = true;
                store.delete_keys(&self.owner_uid, include_unowned).await?;
                self.claims.remove(&name);
            }
        }
        Ok(())
    }

    /// The Secret is read each time, so that a rotated password takes effect.
    async fn connect(&self) -> Result<RedisConnection> {
        let store_id = "";
        Ok(RedisConnection::connect(&self.secrets.read_redis_address()?, store_id).await?)
    }

    /// `is_in_use` is true if the store receives new messages. Otherwise no key is created.
    async fn observe_store(
        &mut self,
        connection: &RedisConnection,
        name: &str,
        is_in_use: bool,
        snapshot: &VhostSnapshot,
    ) -> Result<()> {
        let claimant = self.build_claimant(name, snapshot);
        let mut is_claimed = false;
        if let Some(keys) = self.claims.get(name) {
            let store = connection.connect_to_store(&keys.id).await?;
            let metadata = store.read_key_metadata().await?;
            is_claimed = metadata.owner.is_some_and(|owner| {
                owner.location == claimant.location && owner.generation == keys.generation
            });
            let was_emptied =
                keys.created_at_ms.is_some() && keys.created_at_ms != metadata.created_at_ms;
            if was_emptied && is_in_use {
                self.report_emptied_keys(name);
                is_claimed = false;
            }
        }
        if !is_claimed {
            self.claim_keys(connection, claimant, is_in_use, snapshot)
                .await?;
        }
        if let Some(keys) = self.claims.get_mut(name) {
            let store = connection.connect_to_store(&keys.id).await?;
            keys.pending_count = Some(store.count_messages().await?);
        }
        Ok(())
    }

    fn build_claimant(&self, name: &str, snapshot: &VhostSnapshot) -> KeyClaimant {
        let keys = self.claims.get(name);
        KeyClaimant {
            name: name.into(),
            uid: self.owner_uid.clone(),
            location: ExchangeLocation {
                broker_id: snapshot.broker_identity.clone(),
                vhost: self.spec.vhost.clone(),
                exchange: name.into(),
            },
            creation_time: None,
            is_deleted: false,
            redis_status: RedisStatus {
                id: keys.map(|keys| keys.id.clone()).unwrap_or_default(),
                owner_generation: keys.map(|keys| keys.generation),
                ..RedisStatus::default()
            },
        }
    }

    async fn claim_keys(
        &mut self,
        connection: &RedisConnection,
        claimant: KeyClaimant,
        may_create_keys: bool,
        snapshot: &VhostSnapshot,
    ) -> Result<()> {
        let name = &claimant.name;
        let owner = OwnerId::for_gateway(name);
        let inbox_name = owner.get_object_name(&StoreKind::Redis.get_inbox_role());
        let inbox = snapshot.queues.get(&inbox_name);
        let context = OwnershipContext {
            peers: Vec::new(),
            inbox_has_consumers: inbox.is_some_and(|inbox| inbox.statistics.consumers > Some(0)),
            has_schedulers: self.claims.contains_key(name),
        };
        let seed = get_redis_seed(&owner, &self.spec.vhost, snapshot);
        let ids = Vec::from_iter(decision::derive_candidate_ids(&seed, &self.spec.vhost));
        let mut baselines = self.key_owner_heartbeats.remove(name).unwrap_or_default();
        let is_local_uid = |_: &str| false;
        let candidates = read_candidates(
            connection,
            &ids,
            &claimant,
            &context,
            &mut baselines,
            is_local_uid,
        )
        .await?;
        let selection = decision::select_candidate(&claimant, &context, &candidates);
        let Some((candidate, ClaimDecision::Claim { generation })) = selection else {
            // The heartbeat may be that of this gateway's own worker, which now stops.
            if self.claims.remove(name).is_none() {
                self.key_owner_heartbeats.insert(name.clone(), baselines);
            }
            bail!(
                "its Redis keys belong to another gateway; this one takes them over if that one \
                 stays stopped for {} s, and otherwise gets keys of its own",
                decision::HEARTBEAT_WATCH_DURATION.as_secs()
            );
        };

        let store = connection.connect_to_store(&candidate.id).await?;
        if may_create_keys || candidate.metadata.created_at_ms.is_some() {
            let key_owner = claimant.build_owner(generation);
            store.set_key_owner(&key_owner, &candidate.metadata).await?;
        }
        // Another replica may have made the same claim first.
        let metadata = store.read_key_metadata().await?;
        if metadata
            .owner
            .is_some_and(|owner| owner.location != claimant.location)
        {
            bail!("its Redis keys changed while they were being claimed, so the claim is retried");
        }
        let keys = ClaimedKeys {
            id: candidate.id.clone(),
            generation,
            created_at_ms: metadata.created_at_ms,
            pending_count: None,
        };
        self.claims.insert(name.clone(), keys);
        Ok(())
    }

    fn report_emptied_keys(&self, name: &str) {
        let message = format!(
            "Redis was found emptied or swapped, and any messages that waited in it for exchange \
             {name} in vhost {} are missing; restore its data, or point the Secret back",
            self.spec.vhost
        );
        let incident = GatewayEventKind::Incident(IncidentReason::RedisEmptied, message);
        self.event_log.record_event(incident);
    }
}

fn has_redis_inbox(exchange_name: &str, snapshot: &VhostSnapshot) -> bool {
    find_redis_id(&OwnerId::for_gateway(exchange_name), snapshot).is_some()
}
