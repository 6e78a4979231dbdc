//! Selects the vhosts and the exchanges of a migration.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use url::Url;

use crate::{
    admin::{
        gateway::{GatewaySelector, GatewayVhost},
        session::Session,
    },
    api::delay_gateway::ExchangePhase,
    topology::gateway::migration,
};

pub struct MigrationRequest {
    pub selector: GatewaySelector,
    /// If it is empty, all exchanges are selected.
    pub exchange_names: Vec<String>,
    /// The management API of each node of a cluster.
    pub node_urls: Vec<Url>,
    /// If true, a node without an address is assumed to hold no message.
    pub ignore_uncounted_nodes: bool,
    /// If true, a dead-letter exchange or an alternate exchange is assumed to get no message.
    pub ignore_indirect_sources: bool,
}

impl MigrationRequest {
    pub(super) fn selects_exchange(&self, name: &str) -> bool {
        self.exchange_names.is_empty()
            || self.exchange_names.iter().any(|selected| selected == name)
    }

    /// Reads the selected vhosts. Fails if there is none, or if an exchange name matches nothing.
    pub(super) async fn list_vhosts(&self, session: &Session) -> Result<Vec<GatewayVhost>> {
        let mut vhosts = GatewayVhost::list(session, &self.selector).await?;
        vhosts.retain(|vhost| !vhost.is_draining());
        if vhosts.is_empty() {
            let scope = session.describe_scope().await?;
            bail!(
                "no DelayGateway in {scope} serves such a vhost; create one, or pass --url or --secret"
            );
        }
        let names = BTreeSet::from_iter(vhosts.iter().flat_map(list_exchange_names));
        if let Some(name) = self
            .exchange_names
            .iter()
            .find(|name| !names.contains(*name))
        {
            bail!("there is no delayed exchange {name}; `dormouse migrate` lists them");
        }
        Ok(vhosts)
    }
}

/// Returns the exchanges of the plugin and of the gateway in `vhost`.
pub(super) fn list_exchange_names(vhost: &GatewayVhost) -> BTreeSet<String> {
    let plugin_exchanges = migration::iter_plugin_exchanges(&vhost.snapshot);
    let mut names = BTreeSet::from_iter(plugin_exchanges.map(|exchange| exchange.name.clone()));
    let gateway_exchanges = vhost.list_exchanges().into_iter();
    let active_exchanges =
        gateway_exchanges.filter(|exchange| exchange.state == ExchangePhase::Active);
    names.extend(active_exchanges.map(|exchange| exchange.name));
    names
}
