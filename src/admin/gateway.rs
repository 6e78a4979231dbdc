//! Finds the vhosts and the delayed exchanges of gateways, with or without Kubernetes.

use anyhow::Result;
use kube::ResourceExt;

use super::session::{BrokerSelector, Session, VhostAccess};
use crate::{
    api::{
        delay_gateway::{DelayGateway, ExchangeStatus},
        resource::AnyResource,
    },
    config::redis::RedisConnectionConfig,
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    store::redis::{
        connection::RedisConnection, key_claim::find_owned_store, ownership::ExchangeLocation,
    },
    topology::{gateway::status::list_exchange_statuses, strategy::stores::find_redis_id},
};

/// Selects the vhosts of gateways.
#[derive(Default)]
pub struct GatewaySelector {
    /// With a `source`, it names the vhost itself. Otherwise DelayGateways do.
    pub broker: BrokerSelector,
    /// If it is set, only the DelayGateway with this name is used.
    pub gateway_name: Option<String>,
    /// The Redis server of a gateway without Kubernetes.
    pub redis: Option<RedisConnectionConfig>,
}

/// One vhost that a gateway serves or drains.
pub struct GatewayVhost {
    pub(super) broker: VhostAccess,
    pub(super) snapshot: VhostSnapshot,
    /// It is `None` without Kubernetes.
    resource: Option<Box<DelayGateway>>,
    redis_config: Option<RedisConnectionConfig>,
}

impl GatewayVhost {
    /// Reads each vhost that `selector` selects.
    pub async fn list(session: &Session, selector: &GatewaySelector) -> Result<Vec<Self>> {
        if let Some(broker) = session.resolve_selected_broker(&selector.broker).await? {
            return Ok(vec![Self {
                snapshot: broker.fetch_snapshot().await?,
                broker,
                resource: None,
                redis_config: selector.redis.clone(),
            }]);
        }
        let mut vhosts = Vec::new();
        for gateway in session
            .list_gateways(selector.gateway_name.as_deref())
            .await?
        {
            vhosts.extend(Self::list_for_resource(session, &gateway, &selector.broker).await?);
        }
        Ok(vhosts)
    }

    /// Reads each vhost of the DelayGateway `gateway` that `selector` matches.
    pub(super) async fn list_for_resource(
        session: &Session,
        gateway: &AnyResource,
        selector: &BrokerSelector,
    ) -> Result<Vec<Self>> {
        let mut vhosts = Vec::new();
        for resource in gateway.split_by_vhost() {
            if !selector.matches_vhost(&resource.rabbitmq().vhost) {
                continue;
            }
            let broker = session.resolve_resource_broker(&resource).await?;
            if let AnyResource::DelayGateway(resource) = resource {
                vhosts.push(Self {
                    snapshot: broker.fetch_snapshot().await?,
                    broker,
                    resource: Some(resource),
                    redis_config: None,
                });
            }
        }
        Ok(vhosts)
    }

    pub fn name(&self) -> &str {
        &self.broker.vhost
    }

    /// True if its DelayGateway is deleted, or no longer lists it.
    pub(super) fn is_draining(&self) -> bool {
        self.resource.as_ref().is_some_and(|resource| {
            resource.metadata.deletion_timestamp.is_some()
                || !resource.spec.list_vhosts().contains(&self.name())
        })
    }

    /// Returns the namespace of the DelayGateway, if there is one.
    pub(super) fn get_namespace(&self) -> Option<String> {
        self.resource.as_ref()?.namespace()
    }

    /// Returns the state of each delayed exchange. The counts exclude the messages in Redis.
    pub(super) fn list_exchanges(&self) -> Vec<ExchangeStatus> {
        list_exchange_statuses(self.name(), &self.snapshot)
    }

    /// True if the exchange `name` may have messages in Redis.
    pub(super) fn uses_redis(&self, name: &str) -> bool {
        find_redis_id(&OwnerId::for_gateway(name), &self.snapshot).is_some()
    }

    /// Adds the messages in Redis to the counts of `exchanges`. After an error, the counts of those
    /// that use Redis are unknown.
    pub(super) async fn add_redis_counts(
        &self,
        session: &Session,
        exchanges: &mut [ExchangeStatus],
    ) -> Result<()> {
        let mut redis_exchanges = Vec::new();
        for exchange in exchanges
            .iter_mut()
            .filter(|exchange| self.uses_redis(&exchange.name))
        {
            let broker_count = exchange.pending.take();
            redis_exchanges.push((exchange, broker_count));
        }
        if redis_exchanges.is_empty() {
            return Ok(());
        }
        let server = self.connect_to_redis(session).await?;
        for (exchange, broker_count) in redis_exchanges {
            let redis_count = match self.find_redis_store(&server, &exchange.name).await? {
                Some(store) => store.count_messages().await?,
                None => 0,
            };
            exchange.pending = broker_count.map(|count| count + redis_count);
        }
        Ok(())
    }

    pub(super) async fn connect_to_redis(&self, session: &Session) -> Result<RedisConnection> {
        let store_id = "";
        if let Some(config) = &self.redis_config {
            return Ok(RedisConnection::connect(config, store_id).await?);
        }
        let status = self
            .resource
            .as_ref()
            .and_then(|resource| resource.status.as_ref());
        let Some(secret_name) = status.and_then(|status| status.detail.redis_secret_name.as_ref())
        else {
            anyhow::bail!(
                "messages of vhost {} wait in Redis; name it with --redis-url",
                self.name()
            );
        };
        let namespace = self.get_namespace().unwrap_or_default();
        session
            .connect_with_redis_secret(&namespace, secret_name, store_id)
            .await
    }

    /// Returns a connection to the keys of the exchange `name`, unless it has none on `server`.
    pub(super) async fn find_redis_store(
        &self,
        server: &RedisConnection,
        name: &str,
    ) -> Result<Option<RedisConnection>> {
        let Some(seed) = find_redis_id(&OwnerId::for_gateway(name), &self.snapshot) else {
            return Ok(None);
        };
        let location = ExchangeLocation {
            broker_id: self.snapshot.broker_identity.clone(),
            vhost: self.name().into(),
            exchange: name.into(),
        };
        let uid = self
            .resource
            .as_ref()
            .and_then(|resource| resource.metadata.uid.as_deref());
        Ok(find_owned_store(server, seed, &location, uid).await?)
    }
}
