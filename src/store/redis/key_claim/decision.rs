//! Decides which Redis keys belong to a DelayQueue. This module does no I/O.
//!
//! The inbox argument `x-dormouse-redis-id` is immutable and is copied by a definitions import, so
//! it is only a *seed*. The seed and the ids derived from it are the *candidates*. A DelayQueue
//! uses the candidate that it owns or whose owner is gone, and otherwise the first unused one.
//!
//! In this module, the *owner* of keys is the DelayQueue that their [`KeyOwner`] record names. A
//! *holder* is a DelayQueue that has their id in its status. A gateway claims keys for
//! each of its exchanges in the same way, and keeps that status in memory.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::status::RedisStatus,
    store::redis::ownership::{ExchangeLocation, KeyMetadata, KeyOwner},
    util::digest::compute_digest,
};

/// How long the heartbeat of an owner on another broker must stay unchanged before a takeover.
pub const HEARTBEAT_WATCH_DURATION: Duration = Duration::from_secs(30);
/// How long the heartbeat of an owner on the same broker must stay fresh before the claimant
/// counts as a clone. It exceeds the 25 s for which a terminating scheduler can run, plus
/// `STALE_HEARTBEAT_MS`.
pub(super) const SAME_BROKER_WATCH_DURATION: Duration = Duration::from_secs(40);
/// A heartbeat of this age has missed two updates. That permits a takeover only if the owner is on
/// the same broker.
pub(super) const STALE_HEARTBEAT_MS: i64 = 10_000;
const MAX_CANDIDATES: usize = 256;
const ID_LENGTH: usize = 16;

/// A DelayQueue that has or needs Redis keys.
#[derive(Clone, Debug)]
pub struct KeyClaimant {
    /// `namespace/name`.
    pub name: String,
    pub uid: String,
    pub location: ExchangeLocation,
    pub creation_time: Option<Timestamp>,
    pub is_deleted: bool,
    pub redis_status: RedisStatus,
}

/// The inputs to the decision that do not come from Redis.
#[derive(Default)]
pub struct OwnershipContext {
    /// The other DelayQueues that have a Redis id in their status.
    pub peers: Vec<KeyClaimant>,
    /// Some scheduler consumes the claimant's inbox.
    pub inbox_has_consumers: bool,
    /// The claimant has scheduler pods, which could be the writers of a heartbeat.
    pub has_schedulers: bool,
}

/// One id that the claimant could use, with the state of its keys.
#[derive(Clone, Debug, Default)]
pub struct KeyCandidate {
    pub id: String,
    pub metadata: KeyMetadata,
    /// The recorded owner is, or recently was, a resource of this operator.
    pub is_owner_local: bool,
    /// How long the heartbeat has been watched without interruption.
    pub watch_duration: Duration,
    /// The heartbeat changed during `watch_duration`.
    pub has_heartbeat_advanced: bool,
}

/// What the claimant does with the selected candidate.
#[derive(Clone, Debug, PartialEq)]
pub enum ClaimDecision {
    /// Record the claimant as the owner, with this generation.
    Claim { generation: u32 },
    /// Stop the claimant's schedulers, and watch the heartbeat.
    WatchHeartbeat,
    /// The heartbeat has stopped, but this live DelayQueue has the keys in its status.
    WaitForPeer(String),
}

/// Why a candidate could be the claimant's, from the strongest reason to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ClaimBasis {
    /// The owner record names the claimant, or the claimant's status has the keys and that record
    /// is missing or has a lower generation.
    OwnRecord,
    /// The claimant replaces an owner at the same location, as after a rename, and keeps its
    /// generation.
    Successor,
    /// The owner has the same broker, vhost and exchange, but is not known to be a predecessor.
    SameBroker,
    /// The owner has the same vhost and exchange on another broker, or the keys exist without an
    /// owner record.
    SameVhostAndExchange,
    /// The keys do not exist.
    Unused,
}

/// The result for a candidate that does not belong to another DelayQueue.
struct Evaluation {
    basis: ClaimBasis,
    decision: ClaimDecision,
}

impl Evaluation {
    fn new_claim(basis: ClaimBasis, generation: u32) -> Self {
        Self {
            basis,
            decision: ClaimDecision::Claim { generation },
        }
    }
}

/// Returns the seed of a DelayQueue that has neither an inbox nor an id.
pub fn derive_initial_id(uid: &str) -> String {
    compute_digest([uid])[..ID_LENGTH].to_owned()
}

