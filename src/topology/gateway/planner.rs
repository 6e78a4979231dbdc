//! Plans the operations for all delayed exchanges of a vhost.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Instant,
};

use super::{
    exchanges::{
        find_routing_exchange, get_routing_exchange_name, is_entry_exchange, list_bypasses,
        list_exchange_names,
    },
    migration,
    objects::{ExchangeStores, build_desired_state, get_redis_seed, select_mode},
};
use crate::{
    api::delay_gateway::DelayGateway,
    diagnostic::{Finding, Reason, Severity},
    naming::OwnerId,
    rabbitmq::{
        model::{Binding, Exchange},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::state::{DesiredState, ReconcileMode},
        plan::{
            OwnerPlan, Plan,
            history::{EmptyStartTimes, MIN_SETTLE_TIME, PlanHistory, QueueFaultTimers},
            queue_limit::plan_within_queue_limit,
        },
        strategy::stores::{IdleStartTimes, StoreKind, StoreSelectionInputs, find_redis_id},
    },
};

/// What a gateway does in one vhost.
#[derive(Clone)]
pub struct VhostSpec {
    pub vhost: String,
    /// The store for new messages.
    pub store: StoreKind,
    /// If true, every delayed exchange is closed, and is removed once its messages are delivered.
    pub is_draining: bool,
    pub max_exchange_count: usize,
}

impl VhostSpec {
    /// Returns what `gateway` does in the vhost that its `spec.rabbitmq` names.
    pub fn from_resource(gateway: &DelayGateway) -> Self {
        let spec = &gateway.spec;
        let vhost = spec.rabbitmq.vhost.clone();
        Self {
            store: StoreKind::from_gateway_strategy(spec.strategy),
            is_draining: !spec.list_vhosts().contains(&vhost.as_str()),
            max_exchange_count: spec.max_exchanges.into(),
            vhost,
        }
    }
}

/// By exchange name, the number of messages in Redis, or `None` if it is unknown. An exchange has
/// an entry once its keys have been determined.
pub type RedisCounts = BTreeMap<String, Option<i64>>;

/// The state that one plan passes to the next.
#[derive(Default)]
pub struct VhostPlanner {
    max_new_migration_count: usize,
    /// The exchanges for which no operation is planned. They keep their workers.
    pub skipped_exchange_names: BTreeSet<String>,
    empty_start_times: EmptyStartTimes,
    fault_timers: QueueFaultTimers,
    /// By exchange name.
    idle_start_times: BTreeMap<String, IdleStartTimes>,
}

pub struct VhostPlan {
    pub plan: Plan,
    /// The exchange of each of `plan.owner_plans`.
    pub planned_exchange_names: Vec<String>,
    /// By exchange name, the stores that need a worker.
    pub worker_stores: BTreeMap<String, BTreeSet<StoreKind>>,
    /// The exchanges that exist and need no change.
    pub complete_exchange_names: BTreeSet<String>,
    /// The bindings from an entry exchange that deliver messages without their delay. The plan
    /// moves them to the routing exchange.
    pub bypass_bindings: Vec<Binding>,
    /// The operations that follow changes to the plugin's exchanges, and so are not repairs. They
    /// are the end of `plan.changes`.
    pub migration_operation_count: usize,
}

impl VhostPlanner {
    /// Returns a planner that starts to migrate at most `count` of the plugin's exchanges in a
    /// plan. The default planner starts none.
    pub fn with_max_new_migration_count(count: usize) -> Self {
        Self {
            max_new_migration_count: count,
            ..Self::default()
        }
    }

