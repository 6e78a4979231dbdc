//! The grace queue, the gates and the cycle filter.

use serde_json::json;

use super::*;
use crate::topology::strategy::cycles::find_cyclic_queues;

const GRACE_QUEUE: &str = "dormouse.in.ttl-grace";

#[test]
fn grace_queue_keeps_its_route_until_it_is_empty() {
    for major_version in [3, 4] {
        for (spec, mode) in [
            (build_ladder_spec("in"), Active),
            (build_fixed_spec("in"), Drain),
        ] {
            let mut fixture = PlannerFixture::with_major_version(major_version);
            fixture.reconcile_once(&build_fixed_spec("in"), Active);
            for _ in 0..10 {
                fixture.set_message_counts(|node| Some((node.name() == GRACE_QUEUE).into()));
                fixture.reconcile_once(&spec, mode);
                fixture.now += SETTLE_TIME;
            }
            assert!(!fixture.snapshot.queues.contains_key(TTL_QUEUE));
            assert!(fixture.snapshot.queues.contains_key(GRACE_QUEUE));
            assert_eq!(
                fixture.snapshot.get_bindings_from("dormouse.in.out").len(),
                1
            );
            for source in ["dormouse.in.out-expired", "dormouse.out.catch"] {
                let dlq = TopologyNode::Queue("in.undeliverable".into());
                let expected = Binding::new_header_match(
                    source,
                    dlq,
                    "x-last-death-queue",
                    GRACE_QUEUE.into(),
                );
                assert_eq!(fixture.snapshot.get_bindings_from(source), [expected]);
            }
            fixture.reconcile_until_settled(&spec, mode);
            assert!(!fixture.snapshot.queues.contains_key(GRACE_QUEUE));
        }
    }
}

#[test]
fn queue_is_cyclic_only_if_its_dead_letters_can_be_routed_back_to_it() {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_exchange("out", "direct");
    let exchange_argument = ("x-dead-letter-exchange", json!("in"));
    let routing_key_argument = ("x-dead-letter-routing-key", json!("plain"));
    let queues = [
        Queue::new_quorum("loop", build_arguments([exchange_argument.clone()])),
        Queue::new_quorum(
            "rekeyed",
            build_arguments([exchange_argument, routing_key_argument]),
        ),
        Queue::new_quorum("plain", Arguments::new()),
    ];
    for queue in queues {
        let binding = Binding {
            routing_key: queue.name.clone(),
            ..Binding::new_match_all("out", queue.to_node())
        };
        fixture.snapshot.apply_operation(&Operation::Bind(binding));
        fixture
            .snapshot
            .apply_operation(&Operation::DeclareQueue(queue));
    }
    let mut spec = build_fixed_spec("in");
    assert_eq!(find_cyclic_queues(&spec, &fixture.snapshot), ["loop"]);
    spec.target.routing_key = Some("rekeyed".into());
    assert_eq!(find_cyclic_queues(&spec, &fixture.snapshot), ["rekeyed"]);
}

#[test]
fn deleted_route_of_a_draining_gate_is_restored() {
    assert_gate_route_is_restored(3, "dormouse.in.route-fresh-1m");
    assert_gate_route_is_restored(4, "dormouse.in.route-1m");
}

fn assert_gate_route_is_restored(major_version: u32, route: &str) {
    let mut fixture = PlannerFixture::with_major_version(major_version);
    fixture.reconcile_once(&build_fixed_spec("in"), Active);
    let edited_spec = build_ladder_spec("in");
    fixture.reconcile_once(&edited_spec, Active);
    fixture.delete_node(TopologyNode::Exchange(route.into()));

    fixture.reconcile_once(&edited_spec, Active);

    let bindings = fixture.snapshot.get_bindings_from(route);
    let destinations: Vec<_> = bindings
        .iter()
        .map(|binding| binding.destination.name())
        .collect();
    assert_eq!(destinations, [TTL_QUEUE]);
    fixture.reconcile_until_settled(&edited_spec, Active);
    assert!(!fixture.snapshot.exchanges.contains_key(route));
}
