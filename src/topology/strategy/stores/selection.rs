//! Decides which stores of a DelayQueue need a running scheduler.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::kind::StoreKind;
use crate::{
    naming::OwnerId, rabbitmq::snapshot::VhostSnapshot, topology::desired::state::ReconcileMode,
};

/// The time since which each store has had no messages and no route to it.
pub type IdleStartTimes = BTreeMap<StoreKind, Instant>;

/// The state of a DelayQueue's schedulers that determines which objects its stores need.
#[derive(Clone, Debug, Default)]
pub struct StoreTopologyInputs {
    /// The stores whose scheduler is required, or has not stopped yet.
    pub active_stores: BTreeSet<StoreKind>,
    /// The id in the names of the DelayQueue's Redis keys.
    pub redis_id: String,
    /// True while a Ladder pod of commit 53e5cea may run. It cannot declare a step.
    pub has_pods_that_cannot_declare_steps: bool,
}

/// The inputs, other than the broker's state, that decide which schedulers must run.
pub struct StoreSelectionInputs {
    pub mode: ReconcileMode,
    /// The store of the spec's strategy.
    pub specified_store: Option<StoreKind>,
    /// True if the number of pending messages in Redis is nonzero or unknown.
    pub may_have_redis_messages: bool,
    /// False while the DelayQueue has no Redis id, or is moving to another Redis.
    pub can_run_redis_scheduler: bool,
    /// When reading the snapshot ended.
    pub now: Instant,
    pub settle_time: Duration,
}

impl StoreSelectionInputs {
    /// Returns the stores whose scheduler must run, and updates `idle_start_times`.
    ///
    /// A scheduler runs while the spec selects its store, and then until the store has been idle
    /// for `settle_time`. Its queues are garbage collected only after it has stopped, and it
    /// restarts if they turn out not to be empty.
    pub fn select_required_stores(
        &self,
        owner: &OwnerId,
        snapshot: &VhostSnapshot,
        idle_start_times: &mut IdleStartTimes,
    ) -> BTreeSet<StoreKind> {
        let mut required_stores = BTreeSet::new();
        for store in StoreKind::ALL {
            let may_have_messages_in_redis =
                store == StoreKind::Redis && self.may_have_redis_messages;
            if store.is_reported_idle(owner, snapshot) && !may_have_messages_in_redis {
                idle_start_times.entry(store).or_insert(self.now);
            } else {
                idle_start_times.remove(&store);
            }
            let exists = may_have_messages_in_redis
                || !store.list_existing_queues(owner, snapshot).is_empty();
            let is_settled = idle_start_times
                .get(&store)
                .is_some_and(|since| self.now - *since >= self.settle_time);
            let is_draining = exists && !is_settled;
            let is_required = match self.mode {
                ReconcileMode::Active => is_draining || self.specified_store == Some(store),
                ReconcileMode::Drain => is_draining,
                ReconcileMode::Destroy => false,
            };
            let can_run = store != StoreKind::Redis || self.can_run_redis_scheduler;
            if is_required && can_run {
                required_stores.insert(store);
            }
        }
        required_stores
    }
}
