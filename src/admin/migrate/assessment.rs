//! Decides whether an exchange of the plugin can be replaced now.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{plugin_counts::PluginCounter, report::MigrationState, request::MigrationRequest};
use crate::{
    admin::gateway::GatewayVhost,
    rabbitmq::{model::TopologyNode, operation::Operation, snapshot::VhostSnapshot},
    topology::gateway::migration,
};

pub struct ReplacementAssessment {
    pub state: MigrationState,
    pub plugin_count: Option<i64>,
    pub notes: Vec<String>,
    /// They replace the exchange, and may be applied only in the state `Replaceable`.
    pub operations: Vec<Operation>,
}

/// Assesses the exchanges of one vhost.
pub struct ReplacementAssessor {
    counter: PluginCounter,
    /// See [`migration::find_indirect_sources`].
    indirect_sources: BTreeMap<String, TopologyNode>,
}

impl ReplacementAssessor {
    pub async fn new(vhost: &GatewayVhost, request: &MigrationRequest) -> Result<Self> {
        let mut counter = PluginCounter::connect(&vhost.broker, &request.node_urls).await?;
        if request.ignore_uncounted_nodes {
            counter.uncounted_nodes.clear();
        }
        let mut indirect_sources = migration::find_indirect_sources(&vhost.snapshot);
        if request.ignore_indirect_sources {
            indirect_sources.clear();
        }
        Ok(Self {
            counter,
            indirect_sources,
        })
    }

    pub async fn assess_exchange(
        &self,
        name: &str,
        snapshot: &VhostSnapshot,
    ) -> Result<ReplacementAssessment> {
        let mut notes = Vec::new();
        let operations = migration::plan_replacement(name, snapshot).unwrap_or_else(|blocker| {
            notes.push(blocker.to_string());
            Vec::new()
        });
        // A disabled plugin has discarded its messages.
        let mut plugin_count = Some(0);
        if snapshot.has_delay_plugin {
            plugin_count = Some(self.counter.count_messages(name).await?);
            if !self.counter.uncounted_nodes.is_empty() {
                plugin_count = None;
                let nodes = Vec::from_iter(self.counter.uncounted_nodes.iter().cloned()).join(", ");
                notes.push(format!(
                    "the plugin's messages on {nodes} are not counted; give the management API of \
                     each node with --node-url"
                ));
            }
        }
        if let Some(source) = self.indirect_sources.get(name) {
            notes.push(format!(
                "it is the dead-letter or alternate exchange of {source}, whose messages would be \
                 lost during the replacement; choose a time without such messages, and pass \
                 --ignore-indirect-sources"
            ));
        }
        let state = if !notes.is_empty() {
            MigrationState::Blocked
        } else if plugin_count == Some(0) {
            MigrationState::Replaceable
        } else {
            MigrationState::Draining
        };
        if state == MigrationState::Draining
            && !migration::plan_input_redirection(name, snapshot).is_empty()
        {
            notes.push(
                "another exchange is bound to it, and keeps sending messages to the plugin; \
                 `dormouse migrate finish` redirects that binding"
                    .into(),
            );
        }
        Ok(ReplacementAssessment {
            state,
            plugin_count,
            notes,
            operations,
        })
    }
}
