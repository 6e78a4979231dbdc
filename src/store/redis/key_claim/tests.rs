//! Tests of the choice of Redis keys after a copy, restore or rename of a DelayQueue.

use k8s_openapi::jiff::Timestamp;

use super::decision::*;
use crate::{
    api::status::RedisStatus,
    store::redis::ownership::{ExchangeLocation, KeyMetadata},
};

const CREATED_AT_MS: i64 = 1000;
const NOW_MS: i64 = 1_000_000;

fn build_claimant(uid: &str, broker: &str, vhost: &str) -> KeyClaimant {
    KeyClaimant {
        name: format!("default/{uid}"),
        uid: uid.into(),
        location: ExchangeLocation {
            broker_id: broker.into(),
            vhost: vhost.into(),
            exchange: "delay".into(),
        },
        creation_time: Timestamp::from_second(100).ok(),
        is_deleted: false,
        redis_status: RedisStatus::default(),
    }
}

fn build_original() -> KeyClaimant {
    with_status_id(build_claimant("original", "production", "/"), "seed")
}

fn with_status_id(claimant: KeyClaimant, id: &str) -> KeyClaimant {
    KeyClaimant {
        redis_status: RedisStatus {
            id: id.into(),
            created: Some(CREATED_AT_MS),
            ..RedisStatus::default()
        },
        ..claimant
    }
}

fn build_unused_keys(id: &str) -> KeyCandidate {
    KeyCandidate {
        id: id.into(),
        ..KeyCandidate::default()
    }
}

fn build_unowned_keys(id: &str) -> KeyCandidate {
    KeyCandidate {
        metadata: KeyMetadata {
            created_at_ms: Some(CREATED_AT_MS),
            ..KeyMetadata::default()
        },
        ..build_unused_keys(id)
    }
}

/// Keys of generation 0 with a fresh heartbeat that has not been watched yet.
fn build_owned_keys(id: &str, owner: &KeyClaimant) -> KeyCandidate {
    let owner = Some(owner.build_owner(0));
    KeyCandidate {
        metadata: KeyMetadata {
            read_at_ms: NOW_MS,
            created_at_ms: Some(CREATED_AT_MS),
            owner,
            heartbeat_at_ms: NOW_MS,
        },
        ..build_unused_keys(id)
    }
}

fn build_context_with_peer(peer: KeyClaimant) -> OwnershipContext {
    OwnershipContext {
        peers: vec![peer],
        ..OwnershipContext::default()
    }
}

/// Decides between `seed` and the unused candidate `next`.
fn decide_claim(
    claimant: &KeyClaimant,
    context: &OwnershipContext,
    seed: &KeyCandidate,
) -> (String, ClaimDecision) {
    decide_claim_among(
        claimant,
        context,
        &[seed.clone(), build_unused_keys("next")],
    )
}

fn decide_claim_among(
    claimant: &KeyClaimant,
    context: &OwnershipContext,
    candidates: &[KeyCandidate],
) -> (String, ClaimDecision) {
    let (candidate, decision) =
        select_candidate(claimant, context, candidates).expect("a candidate is available");
    (candidate.id.clone(), decision)
}

fn build_claim_result(id: &str, generation: u32) -> (String, ClaimDecision) {
    (id.into(), ClaimDecision::Claim { generation })
}

fn build_watch_result() -> (String, ClaimDecision) {
    ("seed".into(), ClaimDecision::WatchHeartbeat)
}

#[test]
fn candidate_ids_are_stable() {
    let ids = Vec::from_iter(derive_candidate_ids("seed", "/").take(2));
    assert_eq!(ids, ["seed", "f3f17d31a6e81aae"]);
}

