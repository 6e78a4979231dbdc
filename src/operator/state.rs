//! The in-memory state of each resource between reconciles. Losing it only delays progress.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::{Duration, Instant},
};

use kube::{Resource, ResourceExt, runtime::controller::Action};

use crate::{
    api::status::{BrokerConnection, Incident},
    store::redis::key_claim::HeartbeatBaselines,
    topology::{
        gateway::VhostPlanner,
        plan::history::{EmptyStartTimes, QueueFaultTimers},
        strategy::stores::{IdleStartTimes, StoreKind},
    },
    util::{sync::lock_mutex, time::get_unix_micros},
};

/// The [`ResourceState`] of every resource that was reconciled recently.
pub struct StateStore {
    started_at: Instant,
    entries_by_uid: Mutex<HashMap<String, StateEntry>>,
}

struct StateEntry {
    state: ResourceState,
    last_used_at: Instant,
}

/// The state of one resource that its status does not hold.
#[derive(Default)]
pub struct ResourceState {
    pub timers: ResourceTimers,
    /// When the next periodic reconcile is due.
    pub next_reconcile_at: Option<Instant>,
    /// When the status was last written only because message counts had changed.
    pub counts_written_at: Option<Instant>,
    /// The number of drifted objects that have been corrected.
    pub correction_count: u64,
    /// True if the last reconcile found a queue whose dead-lettering has stalled.
    pub has_stalled_queue: bool,
    /// For each store, the name of its pool and the number of pods in which its worker is ready.
    pub ready_replica_counts: BTreeMap<StoreKind, (String, usize)>,
    /// The heartbeats of Redis keys that this resource may have to take over.
    pub key_owner_heartbeats: HeartbeatBaselines,
    /// The broker as it was last observed.
    pub last_connection: Option<BrokerConnection>,
    /// Incidents that no status write has saved yet.
    pub unsaved_incidents: Vec<Incident>,
    /// The number of consecutive reconciles whose write failed because the cache was stale.
    pub conflict_count: u32,
    /// For a DelayGateway, by vhost.
    pub gateway_planners: BTreeMap<String, VhostPlanner>,
    /// For a DelayGateway, by pod name: the time of the last reported event, in epoch microseconds.
    pub last_gateway_event_times: BTreeMap<String, i64>,
}

/// How long a resource's queues and schedulers have been observed idle, or without progress.
#[derive(Default)]
pub struct ResourceTimers {
    pub empty_start_times: EmptyStartTimes,
    pub fault_timers: QueueFaultTimers,
    pub idle_start_times: IdleStartTimes,
}

impl Default for StateStore {
    fn default() -> Self {
        Self {
            started_at: Instant::now(),
            entries_by_uid: Mutex::default(),
        }
    }
}

impl StateStore {
    /// Calls `access` with the state of `resource`, which is created on first use. The whole store
    /// is locked during the call.
    pub fn with_state<T>(
        &self,
        resource: &impl Resource,
        access: impl FnOnce(&mut ResourceState) -> T,
    ) -> T {
        let mut entries = lock_mutex(&self.entries_by_uid);
        let now = Instant::now();
        let entry = entries
            .entry(resource.uid().unwrap_or_default())
            .or_insert_with(|| StateEntry {
                state: ResourceState {
                    next_reconcile_at: Some(self.started_at),
                    ..ResourceState::default()
                },
                last_used_at: now,
            });
        entry.last_used_at = now;
        access(&mut entry.state)
    }

    /// True if this operator has recently reconciled the resource with this `uid`.
    pub fn contains_uid(&self, uid: &str) -> bool {
        lock_mutex(&self.entries_by_uid).contains_key(uid)
    }

    /// Returns when this replica became the leader.
    pub fn started_at(&self) -> Instant {
        self.started_at
    }

    /// Returns [`Self::started_at`] in epoch microseconds.
    pub fn get_start_time_micros(&self) -> i64 {
        get_unix_micros() - self.started_at.elapsed().as_micros() as i64
    }

    /// Requeues `resource` at the next multiple of `period` after `started_at`. Resources that are
    /// reconciled on the same tick share their reads of Secrets and vhosts.
    pub fn requeue_at_next_tick(&self, resource: &impl Resource, period: Duration) -> Action {
        let now = Instant::now();
        let since_last_tick =
            Duration::from_nanos_u128((now - self.started_at).as_nanos() % period.as_nanos());
        let delay = period - since_last_tick;
        self.with_state(resource, |state| {
            state.next_reconcile_at = Some(now + delay)
        });
        Action::requeue(delay)
    }

    /// Drops the state that has not been accessed for `idle_timeout`.
    pub fn evict_unused(&self, idle_timeout: Duration) {
        lock_mutex(&self.entries_by_uid)
            .retain(|_, entry| entry.last_used_at.elapsed() < idle_timeout);
    }
}
