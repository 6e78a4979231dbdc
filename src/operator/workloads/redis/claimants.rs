//! Describes the DelayQueues that have or need Redis keys.

use kube::ResourceExt;

use crate::{
    api::{delay_queue::DelayQueue, status::RedisStatus},
    operator::{context::Context, resource::NamespacedObject},
    store::redis::{key_claim::decision::KeyClaimant, ownership::ExchangeLocation},
};

/// Describes `resource`, which is on the broker with `broker_identity` and has the Redis `status`.
pub fn build_claimant(
    context: &Context,
    resource: &DelayQueue,
    broker_identity: &str,
    status: &RedisStatus,
) -> KeyClaimant {
    KeyClaimant {
        name: format!("{}/{}", resource.get_namespace(), resource.name_any()),
        uid: resource.uid().unwrap_or_default(),
        location: ExchangeLocation {
            broker_id: broker_identity.into(),
            vhost: resource.spec.rabbitmq.vhost.clone(),
            exchange: resource.spec.exchange.clone(),
        },
        creation_time: resource.creation_timestamp().map(|time| time.0),
        is_deleted: context.is_deleted(resource),
        redis_status: status.clone(),
    }
}

/// Lists the watched DelayQueues other than `claimant` that have a Redis status.
pub fn list_peers(context: &Context, claimant: &KeyClaimant) -> Vec<KeyClaimant> {
    let peers = context
        .iter_resources::<DelayQueue>()
        .filter_map(|watched| {
            let resource = watched.0.as_ref().ok()?;
            let status = resource.status.as_ref()?;
            let broker_identity = status.broker.as_deref().unwrap_or_default();
            Some(build_claimant(
                context,
                resource,
                broker_identity,
                status.detail.redis.as_ref()?,
            ))
        });
    peers.filter(|peer| peer.uid != claimant.uid).collect()
}
