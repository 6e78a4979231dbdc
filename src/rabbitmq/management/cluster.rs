//! Requests about the whole cluster, instead of one vhost.

use std::collections::BTreeSet;

use serde_json::Value;

use super::client::ManagementClient;
use crate::{diagnostic::Finding, rabbitmq::model::PLUGIN_EXCHANGE_TYPE};

impl ManagementClient {
    /// Returns the names of the cluster's nodes. It reads a vhost's `cluster_state`, because a user
    /// with the `policymaker` tag cannot list nodes.
    pub async fn list_node_names(&self) -> Result<BTreeSet<String>, Finding> {
        let vhosts: Value = self
            .fetch_json("vhosts?columns=cluster_state", "list vhosts")
            .await?
            .unwrap_or_default();
        let node_states = vhosts[0]["cluster_state"].as_object();
        Ok(node_states
            .into_iter()
            .flatten()
            .map(|(name, _)| name.clone())
            .collect())
    }

    /// Returns the name of the node that answers the request, or `None` if the user lacks the
    /// `monitoring` tag.
    pub async fn fetch_node_name(&self) -> Result<Option<String>, Finding> {
        let overview: Value = self
            .fetch_json("overview?columns=node", "use the management API")
            .await?
            .unwrap_or_default();
        Ok(overview["node"].as_str().map(str::to_owned))
    }

    /// Returns the vhosts that have an exchange of the plugin's type, among those that the user can
    /// access.
    pub async fn list_plugin_vhosts(&self) -> Result<BTreeSet<String>, Finding> {
        let exchanges: Vec<Value> = self
            .fetch_json(
                "exchanges?disable_stats=true&columns=vhost,type",
                "list all exchanges",
            )
            .await?
            .unwrap_or_default();
        let plugin_exchanges = exchanges
            .iter()
            .filter(|exchange| exchange["type"] == PLUGIN_EXCHANGE_TYPE);
        Ok(plugin_exchanges
            .filter_map(|exchange| exchange["vhost"].as_str())
            .map(str::to_owned)
            .collect())
    }
}
