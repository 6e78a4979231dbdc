//! The observed state of a DelayQueue's schedulers, and the selection of those that must run.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{desired::DesiredWorker, store_workers::StoreWorkers};
use crate::{
    api::{
        delay_queue::DelayQueue,
        status::{DelayQueueDetail, RedisStatus},
    },
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    operator::workloads::{redis::observation::RedisObservation, workload::WorkloadDrift},
    rabbitmq::snapshot::VhostSnapshot,
    store::redis::key_claim::HeartbeatBaselines,
    topology::{
        desired::state::ReconcileMode,
        strategy::stores::{
            self, IdleStartTimes, StoreKind, StoreSelectionInputs, StoreTopologyInputs,
        },
    },
};

/// What one reconcile knows about the schedulers of a DelayQueue.
pub struct SchedulerSet {
    pub(super) mode: ReconcileMode,
    /// The store of the spec's strategy.
    pub(super) specified_store: Option<StoreKind>,
    /// One entry for each of `StoreKind::ALL`, whether or not it has a worker.
    pub(super) store_workers: [StoreWorkers; 2],
    /// The next value of `status.redis`.
    pub(super) redis_status: Option<RedisStatus>,
    pub(super) redis_observation: Option<Box<RedisObservation>>,
    /// Why the Redis of an earlier strategy could not be observed.
    pub(super) previous_redis_error: Option<Finding>,
    /// True if the Redis scheduler must stop, so that the keys can move to another server.
    pub(super) is_switching_redis: bool,
    pub(super) key_owner_heartbeats: HeartbeatBaselines,
    /// True if this reconcile assigned the Redis id, so that a missing Deployment is not drift.
    pub(super) has_new_redis_id: bool,
    /// True if the broker has a Redis inbox, but the status does not say which Redis has its keys.
    pub(super) has_unknown_redis: bool,
    /// True if the broker still has a queue of the Redis store.
    pub(super) has_redis_queues: bool,
    /// The stores whose scheduler must run.
    pub(super) required_stores: BTreeSet<StoreKind>,
    /// One entry for each of `required_stores`.
    pub(super) desired_workers: Vec<DesiredWorker>,
    /// The stores whose inbox the broker reports a consumer for.
    pub(super) stores_with_inbox_consumers: BTreeSet<StoreKind>,
    /// True if the plan deletes the broker user of commit 53e5cea.
    pub(super) plan_deletes_legacy_user: bool,
    /// The drift in the pool of the current store.
    pub(super) drift: WorkloadDrift,
}

impl SchedulerSet {
    /// Returns a set that has the observed `store_workers`, and requires none of them.
    pub fn from_observed_workers(store_workers: [StoreWorkers; 2]) -> Self {
        Self {
            mode: ReconcileMode::Drain,
            specified_store: None,
            store_workers,
            redis_status: None,
            redis_observation: None,
            previous_redis_error: None,
            is_switching_redis: false,
            key_owner_heartbeats: HeartbeatBaselines::default(),
            has_new_redis_id: false,
            has_unknown_redis: false,
            has_redis_queues: false,
            required_stores: BTreeSet::new(),
            desired_workers: Vec::new(),
            stores_with_inbox_consumers: BTreeSet::new(),
            plan_deletes_legacy_user: false,
            drift: WorkloadDrift::default(),
        }
    }

    /// Records which stores of `owner` need a worker, and updates `idle_start_times`.
    pub(super) fn select_required_stores(
        &mut self,
        selection: &StoreSelectionInputs,
        owner: &OwnerId,
        snapshot: &VhostSnapshot,
        idle_start_times: &mut IdleStartTimes,
    ) {
        self.required_stores = selection.select_required_stores(owner, snapshot, idle_start_times);
        for &store in &self.required_stores {
            let inbox = snapshot
                .queues
                .get(&owner.get_object_name(&store.get_inbox_role()));
            if inbox.is_some_and(|inbox| inbox.statistics.consumers > Some(0)) {
                self.stores_with_inbox_consumers.insert(store);
            }
        }
    }

    /// Returns the store that receives new messages. A deleted resource has none.
    pub(super) fn get_current_store(&self) -> Option<StoreKind> {
        self.specified_store
            .filter(|_| self.mode == ReconcileMode::Active)
    }

    pub(super) fn get_workers(&self, store: StoreKind) -> &StoreWorkers {
        &self.store_workers[store as usize]
    }

    /// Returns the id of the Redis keys, once one has been assigned.
    pub(super) fn get_redis_id(&self) -> Option<&str> {
        self.redis_status
            .as_ref()
            .map(|status| status.id.as_str())
            .filter(|id| !id.is_empty())
    }

