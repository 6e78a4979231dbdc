//! Finds the delayed exchange that a command names: that of a DelayQueue, or one of a gateway.

use anyhow::{Result, bail, ensure};

use super::{
    gateway::{GatewaySelector, GatewayVhost},
    session::{Session, VhostAccess},
};
use crate::{
    api::{
        delay_gateway::{ExchangePhase, ExchangeStatus},
        delay_queue::{DelayQueue, Strategy},
        scheduler::DEFAULT_MAX_DELAY,
        status::DrainingQueue,
    },
    naming::OwnerId,
    store::redis::connection::RedisConnection,
    topology::{gateway::migration::get_standby_entry_name, strategy::stores::StoreKind},
    util::duration::DurationMs,
};

/// An exchange that delays messages.
pub enum DelayTarget {
    DelayQueue(Box<DelayQueue>),
    Gateway(Box<GatewayExchange>),
}

/// One delayed exchange of a gateway.
pub struct GatewayExchange {
    pub(super) vhost: GatewayVhost,
    pub(super) status: ExchangeStatus,
}

/// How a [`DelayTarget`] delays a new message.
pub(super) struct DelaySettings {
    pub strategy: Strategy,
    /// The delay of a message without a delay header.
    pub default_delay: Option<DurationMs>,
    pub max_delay: DurationMs,
}

impl GatewayExchange {
    /// Returns the exchange `name` in the vhosts that `selector` selects. Fails if several have it.
    pub(super) async fn find(
        session: &Session,
        name: &str,
        selector: &GatewaySelector,
    ) -> Result<Option<Self>> {
        let mut matches = Vec::new();
        for vhost in GatewayVhost::list(session, selector).await? {
            let status = vhost
                .list_exchanges()
                .into_iter()
                .find(|exchange| exchange.name == name);
            matches.extend(status.map(|status| Self { vhost, status }));
        }
        ensure!(
            matches.len() <= 1,
            "several vhosts have a delayed exchange {name}; choose one with --vhost, --gateway or -n"
        );
        Ok(matches.pop())
    }

    /// Returns the strategy of the inbox that the standby entry exchange routes to.
    fn find_strategy(&self) -> Strategy {
        let name = &self.status.name;
        let redis_inbox =
            OwnerId::for_gateway(name).get_object_name(&StoreKind::Redis.get_inbox_role());
        let bindings = self
            .vhost
            .snapshot
            .get_bindings_from(&get_standby_entry_name(name));
        if bindings
            .iter()
            .any(|binding| binding.destination.name() == redis_inbox)
        {
            Strategy::Redis
        } else {
            Strategy::Ladder
        }
    }
}

impl DelayTarget {
    /// Returns the DelayQueue `name`, or else a gateway's exchange with that name. A `selector`
    /// that names a broker or a gateway excludes DelayQueues.
    pub async fn find(session: &Session, name: &str, selector: &GatewaySelector) -> Result<Self> {
        let has_source = selector.broker.source.is_some();
        if !has_source
            && selector.gateway_name.is_none()
            && let Some(delay_queue) = session.find_delay_queue(name).await?
        {
            return Ok(Self::DelayQueue(delay_queue));
        }
        if let Some(exchange) = GatewayExchange::find(session, name, selector).await? {
            return Ok(Self::Gateway(exchange.into()));
        }
        ensure!(
            !has_source,
            "the vhost has no delayed exchange {name} of a gateway; `dormouse status` lists them"
        );
        let scope = session.describe_scope().await?;
        bail!(
            "there is no DelayQueue {name} in {scope}, and no gateway has such an exchange; \
             `dormouse status -A` lists them"
        )
    }

    /// Returns the name by which `dormouse status` finds it.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::DelayQueue(delay_queue) => {
                delay_queue.metadata.name.as_deref().unwrap_or_default()
            }
            Self::Gateway(exchange) => &exchange.status.name,
        }
    }

    pub fn get_owner(&self) -> OwnerId {
        match self {
            Self::DelayQueue(delay_queue) => OwnerId::for_delay_queue(&delay_queue.spec.exchange),
            Self::Gateway(exchange) => OwnerId::for_gateway(&exchange.status.name),
        }
    }

    /// Returns the exchange to which a new message is published. Fails if it has been deleted.
    pub(super) fn get_entry_exchange_name(&self) -> Result<String> {
        let Self::Gateway(exchange) = self else {
            return Ok(self.get_owner().base_name);
        };
        let name = &exchange.status.name;
        match exchange.status.state {
            ExchangePhase::Active => Ok(name.clone()),
            ExchangePhase::Migrating => Ok(get_standby_entry_name(name)),
            ExchangePhase::Deleted => {
                bail!("exchange {name} has been deleted; declare it again through the gateway")
            }
        }
    }

    pub(super) fn parse_settings(&self) -> Result<DelaySettings> {
        Ok(match self {
            Self::DelayQueue(delay_queue) => DelaySettings {
                strategy: delay_queue.spec.validate()?.strategy,
                default_delay: delay_queue.spec.parse_delay()?,
                max_delay: delay_queue.spec.parse_max_delay()?,
            },
            Self::Gateway(exchange) => DelaySettings {
                strategy: exchange.find_strategy(),
                default_delay: None,
                max_delay: DEFAULT_MAX_DELAY,
            },
        })
    }

    /// Returns the queues of an earlier strategy that may still hold messages.
    pub(super) fn list_draining_queues(&self) -> Vec<DrainingQueue> {
        match self {
            Self::DelayQueue(delay_queue) => delay_queue
                .status
                .iter()
                .flat_map(|status| status.draining.clone())
                .collect(),
            Self::Gateway(exchange) => {
                let snapshot = &exchange.vhost.snapshot;
                let queues = StoreKind::Ladder.list_existing_queues(&self.get_owner(), snapshot);
                let describe_queue = |queue| DrainingQueue {
                    messages: snapshot.get_message_count(&queue),
                    queue: queue.name().into(),
                };
                queues.into_iter().map(describe_queue).collect()
            }
        }
    }

    pub(super) async fn resolve_broker(&self, session: &Session) -> Result<VhostAccess> {
        match self {
            Self::DelayQueue(delay_queue) => session.resolve_delay_queue_broker(delay_queue).await,
            Self::Gateway(exchange) => Ok(exchange.vhost.broker.clone()),
        }
    }

    /// Returns a connection to the keys in Redis, or `None` if no message is stored there.
    pub(super) async fn connect_to_redis(
        &self,
        session: &Session,
    ) -> Result<Option<RedisConnection>> {
        let GatewayExchange { vhost, status } = match self {
            Self::DelayQueue(delay_queue) => return session.connect_to_redis(delay_queue).await,
            Self::Gateway(exchange) => &**exchange,
        };
        if !vhost.uses_redis(&status.name) {
            return Ok(None);
        }
        let server = vhost.connect_to_redis(session).await?;
        vhost.find_redis_store(&server, &status.name).await
    }
}
