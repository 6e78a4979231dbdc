//! Keeps an operator policy's `expires` from deleting queues that have messages and no consumer.
//!
//! Dormouse's own policies cannot override an operator policy. Publishing does not count as use of
//! a queue, but `basic.get` does, so each queue is read once in every third of its expiry time.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{vhost::QueueListing, worker::Worker};
use crate::{
    amqp::client::{connection::RequestChannel, multiplex::Channel},
    rabbitmq::capabilities::Capability,
    topology::strategy::{ladder, stores::StoreKind},
};

/// The interval before RabbitMQ 4.4, unless `expires` requires a shorter one.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(600);
/// From RabbitMQ 4.4, a new `expires` also counts the idle time from before it was set. This
/// interval protects the queues from a new `expires` of one minute or more.
const MAX_RENEWAL_INTERVAL_SINCE_RABBITMQ_4_4: Duration = Duration::from_secs(30);
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The schedule on which the queues' expiry timers are reset.
#[derive(Default)]
pub struct QueueExpiryRenewer {
    /// The queues to renew, from the last listing. Without one, they are found by trying each name.
    queue_names: BTreeSet<String>,
    /// The shortest `expires` that applies to one of them.
    max_idle_duration: Option<Duration>,
    /// True if a new `expires` counts the idle time from before it was set.
    is_expiry_retroactive: bool,
    /// `None` until the first listing, and while no queue can expire.
    next_renewal: Option<Instant>,
}

impl QueueExpiryRenewer {
    /// Reads the worker's queues and their `expires` from `listing`. A new `expires` makes a
    /// renewal due immediately, because it is not known how long the queues have been unused.
    pub fn update_from_listing(&mut self, worker: &Worker, listing: Option<&QueueListing>) {
        let Some(listing) = listing else {
            if self.queue_names.is_empty() && self.next_renewal.is_none() {
                self.queue_names = list_possible_queues(worker);
                self.is_expiry_retroactive = true;
                self.next_renewal = Some(Instant::now());
            }
            return;
        };
        let store = worker.get_store_kind();
        let mut queues = listing.list_store_queues(&worker.owner, store);
        // The broker refuses `basic.get` on an inbox with a single active consumer. Its messages
        // move to the expired queue.
        let inbox = worker.owner.get_object_name(&store.get_inbox_role());
        queues.retain(|(name, _)| !(store.requires_ordered_intake() && **name == inbox));
        // Each read counts as a delivery, and the DLQ would drop a message that is over a delivery
        // limit.
        let dlq = listing.queues.get_key_value(&worker.owner.get_dlq_name());
        queues.extend(dlq.filter(|(_, queue)| queue.policy.delivery_limit.is_none()));

        let expiry_times = queues.iter().filter_map(|(_, queue)| queue.policy.expires);
        let max_idle_duration = expiry_times.min().map(Duration::from_millis);
        self.queue_names = queues.into_iter().map(|(name, _)| name.clone()).collect();
        self.is_expiry_retroactive =
            Capability::RetroactiveQueueExpiry.is_present_in(listing.version);
        if max_idle_duration.is_none() && !self.is_expiry_retroactive {
            self.next_renewal = None;
        } else if max_idle_duration != self.max_idle_duration || self.next_renewal.is_none() {
            self.next_renewal = Some(Instant::now());
        }
        self.max_idle_duration = max_idle_duration;
    }

    fn get_interval(&self) -> Duration {
        let max_interval = if self.is_expiry_retroactive {
            MAX_RENEWAL_INTERVAL_SINCE_RABBITMQ_4_4
        } else {
            MAX_RENEWAL_INTERVAL
        };
        self.max_idle_duration.map_or(max_interval, |time| {
            (time / 3).clamp(MIN_RENEWAL_INTERVAL, max_interval)
        })
    }

    /// Returns when [`Self::renew_queues`] must next be called.
    pub fn get_next_renewal(&self) -> Option<Instant> {
        self.next_renewal
    }

    /// Resets each queue's expiry timer, and schedules the next renewal.
    pub async fn renew_queues(&mut self, worker: &Worker) -> Result<()> {
        let start_time = Instant::now();
        // The last listing can be older than the `expires` of a new step.
        self.queue_names
            .extend(worker.declared_steps.borrow().iter().cloned());
        let result = renew_each_queue(worker, &mut self.queue_names).await;
        let interval = self.get_interval();
        let delay = if result.is_ok() {
            interval
        } else {
            interval.min(RETRY_DELAY)
        };
        self.next_renewal = Some(start_time + delay);
        result
    }
}

/// Returns the name of each queue that the worker's store can have.
fn list_possible_queues(worker: &Worker) -> BTreeSet<String> {
    let owner = &worker.owner;
    let store = worker.get_store_kind();
    let collector_roles = store.list_collector_roles();
    let mut names = BTreeSet::from_iter(
        collector_roles
            .iter()
            .map(|role| owner.get_object_name(role)),
    );
    if store == StoreKind::Ladder {
        names.insert(owner.get_object_name(&store.get_inbox_role()));
        names.extend(ladder::list_possible_step_names(owner));
    }
    names
}

/// Removes from `queue_names` each queue that does not exist.
async fn renew_each_queue(worker: &Worker, queue_names: &mut BTreeSet<String>) -> Result<()> {
    let mut result = Ok(());
    let mut channel = worker.open_maintenance_channel().await?;
    for queue in queue_names.clone() {
        let Err(error) = renew_queue(&mut channel, &queue).await else {
            continue;
        };
        if error.to_string().contains("NOT_FOUND - no queue") {
            queue_names.remove(&queue);
        } else {
            result = Err(error);
        }
        // The error has closed the channel, and must not keep the other queues from being renewed.
        channel = worker.open_maintenance_channel().await?;
    }
    result.and(channel.close().await)
}

/// Gets and requeues one message, unless `queue` has a consumer.
async fn renew_queue(channel: &mut Channel, queue: &str) -> Result<()> {
    if channel.fetch_queue_counts(queue).await?.consumer_count == 0 {
        channel.get_and_requeue_message(queue).await?;
    }
    Ok(())
}
