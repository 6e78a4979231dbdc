//! The kinds of store, and the roles and state of their queues.

use crate::{
    api::{delay_gateway::GatewayStrategy, delay_queue::Strategy, pool::WorkerSpec},
    naming::{ENTRY_STANDBY_ROLE, OwnerId},
    rabbitmq::{
        model::{TopologyNode, get_string_argument},
        snapshot::VhostSnapshot,
    },
    topology::strategy::ladder,
};

/// The argument of the Redis inbox that identifies the DelayQueue's keys in Redis.
pub const REDIS_ID_ARGUMENT: &str = "x-dormouse-redis-id";

/// Where a scheduler keeps pending messages. Each store has its own queues and pods, so that one
/// can drain while the other runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreKind {
    Ladder,
    Redis,
}

impl StoreKind {
    pub const ALL: [Self; 2] = [Self::Ladder, Self::Redis];

    /// Returns `None` for a strategy that needs no scheduler.
    pub fn from_strategy(strategy: &Strategy) -> Option<Self> {
        match strategy {
            Strategy::Fixed(_) | Strategy::Tiers(_) | Strategy::Plugin => None,
            Strategy::Ladder => Some(Self::Ladder),
            Strategy::Redis => Some(Self::Redis),
        }
    }

    /// Returns the store of the worker with `spec`.
    pub fn from_worker_spec(spec: &WorkerSpec) -> Self {
        match spec.redis_id {
            Some(_) => Self::Redis,
            None => Self::Ladder,
        }
    }

    /// Returns the store for the new messages of a gateway with `strategy`.
    pub fn from_gateway_strategy(strategy: GatewayStrategy) -> Self {
        match strategy {
            GatewayStrategy::Ladder => Self::Ladder,
            GatewayStrategy::Redis => Self::Redis,
        }
    }

    /// Returns the lowercase name, with which the roles of this store's objects start.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ladder => "ladder",
            Self::Redis => "redis",
        }
    }

    /// Returns the role of the inbox, which is the queue from which schedulers consume new
    /// messages.
    pub fn get_inbox_role(self) -> String {
        format!("{}-inbox", self.as_str())
    }

    /// Returns the role of the exchange and the queue for messages that expire in the inbox.
    pub fn get_expired_role(self) -> String {
        format!("{}-expired", self.as_str())
    }

    /// Returns the role of the exchange and the queue for messages that an operator policy expires
    /// from a collector.
    pub fn get_recovery_role(self) -> String {
        format!("{}-recovery", self.as_str())
    }

    /// Returns the roles of the collectors, which are the queues to which this store's other queues
    /// dead-letter.
    pub fn list_collector_roles(self) -> Vec<String> {
        match self {
            Self::Ladder => vec![self.get_expired_role(), ladder::DUE_ROLE.into()],
            Self::Redis => vec![self.get_expired_role()],
        }
    }

    /// Returns whether only one replica at a time consumes the inbox, so that a cancellation cannot
    /// overtake its message.
    pub fn requires_ordered_intake(self) -> bool {
        self == Self::Redis
    }

    /// Returns the queues of this store that `owner` has on the broker.
    pub fn list_existing_queues(
        self,
        owner: &OwnerId,
        snapshot: &VhostSnapshot,
    ) -> Vec<TopologyNode> {
        let prefix = self.get_name_prefix(owner);
        let is_store_queue = |node: &TopologyNode| matches!(node, TopologyNode::Queue(name) if name.starts_with(&prefix));
        owner
            .list_owned_nodes(snapshot)
            .into_iter()
            .filter(is_store_queue)
            .collect()
    }

    /// Returns whether this store's queues are reported empty, and the entry exchange routes to
    /// none of them.
    pub fn is_reported_idle(self, owner: &OwnerId, snapshot: &VhostSnapshot) -> bool {
        let queues = self.list_existing_queues(owner, snapshot);
        let entry_exchanges = [
            owner.base_name.clone(),
            owner.get_object_name(ENTRY_STANDBY_ROLE),
        ];
        let mut entry_bindings = entry_exchanges
            .iter()
            .flat_map(|source| snapshot.get_bindings_from(source));
        let receives_messages = entry_bindings.any(|binding| queues.contains(&binding.destination));
        !receives_messages && queues.iter().all(|queue| snapshot.is_reported_empty(queue))
    }

    /// Returns the prefix of the names of this store's objects for `owner`.
    pub fn get_name_prefix(self, owner: &OwnerId) -> String {
        owner.get_object_name(&format!("{}-", self.as_str()))
    }
}

/// Returns the Redis id that the Redis inbox of `owner` records. The id becomes part of Redis keys,
/// so one that is not alphanumeric is ignored.
pub fn find_redis_id<'a>(owner: &OwnerId, snapshot: &'a VhostSnapshot) -> Option<&'a str> {
    let inbox = owner.get_queue_node(&StoreKind::Redis.get_inbox_role());
    let redis_id = get_string_argument(snapshot.get_arguments(&inbox)?, REDIS_ID_ARGUMENT)?;
    redis_id
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric())
        .then_some(redis_id)
}
