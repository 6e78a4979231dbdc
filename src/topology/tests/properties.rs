//! Properties that hold for any spec, any sequence of edits and any interruption.

use std::collections::BTreeMap;

use proptest::{collection, option, prelude::*, sample::Index};
use serde_json::Value;

use super::*;
use crate::{
    api::delay_queue::{Destination, Strategy as DelayStrategy, Target},
    naming::CLOCK_NAME,
    rabbitmq::model::{ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE_ARGUMENT, get_string_argument},
    topology::strategy::stores::StoreKind,
    util::duration::DurationMs,
};

const ENTRY_EXCHANGE: &str = "in";
const TARGET_NAMES: [&str; 4] = ["x1", "x2", "q1", "q2"];
/// The `x-delay` values that a generated spec can list.
const TIER_DELAYS_MS: [u64; 5] = [0, 1000, 2000, 3000, 4000];
/// Those values, and one that no spec lists.
const ALL_DELAYS_MS: [u64; 6] = [0, 1000, 2000, 3000, 4000, 7];

fn generate_spec() -> impl Strategy<Value = ValidatedSpec> {
    let generate_delay = || (1..5_u64).prop_map(|seconds| DurationMs::from_millis(seconds * 1000));
    let strategy = prop_oneof![
        generate_delay().prop_map(DelayStrategy::Fixed),
        collection::btree_set(generate_delay(), 1..4).prop_map(DelayStrategy::Tiers),
        Just(DelayStrategy::Ladder),
        Just(DelayStrategy::Redis),
        Just(DelayStrategy::Plugin)
    ];
    let destination = prop_oneof![
        "x[12]".prop_map(Destination::Exchange),
        "q[12]".prop_map(Destination::Queue)
    ];
    (strategy, destination, option::of("k[12]")).prop_map(|(strategy, destination, routing_key)| {
        ValidatedSpec {
            exchange: ENTRY_EXCHANGE.into(),
            target: Target {
                destination,
                routing_key,
                should_create: true,
            },
            strategy,
        }
    })
}

/// Generates a vhost on which up to three earlier specs were applied, each possibly in part.
fn generate_snapshot() -> impl Strategy<Value = VhostSnapshot> {
    let edits = collection::vec((generate_spec(), any::<Index>()), 0..4);
    (3..5_u32, edits).prop_map(|(major_version, edits)| {
        let mut fixture = PlannerFixture::with_major_version(major_version);
        for (spec, interruption) in edits {
            let plan = fixture.plan_delay_queue(&spec, Active);
            fixture.apply_plan_prefix(&plan, interruption);
        }
        fixture.snapshot
    })
}

/// Returns the queues and application exchanges to which `exchange_name` routes a message whose
/// only header is `header` with `value`.
fn route_message(
    snapshot: &VhostSnapshot,
    exchange_name: &str,
    header: &str,
    value: &Value,
) -> Vec<TopologyNode> {
    let Some(exchange) = snapshot.exchanges.get(exchange_name) else {
        return Vec::new();
    };
    let is_match = |binding: &&Binding| {
        binding.arguments.is_empty() || binding.arguments.get(header) == Some(value)
    };
    let bindings = snapshot
        .get_bindings_from(exchange_name)
        .iter()
        .filter(is_match);
    let mut next_nodes: Vec<_> = bindings
        .map(|binding| binding.destination.clone())
        .collect();
    if next_nodes.is_empty() {
        let alternate = get_string_argument(&exchange.arguments, ALTERNATE_EXCHANGE);
        next_nodes.extend(alternate.map(|name| TopologyNode::Exchange(name.into())));
    }
    let follow_internal_exchange = |node| match node {
        TopologyNode::Exchange(name) if name.starts_with("dormouse.") => {
            route_message(snapshot, &name, header, value)
        }
        destination => vec![destination],
    };
    next_nodes
        .into_iter()
        .flat_map(follow_internal_exchange)
        .collect()
}

/// Returns the nodes to which the entry exchange routes a message with an `x-delay` of `delay_ms`.
fn route_from_entry(snapshot: &VhostSnapshot, delay_ms: u64) -> Vec<TopologyNode> {
    route_message(snapshot, ENTRY_EXCHANGE, "x-delay", &delay_ms.into())
}

/// Returns the nodes to which the output exchange routes an expired message.
fn route_from_output(snapshot: &VhostSnapshot) -> Vec<TopologyNode> {
    route_message(
        snapshot,
        "dormouse.in.out",
        "x-last-death-reason",
        &"expired".into(),
    )
}

