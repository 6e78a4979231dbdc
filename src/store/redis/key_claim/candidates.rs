//! Reads the state of the candidate keys from Redis.

use std::{collections::BTreeMap, time::Instant};

use super::decision::{self, KeyCandidate, KeyClaimant, OwnershipContext};
use crate::{
    diagnostic::{Finding, Reason},
    store::redis::{connection::RedisConnection, ownership::ExchangeLocation},
};

/// Deleted exchanges leave gaps among the candidates. A scan ends after this many consecutive
/// unused ones.
const MAX_GAP_LENGTH: usize = 8;

/// The first heartbeat that was read for each Redis id. A reconcile that does not read the
/// heartbeats discards it, so that a Redis outage does not count as time without a heartbeat.
pub type HeartbeatBaselines = BTreeMap<String, HeartbeatSample>;

/// One read of the heartbeat that schedulers write to Redis.
#[derive(Clone, Copy)]
pub struct HeartbeatSample {
    heartbeat_at_ms: i64,
    read_at: Instant,
}

/// Reads the candidates with these `ids` in order, until no later one can be a better choice.
/// The first heartbeat of each id is recorded in `key_owner_heartbeats`. `is_local_uid` gives
/// [`KeyCandidate::is_owner_local`].
pub async fn read_candidates(
    connection: &RedisConnection,
    ids: &[String],
    claimant: &KeyClaimant,
    ownership_context: &OwnershipContext,
    key_owner_heartbeats: &mut HeartbeatBaselines,
    is_local_uid: impl Fn(&str) -> bool,
) -> Result<Vec<KeyCandidate>, Finding> {
    let status_index = ids
        .iter()
        .position(|id| *id == claimant.redis_status.id)
        .unwrap_or_default();
    let mut candidates = Vec::new();
    let mut gap_length = 0;
    for (index, id) in ids.iter().enumerate() {
        let metadata = match connection
            .connect_to_store(id)
            .await?
            .read_key_metadata()
            .await
        {
            // The ACL may allow only the keys that are in use.
            Err(finding) if finding.reason == Reason::PermissionDenied && index > status_index => {
                break;
            }
            result => result?,
        };
        let sample = HeartbeatSample {
            heartbeat_at_ms: metadata.heartbeat_at_ms,
            read_at: Instant::now(),
        };
        let first_sample = *key_owner_heartbeats.entry(id.clone()).or_insert(sample);
        gap_length = if metadata.created_at_ms.is_some() {
            0
        } else {
            gap_length + 1
        };
        let candidate = KeyCandidate {
            id: id.clone(),
            is_owner_local: metadata
                .owner
                .as_ref()
                .is_some_and(|owner| is_local_uid(&owner.uid)),
            watch_duration: first_sample.read_at.elapsed(),
            has_heartbeat_advanced: metadata.heartbeat_at_ms != first_sample.heartbeat_at_ms,
            metadata,
        };
        let is_best_possible =
            decision::is_best_possible_candidate(claimant, ownership_context, &candidate);
        candidates.push(candidate);
        if is_best_possible || (gap_length >= MAX_GAP_LENGTH && index >= status_index) {
            break;
        }
    }
    Ok(candidates)
}

/// Returns a connection to the keys derived from `seed` whose owner is at `location`.
/// Among several, it prefers the owner with `preferred_uid`. It claims nothing.
pub async fn find_owned_store(
    connection: &RedisConnection,
    seed: &str,
    location: &ExchangeLocation,
    preferred_uid: Option<&str>,
) -> Result<Option<RedisConnection>, Finding> {
    let mut first_match = None;
    let mut gap_length = 0;
    for id in decision::derive_candidate_ids(seed, &location.vhost) {
        let store = connection.connect_to_store(&id).await?;
        let Some(owner) = store.read_key_metadata().await?.owner else {
            gap_length += 1;
            if gap_length >= MAX_GAP_LENGTH {
                break;
            }
            continue;
        };
        gap_length = 0;
        if owner.location != *location {
            continue;
        }
        if preferred_uid.is_none_or(|uid| uid == owner.uid) {
            return Ok(Some(store));
        }
        first_match.get_or_insert(store);
    }
    Ok(first_match)
}