#[test]
fn copy_in_another_vhost_never_takes_over() {
    let abandoned = KeyCandidate {
        watch_duration: 100 * HEARTBEAT_WATCH_DURATION,
        ..build_owned_keys("seed", &build_original())
    };
    let copy = build_claimant("copy", "production", "staging");
    assert_eq!(
        decide_claim(&copy, &OwnershipContext::default(), &abandoned),
        build_claim_result("next", 0)
    );
    assert_eq!(
        decide_claim(
            &with_status_id(copy, "seed"),
            &OwnershipContext::default(),
            &abandoned
        ),
        build_claim_result("next", 0)
    );
}

#[test]
fn owner_keeps_its_keys_on_a_rebuilt_broker_without_status() {
    let keys = build_owned_keys("seed", &build_original());
    let rebuilt = build_claimant("original", "rebuilt", "/");
    assert_eq!(
        decide_claim(&rebuilt, &OwnershipContext::default(), &keys),
        build_claim_result("seed", 0)
    );
}

#[test]
fn copy_finds_its_keys_after_the_original_is_erased() {
    let copy = build_claimant("copy", "production", "staging");
    let candidates = [build_unused_keys("seed"), build_owned_keys("next", &copy)];
    assert_eq!(
        decide_claim_among(&copy, &OwnershipContext::default(), &candidates),
        build_claim_result("next", 0)
    );
}

#[test]
fn restore_takes_over_only_after_the_watch_duration() {
    let restored = build_claimant("restored", "new", "/");
    let mut keys = build_owned_keys("seed", &build_original());
    // An old heartbeat is not enough: Redis may have just recovered from an outage.
    keys.metadata.heartbeat_at_ms = 0;
    assert_eq!(
        decide_claim(&restored, &OwnershipContext::default(), &keys),
        build_watch_result()
    );
    keys.watch_duration = HEARTBEAT_WATCH_DURATION;
    assert_eq!(
        decide_claim(&restored, &OwnershipContext::default(), &keys),
        build_claim_result("seed", 1)
    );
}

#[test]
fn advancing_heartbeat_marks_a_clone_unless_its_own_schedulers_run() {
    let clone = build_claimant("clone", "staging", "/");
    let keys = KeyCandidate {
        has_heartbeat_advanced: true,
        ..build_owned_keys("seed", &build_original())
    };
    assert_eq!(
        decide_claim(&clone, &OwnershipContext::default(), &keys),
        build_claim_result("next", 0)
    );
    assert_eq!(
        decide_claim(
            &clone,
            &OwnershipContext {
                has_schedulers: true,
                ..OwnershipContext::default()
            },
            &keys
        ),
        build_watch_result()
    );
}

#[test]
fn live_resource_blocks_a_takeover_until_it_is_deleted() {
    let restored = build_claimant("restored", "new", "/");
    let keys = KeyCandidate {
        watch_duration: HEARTBEAT_WATCH_DURATION,
        ..build_owned_keys("seed", &build_original())
    };
    assert_eq!(
        decide_claim(&restored, &build_context_with_peer(build_original()), &keys).1,
        ClaimDecision::WaitForPeer("default/original".into())
    );
    let deleted = KeyClaimant {
        is_deleted: true,
        ..build_original()
    };
    assert_eq!(
        decide_claim(&restored, &build_context_with_peer(deleted), &keys),
        build_claim_result("seed", 1)
    );
}

#[test]
fn deleted_resource_never_takes_over() {
    let mut keys = KeyCandidate {
        watch_duration: HEARTBEAT_WATCH_DURATION,
        ..build_owned_keys("seed", &build_original())
    };
    keys.metadata.heartbeat_at_ms = 0;
    for broker in ["production", "staging"] {
        let deleted = KeyClaimant {
            is_deleted: true,
            ..build_claimant("clone", broker, "/")
        };
        assert_eq!(
            decide_claim(&deleted, &OwnershipContext::default(), &keys),
            build_claim_result("next", 0)
        );
    }
}

