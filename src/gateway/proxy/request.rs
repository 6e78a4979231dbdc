//! A client's request that declares or deletes an exchange, or changes the bindings from one.

use std::sync::Arc;

use super::{broker_link::BrokerLink, close_reason::RelayError};
use crate::{
    amqp::codec::method::Method,
    gateway::vhost::{ExchangeState, GatewayVhost},
};

/// A client's method, with the means to look up its exchange and to answer it.
pub struct TopologyRequest<'a, 'session> {
    pub link: &'a mut BrokerLink<'session>,
    pub vhost: &'a Arc<GatewayVhost>,
    pub channel: u16,
    pub method: Method<'a>,
}

impl TopologyRequest<'_, '_> {
    pub fn write_unchanged(&mut self) {
        self.link.writer.write_method(self.channel, &self.method);
    }

    /// Writes `method`, which names the routing exchange of `exchange_name`.
    pub fn write_translated(&mut self, exchange_name: &str, method: &Method<'_>) {
        self.link
            .session
            .record_exchange_rewrite(self.channel, exchange_name);
        self.link.writer.write_method(self.channel, method);
    }

    /// Returns the state of `name` from a lease, or else from the broker.
    pub async fn get_state(&mut self, name: &str) -> Result<ExchangeState, RelayError> {
        let lookup = self.vhost.catalog.get_state(name);
        Ok(self.link.run_with_heartbeats(lookup).await??)
    }

    pub async fn fetch_state(&mut self, name: &str) -> Result<ExchangeState, RelayError> {
        Ok(self
            .link
            .run_with_heartbeats(self.vhost.catalog.fetch_state(name))
            .await??)
    }
}
