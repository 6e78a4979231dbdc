//! Counts the messages in the delayed-message plugin. Each node holds and counts only its own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::{admin::session::VhostAccess, rabbitmq::management::ManagementClient};

pub struct PluginCounter {
    /// By node name. The key is `None` if the broker hides that name from the user.
    clients: BTreeMap<Option<String>, ManagementClient>,
    /// The nodes of the cluster for which no address is known.
    pub uncounted_nodes: BTreeSet<String>,
}

impl PluginCounter {
    /// Determines which node answers at the address of `broker`, and at each of `node_urls`.
    pub async fn connect(broker: &VhostAccess, node_urls: &[Url]) -> Result<Self> {
        let main_client = broker.create_management_client().await?;
        let mut uncounted_nodes = main_client.list_node_names().await?;
        ensure!(
            !uncounted_nodes.is_empty(),
            "the management API does not name the broker's nodes, so the plugin's messages cannot \
             be counted"
        );
        let mut clients = BTreeMap::from([(main_client.fetch_node_name().await?, main_client)]);
        if uncounted_nodes.len() == 1 {
            uncounted_nodes.clear();
        } else {
            for url in node_urls {
                let node = broker.with_management_url(url);
                let client = node.create_management_client().await?;
                let name = client.fetch_node_name().await?;
                ensure!(
                    name.is_some(),
                    "--node-url needs a broker user with the monitoring tag, to tell the nodes \
                     apart; add the tag, or log in with --url or --secret"
                );
                clients.insert(name, client);
            }
            uncounted_nodes.retain(|name| !clients.contains_key(&Some(name.clone())));
        }
        Ok(Self {
            clients,
            uncounted_nodes,
        })
    }

    /// Returns the number of messages for the plugin's exchange `name` on the reachable nodes.
    pub async fn count_messages(&self, name: &str) -> Result<i64> {
        let mut total_count = 0;
        for (node, client) in &self.clients {
            if let Some(exchange) = client.fetch_exchange(name).await? {
                total_count += exchange.messages_delayed.with_context(|| {
                    format!(
                        "the broker reports no count of the plugin's messages for exchange {name}"
                    )
                })?;
            }
            ensure!(
                client.fetch_node_name().await? == *node,
                "the address of node {} also leads to other nodes; give the management API of \
                 each node with --node-url",
                node.as_deref().unwrap_or_default()
            );
        }
        Ok(total_count)
    }
}
