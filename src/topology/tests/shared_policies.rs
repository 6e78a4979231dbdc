//! The policies that all resources in a vhost share.

use fancy_regex::Regex;
use proptest::{collection, prelude::*};

use super::*;
use crate::{
    naming::{CLOCK_NAME, TEMPORARY_QUEUE_NAMES},
    topology::{
        desired::shared_policies::{INBOX_POLICY_NAME, INBOX_TTL_MS},
        settings::get_effective_settings,
    },
};

fn get_numeric_setting(fixture: &PlannerFixture, queue_name: &str, key: &str) -> Option<u64> {
    get_effective_settings(&fixture.snapshot, &TopologyNode::Queue(queue_name.into()))
        .get(key)?
        .as_u64()
}

#[test]
fn override_policy_excludes_a_foreign_queue_with_a_matching_name() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_queue("mail+1.undeliverable");
    fixture.reconcile_once(&build_fixed_spec("in"), Active);
    let pattern = Regex::new(&fixture.snapshot.policies["dormouse.shield"].pattern).unwrap();
    let matched_names: Vec<_> = fixture
        .snapshot
        .queues
        .keys()
        .filter(|name| pattern.is_match(name.as_str()).unwrap())
        .collect();
    assert_eq!(
        matched_names,
        [
            "dormouse.in.gate-1m",
            TTL_QUEUE,
            "dormouse.in.ttl-grace",
            "in.undeliverable"
        ]
    );
}

#[test]
fn lock_and_probe_queues_cause_no_drift() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.reconcile_once(&build_ladder_spec("in"), Active);
    for name in TEMPORARY_QUEUE_NAMES {
        fixture.declare_queue(name);
    }
    let plan = fixture.reconcile_once(&build_ladder_spec("in"), Active);
    assert_eq!(plan.changes, []);
}

#[test]
fn inbox_policy_is_written_first_and_matches_only_owned_inboxes() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_queue("dormouse.foreign.redis-inbox");
    let plan = fixture.reconcile_once(&build_ladder_spec("in"), Active);
    assert!(
        matches!(&plan.changes[1], Operation::PutPolicy(policy) if policy.name == INBOX_POLICY_NAME)
    );
    let has_inbox_ttl =
        |name: &&String| get_numeric_setting(&fixture, name, "message-ttl") == Some(INBOX_TTL_MS);
    let matched_names: Vec<_> = fixture
        .snapshot
        .queues
        .keys()
        .filter(has_inbox_ttl)
        .collect();
    assert_eq!(matched_names, ["dormouse.in.ladder-inbox"]);
}

#[test]
fn inbox_policy_is_removed_with_the_last_inbox() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.reconcile_once(&build_fixed_spec("other"), Active);
    assert!(!fixture.snapshot.policies.contains_key(INBOX_POLICY_NAME));
    fixture.reconcile_once(&build_ladder_spec("first"), Active);
    fixture.reconcile_once(&build_ladder_spec("second"), Active);
    fixture.reconcile_once(&build_ladder_spec("first"), Destroy);
    assert!(fixture.snapshot.policies.contains_key(INBOX_POLICY_NAME));
    fixture.reconcile_once(&build_ladder_spec("second"), Destroy);
    assert!(!fixture.snapshot.policies.contains_key(INBOX_POLICY_NAME));
}

#[test]
fn consumer_disconnected_timeout_is_set_from_rabbitmq_4_3() {
    for (minor_version, expected_ms) in [(2, None), (3, Some(2000))] {
        let mut fixture = PlannerFixture::with_major_version(4);
        fixture.snapshot.version.minor = minor_version;
        fixture.reconcile_once(&build_ladder_spec("in"), Active);
        for queue_name in [
            "dormouse.in.ladder-inbox",
            "dormouse.in.ladder-due",
            "in.undeliverable",
        ] {
            assert_eq!(
                get_numeric_setting(&fixture, queue_name, "consumer-disconnected-timeout"),
                expected_ms
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// `VhostSnapshot::apply_operation` panics on a pattern over the limit.
    #[test]
    fn policies_fit_the_pattern_limit_and_match_only_owned_queues(
        exchange in "in|[.+]{199}a|[.+]{240}a",
        foreign_names in collection::btree_set(
            r"[a-z]{60}\.undeliverable|dormouse\.[a-z]{60}\.redis-inbox",
            0..40,
        ),
    ) {
        let mut fixture = PlannerFixture::with_major_version(4);
        let mut fixed_spec = build_fixed_spec(&exchange);
        fixed_spec.target.routing_key = Some("key".into());
        let ladder_spec = build_ladder_spec("ladder");
        fixture.reconcile_once(&fixed_spec, Active);
        fixture.reconcile_once(&ladder_spec, Active);
        let source_queue = ".".repeat(251);
        for name in foreign_names.iter().chain([&source_queue]) {
            fixture.declare_queue(name);
        }
        let plan = fixture.plan_retries(&source_queue, &[], None, Active);
        fixture.apply_plan(&plan);
        fixture.reconcile_once(&ladder_spec, Active);

        // The clock queue belongs to no owner, so only the shared policy covers it.
        for queue in fixture.snapshot.queues.values().filter(|queue| queue.name != CLOCK_NAME) {
            let has_policy = fixture.find_policy_name(queue).is_some();
            prop_assert_eq!(has_policy, !foreign_names.contains(&queue.name), "{}", queue.name);
        }
        let ttl_ms = get_numeric_setting(&fixture, "dormouse.ladder.ladder-inbox", "message-ttl");
        prop_assert_eq!(ttl_ms, Some(INBOX_TTL_MS));
        prop_assert_eq!(fixture.plan_delay_queue(&fixed_spec, Active).iter_operations().count(), 0);

        fixture.reconcile_once(&fixed_spec, Destroy);
        fixture.reconcile_once(&ladder_spec, Destroy);
        let plan = fixture.plan_retries(&source_queue, &[], None, Destroy);
        fixture.apply_plan(&plan);
        prop_assert!(fixture.snapshot.policies.is_empty(), "{:?}", fixture.snapshot.policies);
    }
}