    /// Decides which schedulers must run, as [`StoreSelectionInputs`] describes, and updates
    /// `idle_start_times`. Returns the stores whose queues the topology must keep.
    pub fn select_active_stores(
        &mut self,
        resource: &DelayQueue,
        snapshot: &VhostSnapshot,
        idle_start_times: &mut IdleStartTimes,
        now: Instant,
        settle_time: Duration,
    ) -> Result<StoreTopologyInputs, Finding> {
        let owner = OwnerId::for_delay_queue(&resource.spec.exchange);
        let inbox_redis_id = stores::find_redis_id(&owner, snapshot);
        let must_drain_redis = inbox_redis_id.is_some() && self.mode != ReconcileMode::Destroy;
        if self.previous_redis_error.is_some() && !must_drain_redis {
            self.previous_redis_error = None;
            self.redis_status = None;
        }
        self.has_unknown_redis = must_drain_redis && self.redis_status.is_none();
        self.has_redis_queues = !StoreKind::Redis
            .list_existing_queues(&owner, snapshot)
            .is_empty();
        let selection = StoreSelectionInputs {
            mode: self.mode,
            specified_store: self.specified_store,
            may_have_redis_messages: self.get_redis_pending_count() != Some(0),
            can_run_redis_scheduler: self.get_redis_id().is_some() && !self.is_switching_redis,
            now,
            settle_time,
        };
        self.select_required_stores(&selection, &owner, snapshot, idle_start_times);
        for &store in &self.required_stores {
            let is_in_spec = self.specified_store == Some(store);
            let workers = self.get_workers(store);
            let desired =
                DesiredWorker::new(resource, workers, is_in_spec, self.redis_status.as_ref())?;
            self.desired_workers.push(desired);
        }

        let mut active_stores = self.required_stores.clone();
        let running_workers = self
            .store_workers
            .iter()
            .filter(|workers| workers.may_be_running());
        active_stores.extend(running_workers.map(|workers| workers.store));
        // The inbox is the only record of the keys in an unknown Redis, so it is kept.
        if self.has_unknown_redis {
            active_stores.insert(StoreKind::Redis);
        }
        // The argument of an existing inbox is immutable, so it can differ from the id in use.
        let redis_id = inbox_redis_id.or(self.get_redis_id());
        if redis_id.is_none() {
            active_stores.remove(&StoreKind::Redis);
        }
        let legacy_workload = &self.get_workers(StoreKind::Ladder).legacy_workload;
        Ok(StoreTopologyInputs {
            active_stores,
            redis_id: redis_id.unwrap_or_default().into(),
            has_pods_that_cannot_declare_steps: legacy_workload.has_deployment_or_pods(),
        })
    }

    /// Returns the status detail for the Redis keys in use, unless the stored status of `resource`
    /// has their id and Secret. Once the spec has another strategy, only the status names them.
    pub fn build_write_ahead_detail(&self, resource: &DelayQueue) -> Option<DelayQueueDetail> {
        let current = self
            .redis_status
            .as_ref()
            .filter(|status| !status.id.is_empty())?;
        let stored = resource
            .status
            .as_ref()
            .and_then(|status| status.detail.redis.as_ref());
        let is_stored = stored.is_some_and(|stored| {
            stored.id == current.id && stored.secret_name == current.secret_name
        });
        (!is_stored).then(|| DelayQueueDetail {
            pool: None,
            redis: Some(current.clone()),
        })
    }

    /// Fails if a drain could never end, because the Secret of an earlier strategy's Redis is gone.
    pub fn check_drainable(&self) -> Result<(), Finding> {
        match &self.previous_redis_error {
            Some(finding)
                if finding.reason == Reason::SecretNotFound
                    && self.mode == ReconcileMode::Drain =>
            {
                Err(finding.clone())
            }
            _ => Ok(()),
        }
    }

    /// Returns `RedisLeftBehind` if messages may be pending in a Redis that the spec no longer
    /// names and that cannot be observed.
    pub fn check_orphaned_redis(&self, resource: &DelayQueue) -> Option<Finding> {
        let detail = match &self.previous_redis_error {
            Some(finding) => finding.to_string(),
            None if self.has_unknown_redis => {
                "set strategy: Redis with its Secret until they are delivered".into()
            }
            None => return None,
        };
        let owner = OwnerId::for_delay_queue(&resource.spec.exchange);
        let inbox = owner.get_object_name(&StoreKind::Redis.get_inbox_role());
        let cause = format!("messages of an earlier strategy may wait in Redis: {detail}");
        Some(
            Finding::new(Reason::RedisLeftBehind, cause)
                .with_remedy(format!("to abandon them, delete queue {inbox}")),
        )
    }

    /// Returns the number of pending messages in Redis, or `None` if it is unknown.
    pub fn get_redis_pending_count(&self) -> Option<i64> {
        if self.redis_status.is_some() {
            self.redis_observation.as_ref()?.pending_count
        } else if self.has_unknown_redis {
            None
        } else {
            Some(0)
        }
    }
}
