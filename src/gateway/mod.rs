//! The gateway: an AMQP 0-9-1 proxy through which a broker behaves as if it had the delayed-message
//! plugin. It translates topology, and never confirms or delivers a message itself.
//!
//! [`proxy`] relays the connections, and [`vhost`] maintains the delayed exchanges on the broker.
//! Both run on a multi-threaded runtime. The exchanges' workers run on the calling thread, so that
//! relayed traffic does not delay their timers.

mod exchange_name;
mod proxy;
mod vhost;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prometheus_client::registry::Registry;
use tokio::{runtime::Handle, sync::watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::proxy::ServerCertificate;
use self::{
    proxy::Proxy,
    vhost::{EventLog, GatewayVhost, VhostDependencies},
};
use crate::{
    api::pool::{GatewayReport, PoolConfig, PoolReport},
    scheduler::{SecretSources, WorkerRegistry, WorkerSet, build_report_route},
    telemetry::server::ProbeServer,
    topology::gateway::VhostSpec,
    util::digest::compute_digest,
};

pub struct GatewaySettings {
    /// For the gateway's own requests. A client logs in with its own credentials.
    pub secrets: SecretSources,
    /// The vhosts that have delayed exchanges. Connections to the others are relayed unchanged.
    pub vhosts: Vec<VhostSpec>,
    /// The same for all replicas of this gateway. The default is derived from the broker's address.
    pub instance_id: Option<String>,
    /// Clients connect to the first of these that can be bound.
    pub amqp_addresses: Vec<SocketAddr>,
    /// If it is set, clients must use TLS.
    pub certificate: Option<ServerCertificate>,
}

/// Runs a gateway, and serves probes and metrics on `probe_addresses`. After `stop_token` is
/// cancelled, it closes the clients' connections, drains the workers and returns.
///
/// It must run on a runtime that allows `spawn_local`.
pub async fn run_gateway(
    settings: GatewaySettings,
    probe_addresses: &[SocketAddr],
    stop_token: CancellationToken,
) -> Result<()> {
    if let Some(certificate) = &settings.certificate {
        certificate.load_acceptor()?;
    }
    // Each client needs two sockets, and the soft limit is often 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let proxy_runtime = tokio::runtime::Runtime::new()?;
    let result = run_components(
        settings,
        probe_addresses,
        proxy_runtime.handle(),
        stop_token,
    )
    .await;
    proxy_runtime.shutdown_background();
    result
}

async fn run_components(
    settings: GatewaySettings,
    probe_addresses: &[SocketAddr],
    proxy_runtime: &Handle,
    stop_token: CancellationToken,
) -> Result<()> {
    let registry = Arc::new(WorkerRegistry::default());
    let (config_sender, mut config_receiver) = watch::channel(PoolConfig::default());
    let amqp_url = settings.secrets.read_broker_credentials()?.amqp_url;
    let dependencies = VhostDependencies {
        secrets: settings.secrets.clone(),
        redis_owner_uid: settings
            .instance_id
            .unwrap_or_else(|| compute_digest([amqp_url.as_str()])),
        worker_config: config_sender.clone(),
        worker_registry: registry.clone(),
        event_log: Arc::default(),
    };
    let mut vhosts = BTreeMap::new();
    for spec in settings.vhosts {
        vhosts.insert(
            spec.vhost.clone(),
            Arc::new(GatewayVhost::new(spec, &dependencies)?),
        );
    }
    let mut workers = WorkerSet::new(settings.secrets.clone(), registry.clone())?;
    let addresses = &settings.amqp_addresses;
    let listener = proxy::bind_first_socket(addresses).with_context(|| {
        format!("cannot listen on {addresses:?}; choose another address with --amqp-listen")
    })?;
    let proxy = Arc::new(Proxy::new(
        settings.secrets,
        settings.certificate,
        vhosts,
        stop_token.clone(),
    ));
    start_probe_server(probe_addresses, &proxy, registry, dependencies.event_log).await?;

    for (name, vhost) in &proxy.vhosts {
        let task = stop_token
            .clone()
            .run_until_cancelled_owned(vhost.clone().run_maintenance());
        proxy_runtime.spawn(task.instrument(tracing::info_span!("vhost", name)));
    }
    let wait_for_config = async || {
        // It cannot fail, because `config_sender` outlives the workers.
        let _ = config_receiver.changed().await;
        config_receiver.borrow_and_update().clone()
    };
    let serve_clients = async { proxy_runtime.spawn(proxy.serve_clients(listener)).await? };
    let run_workers = async {
        workers
            .run_until_stopped(wait_for_config, &stop_token)
            .await;
        Ok(())
    };
    tokio::try_join!(serve_clients, run_workers)?;
    tracing::info!("stopped");
    Ok(())
}

async fn start_probe_server(
    addresses: &[SocketAddr],
    proxy: &Arc<Proxy>,
    workers: Arc<WorkerRegistry>,
    events: Arc<EventLog>,
) -> Result<()> {
    let [for_readiness, for_metrics, for_report] = [(); 3].map(|()| proxy.clone());
    let reported_workers = workers.clone();
    let build_report = move || PoolReport {
        gateway: Some(GatewayReport {
            failures: for_report.list_failures(),
            events: events.list_events(),
        }),
        ..reported_workers.build_report()
    };
    ProbeServer {
        get_unready_reason: move || for_readiness.get_unready_reason(),
        register_metrics: move |registry: &mut Registry| {
            for_metrics.register_metrics(registry);
            workers.register_metrics(registry);
        },
        extra_routes: build_report_route(build_report),
    }
    .start(addresses)
    .await
}