/// Returns the candidate ids in order, starting with `seed`. Stored messages are found by these
/// ids, so the derivation must never change.
pub fn derive_candidate_ids(seed: &str, vhost: &str) -> impl Iterator<Item = String> {
    let derive_next = move |id: &String| Some(compute_digest([id, vhost])[..ID_LENGTH].to_owned());
    std::iter::successors(Some(seed.to_owned()), derive_next).take(MAX_CANDIDATES)
}

impl KeyClaimant {
    /// Returns the record that the keys have once this DelayQueue owns them.
    pub fn build_owner(&self, generation: u32) -> KeyOwner {
        KeyOwner {
            uid: self.uid.clone(),
            location: self.location.clone(),
            generation,
        }
    }

    /// Returns the number of takeovers that the status records.
    pub fn get_owner_generation(&self) -> u32 {
        self.redis_status.owner_generation.unwrap_or_default()
    }

    fn has_same_vhost_and_exchange(&self, location: &ExchangeLocation) -> bool {
        self.location.vhost == location.vhost && self.location.exchange == location.exchange
    }
}

/// Returns the candidate to use or wait for, or `None` if every one belongs to another DelayQueue.
pub fn select_candidate<'a>(
    claimant: &KeyClaimant,
    context: &OwnershipContext,
    candidates: &'a [KeyCandidate],
) -> Option<(&'a KeyCandidate, ClaimDecision)> {
    let is_at_claimant_location = |candidate: &&KeyCandidate| {
        candidate
            .metadata
            .owner
            .as_ref()
            .is_some_and(|owner| owner.location == claimant.location)
    };
    // With several such candidates, the inbox's consumers could be the schedulers of any of them.
    let is_location_unique = candidates.iter().filter(is_at_claimant_location).count() == 1;
    let evaluations = candidates.iter().filter_map(|candidate| {
        let evaluation = evaluate_candidate(claimant, context, candidate, is_location_unique)?;
        Some((candidate, evaluation))
    });
    // Among candidates with the same basis, the one in the status is preferred.
    let (candidate, evaluation) = evaluations.min_by_key(|(candidate, evaluation)| {
        (evaluation.basis, candidate.id != claimant.redis_status.id)
    })?;
    Some((candidate, evaluation.decision))
}

/// True if no later candidate can be a better choice than `candidate`.
pub fn is_best_possible_candidate(
    claimant: &KeyClaimant,
    context: &OwnershipContext,
    candidate: &KeyCandidate,
) -> bool {
    let is_preferred =
        claimant.redis_status.id.is_empty() || claimant.redis_status.id == candidate.id;
    // This affects only the basis `Successor`.
    let is_location_unique = false;
    let evaluation = evaluate_candidate(claimant, context, candidate, is_location_unique);
    is_preferred && evaluation.is_some_and(|evaluation| evaluation.basis == ClaimBasis::OwnRecord)
}

/// Returns `None` if the candidate belongs to another DelayQueue.
fn evaluate_candidate(
    claimant: &KeyClaimant,
    context: &OwnershipContext,
    candidate: &KeyCandidate,
    is_location_unique: bool,
) -> Option<Evaluation> {
    let Some(owner) = &candidate.metadata.owner else {
        return evaluate_unowned_candidate(claimant, &context.peers, candidate);
    };
    if !claimant.has_same_vhost_and_exchange(&owner.location) {
        return None;
    }
    let status_generation =
        (claimant.redis_status.id == candidate.id).then(|| claimant.get_owner_generation());
    // A higher generation in the status means that a failover or restore of Redis lost a takeover.
    if owner.uid == claimant.uid || status_generation > Some(owner.generation) {
        let generation = owner.generation.max(status_generation.unwrap_or_default());
        return Some(Evaluation::new_claim(ClaimBasis::OwnRecord, generation));
    }
    let is_same_broker = owner.location.broker_id == claimant.location.broker_id;
    let shares_inbox = context.inbox_has_consumers && is_location_unique;
    if is_same_broker
        && (shares_inbox || candidate.is_owner_local || status_generation == Some(owner.generation))
    {
        // The generation stays, because both resources' schedulers serve the same inbox and target.
        return Some(Evaluation::new_claim(
            ClaimBasis::Successor,
            owner.generation,
        ));
    }
    // A resource that is being deleted must not take over messages, because it may erase them.
    if claimant.is_deleted {
        return None;
    }
    if is_same_broker {
        let decision = evaluate_owner_on_same_broker(context, candidate, owner)?;
        Some(Evaluation {
            basis: ClaimBasis::SameBroker,
            decision,
        })
    } else {
        let decision = evaluate_owner_on_other_broker(context, candidate, owner)?;
        Some(Evaluation {
            basis: ClaimBasis::SameVhostAndExchange,
            decision,
        })
    }
}