    /// Plans the creation, repair or removal of each delayed exchange in `snapshot`, which was read
    /// during `read_interval`.
    pub fn plan_vhost(
        &mut self,
        spec: &VhostSpec,
        redis_counts: &RedisCounts,
        snapshot: &VhostSnapshot,
        read_interval: Range<Instant>,
    ) -> VhostPlan {
        let exchange_names = self.list_planned_exchanges(spec, snapshot);
        self.idle_start_times
            .retain(|name, _| exchange_names.contains(name));
        let mut worker_stores = BTreeMap::new();
        let mut states = Vec::new();
        for name in exchange_names {
            let owner = OwnerId::for_gateway(&name);
            let mode = if spec.is_draining {
                ReconcileMode::Drain
            } else {
                select_mode(&owner, snapshot)
            };
            let redis_count = redis_counts.get(&name);
            let has_redis_inbox = find_redis_id(&owner, snapshot).is_some();
            let selection = StoreSelectionInputs {
                mode,
                specified_store: Some(spec.store),
                may_have_redis_messages: redis_count
                    .map_or(has_redis_inbox, |count| *count != Some(0)),
                can_run_redis_scheduler: redis_count.is_some(),
                now: read_interval.end,
                settle_time: MIN_SETTLE_TIME,
            };
            let idle_start_times = self.idle_start_times.entry(name.clone()).or_default();
            let required_stores =
                selection.select_required_stores(&owner, snapshot, idle_start_times);
            let mut stores = ExchangeStores {
                current_store: spec.store,
                retained_stores: required_stores.clone(),
                redis_seed: get_redis_seed(&owner, &spec.vhost, snapshot),
            };
            // The inbox is the only record of keys that this gateway cannot read.
            if has_redis_inbox && redis_count.is_none() {
                stores.retained_stores.insert(StoreKind::Redis);
            }
            if !self.skipped_exchange_names.contains(&name) {
                states.push(build_desired_state(&owner, mode, &stores, snapshot));
            }
            if !required_stores.is_empty() {
                worker_stores.insert(name, required_stores);
            }
        }

        // A plan without owners would only remove what the operator's resources share.
        let plan = if states.is_empty() {
            Plan::default()
        } else {
            let is_spec_applied = true;
            self.build_plan(&states, snapshot, read_interval, is_spec_applied)
        };
        self.empty_start_times = plan.empty_start_times.clone();
        self.fault_timers = plan.timers.clone();
        let mut vhost_plan = VhostPlan {
            plan,
            planned_exchange_names: states
                .iter()
                .map(|desired| desired.owner.base_name.clone())
                .collect(),
            worker_stores,
            complete_exchange_names: BTreeSet::new(),
            bypass_bindings: Vec::new(),
            migration_operation_count: 0,
        };
        vhost_plan.add_binding_operations(&states, snapshot);
        vhost_plan
    }

    /// Returns the gateway's exchanges, and those of the plugin that it starts to migrate.
    fn list_planned_exchanges(
        &self,
        spec: &VhostSpec,
        snapshot: &VhostSnapshot,
    ) -> BTreeSet<String> {
        let mut names = list_exchange_names(snapshot);
        if spec.is_draining {
            return names;
        }
        let free_count = spec.max_exchange_count.saturating_sub(names.len());
        let new_names: Vec<_> = migration::iter_plugin_exchanges(snapshot)
            .map(|exchange| exchange.name.clone())
            .filter(|name| !names.contains(name) && !self.skipped_exchange_names.contains(name))
            .filter(|name| migration::can_migrate(name, snapshot))
            .take(free_count.min(self.max_new_migration_count))
            .collect();
        names.extend(new_names);
        names
    }

    fn build_plan(
        &self,
        states: &[DesiredState],
        snapshot: &VhostSnapshot,
        read_interval: Range<Instant>,
        is_spec_applied: bool,
    ) -> Plan {
        let history = PlanHistory {
            empty_start_times: &self.empty_start_times,
            timers: &self.fault_timers,
            is_spec_applied,
            read_started_at: read_interval.start,
            read_ended_at: read_interval.end,
            settle_time: MIN_SETTLE_TIME,
        };
        let limit_error = None;
        plan_within_queue_limit(states, snapshot, history, limit_error)
    }
}

