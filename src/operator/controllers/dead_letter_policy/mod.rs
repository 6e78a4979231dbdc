//! Reconciles a DeadLetterPolicy.
//!
//! Each queue or exchange that has objects of its own is a *source*. Under strategy Ladder, the
//! queues also share a retry group and its worker.

mod claims;
mod status;

use self::{claims::Claims, status::SourceReport};
use crate::{
    api::dead_letter_policy::DeadLetterPolicy,
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    operator::{
        conflicts::ConflictDetector,
        context::Context,
        reconcile::{BrokerAccess, ReconcileRun, Reconciler},
        workloads::scheduler::{self, SchedulerSet},
    },
    topology::{
        dead_letter::{self, PolicyBuilder, group::list_sink_candidates, source_queue},
        desired::state::ReconcileMode,
    },
};

impl Reconciler for DeadLetterPolicy {
    async fn reconcile_topology(run: &mut ReconcileRun<'_, Self>) -> Result<(), Finding> {
        let context = run.context;
        let retry_delays = run
            .resource
            .spec
            .parse_retry_delays()
            .map_err(|error| Finding::new(Reason::InvalidSpec, error.to_string()))?;
        let stored_detail = run.outcome.status_detail.clone();
        // If this reconcile fails, the status still lists every source for a later cleanup.
        run.outcome.status_detail =
            status::build_unknown_detail(&run.resource.spec, &stored_detail);

        let store_workers = SchedulerSet::observe_workers(run).await?;
        let credentials = run.read_credentials().await?;
        let mut session = run.lock_vhost(&credentials).await?;
        let snapshot = session.vhost.get_snapshot()?;
        let covered_nodes = dead_letter::list_covered_nodes(&run.resource.spec, snapshot);
        let auto_ack_queues = session
            .vhost
            .find_consumed_queues(&covered_nodes, |consumer| consumer.is_auto_ack)
            .await?;
        let snapshot = session.vhost.get_snapshot()?;

        let detector = ConflictDetector::new(context, &run.resource, &snapshot.broker_identity);
        let claims = Claims::resolve(&detector, &run.resource, &stored_detail, snapshot)?;
        let builder = PolicyBuilder {
            resource: &run.resource,
            mode: run.mode,
            retry_delays: &retry_delays,
            sources: &claims.sources,
            queues: &claims.queues,
            peers: &claims.peers,
        };
        let group_name =
            builder.select_group_name(stored_detail.retry_exchange.as_deref(), snapshot);
        run.outcome
            .status_detail
            .retry_exchange
            .clone_from(&group_name);
        // Nothing is built until the status lists it. Otherwise a concurrent edit could orphan it.
        let is_recorded = status::lists_spec_nodes(&stored_detail, &run.resource.spec)
            && group_name == stored_detail.retry_exchange;
        if run.mode == ReconcileMode::Active && !is_recorded {
            return Err(Finding::new(
                Reason::Progressing,
                "building the retry queues",
            ));
        }

        let mut group_inputs = group_name
            .as_ref()
            .map(|name| builder.build_group_inputs(name, snapshot));
        let sink_candidates = Vec::from_iter(
            group_inputs
                .iter()
                .flat_map(|inputs| list_sink_candidates(inputs, snapshot)),
        );
        let busy_sinks = session
            .vhost
            .find_consumed_queues(&sink_candidates, |consumer| !consumer.is_scheduler)
            .await?;
        let snapshot = session.vhost.get_snapshot()?;

        let mut schedulers = SchedulerSet::from_observed_workers(store_workers);
        let mut group = None;
        if let Some(inputs) = &mut group_inputs {
            inputs.queues_with_foreign_consumers =
                busy_sinks.iter().map(|node| node.name().into()).collect();
            let worker = builder.build_worker_spec(&inputs.owner.base_name);
            let now = session.vhost.get_read_interval().end;
            let selection = scheduler::build_retry_selection(
                inputs.select_mode(snapshot),
                now,
                context.settings.settle_time,
            );
            schedulers.select_retry_worker(
                &run.resource,
                worker,
                &selection,
                snapshot,
                &mut session.timers.idle_start_times,
            );
            inputs.consumed_sinks = schedulers.list_configured_sinks();
            inputs.has_worker = schedulers.has_ladder_worker();
            inputs.is_worker_ready = schedulers.has_ready_ladder_worker();
            let mut state = inputs.build_state(snapshot);
            schedulers.set_sinks(&state.sinks);
            state.desired.scheduler_users =
                schedulers.resolve_scheduler_users(run, snapshot).await?;
            group = Some(state);
        }
        let mut states = builder.build_source_states(group.as_ref(), snapshot);
        let mut report = SourceReport::new(&claims, run.mode, &states, group.as_ref(), snapshot);
        for node in auto_ack_queues
            .iter()
            .filter(|_| run.mode == ReconcileMode::Active)
        {
            report.add_finding(node, source_queue::build_auto_ack_finding(node));
        }
        (run.outcome.pending_count, run.outcome.dlq_depth) = report.get_total_counts();
        let was_group_present = group_name.is_some_and(|name| {
            !OwnerId::for_retry_group(&name)
                .list_owned_nodes(snapshot)
                .is_empty()
        });
        // The group comes first, so that its queues are covered while their DLQs are declared.
        let source_offset = usize::from(group.is_some());
        states.splice(0..0, group.map(|group| group.desired));

        let was_applied = run.get_applied_state(&states).is_fully_applied();
        if was_applied && was_group_present {
            run.outcome
                .uncorrected_drift
                .extend(schedulers.detect_drift(context));
        }
        let plan = run.diff_and_apply(session, &states).await?;
        let (group_plans, source_plans) = plan.owner_plans.split_at(source_offset);
        report.record_in_outcome(source_plans, &mut run.outcome);
        let Some(group_plan) = group_plans.first() else {
            return Ok(());
        };
        schedulers.record_permission_updates(context, &run.resource, &states[0].scheduler_users);
        let is_blocked =
            states[0].mode == ReconcileMode::Active && !was_applied && !group_plan.is_running;
        if run.outcome.is_plan_applied && !is_blocked {
            Box::pin(schedulers.apply_retry_worker(run, &credentials)).await?;
            if group_plan.is_removal_complete {
                run.outcome.status_detail.retry_exchange = None;
            }
        }
        Ok(())
    }

    async fn stop_workloads(&self, context: &Context, access: BrokerAccess) -> Result<(), Finding> {
        Box::pin(scheduler::stop_schedulers(context, self, access)).await
    }
}
