//! The operator process: leader election, watches, and one controller for each kind of resource.
//!
//! [`reconcile`] has the stages that all kinds share, and [`controllers`] has the rest.

mod cache;
mod conditions;
mod conflicts;
mod context;
mod controllers;
mod events;
mod exporter;
mod finalizer;
mod incidents;
mod labels;
mod leader_election;
mod metrics;
mod namespace_poller;
mod object_client;
mod outcome;
mod pool_state;
mod reconcile;
mod resource;
mod settings;
mod state;
mod status;
mod vhost_lock;
mod workloads;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{
    StreamExt,
    future::{join_all, join3, join4},
};
use kube::{
    Client,
    runtime::controller::{self, Controller},
};
use tokio_util::sync::CancellationToken;

pub use self::settings::{OperatorSettings, PodDefaults};
use self::{
    cache::{CACHE_SYNC_TIMEOUT, WatchCache},
    context::Context,
    leader_election::LeaderElector,
    reconcile::{Reconciler, SHORT_REQUEUE_DELAY},
    resource::WatchedResource,
};
use crate::telemetry::{
    health::{HealthState, STARTING},
    server::ProbeServer,
};

/// Runs the operator until `stop` is cancelled, or fails when the Lease is lost. It serves probes
/// and metrics on `listen_addresses`.
///
/// Reconciles in progress are cancelled, which is safe after any broker operation.
pub async fn run_operator(
    client: Client,
    settings: OperatorSettings,
    listen_addresses: &[SocketAddr],
    stop: CancellationToken,
) -> Result<()> {
    let health = Arc::new(HealthState::default());
    // Set once this replica is the leader.
    let leader_context = Arc::new(OnceLock::<Arc<Context>>::new());
    let exported_context = leader_context.clone();
    let reported_health = health.clone();
    ProbeServer {
        get_unready_reason: move || reported_health.get_unready_reason(),
        register_metrics: move |registry: &mut _| {
            exporter::register_metrics(registry, exported_context.get().map(Arc::as_ref))
        },
        extra_routes: Default::default(),
    }
    .start(listen_addresses)
    .await?;

    let leader_elector = LeaderElector::new(&client, &settings.lease_name, &settings.identity);
    if stop
        .run_until_cancelled(leader_elector.wait_for_leadership(&health))
        .await
        .is_none()
    {
        return Ok(());
    }

    let scopes = settings.list_watch_scopes().into_iter();
    let (caches, controllers): (Vec<_>, Vec<_>) = scopes
        .map(|namespace| WatchCache::start_watches(&client, namespace))
        .unzip();
    let context = leader_context
        .get_or_init(|| Arc::new(Context::new(client, settings, leader_elector, caches)));
    tracing::info!(namespaces = ?context.settings.namespaces, "watching resources");
    let controller_runs = controllers.into_iter().map(|controllers| {
        join3(
            run_controller(controllers.delay_queues, context),
            run_controller(controllers.dead_letter_policies, context),
            run_controller(controllers.delay_gateways, context),
        )
    });
    let tasks = join4(
        join_all(controller_runs),
        report_readiness(context, &health),
        evict_unused_periodically(context),
        workloads::orphans::delete_orphans_periodically(context),
    );
    tokio::select! {
        error = context.leader_elector.renew_until_lost() => return Err(error),
        _ = tasks => {}
        () = stop.cancelled() => {}
    }
    context.leader_elector.release_lease().await;
    Ok(())
}

/// Keeps the replica unready until every cache has completed its initial list.
async fn report_readiness(context: &Context, health: &HealthState) {
    const COMPONENT: &str = "watches";
    health.mark_not_ready(COMPONENT, STARTING);
    for cache in &context.caches {
        while let Err(finding) = cache
            .wait_for_sync(Instant::now() + CACHE_SYNC_TIMEOUT)
            .await
        {
            health.mark_failed(COMPONENT, finding.to_string());
        }
    }
    health.mark_ready(COMPONENT);
}

/// Evicts the credentials, vhost snapshots and resource state that no reconcile has used recently.
async fn evict_unused_periodically(context: &Context) {
    const EVICTION_INTERVAL: Duration = Duration::from_mins(1);
    const MIN_IDLE_TIMEOUT: Duration = Duration::from_mins(10);
    let idle_timeout = MIN_IDLE_TIMEOUT.max(3 * context.settings.resync_interval);
    loop {
        tokio::time::sleep(EVICTION_INTERVAL).await;
        context.credential_cache.evict_unused(idle_timeout);
        context.pools.evict_unused(idle_timeout);
        context.vhosts.evict_unused(idle_timeout);
        context.state_store.evict_unused(idle_timeout);
    }
}

async fn run_controller<K: Reconciler>(
    controller: Controller<WatchedResource<K>>,
    context: &Arc<Context>,
) {
    let error_policy = |resource: Arc<WatchedResource<K>>, _: &_, context: Arc<Context>| {
        context
            .state_store
            .requeue_at_next_tick(&*resource, SHORT_REQUEUE_DELAY)
    };
    let results = controller.run(reconcile::reconcile, error_policy, context.clone());
    results
        .for_each(async |result| match result {
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(error) => tracing::warn!("{:#}", anyhow::Error::new(error)),
        })
        .await;
}
