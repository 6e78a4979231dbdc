//! Computes the plan for a resource without a running operator.

use std::time::Instant;

use crate::{
    api::{
        dead_letter_policy::DeadLetterPolicy,
        delay_gateway::DelayGateway,
        delay_queue::{DelayQueue, InvalidSpec},
        pool::{PoolSpec, WorkerSpec},
        resource::AnyResource,
    },
    naming::OwnerId,
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::{
        dead_letter::{self, PeerClaims, PolicyBuilder, SourceNode},
        desired::{
            broker_user::{SchedulerUser, get_pool_user_name},
            state::{DesiredState, ReconcileMode},
            target,
        },
        gateway::{
            VhostPlanner, VhostSpec, exchanges::list_exchange_names, status::check_plugin_exchanges,
        },
        plan::{
            Plan,
            history::{EmptyStartTimes, MIN_SETTLE_TIME, PlanHistory, QueueFaultTimers},
            queue_limit::plan_within_queue_limit,
        },
        strategy::{
            self,
            stores::{self, IdleStartTimes, StoreKind, StoreSelectionInputs, StoreTopologyInputs},
        },
    },
};

/// Returns each owner of `resource`, and whether the spec lists it by name.
///
/// Only the broker knows the exchanges of a DelayGateway, so it has none here.
pub fn list_owners(resource: &AnyResource) -> Vec<(OwnerId, bool)> {
    match resource {
        AnyResource::DelayQueue(queue) => {
            vec![(OwnerId::for_delay_queue(&queue.spec.exchange), true)]
        }
        AnyResource::DeadLetterPolicy(policy) => {
            let sources = list_policy_sources(policy);
            let owners = sources.iter().map(|source| {
                (
                    OwnerId::from_source_node(&source.node),
                    source.is_in_spec && !source.is_matched,
                )
            });
            let group_name = policy
                .status
                .as_ref()
                .and_then(|status| status.detail.retry_exchange.as_ref());
            owners
                .chain(group_name.map(|name| (OwnerId::for_retry_group(name), false)))
                .collect()
        }
        AnyResource::DelayGateway(_) => Vec::new(),
    }
}

/// Returns the plan of the first reconciliation after `resource` is applied.
pub fn preview_plan(
    resource: &AnyResource,
    snapshot: &VhostSnapshot,
    now: Instant,
) -> Result<Plan, InvalidSpec> {
    let states = match resource {
        AnyResource::DelayQueue(queue) => vec![build_delay_queue_state(queue, snapshot, now)?],
        AnyResource::DeadLetterPolicy(policy) => build_dead_letter_policy_states(policy, snapshot)?,
        AnyResource::DelayGateway(gateway) => {
            return Ok(preview_gateway_plan(gateway, snapshot, now));
        }
    };
    let history = PlanHistory {
        empty_start_times: &EmptyStartTimes::new(),
        timers: &QueueFaultTimers::default(),
        is_spec_applied: false,
        read_started_at: now,
        read_ended_at: now,
        settle_time: MIN_SETTLE_TIME,
    };
    Ok(plan_within_queue_limit(&states, snapshot, history, None))
}

/// Returns the first plan of the pods of `gateway`, for the vhost in its `spec.rabbitmq`.
fn preview_gateway_plan(gateway: &DelayGateway, snapshot: &VhostSnapshot, now: Instant) -> Plan {
    let spec = VhostSpec::from_resource(gateway);
    // A preview does not connect to Redis, so it assumes an empty and reachable server.
    let names = list_exchange_names(snapshot).into_iter();
    let redis_counts = names.map(|name| (name, Some(0))).collect();
    let mut planner = VhostPlanner::with_max_new_migration_count(usize::MAX);
    let mut plan = planner
        .plan_vhost(&spec, &redis_counts, snapshot, now..now)
        .plan;
    if !spec.is_draining {
        plan.warnings
            .extend(check_plugin_exchanges(&spec.vhost, snapshot));
    }
    plan
}

