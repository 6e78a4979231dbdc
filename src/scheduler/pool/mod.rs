//! Runs the workers that the pool's configuration lists, and reports on them.

mod config_file;
mod panic_guard;
mod registry;
mod workers;

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::Result;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::config_file::ConfigFile;
pub use self::{registry::WorkerRegistry, workers::WorkerSet};
use super::secrets::SecretSources;
use crate::{
    api::pool::{PoolReport, REPORT_PATH},
    telemetry::server::ProbeServer,
};

/// Runs the workers in the file `config_path`, and follows changes to it. It serves probes and
/// metrics on `listen_addresses`. After `stop_token` is cancelled, it drains the messages in flight
/// and returns.
///
/// It must run on a runtime that allows `spawn_local`.
pub async fn run_scheduler(
    config_path: &Path,
    secrets: SecretSources,
    listen_addresses: &[SocketAddr],
    stop_token: CancellationToken,
) -> Result<()> {
    let mut config_file = ConfigFile::new(config_path);
    let registry = Arc::new(WorkerRegistry::default());
    let mut workers = WorkerSet::new(secrets, registry.clone())?;
    workers.apply_config(config_file.read_config()?);
    start_server(listen_addresses, &registry).await?;

    let wait_for_config = async || config_file.wait_for_change().await;
    workers
        .run_until_stopped(wait_for_config, &stop_token)
        .await;
    tracing::info!("stopped");
    Ok(())
}

async fn start_server(addresses: &[SocketAddr], registry: &Arc<WorkerRegistry>) -> Result<()> {
    let [for_readiness, for_metrics, for_report] = [(); 3].map(|()| registry.clone());
    ProbeServer {
        get_unready_reason: move || for_readiness.get_unready_reason(),
        register_metrics: move |metrics: &mut _| for_metrics.register_metrics(metrics),
        extra_routes: build_report_route(move || for_report.build_report()),
    }
    .start(addresses)
    .await
}

/// Returns the route that serves the result of `build_report` at [`REPORT_PATH`].
pub fn build_report_route(
    build_report: impl Fn() -> PoolReport + Clone + Send + Sync + 'static,
) -> Router {
    let handle_report = async move || {
        let body = json!(build_report()).to_string();
        ([(CONTENT_TYPE, "application/json")], body)
    };
    Router::new().route(REPORT_PATH, get(handle_report))
}
