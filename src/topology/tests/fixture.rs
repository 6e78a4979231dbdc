//! A vhost snapshot that plans are applied to, and builders for common specs.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    api::delay_queue::{DelayQueueSpec, Strategy, ValidatedSpec},
    diagnostic::Reason,
    rabbitmq::{
        model::{Arguments, Binding, Exchange, Queue, QueueStats, TopologyNode},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        dead_letter,
        desired::state::{DesiredState, ReconcileMode},
        plan::{
            Plan,
            history::{EmptyStartTimes, MIN_SETTLE_TIME, PlanHistory, QueueFaultTimers},
            queue_limit::plan_within_queue_limit,
        },
        policy_match,
        strategy::{self, stores::StoreTopologyInputs},
    },
    util::{duration::DurationMs, version::Version},
};

pub const SETTLE_TIME: Duration = MIN_SETTLE_TIME;
/// The TTL queue of `build_fixed_spec("in")`.
pub const TTL_QUEUE: &str = "dormouse.in.ttl-1m";

pub struct PlannerFixture {
    pub snapshot: VhostSnapshot,
    /// The simulated state of the DelayQueue's schedulers.
    pub schedulers: StoreTopologyInputs,
    pub is_spec_applied: bool,
    pub now: Instant,
    empty_start_times: EmptyStartTimes,
    timers: QueueFaultTimers,
}

impl PlannerFixture {
    /// Creates an empty vhost on RabbitMQ 3.13 or 4.2, with the delayed-message plugin.
    pub fn with_major_version(major_version: u32) -> Self {
        let version = Version {
            major: major_version,
            minor: if major_version == 3 { 13 } else { 2 },
        };
        Self::from_snapshot(VhostSnapshot {
            version,
            has_delay_plugin: true,
            ..VhostSnapshot::default()
        })
    }

    pub fn from_snapshot(snapshot: VhostSnapshot) -> Self {
        Self {
            snapshot,
            schedulers: StoreTopologyInputs {
                redis_id: "id".into(),
                ..StoreTopologyInputs::default()
            },
            is_spec_applied: false,
            now: Instant::now(),
            empty_start_times: EmptyStartTimes::new(),
            timers: QueueFaultTimers::default(),
        }
    }

    /// Plans for one owner, and keeps the plan's timers for the next call.
    pub fn plan_state(&mut self, desired: DesiredState) -> Plan {
        let history = PlanHistory {
            empty_start_times: &self.empty_start_times,
            timers: &self.timers,
            is_spec_applied: self.is_spec_applied,
            read_started_at: self.now,
            read_ended_at: self.now,
            settle_time: SETTLE_TIME,
        };
        let plan = plan_within_queue_limit(&[desired], &self.snapshot, history, None);
        self.empty_start_times = plan.empty_start_times.clone();
        self.timers = plan.timers.clone();
        plan
    }

    pub fn plan_delay_queue(&mut self, spec: &ValidatedSpec, mode: ReconcileMode) -> Plan {
        self.plan_state(strategy::build_desired_state(
            spec,
            &self.schedulers,
            mode,
            &self.snapshot,
        ))
    }

    /// Plans for the queue `queue_name` of a DeadLetterPolicy.
    pub fn plan_retries(
        &mut self,
        queue_name: &str,
        delays: &[DurationMs],
        delivery_limit: Option<i32>,
        mode: ReconcileMode,
    ) -> Plan {
        let queue = TopologyNode::Queue(queue_name.into());
        self.plan_state(dead_letter::build_standalone_state(
            &queue,
            delays,
            delivery_limit,
            mode,
            &self.snapshot,
        ))
    }

    pub fn apply_plan(&mut self, plan: &Plan) {
        for operation in plan.iter_operations() {
            self.snapshot.apply_operation(operation);
        }
    }

    /// Applies a prefix of `plan` that `index` selects. About half of all indexes select all of it.
    pub fn apply_plan_prefix(&mut self, plan: &Plan, index: proptest::sample::Index) {
        let applied_count = index.index(2 * plan.iter_operations().count() + 1);
        for operation in plan.iter_operations().take(applied_count) {
            self.snapshot.apply_operation(operation);
        }
    }

