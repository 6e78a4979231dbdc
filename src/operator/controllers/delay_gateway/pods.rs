//! Applies the Kubernetes objects of a DelayGateway, and records what its pods report.

use std::collections::BTreeMap;

use super::{observed_vhost::ObservedVhost, vhosts};
use crate::{
    api::{delay_gateway::DelayGateway, pool::GatewayEventKind},
    diagnostic::Finding,
    kubernetes::secrets::build_secret_error_mapper,
    operator::{
        reconcile::ReconcileRun,
        workloads::{
            deployment::get_checksum,
            gateway::{
                health::GatewayHealth,
                manifests::{self, GatewayConfig},
            },
            pool::reports::fetch_reports,
            workload::{Workload, WorkloadDrift},
        },
    },
    topology::strategy::stores::StoreKind,
};

type GatewayRun<'a> = ReconcileRun<'a, DelayGateway>;

/// Makes the pods serve or drain each of `vhosts`.
pub async fn apply_workload(
    run: &mut GatewayRun<'_>,
    workload: &Workload,
    vhosts: &[ObservedVhost],
) -> Result<(), Finding> {
    let context = run.context;
    check_tls_secret(run).await?;
    if run.resource.spec.rabbitmq.cluster_ref.is_some() {
        // The last vhost that was selected may be one that the cluster does not allow.
        run.resource.select_vhost(&vhosts[0].name);
        let credentials = run.read_credentials().await?;
        let resource = &run.resource;
        let user_secret = vhosts::build_user_secret(context, resource);
        let metadata = manifests::build_metadata(resource, user_secret.name());
        user_secret
            .apply_secret(metadata, &vhosts::get_user_name(resource), &credentials)
            .await?;
    }

    let list_names = |is_draining| {
        let selected_vhosts = vhosts
            .iter()
            .filter(|vhost| vhost.is_draining == is_draining);
        selected_vhosts.map(|vhost| vhost.name.as_str()).collect()
    };
    let config = GatewayConfig {
        served_vhosts: list_names(false),
        draining_vhosts: list_names(true),
        redis_secret_name: run.outcome.status_detail.redis_secret_name.as_deref(),
    };
    let manifests =
        manifests::build_manifests(&run.resource, &config, &context.settings.pod_defaults);
    let was_applied = run.resource.status.as_ref().is_some_and(|status| {
        status.applied_generation == run.resource.metadata.generation
            && status.detail.address.is_some()
    });
    let drift = if was_applied {
        workload.detect_drift(context, &manifests)
    } else {
        WorkloadDrift::default()
    };
    let has_new_generation = workload.apply_manifests(context, &manifests).await?;
    run.outcome
        .corrected_drift
        .extend(drift.list_corrected(has_new_generation));
    run.outcome.status_detail.address = Some(manifests::get_address(&run.resource));

    let template_checksum = get_checksum(&manifests.deployment["spec"]["template"]);
    let health = GatewayHealth {
        workload,
        report_results: &fetch_reports(&workload.pods).await,
        template_checksum: template_checksum.as_str().unwrap_or_default(),
    };
    let may_have_messages = run.outcome.pending_count != Some(0);
    run.outcome
        .findings
        .extend(health.list_findings(may_have_messages));
    let preparation_findings = vhosts
        .iter()
        .filter_map(|vhost| vhost.preparation_finding.clone());
    run.outcome.findings.extend(preparation_findings);
    record_events(run, &health);
    let store = StoreKind::from_gateway_strategy(run.resource.spec.strategy);
    let ready_replicas = (workload.name.clone(), health.count_ready_replicas());
    context.state_store.with_state(&run.resource, |state| {
        state.ready_replica_counts = BTreeMap::from([(store, ready_replicas)]);
    });
    Ok(())
}

/// Fails if the pods could not start with the Secret in `spec.tls`.
async fn check_tls_secret(run: &GatewayRun<'_>) -> Result<(), Finding> {
    let Some(tls) = &run.resource.spec.tls else {
        return Ok(());
    };
    let secret = run
        .build_credential_reader()
        .read_secret(&tls.secret_name)
        .await?;
    for key in ["tls.crt", "tls.key"] {
        secret
            .get_required(key)
            .map_err(build_secret_error_mapper(&tls.secret_name))?;
    }
    Ok(())
}

/// Records the events that the pods have reported since the last reconcile. A new leader ignores
/// those from before its start.
fn record_events(run: &mut GatewayRun<'_>, health: &GatewayHealth) {
    let state_store = &run.context.state_store;
    let mut last_times = state_store.with_state(&run.resource, |state| {
        std::mem::take(&mut state.last_gateway_event_times)
    });
    last_times.retain(|pod_name, _| health.report_results.contains_key(pod_name));
    for (pod_name, report) in health.iter_reports() {
        let last_time = last_times
            .entry(pod_name.clone())
            .or_insert(state_store.get_start_time_micros());
        for event in report.gateway.iter().flat_map(|gateway| &gateway.events) {
            if event.time_micros <= *last_time {
                continue;
            }
            *last_time = event.time_micros;
            match event.kind.clone() {
                GatewayEventKind::DriftCorrected(drift) => run.outcome.corrected_drift.push(drift),
                GatewayEventKind::Incident(reason, message) => run.record_incident(reason, message),
            }
        }
    }
    state_store.with_state(&run.resource, |state| {
        state.last_gateway_event_times = last_times
    });
}
