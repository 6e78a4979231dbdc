//! Periodically reads the vhost, runs the workers of its delayed exchanges, and decides when their
//! objects must change.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    repair::RepairHistory,
    state::{GatewayVhost, KnownTopology, TOPOLOGY_COMPONENT},
};
use crate::{
    naming::{GATEWAY_PAUSE_NAME, OwnerId},
    rabbitmq::{gateway_lock::GatewayLock, snapshot::VhostSnapshot},
    topology::{
        gateway::{VhostPlan, VhostPlanner, migration},
        strategy::stores::StoreKind,
    },
    util::{text::to_single_line, version::Version},
};

const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// The interval is this many times the duration of a read, to limit the load on the broker.
const INTERVAL_FACTOR: u32 = 20;
/// A client's first declaration waits while the plugin's exchanges are prepared, so only a few are
/// prepared at a time.
const MAX_NEW_MIGRATION_COUNT: usize = 10;

/// The state that one reconcile passes to the next.
#[derive(Default)]
struct ReconcileHistory {
    planner: VhostPlanner,
    repairs: RepairHistory,
    /// The operations of the last plan that were not applied, as text.
    pending_operations: BTreeSet<String>,
    /// The findings that have been logged, as text.
    findings: BTreeSet<String>,
}

/// A snapshot, with the plan for it.
struct PlannedSnapshot {
    snapshot: VhostSnapshot,
    read_started_at: Instant,
    vhost_plan: VhostPlan,
}

impl GatewayVhost {
    /// Maintains the vhost's delayed exchanges. It never returns.
    pub async fn run_maintenance(self: Arc<Self>) {
        tokio::join!(
            self.run_reconcile_loop(),
            self.migration_pause.run_check_loop(&self.broker)
        );
    }

