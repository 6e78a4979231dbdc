//! Finds the queues that have a kind of consumer. That takes one request for each queue, so the
//! results are cached.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{client::ManagementClient, lookup::ConsumerDetails};
use crate::{
    diagnostic::Finding,
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
};

/// The age at which an entry is fetched again. It is evicted if the queue's consumer count changes.
const CACHE_TTL: Duration = Duration::from_secs(30);
/// The maximum number of requests in one call, during which the vhost is locked.
const MAX_FETCH_COUNT: usize = 50;

/// The consumers of queues, by queue name.
#[derive(Default)]
pub struct ConsumerCache(HashMap<String, CacheEntry>);

struct CacheEntry {
    consumers: Vec<ConsumerDetails>,
    fetched_at: Instant,
}

impl ConsumerCache {
    /// Returns those of `nodes` that are queues with a consumer for which `is_selected` is true.
    pub async fn find_consumed_queues(
        &mut self,
        management: &ManagementClient,
        snapshot: &VhostSnapshot,
        nodes: &[TopologyNode],
        is_selected: fn(&ConsumerDetails) -> bool,
    ) -> Result<Vec<TopologyNode>, Finding> {
        let get_consumer_count = |name: &str| {
            snapshot
                .queues
                .get(name)
                .and_then(|queue| queue.statistics.consumers)
                .unwrap_or(0)
        };
        self.0
            .retain(|name, entry| entry.consumers.len() as i64 == get_consumer_count(name));
        let is_consumed = |node: &&TopologyNode| matches!(node, TopologyNode::Queue(name) if get_consumer_count(name) > 0);
        let consumed_queues = Vec::from_iter(nodes.iter().filter(is_consumed));
        let get_fetch_time = |node: &TopologyNode| Some(self.0.get(node.name())?.fetched_at);
        let mut stale_queues = consumed_queues.clone();
        stale_queues
            .retain(|node| get_fetch_time(node).is_none_or(|time| time.elapsed() >= CACHE_TTL));
        stale_queues.sort_by_key(|node| get_fetch_time(node));
        for node in stale_queues.into_iter().take(MAX_FETCH_COUNT) {
            let entry = CacheEntry {
                consumers: management.fetch_consumers(node.name()).await?,
                fetched_at: Instant::now(),
            };
            self.0.insert(node.name().into(), entry);
        }
        let has_selected_consumer = |node: &&TopologyNode| {
            self.0
                .get(node.name())
                .is_some_and(|entry| entry.consumers.iter().any(is_selected))
        };
        Ok(consumed_queues
            .into_iter()
            .filter(has_selected_consumer)
            .cloned()
            .collect())
    }
}