#[test]
fn renamed_resource_succeeds_its_predecessor() {
    let renamed = build_claimant("renamed", "production", "/");
    let mut keys = build_owned_keys("seed", &build_original());
    let consumed_inbox = OwnershipContext {
        inbox_has_consumers: true,
        ..OwnershipContext::default()
    };
    assert_eq!(
        decide_claim(&renamed, &consumed_inbox, &keys),
        build_claim_result("seed", 0)
    );
    let local_keys = KeyCandidate {
        is_owner_local: true,
        ..keys.clone()
    };
    assert_eq!(
        decide_claim(&renamed, &OwnershipContext::default(), &local_keys),
        build_claim_result("seed", 0)
    );
    keys.metadata.heartbeat_at_ms = NOW_MS - STALE_HEARTBEAT_MS;
    assert_eq!(
        decide_claim(&renamed, &OwnershipContext::default(), &keys),
        build_claim_result("seed", 1)
    );
}

#[test]
fn clone_with_the_same_broker_identity_waits_longer_than_terminating_pods_run() {
    let clone = build_claimant("clone", "production", "/");
    let mut keys = build_owned_keys("seed", &build_original());
    keys.has_heartbeat_advanced = true;
    keys.watch_duration = HEARTBEAT_WATCH_DURATION;
    assert_eq!(
        decide_claim(&clone, &OwnershipContext::default(), &keys),
        build_watch_result()
    );
    keys.watch_duration = SAME_BROKER_WATCH_DURATION;
    assert_eq!(
        decide_claim(&clone, &OwnershipContext::default(), &keys),
        build_claim_result("next", 0)
    );
}

#[test]
fn takeover_that_redis_lost_is_repeated() {
    let mut restored = with_status_id(build_claimant("restored", "new", "/"), "seed");
    restored.redis_status.owner_generation = Some(1);
    let context = OwnershipContext {
        has_schedulers: true,
        ..OwnershipContext::default()
    };
    assert_eq!(
        decide_claim(
            &restored,
            &context,
            &build_owned_keys("seed", &build_original())
        ),
        build_claim_result("seed", 1)
    );
    assert_eq!(
        decide_claim(&restored, &context, &build_unused_keys("seed")),
        build_claim_result("seed", 1)
    );
}

#[test]
fn unowned_keys_go_to_the_resource_that_has_them_in_its_status() {
    let copy = build_claimant("copy", "production", "staging");
    assert_eq!(
        decide_claim(
            &build_original(),
            &OwnershipContext::default(),
            &build_unowned_keys("seed")
        ),
        build_claim_result("seed", 0)
    );
    assert_eq!(
        decide_claim(
            &copy,
            &build_context_with_peer(build_original()),
            &build_unowned_keys("seed")
        ),
        build_claim_result("next", 0)
    );
}

#[test]
fn shared_unowned_keys_go_to_their_creator_or_else_the_oldest() {
    let older = Timestamp::from_second(1).ok();
    let created_id = derive_initial_id("original");
    for (id, is_original_expected) in [(created_id.as_str(), true), ("seed", false)] {
        let original = with_status_id(build_original(), id);
        let other = with_status_id(
            KeyClaimant {
                creation_time: older,
                ..build_claimant("other", "production", "b")
            },
            id,
        );
        let keeps_keys = |claimant: &KeyClaimant, peer: &KeyClaimant| {
            decide_claim(
                claimant,
                &build_context_with_peer(peer.clone()),
                &build_unowned_keys(id),
            )
            .0 == id
        };
        assert_eq!(keeps_keys(&original, &other), is_original_expected);
        assert_eq!(keeps_keys(&other, &original), !is_original_expected);
    }
}

#[test]
fn same_id_in_another_redis_is_not_shared() {
    let copy = with_status_id(build_claimant("second", "production", "staging"), "seed");
    let mut original = build_original();
    original.redis_status.created = Some(CREATED_AT_MS - 1);
    assert_eq!(
        decide_claim(
            &copy,
            &build_context_with_peer(original),
            &build_unowned_keys("seed")
        ),
        build_claim_result("seed", 0)
    );
}