    async fn run_reconcile_loop(&self) {
        let mut history = ReconcileHistory {
            planner: VhostPlanner::with_max_new_migration_count(MAX_NEW_MIGRATION_COUNT),
            ..ReconcileHistory::default()
        };
        let mut has_read_vhost = false;
        loop {
            let mut interval = MIN_INTERVAL;
            let ending_pause = self.migration_pause.find_ending_pause();
            match self
                .reconcile_vhost(&mut history, ending_pause.is_some())
                .await
            {
                Ok(read_duration) => {
                    has_read_vhost = true;
                    self.health.mark_ready(TOPOLOGY_COMPONENT);
                    interval = (read_duration * INTERVAL_FACTOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
                }
                // An unready pod gets no connections, but relaying needs no management API.
                Err(error) if has_read_vhost => self.health.record_warning(format_error(&error)),
                Err(error) => self
                    .health
                    .mark_failed(TOPOLOGY_COMPONENT, format_error(&error)),
            }
            if let Some(pause) = ending_pause {
                self.migration_pause.end_pause(pause);
            }
            if !history.pending_operations.is_empty() {
                interval = MIN_INTERVAL;
            }
            let _ = tokio::time::timeout(interval, self.migration_pause.wait_until_ending()).await;
        }
    }

    /// Returns how long it took to read the vhost. With `is_urgent`, it repairs without a second
    /// plan.
    async fn reconcile_vhost(
        &self,
        history: &mut ReconcileHistory,
        is_urgent: bool,
    ) -> Result<Duration> {
        self.broker.reload_credentials()?;
        let planned = self.read_and_plan(history).await?;
        let read_duration = planned.read_started_at.elapsed();
        let mut topology = self.topology.lock().await;
        self.update_catalog_and_workers(&planned, &topology).await;
        topology.snapshot = Some(planned.snapshot);
        let plan = &planned.vhost_plan.plan;
        // These only restart a stalled queue, and the next plan would not repeat them.
        let management = self.broker.get_management_client();
        for operation in &plan.redelivery_operations {
            management.apply_operation(operation).await?;
        }

        // An exchange that another gateway is creating looks incomplete for a moment. Taking the
        // lock for it would delay the next declaration, so an operation must be planned twice.
        let operations = plan.changes.iter().chain(&plan.removals);
        let operations = BTreeSet::from_iter(operations.map(ToString::to_string));
        let is_repeated = !operations.is_disjoint(&history.pending_operations);
        let should_repair = is_repeated || (is_urgent && !operations.is_empty());
        if !should_repair {
            history.pending_operations = operations;
        } else if let Err(error) = self.repair_vhost(history, &mut topology).await {
            // A failed repair does not make the gateway unready, because it can still relay.
            self.health.record_warning(format_error(&error));
        }
        Ok(read_duration)
    }

    /// Reads the vhost again under the lock, and applies the plan for it.
    async fn repair_vhost(
        &self,
        history: &mut ReconcileHistory,
        topology: &mut KnownTopology,
    ) -> Result<()> {
        let management = self.broker.get_management_client();
        let address = self.broker.read_amqp_address()?;
        let mut lock = GatewayLock::lock_vhost(&address, &management).await?;
        let mut planned = self.read_and_plan(history).await?;
        // The snapshot is out of date once an operation has been sent.
        topology.snapshot = None;
        history
            .repairs
            .apply_plan(
                &planned.vhost_plan,
                &mut planned.snapshot,
                &mut lock,
                &self.event_log,
            )
            .await?;
        self.redis_stores
            .lock()
            .await
            .delete_unused_keys(&planned.snapshot)
            .await?;
        lock.unlock_vhost().await;

        // A new exchange gets its worker before any message is redirected to it.
        let planned = self.read_and_plan(history).await?;
        self.update_catalog_and_workers(&planned, topology).await;
        topology.snapshot = Some(planned.snapshot);
        Ok(())
    }

    /// Reads the vhost and Redis, plans them, and logs each new finding.
    async fn read_and_plan(&self, history: &mut ReconcileHistory) -> Result<PlannedSnapshot> {
        let read_started_at = Instant::now();
        let management = self.broker.get_management_client();
        let snapshot = management
            .fetch_snapshot(Version::MIN_SUPPORTED_RABBITMQ)
            .await?;
        let mut redis_stores = self.redis_stores.lock().await;
        // The broker's objects are still repaired while Redis is unavailable.
        if let Err(error) = redis_stores.observe_stores(&snapshot).await {
            self.health.record_warning(format_error(&error));
        }
        history.planner.skipped_exchange_names = history.repairs.list_postponed_exchanges();
        let vhost_plan = history.planner.plan_vhost(
            &self.spec,
            &redis_stores.get_counts(),
            &snapshot,
            read_started_at..Instant::now(),
        );
        history.repairs.record_complete_exchanges(&vhost_plan);
        let findings =
            BTreeSet::from_iter(vhost_plan.plan.iter_findings().map(ToString::to_string));
        for finding in findings.difference(&history.findings) {
            tracing::warn!("{}", to_single_line(finding, usize::MAX));
        }
        history.findings = findings;
        Ok(PlannedSnapshot {
            snapshot,
            read_started_at,
            vhost_plan,
        })
    }

    async fn update_catalog_and_workers(
        &self,
        planned: &PlannedSnapshot,
        topology: &KnownTopology,
    ) {
        let PlannedSnapshot {
            snapshot,
            read_started_at,
            vhost_plan,
        } = planned;
        let has_plugin_exchange = migration::iter_plugin_exchanges(snapshot).next().is_some();
        self.migration_pause
            .set_possible(snapshot.has_delay_plugin || has_plugin_exchange);
        // During a pause, the exchange that is being replaced can be missing.
        if !snapshot.queues.contains_key(GATEWAY_PAUSE_NAME) {
            self.catalog.record_snapshot(snapshot, *read_started_at);
        }
        let redis_stores = self.redis_stores.lock().await;
        for (name, stores) in &vhost_plan.worker_stores {
            let owner = OwnerId::for_gateway(name);
            let has_queues =
                |store: &&StoreKind| !store.list_existing_queues(&owner, snapshot).is_empty();
            for store in stores.iter().filter(has_queues) {
                self.workers
                    .start_worker(name, *store, redis_stores.get_keys(name));
            }
        }
        // A snapshot can lack an exchange that was created while it was read.
        if topology.last_created_at < Some(*read_started_at) {
            self.workers.stop_other_workers(&vhost_plan.worker_stores);
        }
    }
}

fn format_error(error: &anyhow::Error) -> String {
    to_single_line(&format!("{error:#}"), usize::MAX)
}