/// Returns the nodes at which a message with an `x-delay` of `delay_ms` ends, after every TTL.
fn find_final_destinations(snapshot: &VhostSnapshot, delay_ms: u64) -> Vec<TopologyNode> {
    let mut unvisited_nodes = route_from_entry(snapshot, delay_ms);
    let mut destinations = Vec::new();
    while let Some(node) = unvisited_nodes.pop() {
        let arguments = snapshot.get_arguments(&node);
        match arguments
            .and_then(|arguments| get_string_argument(arguments, DEAD_LETTER_EXCHANGE_ARGUMENT))
        {
            _ if node.name().ends_with("-sink") => {}
            _ if node.name().ends_with("-inbox") => destinations.push(node),
            Some(exchange) if exchange.ends_with(".out") => {
                unvisited_nodes.extend(route_from_output(snapshot))
            }
            Some(exchange) if exchange.contains(".route-fresh-") => {
                unvisited_nodes.extend(route_message(
                    snapshot,
                    exchange,
                    "x-first-death-reason",
                    &"expired".into(),
                ))
            }
            Some(exchange) => unvisited_nodes.extend(route_message(
                snapshot,
                exchange,
                "x-delay",
                &delay_ms.into(),
            )),
            None => destinations.push(node),
        }
    }
    destinations
}

fn avoids_dlq(snapshot: &VhostSnapshot, delay_ms: u64) -> bool {
    find_final_destinations(snapshot, delay_ms)
        .iter()
        .all(|node| !node.name().ends_with(".undeliverable"))
}

/// Returns an operation that deletes each object, policy and binding.
fn list_possible_deletions(snapshot: &VhostSnapshot) -> Vec<Operation> {
    let exchanges = snapshot
        .exchanges
        .values()
        .map(|exchange| Operation::DeleteNode(exchange.to_node()));
    let queues = snapshot
        .queues
        .values()
        .map(|queue| Operation::DeleteNode(queue.to_node()));
    let policies = snapshot
        .policies
        .keys()
        .cloned()
        .map(Operation::DeletePolicy);
    let bindings = snapshot
        .bindings
        .values()
        .flatten()
        .cloned()
        .map(Operation::Unbind);
    exchanges
        .chain(queues)
        .chain(policies)
        .chain(bindings)
        .collect()
}

