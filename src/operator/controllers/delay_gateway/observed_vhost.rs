//! What a reconcile knows about one vhost of a DelayGateway.

use std::collections::BTreeMap;

use crate::{
    api::delay_gateway::ExchangeStatus,
    diagnostic::Finding,
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    store::redis::ownership::ExchangeLocation,
    topology::{gateway::exchanges::list_exchange_names, strategy::stores::find_redis_id},
};

pub struct ObservedVhost {
    pub name: String,
    /// True if the spec no longer lists it, or the resource is deleted.
    pub is_draining: bool,
    /// True if it is draining, and nothing but DLQs with messages remains.
    pub is_drained: bool,
    /// It is set until the pods have prepared the exchanges of the plugin.
    pub preparation_finding: Option<Finding>,
    pub exchanges: Vec<ExchangeStatus>,
    /// By exchange name.
    pub redis_stores: BTreeMap<String, RedisStoreRef>,
}

/// What is needed to find the Redis keys of one exchange.
pub struct RedisStoreRef {
    pub seed: String,
    pub location: ExchangeLocation,
}

/// Returns the store of each gateway exchange in `vhost` that has a Redis inbox, by exchange name.
pub fn list_redis_stores(vhost: &str, snapshot: &VhostSnapshot) -> BTreeMap<String, RedisStoreRef> {
    let find_store = |name: String| {
        let store = RedisStoreRef {
            seed: find_redis_id(&OwnerId::for_gateway(&name), snapshot)?.into(),
            location: ExchangeLocation {
                broker_id: snapshot.broker_identity.clone(),
                vhost: vhost.into(),
                exchange: name.clone(),
            },
        };
        Some((name, store))
    };
    list_exchange_names(snapshot)
        .into_iter()
        .filter_map(find_store)
        .collect()
}