    pub fn reconcile_once(&mut self, spec: &ValidatedSpec, mode: ReconcileMode) -> Plan {
        let plan = self.plan_delay_queue(spec, mode);
        self.apply_plan(&plan);
        plan
    }

    /// Reconciles with every queue reported empty, for longer than garbage collection takes.
    /// Returns the next plan.
    pub fn reconcile_until_settled(&mut self, spec: &ValidatedSpec, mode: ReconcileMode) -> Plan {
        for _ in 0..20 {
            self.set_message_counts(|_| Some(0));
            let changes = self.reconcile_once(spec, mode).changes;
            assert!(
                mode != ReconcileMode::Active || changes.is_empty(),
                "garbage collection caused drift: {changes:?}"
            );
            self.now += SETTLE_TIME / 2;
        }
        self.plan_delay_queue(spec, mode)
    }

    /// Resets the statistics of every queue and plugin exchange, with the count from `get_count`.
    pub fn set_message_counts(&mut self, mut get_count: impl FnMut(&TopologyNode) -> Option<i64>) {
        for exchange in self
            .snapshot
            .exchanges
            .values_mut()
            .filter(|exchange| exchange.is_plugin())
        {
            exchange.messages_delayed = get_count(&exchange.to_node());
        }
        let policy_names: Vec<_> = self
            .snapshot
            .queues
            .values()
            .map(|queue| self.find_policy_name(queue))
            .collect();
        for (queue, policy) in self.snapshot.queues.values_mut().zip(policy_names) {
            let messages = get_count(&queue.to_node());
            queue.statistics = QueueStats {
                state: Some("running".into()),
                messages,
                policy,
                messages_dlx: messages.map(|_| 0),
                ..QueueStats::default()
            };
        }
    }

    /// Returns the name of the policy that applies to `queue`.
    pub fn find_policy_name(&self, queue: &Queue) -> Option<String> {
        let policies = self.snapshot.policies.values();
        let policy =
            policy_match::find_effective_policy(policies, &queue.to_node(), &self.snapshot)
                .unwrap();
        policy.map(|policy| policy.name.clone())
    }

    pub fn get_queue_mut(&mut self, name: &str) -> &mut Queue {
        self.snapshot.queues.get_mut(name).unwrap()
    }

    /// Declares a quorum queue of the application.
    pub fn declare_queue(&mut self, name: &str) {
        self.snapshot
            .apply_operation(&Operation::DeclareQueue(Queue::new_quorum(
                name,
                Arguments::new(),
            )));
    }

    /// Declares an exchange of the application.
    pub fn declare_exchange(&mut self, name: &str, kind: &str) {
        self.snapshot
            .apply_operation(&Operation::DeclareExchange(Exchange::new(
                name,
                kind,
                Arguments::new(),
            )));
    }

    pub fn add_binding(&mut self, source: &str, destination: TopologyNode) {
        self.snapshot
            .apply_operation(&Operation::Bind(Binding::new_match_all(
                source,
                destination,
            )));
    }

    pub fn delete_node(&mut self, node: TopologyNode) {
        self.snapshot.apply_operation(&Operation::DeleteNode(node));
    }
}

/// Builds a Fixed spec with a delay of 1 minute, which creates the exchange `out` as its target.
pub fn build_fixed_spec(exchange: &str) -> ValidatedSpec {
    let spec = json!({
        "rabbitmq": {"secretRef": {"name": "mq"}},
        "exchange": exchange,
        "strategy": "Fixed",
        "delay": "1m",
        "target": {"exchange": "out", "create": true},
    });
    serde_json::from_value::<DelayQueueSpec>(spec)
        .unwrap()
        .validate()
        .unwrap()
}

pub fn build_ladder_spec(exchange: &str) -> ValidatedSpec {
    ValidatedSpec {
        strategy: Strategy::Ladder,
        ..build_fixed_spec(exchange)
    }
}

pub fn list_reasons(plan: &Plan) -> Vec<Reason> {
    plan.iter_findings().map(|finding| finding.reason).collect()
}
