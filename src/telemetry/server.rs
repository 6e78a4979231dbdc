//! The HTTP server for `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

/// The default port of the server.
pub const PROBE_PORT: u16 = 8080;

const OPEN_METRICS_CONTENT_TYPE: &str =
    "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The handlers of the server.
pub struct ProbeServer<R, M> {
    /// Returns the body of a 503 response for `/readyz`, or `None` if the process is ready.
    pub get_unready_reason: R,
    /// Each request for `/metrics` calls it with an empty registry.
    pub register_metrics: M,
    pub extra_routes: Router,
}

impl<R, M> ProbeServer<R, M>
where
    R: Fn() -> Option<String> + Clone + Send + Sync + 'static,
    M: Fn(&mut Registry) + Clone + Send + Sync + 'static,
{
    /// Binds the first available address of `addresses`, and serves requests in a background task.
    pub async fn start(self, addresses: &[SocketAddr]) -> Result<()> {
        let Self {
            get_unready_reason,
            register_metrics,
            extra_routes,
        } = self;
        let listener = TcpListener::bind(addresses)
            .await
            .context("cannot listen for probes; choose a port with --listen")?;
        let handle_readiness = async move || match get_unready_reason() {
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
            None => (StatusCode::OK, "ok".into()),
        };
        let handle_metrics = async move || {
            let mut registry = Registry::with_prefix("dormouse");
            register_metrics(&mut registry);
            let mut body = String::new();
            // Writing to a `String` cannot fail.
            let _ = encode(&mut body, &registry);
            ([(CONTENT_TYPE, OPEN_METRICS_CONTENT_TYPE)], body)
        };
        let router = extra_routes
            // The runtime has one thread, so a response proves that the event loop is not blocked.
            .route("/healthz", get(async || "ok"))
            .route("/readyz", get(handle_readiness))
            .route("/metrics", get(handle_metrics));
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(())
    }
}
