//! Reports how far each exchange is from being replaced.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    assessment::ReplacementAssessor,
    report::{ExchangeProgress, MigrationReport, MigrationState, PluginState},
    request::{MigrationRequest, list_exchange_names},
};
use crate::{
    admin::{gateway::GatewayVhost, session::Session},
    topology::gateway::migration,
};

/// Returns the progress of each selected exchange. It changes nothing.
pub async fn fetch_progress(
    session: &Session,
    request: &MigrationRequest,
) -> Result<MigrationReport> {
    let vhosts = request.list_vhosts(session).await?;
    let mut exchanges = Vec::new();
    for vhost in &vhosts {
        let assessor = ReplacementAssessor::new(vhost, request).await?;
        let mut statuses = vhost.list_exchanges();
        // The messages in Redis do not affect the migration, so their count may stay unknown.
        let _ = vhost.add_redis_counts(session, &mut statuses).await;
        for name in list_exchange_names(vhost) {
            if !request.selects_exchange(&name) {
                continue;
            }
            let status = statuses.iter().find(|status| status.name == name);
            let mut progress = ExchangeProgress {
                vhost: vhost.name().into(),
                state: MigrationState::Done,
                plugin_count: Some(0),
                dormouse_count: status.map_or(Some(0), |status| status.pending),
                notes: Vec::new(),
                name,
            };
            if migration::find_plugin_exchange(&progress.name, &vhost.snapshot).is_some() {
                let assessment = assessor
                    .assess_exchange(&progress.name, &vhost.snapshot)
                    .await?;
                progress.state = assessment.state;
                progress.plugin_count = assessment.plugin_count;
                progress.notes = assessment.notes;
            }
            exchanges.push(progress);
        }
    }
    Ok(MigrationReport {
        exchanges,
        plugin: fetch_plugin_state(&vhosts).await?,
    })
}

/// Checks every vhost of the brokers of `vhosts`, because the plugin is disabled for all at once.
async fn fetch_plugin_state(vhosts: &[GatewayVhost]) -> Result<PluginState> {
    let mut plugin_vhosts = BTreeSet::new();
    let mut is_listing_complete = true;
    let mut checked_brokers = BTreeSet::new();
    for vhost in vhosts {
        if checked_brokers.insert(&vhost.snapshot.broker_identity) {
            let management = vhost.broker.create_management_client().await?;
            plugin_vhosts.extend(management.list_plugin_vhosts().await?);
            is_listing_complete &= management.is_administrator().await?;
        }
    }
    Ok(if !plugin_vhosts.is_empty() {
        PluginState::InUse {
            vhosts: plugin_vhosts,
        }
    } else if !vhosts.iter().any(|vhost| vhost.snapshot.has_delay_plugin) {
        PluginState::Disabled
    } else if is_listing_complete {
        PluginState::Unused
    } else {
        PluginState::UnusedInAccessibleVhosts
    })
}
