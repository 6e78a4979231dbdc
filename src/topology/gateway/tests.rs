//! Tests of the plans for a gateway's exchanges, on a simulated vhost.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    exchanges::{find_affected_exchange, is_entry_exchange},
    migration::{self, MigrationBlocker},
    *,
};
use crate::{
    rabbitmq::{
        model::{
            Arguments, Binding, Exchange, PLUGIN_EXCHANGE_TYPE, Queue, TopologyNode,
            build_arguments,
        },
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::strategy::stores::StoreKind,
    util::version::Version,
};

const NAME: &str = "orders";
const ROUTING_NAME: &str = "orders.due";
const STANDBY_NAME: &str = "dormouse.orders.entry-spare";

struct SimulatedVhost {
    snapshot: VhostSnapshot,
    spec: VhostSpec,
    redis_counts: RedisCounts,
}

impl SimulatedVhost {
    /// The plugin's exchange routes to two queues, and the exchange `upstream` routes to it.
    fn with_plugin_exchange() -> Self {
        let mut vhost = Self {
            snapshot: VhostSnapshot {
                version: Version { major: 4, minor: 2 },
                has_delay_plugin: true,
                ..VhostSnapshot::default()
            },
            spec: VhostSpec {
                vhost: "/".into(),
                store: StoreKind::Ladder,
                is_draining: false,
                max_exchange_count: 10,
            },
            redis_counts: RedisCounts::new(),
        };
        let arguments = build_arguments([("x-delayed-type", "direct".into())]);
        vhost.apply_operations(&[
            Operation::DeclareExchange(Exchange::new(NAME, PLUGIN_EXCHANGE_TYPE, arguments)),
            Operation::DeclareExchange(Exchange::new("upstream", "fanout", Arguments::new())),
            Operation::Bind(Binding::new_match_all(
                "upstream",
                TopologyNode::Exchange(NAME.into()),
            )),
        ]);
        for queue_name in ["billing", "shipping"] {
            vhost.bind_new_queue(NAME, queue_name, false);
        }
        vhost
    }

    fn with_migrating_exchange() -> Self {
        let mut vhost = Self::with_plugin_exchange();
        vhost.converge();
        vhost
    }

    fn with_replaced_exchange() -> Self {
        let mut vhost = Self::with_migrating_exchange();
        vhost.apply_operations(&migration::plan_replacement(NAME, &vhost.snapshot).unwrap());
        vhost
    }

    fn bind_new_queue(&mut self, source: &str, name: &str, exclusive: bool) {
        let queue = Queue {
            exclusive,
            ..Queue::new_quorum(name, Arguments::new())
        };
        let binding = Binding::new_match_all(source, queue.to_node());
        self.apply_operations(&[Operation::DeclareQueue(queue), Operation::Bind(binding)]);
    }

    /// As on the broker, creating an existing binding changes nothing.
    fn apply_operations(&mut self, operations: &[Operation]) {
        for operation in operations {
            let is_repeated = matches!(operation, Operation::Bind(binding) if self.snapshot.get_bindings_from(&binding.source).contains(binding));
            if !is_repeated {
                self.snapshot.apply_operation(operation);
            }
        }
    }

    fn plan_once(&self) -> VhostPlan {
        let now = Instant::now();
        let mut planner = VhostPlanner::with_max_new_migration_count(10);
        planner.plan_vhost(&self.spec, &self.redis_counts, &self.snapshot, now..now)
    }

    /// Applies the gateway's plans for several simulated minutes, in which every queue is empty.
    fn converge(&mut self) {
        let mut planner = VhostPlanner::with_max_new_migration_count(10);
        let mut now = Instant::now();
        for _ in 0..30 {
            for queue in self.snapshot.queues.values_mut() {
                let statistics = json!({"state": "running", "messages": 0, "messages_dlx": 0});
                queue.statistics = serde_json::from_value(statistics).unwrap();
            }
            let plan = planner
                .plan_vhost(&self.spec, &self.redis_counts, &self.snapshot, now..now)
                .plan;
            self.apply_operations(&[plan.changes, plan.removals].concat());
            now += Duration::from_secs(10);
        }
        assert_eq!(self.plan_once().plan.changes, []);
    }

    fn list_destinations(&self, source: &str) -> BTreeSet<&str> {
        let bindings = self.snapshot.get_bindings_from(source).iter();
        bindings.map(|binding| binding.destination.name()).collect()
    }

    fn is_plugin_exchange(&self) -> bool {
        migration::find_plugin_exchange(NAME, &self.snapshot).is_some()
    }
}

#[test]
fn plugin_exchange_gets_its_routing_exchange_last_and_keeps_its_bindings() {
    let mut vhost = SimulatedVhost::with_plugin_exchange();
    let mut migrating_operation_count = 0;
    for operation in vhost.plan_once().plan.changes {
        let is_to_routing_exchange =
            matches!(&operation, Operation::Bind(binding) if binding.source == ROUTING_NAME);
        if migration::is_migrating(NAME, &vhost.snapshot) {
            assert!(is_to_routing_exchange, "{operation}");
            migrating_operation_count += 1;
        }
        vhost.apply_operations(&[operation]);
    }
    assert_eq!(migrating_operation_count, 2);
    assert_eq!(vhost.snapshot.exchanges[ROUTING_NAME].kind, "direct");
    assert_eq!(
        vhost.list_destinations("dormouse.orders.out"),
        [NAME].into()
    );
    for source in [NAME, ROUTING_NAME] {
        assert_eq!(
            vhost.list_destinations(source),
            ["billing", "shipping"].into()
        );
    }
}

#[test]
fn routing_exchange_follows_the_bindings_of_the_plugin_exchange() {
    let mut vhost = SimulatedVhost::with_migrating_exchange();
    vhost.bind_new_queue(NAME, "audit", false);
    let billing = TopologyNode::Queue("billing".into());
    vhost.apply_operations(&[Operation::Unbind(Binding::new_match_all(NAME, billing))]);
    vhost.converge();
    assert_eq!(
        vhost.list_destinations(ROUTING_NAME),
        ["audit", "shipping"].into()
    );
}

#[test]
fn foreign_exchange_with_the_routing_name_prevents_the_migration() {
    let mut vhost = SimulatedVhost::with_plugin_exchange();
    let foreign_exchange = Exchange::new(ROUTING_NAME, "topic", Arguments::new());
    vhost.apply_operations(&[Operation::DeclareExchange(foreign_exchange)]);
    assert_eq!(vhost.plan_once().plan.changes, []);
    assert_eq!(
        migration::plan_replacement(NAME, &vhost.snapshot),
        Err(MigrationBlocker::RoutingNameInUse(ROUTING_NAME.into()))
    );
}

#[test]
fn exclusive_queue_blocks_a_replacement_unless_its_binding_has_a_copy() {
    let mut vhost = SimulatedVhost::with_migrating_exchange();
    vhost.bind_new_queue(NAME, "private", true);
    vhost.converge();
    assert_eq!(
        migration::plan_replacement(NAME, &vhost.snapshot),
        Err(MigrationBlocker::UncopiedExclusiveQueue("private".into()))
    );

    vhost.bind_new_queue(ROUTING_NAME, "private", true);
    vhost.apply_operations(&migration::plan_replacement(NAME, &vhost.snapshot).unwrap());
    assert!(vhost.list_destinations(ROUTING_NAME).contains("private"));
    assert_eq!(
        migration::plan_rollback(NAME, &vhost.snapshot),
        Err(MigrationBlocker::ExclusiveQueue("private".into()))
    );
}

#[test]
fn replacement_leaves_nothing_for_the_gateway_to_change() {
    let vhost = SimulatedVhost::with_replaced_exchange();
    assert!(is_entry_exchange(&vhost.snapshot.exchanges[NAME]));
    assert_eq!(vhost.list_destinations("upstream"), [NAME].into());
    assert_eq!(vhost.plan_once().plan.changes, []);
}

#[test]
fn replacement_or_rollback_that_stops_after_any_operation_loses_no_binding() {
    type PlanFunction = fn(&str, &VhostSnapshot) -> Result<Vec<Operation>, MigrationBlocker>;
    let cases: [(fn() -> SimulatedVhost, PlanFunction); 2] = [
        (
            SimulatedVhost::with_migrating_exchange,
            migration::plan_replacement,
        ),
        (
            SimulatedVhost::with_replaced_exchange,
            migration::plan_rollback,
        ),
    ];
    for (create_vhost, plan_operations) in cases {
        let operations = plan_operations(NAME, &create_vhost().snapshot).unwrap();
        for applied_count in 0..=operations.len() {
            let mut vhost = create_vhost();
            let was_plugin_exchange = vhost.is_plugin_exchange();
            vhost.apply_operations(&operations[..applied_count]);
            assert!(
                !vhost.list_destinations("upstream").is_empty(),
                "{applied_count}"
            );

            vhost.converge();
            let routing_source = if vhost.is_plugin_exchange() {
                NAME
            } else {
                ROUTING_NAME
            };
            assert_eq!(
                vhost.list_destinations(routing_source),
                ["billing", "shipping"].into(),
                "{applied_count}"
            );
            assert_eq!(
                vhost.list_destinations("upstream").len(),
                1,
                "{applied_count}"
            );
            if applied_count == operations.len() {
                assert_ne!(vhost.is_plugin_exchange(), was_plugin_exchange);
            }
        }
    }
}

#[test]
fn drain_restores_redirected_inputs_and_leaves_the_plugin_exchange() {
    let mut vhost = SimulatedVhost::with_migrating_exchange();
    vhost.apply_operations(&migration::plan_input_redirection(NAME, &vhost.snapshot));
    assert_eq!(vhost.list_destinations("upstream"), [STANDBY_NAME].into());
    assert_eq!(vhost.plan_once().plan.iter_findings().count(), 0);

    vhost.spec.is_draining = true;
    vhost.converge();
    assert_eq!(vhost.list_destinations("upstream"), [NAME].into());
    assert_eq!(
        vhost.list_destinations(NAME),
        ["billing", "shipping"].into()
    );
    assert_eq!(
        Vec::from_iter(vhost.snapshot.queues.keys()),
        ["billing", "shipping"]
    );
}

#[test]
fn draining_exchange_cannot_be_replaced() {
    let mut vhost = SimulatedVhost::with_migrating_exchange();
    vhost.spec.is_draining = true;
    let plan = vhost.plan_once().plan;
    vhost.apply_operations(&[plan.changes, plan.removals].concat());
    assert_eq!(
        migration::plan_replacement(NAME, &vhost.snapshot),
        Err(MigrationBlocker::NotPrepared)
    );
}

#[test]
fn plugin_exchange_that_is_deleted_without_the_gateway_is_not_recreated() {
    let mut rolled_back_vhost = SimulatedVhost::with_replaced_exchange();
    let rollback = migration::plan_rollback(NAME, &rolled_back_vhost.snapshot).unwrap();
    rolled_back_vhost.apply_operations(&rollback);
    for mut vhost in [SimulatedVhost::with_migrating_exchange(), rolled_back_vhost] {
        vhost.apply_operations(&[Operation::DeleteNode(TopologyNode::Exchange(NAME.into()))]);
        vhost.converge();
        let mut names = vhost.snapshot.exchanges.keys();
        assert_eq!(names.find(|name| name.contains(NAME)), None);
    }
}

#[test]
fn dead_letter_source_of_a_plugin_exchange_is_found() {
    let mut vhost = SimulatedVhost::with_migrating_exchange();
    assert_eq!(migration::find_indirect_sources(&vhost.snapshot), [].into());
    let arguments = build_arguments([("x-dead-letter-exchange", NAME.into())]);
    let queue = Queue::new_quorum("work", arguments);
    vhost.apply_operations(&[Operation::DeclareQueue(queue.clone())]);
    assert_eq!(
        migration::find_indirect_sources(&vhost.snapshot),
        [(NAME.into(), queue.to_node())].into()
    );
}

#[test]
fn binding_that_bypasses_the_delay_moves_to_the_routing_exchange() {
    let mut vhost = SimulatedVhost::with_replaced_exchange();
    vhost.bind_new_queue(NAME, "audit", false);
    let vhost_plan = vhost.plan_once();
    assert_eq!(vhost_plan.bypass_bindings.len(), 1);
    assert!(matches!(
        vhost_plan.plan.changes[..],
        [Operation::Bind(_), Operation::Unbind(_)]
    ));
    vhost.converge();
    assert_eq!(
        vhost.list_destinations(NAME),
        ["dormouse.orders.ladder-inbox"].into()
    );
    assert!(vhost.list_destinations(ROUTING_NAME).contains("audit"));
}

#[test]
fn redis_inbox_is_kept_until_its_keys_are_known_to_be_empty() {
    const REDIS_INBOX: &str = "dormouse.orders.redis-inbox";
    let mut vhost = SimulatedVhost::with_replaced_exchange();
    vhost.spec.store = StoreKind::Redis;
    vhost.converge();
    assert_eq!(vhost.list_destinations(NAME), [REDIS_INBOX].into());

    vhost.spec.store = StoreKind::Ladder;
    for redis_count in [None, Some(None), Some(Some(1)), Some(Some(0))] {
        vhost.redis_counts = redis_count
            .map(|count| (NAME.into(), count))
            .into_iter()
            .collect();
        vhost.converge();
        let is_empty = redis_count == Some(Some(0));
        assert_eq!(
            vhost.snapshot.queues.contains_key(REDIS_INBOX),
            !is_empty,
            "{redis_count:?}"
        );
    }
}

#[test]
fn each_operation_is_attributed_to_its_exchange_unless_its_object_is_shared() {
    let mut vhost = SimulatedVhost::with_plugin_exchange();
    for operation in vhost.plan_once().plan.changes {
        let is_shared = matches!(operation, Operation::PutPolicy(_))
            || operation.to_string().contains("dormouse.clock");
        let expected = (!is_shared).then(|| NAME.to_owned());
        assert_eq!(
            find_affected_exchange(&operation, &vhost.snapshot),
            expected,
            "{operation}"
        );
        vhost.apply_operations(&[operation]);
    }
}