/// Adds to `snapshot` the application's objects that `resource` requires, for a preview without a
/// broker.
pub fn add_assumed_objects(resource: &AnyResource, snapshot: &mut VhostSnapshot) {
    let assumed_nodes = match resource {
        AnyResource::DeadLetterPolicy(policy) => {
            dead_letter::list_spec_nodes(&policy.spec).collect()
        }
        AnyResource::DelayQueue(queue) => Vec::from_iter(find_required_target(queue)),
        AnyResource::DelayGateway(_) => Vec::new(),
    };
    for node in assumed_nodes {
        snapshot.apply_operation(&target::build_default_declaration(&node));
    }
}

/// Returns the target of `queue`, unless the spec is invalid or sets `target.create`.
fn find_required_target(queue: &DelayQueue) -> Option<TopologyNode> {
    let target = queue.spec.validate().ok()?.target;
    (!target.should_create).then(|| target::get_target_node(&target))
}

fn build_delay_queue_state(
    queue: &DelayQueue,
    snapshot: &VhostSnapshot,
    now: Instant,
) -> Result<DesiredState, InvalidSpec> {
    let spec = queue.spec.validate()?;
    let owner = OwnerId::for_delay_queue(&queue.spec.exchange);
    // A preview does not connect to Redis, so it assumes an empty and reachable server.
    let selection = StoreSelectionInputs {
        mode: ReconcileMode::Active,
        specified_store: StoreKind::from_strategy(&spec.strategy),
        may_have_redis_messages: false,
        can_run_redis_scheduler: true,
        now,
        settle_time: MIN_SETTLE_TIME,
    };
    let store_inputs = StoreTopologyInputs {
        active_stores: selection.select_required_stores(
            &owner,
            snapshot,
            &mut IdleStartTimes::new(),
        ),
        redis_id: stores::find_redis_id(&owner, snapshot)
            .unwrap_or("new")
            .into(),
        has_pods_that_cannot_declare_steps: false,
    };
    let mut desired =
        strategy::build_desired_state(&spec, &store_inputs, ReconcileMode::Active, snapshot);

    if queue.spec.rabbitmq.cluster_ref.is_some() && selection.specified_store.is_some() {
        let redis_secret = queue
            .spec
            .redis
            .as_ref()
            .map(|redis| redis.secret_ref.name.as_str());
        let pool_name =
            PoolSpec::new(queue, queue.spec.get_scheduler_spec(), redis_secret).compute_name();
        let user_name = get_pool_user_name(
            queue.metadata.namespace.as_deref().unwrap_or_default(),
            &pool_name,
        );
        if !snapshot.users.contains_key(&user_name) {
            let worker = WorkerSpec {
                exchange: owner.base_name,
                ..WorkerSpec::default()
            };
            let user = SchedulerUser::new(user_name, &"".into(), vec![worker]);
            desired.scheduler_users.push(user);
        }
    }
    Ok(desired)
}

fn build_dead_letter_policy_states(
    policy: &DeadLetterPolicy,
    snapshot: &VhostSnapshot,
) -> Result<Vec<DesiredState>, InvalidSpec> {
    let delays = policy.spec.parse_retry_delays()?;
    let detail = policy
        .status
        .as_ref()
        .map(|status| status.detail.clone())
        .unwrap_or_default();
    let builder = PolicyBuilder {
        resource: policy,
        mode: ReconcileMode::Active,
        retry_delays: &delays,
        sources: &dead_letter::list_existing_sources(&policy.spec, &detail, snapshot),
        queues: &policy.spec.build_queue_selector(),
        peers: &PeerClaims::default(),
    };
    let group_name = builder.select_group_name(detail.retry_exchange.as_deref(), snapshot);
    let group = group_name.map(|name| {
        builder
            .build_group_inputs(&name, snapshot)
            .build_state(snapshot)
    });
    let mut states = builder.build_source_states(group.as_ref(), snapshot);
    states.splice(0..0, group.map(|group| group.desired));
    Ok(states)
}

fn list_policy_sources(policy: &DeadLetterPolicy) -> Vec<SourceNode> {
    let status_detail = policy.status.as_ref().map(|status| &status.detail);
    dead_letter::list_source_nodes(&policy.spec, status_detail)
}
