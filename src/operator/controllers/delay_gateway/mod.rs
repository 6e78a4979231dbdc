//! Reconciles a DelayGateway.
//!
//! The gateway's pods build, repair and drain the delayed exchanges, so that applications do not
//! depend on the operator. The operator runs the pods, and reports what the broker has.

mod observed_vhost;
mod pods;
mod redis;
mod vhosts;

use self::observed_vhost::ObservedVhost;
use crate::{
    api::delay_gateway::{DelayGateway, DelayGatewayDetail},
    diagnostic::{Finding, Reason},
    operator::{
        context::Context,
        finalizer,
        outcome::ReconcileOutcome,
        reconcile::{BrokerAccess, ReconcileRun, Reconciler},
        resource::NamespacedObject,
        workloads::workload::Workload,
    },
    topology::desired::state::ReconcileMode,
};

/// The maximum length of `status.exchanges`, which keeps the resource under the API server's limit.
const MAX_LISTED_EXCHANGES: usize = 1000;

impl Reconciler for DelayGateway {
    async fn reconcile_topology(run: &mut ReconcileRun<'_, Self>) -> Result<(), Finding> {
        let context = run.context;
        // The pods are observed first, so that an empty vhost proves that they have left nothing.
        let workload = get_workload(context, &run.resource);
        if run.mode == ReconcileMode::Destroy && workload.has_deployment_or_pods() {
            context.leader_elector.check_leadership()?;
            workload.delete_objects(context).await?;
            return Err(Finding::new(
                Reason::Draining,
                "the gateway's pods are stopping",
            ));
        }
        let mut vhosts = Box::pin(vhosts::reconcile_vhosts(run, &workload)).await?;
        if run.mode == ReconcileMode::Destroy {
            run.outcome.is_cleanup_finished = true;
            return Ok(());
        }
        let redis_secret_name = Box::pin(redis::observe_redis(run, &mut vhosts)).await?;
        record_exchanges(&mut run.outcome, &vhosts);

        // No pod may store a message before the status says where, and the finalizer protects it.
        let stored_detail = run.resource.status.as_ref().map(|status| &status.detail);
        let detail = &mut run.outcome.status_detail;
        detail.vhosts = vhosts.iter().map(|vhost| vhost.name.clone()).collect();
        detail.redis_secret_name = redis_secret_name;
        if run.mode == ReconcileMode::Active && !finalizer::has_finalizer(&run.resource) {
            run.outcome.needs_finalizer = true;
            return Err(Finding::new(Reason::Progressing, "setting the finalizer"));
        }
        if !is_recorded(detail, stored_detail) {
            return Err(Finding::new(
                Reason::Progressing,
                "recording where messages will be stored",
            ));
        }

        context.leader_elector.check_leadership()?;
        run.outcome.is_plan_applied = true;
        if vhosts.iter().all(|vhost| vhost.is_drained) {
            workload.delete_objects(context).await?;
            run.outcome.status_detail.address = None;
            run.outcome.needs_short_requeue = true;
            run.outcome.is_cleanup_finished =
                run.mode == ReconcileMode::Drain && !workload.has_deployment_or_pods();
            return Ok(());
        }
        Box::pin(pods::apply_workload(run, &workload, &vhosts)).await
    }

    async fn stop_workloads(&self, context: &Context, access: BrokerAccess) -> Result<(), Finding> {
        context.leader_elector.check_leadership()?;
        get_workload(context, self).delete_objects(context).await?;
        // A gateway that has lost a conflict keeps its user, but a deleted one has no use for it.
        if access == BrokerAccess::Revoke || context.is_deleted(self) {
            Box::pin(vhosts::delete_broker_user(context, self)).await;
        }
        Ok(())
    }
}

fn get_workload(context: &Context, resource: &DelayGateway) -> Workload {
    Workload::from_cache(
        context,
        resource.get_namespace(),
        &resource.get_workload_name(),
    )
}

/// True if `stored` has each vhost and the Redis Secret of `detail`.
fn is_recorded(detail: &DelayGatewayDetail, stored: Option<&DelayGatewayDetail>) -> bool {
    stored.is_some_and(|stored| {
        detail
            .vhosts
            .iter()
            .all(|vhost| stored.vhosts.contains(vhost))
            && (detail.redis_secret_name.is_none()
                || detail.redis_secret_name == stored.redis_secret_name)
    })
}

fn record_exchanges(outcome: &mut ReconcileOutcome<DelayGatewayDetail>, vhosts: &[ObservedVhost]) {
    let exchanges = vhosts.iter().flat_map(|vhost| &vhost.exchanges);
    outcome.pending_count = exchanges.clone().map(|exchange| exchange.pending).sum();
    outcome.dlq_depth = exchanges.clone().map(|exchange| exchange.dlq_depth).sum();
    outcome.status_detail.exchange_count = Some(exchanges.clone().count() as i64);
    outcome.status_detail.exchanges = exchanges.take(MAX_LISTED_EXCHANGES).cloned().collect();
}