impl VhostPlan {
    /// Adds the operations on the bindings of applications, which `states` do not describe.
    fn add_binding_operations(&mut self, states: &[DesiredState], snapshot: &VhostSnapshot) {
        let mut first_operations = Vec::new();
        let mut last_operations = Vec::new();
        for (desired, owner_plan) in states.iter().zip(&mut self.plan.owner_plans) {
            let name = &desired.owner.base_name;
            let is_plugin = migration::find_plugin_exchange(name, snapshot).is_some();
            if desired.mode != ReconcileMode::Active {
                first_operations.extend(migration::plan_input_restoration(name, snapshot));
            }
            if migration::is_deleted_while_migrating(name, snapshot) {
                let routing_exchange = find_routing_exchange(name, snapshot).map(Exchange::to_node);
                first_operations.extend(routing_exchange.map(Operation::DeleteNode));
            }
            if !owner_plan.is_running {
                continue;
            }
            if !owner_plan.has_changes {
                self.complete_exchange_names.insert(name.clone());
            }
            if is_plugin {
                ignore_redirected_inputs(name, owner_plan, snapshot);
                if desired.mode == ReconcileMode::Active {
                    last_operations.extend(migration::plan_duplicate_input_removal(name, snapshot));
                }
                match migration::plan_rollback_completion(name, snapshot) {
                    Some(operations) => first_operations.extend(operations),
                    None => {
                        last_operations.extend(migration::plan_routing_exchange(name, snapshot))
                    }
                }
            } else if snapshot.exchanges.get(name).is_some_and(is_entry_exchange) {
                last_operations.extend(migration::plan_input_restoration(name, snapshot));
                let bypasses = list_bypasses(name, snapshot);
                first_operations.extend(plan_bypass_copies(name, &bypasses, snapshot));
                self.bypass_bindings.extend(bypasses);
            }
        }
        self.migration_operation_count = last_operations.len();
        self.plan.changes.splice(0..0, first_operations);
        self.plan.changes.extend(last_operations);
    }
}

/// Removes the findings about the bindings that `dormouse migrate finish` has redirected.
fn ignore_redirected_inputs(name: &str, owner_plan: &mut OwnerPlan, snapshot: &VhostSnapshot) {
    for input in migration::list_redirected_inputs(name, snapshot) {
        let object = input.to_string();
        owner_plan.findings.retain(|finding| {
            let drift = finding.drift.as_ref();
            finding.reason != Reason::ForeignBinding
                || drift.is_none_or(|drift| drift.object != object)
        });
    }
}

/// Returns the bindings that a gateway would have created instead of `bypasses`.
fn plan_bypass_copies(
    name: &str,
    bypasses: &[Binding],
    snapshot: &VhostSnapshot,
) -> Vec<Operation> {
    let copy_binding = |binding: &Binding| {
        Operation::Bind(Binding {
            source: get_routing_exchange_name(name),
            ..binding.clone()
        })
    };
    bypasses
        .iter()
        .filter(|binding| !migration::is_to_exclusive_queue(binding, snapshot))
        .map(copy_binding)
        .collect()
}

/// Returns the operations that create the delayed exchange `name`, or the finding that prevents it.
///
/// `snapshot` can be several seconds old, because reading a large vhost would take longer than the
/// creation. So the exchange's objects are removed from it, and each of them is declared again.
pub fn plan_creation(
    name: &str,
    spec: &VhostSpec,
    snapshot: &mut VhostSnapshot,
    now: Instant,
) -> Result<Vec<Operation>, Finding> {
    let owner = OwnerId::for_gateway(name);
    let stores = ExchangeStores {
        current_store: spec.store,
        retained_stores: BTreeSet::from([spec.store]),
        redis_seed: get_redis_seed(&owner, &spec.vhost, snapshot),
    };
    for node in owner.list_owned_nodes(snapshot) {
        snapshot.apply_operation(&Operation::DeleteNode(node));
    }
    // The caller has just found that no other exchange has this name.
    snapshot.apply_operation(&Operation::DeleteNode(owner.get_source_node()));

    let desired = build_desired_state(&owner, ReconcileMode::Active, &stores, snapshot);
    let is_spec_applied = false;
    let plan = VhostPlanner::default().build_plan(&[desired], snapshot, now..now, is_spec_applied);
    let is_blocking = |finding: &&Finding| finding.reason.get_severity() == Severity::Stalled;
    if let Some(finding) = plan.iter_findings().find(is_blocking) {
        return Err(finding.clone());
    }
    Ok(plan.changes)
}
