//! Reads the reports of a pool's pods, and makes the pods notice a changed ConfigMap.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    api::pool::REPORT_PATH,
    config::tls,
    kubernetes::{ignore_conflict_or_not_found, send_request},
    operator::{
        context::Context,
        labels::REFRESH_ANNOTATION,
        pool_state::{Pool, ReportResult, ReportResults},
        resource::NamespacedObject,
        workloads::pods,
    },
    telemetry::server::PROBE_PORT,
    util::{http::read_limited_body, time::get_unix_micros},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPORT_BYTES: usize = 4 << 20;
/// The minimum interval between two refreshes for pods that report an outdated revision.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the report of each of `pods`, which belong to `pool`. Requests that started at or after
/// `min_start_time` are reused.
pub async fn fetch_pod_reports(
    context: &Context,
    pool: &Pool,
    pods: &[Arc<Pod>],
    min_start_time: Instant,
) -> Arc<ReportResults> {
    let mut cache = context
        .pools
        .reports
        .lock(&pool.namespace, &pool.name)
        .await;
    if cache.started_at >= Some(min_start_time) {
        return cache.results.clone();
    }
    let started_at = Instant::now();
    cache.results = Arc::new(fetch_reports(pods).await);
    cache.started_at = Some(started_at);

    // A kubelet can handle the annotation before it has seen the new ConfigMap.
    let has_outdated_revision = |pod: &&Arc<Pod>| {
        let result = cache.results.get(&pod.name_any());
        matches!(result, Some(ReportResult::Report(report)) if report.revision < pool.config.revision)
    };
    let outdated_pods = Vec::from_iter(pods.iter().filter(has_outdated_revision).cloned());
    let config_age_ms = get_unix_micros() / 1000 - pool.config.revision;
    let may_refresh = u128::from(config_age_ms.unsigned_abs()) > REFRESH_INTERVAL.as_millis()
        && cache
            .refresh_requested_at
            .is_none_or(|time| time.elapsed() > REFRESH_INTERVAL);
    if may_refresh && !outdated_pods.is_empty() {
        cache.refresh_requested_at = Some(Instant::now());
        request_volume_refresh(context, &outdated_pods).await;
    }
    cache.results.clone()
}

/// Requests the report of each of `pods` that has a running container.
pub async fn fetch_reports(pods: &[Arc<Pod>]) -> ReportResults {
    let running_pods = pods.iter().filter(|pod| pods::has_running_container(pod));
    let requests = Vec::from_iter(running_pods.map(|pod| fetch_pod_report(pod)));
    join_all(requests).await.into_iter().collect()
}

/// Changes an annotation of each of `pods`. A kubelet then refreshes the pod's volumes at once,
/// which it otherwise does about once a minute. So a failure only delays the pod.
pub async fn request_volume_refresh(context: &Context, pods: &[Arc<Pod>]) {
    let annotations = json!({REFRESH_ANNOTATION: get_unix_micros().to_string()});
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let active_pods = pods.iter().filter(|pod| pods::is_pod_active(pod));
    let requests = Vec::from_iter(active_pods.map(|pod| patch_pod(context, pod, &patch)));
    join_all(requests).await;
}

async fn patch_pod(context: &Context, pod: &Pod, patch: &Patch<serde_json::Value>) {
    let api = context.build_api::<Pod>(pod.get_namespace());
    let name = pod.name_any();
    let params = PatchParams::default();
    let request =
        || async { ignore_conflict_or_not_found(api.patch_metadata(&name, &params, patch).await) };
    if let Err(error) = send_request(&format!("annotate pod {name}"), request).await {
        tracing::warn!(%error);
    }
}

/// Returns the name of `pod` with the result. A NetworkPolicy may block the request.
async fn fetch_pod_report(pod: &Pod) -> (String, ReportResult) {
    let result = match get_probe_address(pod) {
        None => ReportResult::Failed,
        Some(address) => match fetch_report_body(address).await {
            Ok(body) => {
                serde_json::from_slice(&body).map_or(ReportResult::Failed, ReportResult::Report)
            }
            Err(error) if error.is_timeout() => ReportResult::TimedOut,
            Err(_) => ReportResult::Failed,
        },
    };
    (pod.name_any(), result)
}

fn get_probe_address(pod: &Pod) -> Option<SocketAddr> {
    let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    Some(SocketAddr::new(ip, PROBE_PORT))
}

async fn fetch_report_body(address: SocketAddr) -> reqwest::Result<Vec<u8>> {
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::build_config_with_roots(rustls::RootCertStore::empty()))
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(REQUEST_TIMEOUT)
        .build()?;
    let response = client
        .get(format!("http://{address}{REPORT_PATH}"))
        .send()
        .await?;
    Ok(read_limited_body(response, MAX_REPORT_BYTES).await?.bytes)
}
