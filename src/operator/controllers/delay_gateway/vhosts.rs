//! Observes each vhost of a DelayGateway, and makes the changes that its pods cannot.

use kube::ResourceExt;

use super::{
    observed_vhost::{ObservedVhost, list_redis_stores},
    redis,
};
use crate::{
    api::{delay_gateway::DelayGateway, pool::PoolBroker},
    diagnostic::{Finding, Reason},
    operator::{
        conflicts::ConflictDetector,
        context::Context,
        finalizer,
        reconcile::{ReconcileRun, VhostSession},
        resource::NamespacedObject,
        workloads::{gateway::manifests, user_secret::UserSecret, workload::Workload},
    },
    rabbitmq::{model::TopologyNode, operation::Operation, snapshot::VhostSnapshot},
    topology::{
        desired::{
            broker_user::{get_gateway_user_name, plan_gateway_user},
            state::ReconcileMode,
        },
        gateway::{
            self, RedisCounts, VhostSpec,
            exchanges::{find_routing_exchange, list_exchange_names},
            migration,
            status::{check_plugin_exchanges, check_preparation_progress, list_exchange_statuses},
        },
    },
};

type GatewayRun<'a> = ReconcileRun<'a, DelayGateway>;

/// Returns the vhosts that the pods must serve or drain. Fails if the spec has none that can be
/// used, or if one that is in use cannot be observed.
pub async fn reconcile_vhosts(
    run: &mut GatewayRun<'_>,
    workload: &Workload,
) -> Result<Vec<ObservedVhost>, Finding> {
    let last_pending_count = run
        .outcome
        .connection
        .as_ref()
        .and_then(|connection| connection.pending);
    let mut vhosts = Vec::new();
    let mut unusable_findings = Vec::new();
    let mut failure = None;
    for name in run.resource.list_used_vhosts() {
        run.resource.select_vhost(&name);
        let finding = match reconcile_vhost(run, workload, &name).await {
            Ok(vhost) => {
                vhosts.extend(vhost);
                continue;
            }
            Err(finding) => finding,
        };
        let is_revoked = finding.reason == Reason::NotAllowed
            && run.outcome.status_detail.vhosts.contains(&name);
        let affects_one_vhost = matches!(
            finding.reason,
            Reason::VhostNotFound | Reason::Conflict | Reason::NotAllowed
        );
        // The next reconcile serves the other vhosts, with a new user.
        if is_revoked && delete_broker_user(run.context, &run.resource).await {
            let recorded_vhosts = &mut run.outcome.status_detail.vhosts;
            recorded_vhosts.retain(|recorded| *recorded != name);
        }
        if is_revoked || !affects_one_vhost {
            failure = Some(finding);
            break;
        }
        if run.resource.spec.list_vhosts().contains(&name.as_str()) {
            unusable_findings.push(finding);
        }
    }
    // Each observation has recorded the count of its own vhost.
    let exchanges = vhosts.iter().flat_map(|vhost| &vhost.exchanges);
    match failure {
        Some(finding) => {
            if finding.reason != Reason::Progressing {
                run.record_broker_pending_count(last_pending_count);
            }
            return Err(finding);
        }
        None => run.record_broker_pending_count(exchanges.map(|exchange| exchange.pending).sum()),
    }
    if vhosts.is_empty() && unusable_findings.len() == run.resource.spec.list_vhosts().len() {
        return Err(unusable_findings.remove(0));
    }
    if run.mode == ReconcileMode::Active {
        run.outcome.findings.splice(0..0, unusable_findings);
    }
    Ok(vhosts)
}

/// Returns `None` if the gateway has no more work in the vhost `name`.
async fn reconcile_vhost(
    run: &mut GatewayRun<'_>,
    workload: &Workload,
    name: &str,
) -> Result<Option<ObservedVhost>, Finding> {
    let credentials = run.read_credentials().await?;
    let mut session = run.lock_vhost(&credentials).await?;
    let is_in_spec = run.resource.spec.list_vhosts().contains(&name);
    let snapshot = session.vhost.get_snapshot()?;
    let detector = ConflictDetector::new(run.context, &run.resource, &snapshot.broker_identity);
    let object = format!("vhost {name}");
    let claims_vhost = |other: &DelayGateway| other.spec.list_vhosts().contains(&name);
    let claim_result = if is_in_spec {
        detector.check_claim(&object, claims_vhost)
    } else {
        detector.check_unclaimed(&object, claims_vhost)
    };
    if let Err(finding) = claim_result {
        let has_permissions = run.resource.spec.rabbitmq.cluster_ref.is_some()
            && run
                .outcome
                .status_detail
                .vhosts
                .iter()
                .any(|recorded| recorded == name);
        if has_permissions && finding.reason == Reason::Conflict {
            let operation = Operation::DeletePermissions(get_user_name(&run.resource));
            run.apply_operation(&mut session.vhost, &operation).await?;
        }
        return Err(finding);
    }
    if run.mode == ReconcileMode::Destroy {
        destroy_exchanges(run, session, name).await?;
        return Ok(None);
    }

    let is_draining = !is_in_spec || run.mode == ReconcileMode::Drain;
    let vhost = observe_vhost(run, &session, name, is_draining)?;
    // An outdated pod can still create an exchange.
    let is_served = workload
        .pods
        .iter()
        .any(|pod| manifests::serves_vhost(pod, name));
    let is_finished = vhost.is_drained && !is_served && run.mode == ReconcileMode::Active;
    if run.resource.spec.rabbitmq.cluster_ref.is_some() && finalizer::has_finalizer(&run.resource) {
        let user_name = get_user_name(&run.resource);
        let operations = if is_finished {
            vec![Operation::DeletePermissions(user_name)]
        } else {
            let user_secret = build_user_secret(run.context, &run.resource);
            let password = user_secret
                .get_or_generate_password(run.min_read_time)
                .await?;
            plan_gateway_user(&user_name, &password, session.vhost.get_snapshot()?)?
        };
        for operation in &operations {
            run.apply_operation(&mut session.vhost, operation).await?;
        }
    }
    Ok((!is_finished).then_some(vhost))
}

