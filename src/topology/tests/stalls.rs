//! The detection of stalled queues, and the redelivery of their dead letters.

use std::collections::BTreeSet;

use super::*;
use crate::{
    naming::{CLOCK_NAME, OwnerId},
    rabbitmq::operation::Operation,
    topology::strategy::ladder,
};

/// The times, in seconds, of the plans that had redelivery operations or a stall finding.
#[derive(Default)]
struct StallTimeline {
    redelivery_times_seconds: Vec<usize>,
    finding_times_seconds: Vec<usize>,
}

/// Reconciles every 10 s, with `messages_dlx` of the TTL queue set to each of `dead_letter_counts`.
fn record_timeline(dead_letter_counts: impl IntoIterator<Item = i64>) -> StallTimeline {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    let expected_policies = fixture.snapshot.policies.clone();
    let mut timeline = StallTimeline::default();
    for (index, count) in dead_letter_counts.into_iter().enumerate() {
        fixture.get_queue_mut(TTL_QUEUE).statistics.messages_dlx = Some(count);
        let plan = fixture.reconcile_once(&spec, Active);
        if !plan.redelivery_operations.is_empty() {
            timeline.redelivery_times_seconds.push(index * 10);
        }
        if list_reasons(&plan).contains(&Reason::TargetNotAccepting) {
            timeline.finding_times_seconds.push(index * 10);
        }
        assert_eq!(fixture.snapshot.policies, expected_policies);
        fixture.now += Duration::from_secs(10);
    }
    timeline
}

#[test]
fn one_stuck_dead_letter_is_redelivered_with_backoff_and_then_reported() {
    let timeline = record_timeline([1; 14]);
    assert_eq!(timeline.redelivery_times_seconds, [30, 60, 120]);
    assert_eq!(timeline.finding_times_seconds, [120, 130]);
}

#[test]
fn queue_at_the_unconfirmed_limit_is_reported_after_half_the_settle_time() {
    let timeline = record_timeline([32, 90, 0]);
    assert_eq!(timeline.redelivery_times_seconds, [10]);
    assert_eq!(timeline.finding_times_seconds, [10]);
}

#[test]
fn busy_queue_is_not_treated_as_stalled() {
    let timeline = record_timeline([3, 0, 900, 400, 2, 2, 3, 1, 0]);
    assert!(timeline.redelivery_times_seconds.is_empty());
    assert!(timeline.finding_times_seconds.is_empty());
}

/// Builds a running queue with 5 messages of 50 bytes in total, and the given length limit.
fn build_destination(limit_argument: &str, limit: i64, overflow: &str) -> Queue {
    let arguments = build_arguments([
        (limit_argument, limit.into()),
        ("x-overflow", overflow.into()),
    ]);
    let mut queue = Queue::new_quorum("destination", arguments);
    queue.statistics.state = Some("running".into());
    queue.statistics.messages = Some(5);
    queue.statistics.message_bytes = Some(50);
    queue
}

/// Routes the TTL queue to `destination` through an exchange of `exchange_type`. Returns the state
/// that the first plan's finding gives for `destination`.
fn find_reported_state(
    exchange_type: &str,
    dead_letter_count: i64,
    destination: Queue,
) -> Option<String> {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    fixture.get_queue_mut(TTL_QUEUE).statistics.messages_dlx = Some(dead_letter_count);
    fixture.add_binding(
        "dormouse.in.out",
        TopologyNode::Exchange("intermediate".into()),
    );
    fixture.add_binding("intermediate", destination.to_node());
    fixture.declare_exchange("intermediate", exchange_type);
    fixture
        .snapshot
        .apply_operation(&Operation::DeclareQueue(destination));
    let plan = fixture.plan_delay_queue(&spec, Active);
    plan.iter_findings().find_map(|finding| {
        Some(
            finding
                .cause
                .split_once("queue destination is ")?
                .1
                .to_owned(),
        )
    })
}

#[test]
fn full_or_stopped_destination_is_reported_from_one_snapshot() {
    let mut stopped_queue = build_destination("x-max-length", 6, "reject-publish");
    stopped_queue.statistics.state = Some("minority".into());
    let cases = [
        (
            build_destination("x-max-length", 5, "reject-publish"),
            Some("full"),
        ),
        (
            build_destination("x-max-length-bytes", 50, "reject-publish"),
            Some("full"),
        ),
        (stopped_queue, Some("down")),
        (build_destination("x-max-length", 6, "reject-publish"), None),
        (build_destination("x-max-length", 5, "drop-head"), None),
    ];
    for (destination, expected_state) in cases {
        assert_eq!(
            find_reported_state("fanout", 1, destination.clone()).as_deref(),
            expected_state,
            "{destination:?}"
        );
    }
}

/// Fewer dead letters may be in transit to the topic exchange's other queues.
#[test]
fn full_destination_behind_a_topic_is_reported_only_at_the_unconfirmed_limit() {
    let full_queue = build_destination("x-max-length", 5, "reject-publish");
    assert!(find_reported_state("topic", 31, full_queue.clone()).is_none());
    assert!(find_reported_state("topic", 32, full_queue).is_some());
}

#[test]
fn missing_route_is_reported_from_one_snapshot() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_fixed_spec("in");
    fixture.reconcile_once(&spec, Active);
    fixture.get_queue_mut(TTL_QUEUE).statistics.messages_dlx = Some(1);
    let reports_no_route = |plan: Plan| {
        plan.iter_findings()
            .any(|finding| finding.cause.contains("no route"))
    };
    assert!(!reports_no_route(fixture.plan_delay_queue(&spec, Active)));
    fixture.delete_node(TopologyNode::Exchange("dormouse.in.out".into()));
    assert!(reports_no_route(fixture.plan_delay_queue(&spec, Active)));
}

#[test]
fn redelivery_policy_for_all_ladder_steps_is_split_at_the_pattern_limit() {
    let mut fixture = PlannerFixture::with_major_version(4);
    let spec = build_ladder_spec("orders.delayed.exchange");
    fixture.reconcile_once(&spec, Active);
    let owner = OwnerId::for_delay_queue(&spec.exchange);
    for ttl in ladder::list_step_ttls() {
        let step = ladder::build_step_queue(&owner, ttl);
        fixture
            .snapshot
            .apply_operation(&Operation::DeclareQueue(step));
    }
    fixture.is_spec_applied = true;
    fixture.delete_node(TopologyNode::Exchange(
        "dormouse.orders.delayed.exchange.ladder-due".into(),
    ));

    let mut redelivered_names = BTreeSet::new();
    for operation in fixture.plan_delay_queue(&spec, Active).iter_operations() {
        fixture.snapshot.apply_operation(operation);
        for queue in fixture.snapshot.queues.values() {
            if fixture
                .find_policy_name(queue)
                .is_some_and(|name| name.contains("nudge"))
            {
                redelivered_names.insert(queue.name.clone());
            }
        }
    }
    let has_dead_letter_exchange = |queue: &&Queue| {
        queue.arguments.contains_key("x-dead-letter-exchange") && queue.name != CLOCK_NAME
    };
    let expected_names = fixture
        .snapshot
        .queues
        .values()
        .filter(has_dead_letter_exchange)
        .map(|queue| queue.name.clone());
    assert_eq!(redelivered_names, expected_names.collect());
}