proptest! {
    #[test]
    fn applying_a_plan_leaves_no_difference(
        snapshot in generate_snapshot(),
        spec in generate_spec(),
        deletion_indexes in collection::vec(any::<Index>(), 0..4),
    ) {
        let mut fixture = PlannerFixture::from_snapshot(snapshot);
        for index in deletion_indexes {
            let deletions = list_possible_deletions(&fixture.snapshot);
            if !deletions.is_empty() {
                fixture.snapshot.apply_operation(index.get(&deletions));
            }
        }
        fixture.reconcile_once(&spec, Active);
        prop_assert_eq!(fixture.plan_delay_queue(&spec, Active).changes, []);
        let settled_plan = fixture.reconcile_until_settled(&spec, Active);
        prop_assert_eq!(settled_plan.changes, []);
        prop_assert_eq!(settled_plan.removals, []);
        prop_assert_eq!(settled_plan.draining_queues, []);
    }

    #[test]
    fn message_has_exactly_one_destination_after_every_operation(
        snapshot in generate_snapshot(),
        spec in generate_spec(),
    ) {
        let mut fixture = PlannerFixture::from_snapshot(snapshot);
        for operation in fixture.plan_delay_queue(&spec, Active).iter_operations() {
            fixture.snapshot.apply_operation(operation);
            if fixture.snapshot.exchanges.contains_key(ENTRY_EXCHANGE) {
                for delay_ms in ALL_DELAYS_MS {
                    let destinations = find_final_destinations(&fixture.snapshot, delay_ms);
                    prop_assert_eq!(destinations.len(), 1, "x-delay {} after {}", delay_ms, operation);
                }
            }
        }
    }

    #[test]
    fn edit_never_routes_a_valid_message_to_the_dlq(
        major_version in 3..5_u32,
        old_spec in generate_spec(),
        new_spec in generate_spec(),
    ) {
        let mut fixture = PlannerFixture::with_major_version(major_version);
        fixture.reconcile_once(&old_spec, Active);
        let mut unedited = PlannerFixture::with_major_version(major_version);
        unedited.reconcile_once(&new_spec, Active);
        let mut valid_delays_ms = TIER_DELAYS_MS.to_vec();
        valid_delays_ms.retain(|delay_ms| avoids_dlq(&fixture.snapshot, *delay_ms));
        valid_delays_ms.retain(|delay_ms| avoids_dlq(&unedited.snapshot, *delay_ms));

        for operation in fixture.plan_delay_queue(&new_spec, Active).iter_operations() {
            fixture.snapshot.apply_operation(operation);
            for delay_ms in &valid_delays_ms {
                let is_delivered = avoids_dlq(&fixture.snapshot, *delay_ms);
                prop_assert!(is_delivered, "x-delay {} after {}", delay_ms, operation);
            }
        }
    }

    #[test]
    fn queue_is_deleted_only_when_it_is_known_to_be_empty(
        snapshot in generate_snapshot(),
        spec in generate_spec(),
        mode in prop_oneof![Just(Active), Just(Drain)],
        rounds in collection::vec((0..12_u64, collection::vec(0..30_u8, 16)), 1..30),
    ) {
        let mut fixture = PlannerFixture::from_snapshot(snapshot);
        let mut empty_start_times = BTreeMap::new();
        for (elapsed_seconds, random_values) in rounds {
            fixture.now += Duration::from_secs(elapsed_seconds);
            let mut random_values = random_values.into_iter().cycle();
            fixture.set_message_counts(|_| match random_values.next() {
                Some(0) => None,
                Some(1) => Some(1),
                _ => Some(0),
            });
            let receiving_nodes = ALL_DELAYS_MS
                .map(|delay_ms| route_from_entry(&fixture.snapshot, delay_ms))
                .concat();
            for queue in fixture.snapshot.queues.values() {
                let node = queue.to_node();
                if queue.statistics.messages == Some(0) && !receiving_nodes.contains(&node) {
                    empty_start_times.entry(node).or_insert(fixture.now);
                } else {
                    empty_start_times.remove(&node);
                }
            }
            for operation in fixture.plan_delay_queue(&spec, mode).iter_operations() {
                if let Operation::DeleteNode(node @ TopologyNode::Queue(name)) = operation
                    && *name != CLOCK_NAME
                {
                    let empty_duration = empty_start_times.remove(node).map(|since| fixture.now - since);
                    prop_assert!(empty_duration >= Some(SETTLE_TIME), "{}", operation);
                    let mut bindings = fixture.snapshot.bindings.values().flatten();
                    prop_assert_eq!(bindings.find(|binding| binding.destination == *node), None);
                }
                fixture.snapshot.apply_operation(operation);
            }
        }
    }

    #[test]
    fn drain_keeps_the_route_of_a_pending_message(major_version in 3..5_u32, spec in generate_spec()) {
        let mut fixture = PlannerFixture::with_major_version(major_version);
        fixture.reconcile_once(&spec, Active);
        fixture.schedulers.active_stores.extend(StoreKind::from_strategy(&spec.strategy));
        let expected_destinations = route_from_output(&fixture.snapshot);
        let expected_policies = fixture.snapshot.policies.clone();
        let has_message = |name: &str| name.contains(".ttl-") || name.ends_with("-inbox");
        for _ in 0..10 {
            fixture.set_message_counts(|node| Some(has_message(node.name()).into()));
            prop_assert!(!fixture.reconcile_once(&spec, Drain).is_removal_complete());
            fixture.now += SETTLE_TIME;
        }
        prop_assert!(!fixture.snapshot.exchanges.contains_key(ENTRY_EXCHANGE));
        prop_assert!(fixture.snapshot.queues.contains_key("in.undeliverable"));
        prop_assert_eq!(route_from_output(&fixture.snapshot), expected_destinations);
        prop_assert_eq!(fixture.snapshot.policies, expected_policies);
    }

    #[test]
    fn deletion_leaves_only_the_objects_of_the_application(
        snapshot in generate_snapshot(),
        spec in generate_spec(),
        mode in prop_oneof![Just(Drain), Just(Destroy)],
    ) {
        let mut fixture = PlannerFixture::from_snapshot(snapshot);
        fixture.reconcile_once(&spec, Active);
        fixture.declare_queue("dormouse.in.foreign");
        prop_assert!(fixture.reconcile_until_settled(&spec, mode).is_removal_complete());

        let VhostSnapshot { exchanges, queues, policies, bindings, .. } = fixture.snapshot;
        let mut names: Vec<_> = exchanges.into_keys().chain(queues.into_keys()).collect();
        names.retain(|name| !TARGET_NAMES.contains(&name.as_str()));
        prop_assert_eq!(names, ["dormouse.in.foreign"]);
        prop_assert_eq!(policies.len(), 0);
        prop_assert_eq!(bindings.len(), 0);
    }
}