/// Plans the vhost as the pods do, and adds the findings to the outcome. It applies nothing.
fn observe_vhost(
    run: &mut GatewayRun<'_>,
    session: &VhostSession,
    name: &str,
    is_draining: bool,
) -> Result<ObservedVhost, Finding> {
    let snapshot = session.vhost.get_snapshot()?;
    let spec = VhostSpec {
        is_draining,
        ..VhostSpec::from_resource(&run.resource)
    };
    let state_store = &run.context.state_store;
    let mut planner = state_store
        .with_state(&run.resource, |state| state.gateway_planners.remove(name))
        .unwrap_or_default();
    let read_interval = session.vhost.get_read_interval();
    let plan = planner
        .plan_vhost(&spec, &RedisCounts::new(), snapshot, read_interval)
        .plan;
    state_store.with_state(&run.resource, |state| {
        state.gateway_planners.insert(name.into(), planner)
    });

    let outcome = &mut run.outcome;
    outcome.findings.extend(plan.iter_findings().cloned());
    outcome
        .draining_queues
        .extend(plan.draining_queues.iter().cloned());
    if !is_draining {
        outcome
            .findings
            .extend(check_plugin_exchanges(name, snapshot));
    }
    Ok(ObservedVhost {
        name: name.into(),
        is_draining,
        preparation_finding: check_preparation_progress(&spec, snapshot).filter(|_| !is_draining),
        is_drained: is_draining && plan.is_removal_complete() && plan.removals.is_empty(),
        exchanges: list_exchange_statuses(name, snapshot),
        redis_stores: list_redis_stores(name, snapshot),
    })
}

/// Deletes every delayed exchange of the vhost `name` with its messages. The plugin's exchanges
/// remain, with their bindings.
async fn destroy_exchanges(
    run: &mut GatewayRun<'_>,
    mut session: VhostSession,
    name: &str,
) -> Result<(), Finding> {
    let snapshot = session.vhost.get_snapshot()?;
    // The inboxes are the only record of the keys, so the keys are deleted first.
    redis::delete_keys(run, list_redis_stores(name, snapshot).into_values()).await?;
    let states = gateway::build_removal_states(snapshot);
    for operation in plan_application_object_removal(snapshot) {
        run.apply_operation(&mut session.vhost, &operation).await?;
    }
    if !states.is_empty() {
        run.diff_and_apply(session, &states).await?;
    }
    Ok(())
}

fn plan_application_object_removal(snapshot: &VhostSnapshot) -> Vec<Operation> {
    let mut operations = Vec::new();
    for name in list_exchange_names(snapshot) {
        operations.extend(migration::plan_input_restoration(&name, snapshot));
        if let Some(exchange) = find_routing_exchange(&name, snapshot) {
            operations.push(Operation::DeleteNode(TopologyNode::Exchange(
                exchange.name.clone(),
            )));
        }
    }
    operations
}

pub fn get_user_name(resource: &DelayGateway) -> String {
    get_gateway_user_name(resource.get_namespace(), &resource.get_workload_name())
}

pub fn build_user_secret<'a>(context: &'a Context, resource: &DelayGateway) -> UserSecret<'a> {
    UserSecret::new(
        context,
        resource.get_namespace(),
        &resource.get_workload_name(),
    )
}

/// Deletes the broker user of `resource` and its Secret, if it has them, and returns true if they
/// are gone. A failure is only logged, because `deletionPolicy: Retain` must complete while the
/// broker is unreachable.
pub async fn delete_broker_user(context: &Context, resource: &DelayGateway) -> bool {
    let broker = PoolBroker::from_spec(&resource.spec.rabbitmq, resource.get_namespace());
    if matches!(broker, PoolBroker::Secret(_)) {
        return true;
    }
    let result = build_user_secret(context, resource)
        .delete_with_user(&broker, &get_user_name(resource))
        .await;
    if let Err(error) = &result {
        tracing::warn!(%error, "cannot remove the broker user of gateway {}", resource.name_any());
    }
    result.is_ok()
}