/// The claimant is either a restore of the owner or a clone of it.
fn evaluate_owner_on_other_broker(
    context: &OwnershipContext,
    candidate: &KeyCandidate,
    owner: &KeyOwner,
) -> Option<ClaimDecision> {
    if context.has_schedulers {
        return Some(ClaimDecision::WatchHeartbeat);
    }
    if candidate.has_heartbeat_advanced {
        return None;
    }
    if candidate.watch_duration < HEARTBEAT_WATCH_DURATION {
        return Some(ClaimDecision::WatchHeartbeat);
    }
    let is_live_holder = |peer: &&KeyClaimant| {
        let has_these_keys =
            peer.uid == owner.uid || peer.redis_status.created == candidate.metadata.created_at_ms;
        !peer.is_deleted && peer.redis_status.id == candidate.id && has_these_keys
    };
    Some(match context.peers.iter().find(is_live_holder) {
        Some(peer) => ClaimDecision::WaitForPeer(peer.name.clone()),
        None => ClaimDecision::Claim {
            generation: owner.generation + 1,
        },
    })
}

/// The claimant is usually the owner under a new name. It can also be a clone on a broker that
/// imported the original's `internal_cluster_id`. The heartbeat then continues although nothing
/// consumes the claimant's inbox.
fn evaluate_owner_on_same_broker(
    context: &OwnershipContext,
    candidate: &KeyCandidate,
    owner: &KeyOwner,
) -> Option<ClaimDecision> {
    let heartbeat_age_ms = candidate.metadata.read_at_ms - candidate.metadata.heartbeat_at_ms;
    if heartbeat_age_ms >= STALE_HEARTBEAT_MS {
        return Some(ClaimDecision::Claim {
            generation: owner.generation + 1,
        });
    }
    let is_owner_alive =
        candidate.has_heartbeat_advanced && candidate.watch_duration >= SAME_BROKER_WATCH_DURATION;
    (context.has_schedulers || !is_owner_alive).then_some(ClaimDecision::WatchHeartbeat)
}

/// Handles keys that do not exist, and keys from a Dormouse version that records no owner.
fn evaluate_unowned_candidate(
    claimant: &KeyClaimant,
    peers: &[KeyClaimant],
    candidate: &KeyCandidate,
) -> Option<Evaluation> {
    let is_in_status = claimant.redis_status.id == candidate.id;
    if let Some(holder) = find_prior_holder(claimant, peers, &candidate.id, &candidate.metadata) {
        // A holder whose broker works records itself as the owner in its next reconcile.
        let may_be_restore = !is_in_status
            && !claimant.is_deleted
            && claimant.has_same_vhost_and_exchange(&holder.location);
        return may_be_restore.then(|| Evaluation {
            basis: ClaimBasis::SameVhostAndExchange,
            decision: ClaimDecision::WaitForPeer(holder.name.clone()),
        });
    }
    if is_in_status {
        return Some(Evaluation::new_claim(
            ClaimBasis::OwnRecord,
            claimant.get_owner_generation(),
        ));
    }
    let basis = if candidate.metadata.created_at_ms.is_some() {
        ClaimBasis::SameVhostAndExchange
    } else {
        ClaimBasis::Unused
    };
    Some(Evaluation::new_claim(basis, 0))
}

/// For keys without an owner, returns the peer that has them in its status and has a better claim
/// than `claimant`.
pub fn find_prior_holder<'a>(
    claimant: &KeyClaimant,
    peers: &'a [KeyClaimant],
    id: &str,
    metadata: &KeyMetadata,
) -> Option<&'a KeyClaimant> {
    let keys_created_at_ms = metadata.created_at_ms?;
    let status_created_at_ms = claimant
        .redis_status
        .created
        .filter(|_| claimant.redis_status.id == id);
    let holds_keys = |peer: &&KeyClaimant| {
        // The same id in another Redis has another creation time.
        let is_same_redis = peer
            .redis_status
            .created
            .is_some_and(|time| time == keys_created_at_ms || Some(time) == status_created_at_ms);
        // `ConflictDetector` decides between two resources at the same location.
        peer.redis_status.id == id && is_same_redis && peer.location != claimant.location
    };
    // The original is the resource that the id was derived from, or else its oldest user.
    let get_rank = |resource: &KeyClaimant| {
        let is_creator = derive_initial_id(&resource.uid) == id;
        (
            !is_creator,
            resource.redis_status.id != id,
            resource.creation_time,
            resource.uid.clone(),
        )
    };
    let best_holder = peers
        .iter()
        .filter(holds_keys)
        .min_by_key(|peer| get_rank(peer));
    best_holder.filter(|holder| get_rank(holder) < get_rank(claimant))
}
