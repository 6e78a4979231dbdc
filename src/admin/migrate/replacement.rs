//! Replaces the plugin's exchanges with the gateway's, and reverses that.

use std::time::Duration;

use anyhow::Result;

use super::{
    assessment::ReplacementAssessor,
    progress::fetch_progress,
    report::{MigrationReport, MigrationState},
    request::{MigrationRequest, list_exchange_names},
};
use crate::{
    admin::{gateway::GatewayVhost, session::Session},
    amqp::client::connection::BrokerAddress,
    rabbitmq::{
        gateway_lock::GatewayLock, management::ManagementClient, operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::gateway::migration,
    util::version::Version,
};

/// The number of exchanges that are replaced in one pause of the gateways.
const BATCH_SIZE: usize = 20;
/// The time between two pauses, in which the gateways relay the requests that they have held.
const BATCH_INTERVAL: Duration = Duration::from_secs(2);

/// Changes a vhost under the gateways' lock, and keeps a snapshot of it up to date.
struct VhostEditor<'a> {
    lock: GatewayLock<'a>,
    snapshot: VhostSnapshot,
}

impl<'a> VhostEditor<'a> {
    /// With `should_pause`, the gateways hold their clients' requests until [`Self::close`].
    async fn open(
        address: &BrokerAddress,
        management: &'a ManagementClient,
        should_pause: bool,
    ) -> Result<Self> {
        let mut lock = GatewayLock::lock_vhost(address, management).await?;
        if should_pause {
            lock.pause_gateways().await?;
        }
        let snapshot = management
            .fetch_snapshot(Version::MIN_SUPPORTED_RABBITMQ)
            .await?;
        Ok(Self { lock, snapshot })
    }

    async fn apply_operations(&mut self, operations: &[Operation]) -> Result<()> {
        for operation in operations {
            self.lock.apply_operation(operation).await?;
            self.snapshot.apply_operation(operation);
        }
        Ok(())
    }

    async fn close(self) {
        self.lock.unlock_vhost().await;
    }
}

async fn wait_between_batches(batch_index: usize) {
    if batch_index > 0 {
        tokio::time::sleep(BATCH_INTERVAL).await;
    }
}

/// Replaces each selected exchange for which the plugin holds no message. For the others, it
/// redirects the bindings that keep sending messages to the plugin. Returns the resulting progress.
pub async fn finish_migration(
    session: &Session,
    request: &MigrationRequest,
) -> Result<MigrationReport> {
    for vhost in request.list_vhosts(session).await? {
        finish_vhost(&vhost, request).await?;
    }
    fetch_progress(session, request).await
}

async fn finish_vhost(vhost: &GatewayVhost, request: &MigrationRequest) -> Result<()> {
    let mut names = list_exchange_names(vhost);
    names.retain(|name| {
        request.selects_exchange(name) && migration::is_migrating(name, &vhost.snapshot)
    });
    if names.is_empty() {
        return Ok(());
    }
    let management = vhost.broker.create_management_client().await?;
    let address = vhost.broker.resolve_amqp_address().await?;
    let assessor = ReplacementAssessor::new(vhost, request).await?;

    let mut replaceable_names = Vec::new();
    let mut editor = VhostEditor::open(&address, &management, false).await?;
    for name in names {
        let assessment = assessor.assess_exchange(&name, &editor.snapshot).await?;
        if assessment.state != MigrationState::Blocked {
            editor
                .apply_operations(&migration::plan_input_redirection(&name, &editor.snapshot))
                .await?;
        }
        if assessment.state == MigrationState::Replaceable {
            replaceable_names.push(name);
        }
    }
    editor.close().await;

    for (index, batch) in replaceable_names.chunks(BATCH_SIZE).enumerate() {
        wait_between_batches(index).await;
        let mut editor = VhostEditor::open(&address, &management, true).await?;
        for name in batch {
            // The count is read again, because the deletion discards what the plugin holds.
            let assessment = assessor.assess_exchange(name, &editor.snapshot).await?;
            if assessment.state == MigrationState::Replaceable {
                editor.apply_operations(&assessment.operations).await?;
            }
        }
        editor.close().await;
    }
    Ok(())
}

/// Makes each selected exchange the plugin's again. Returns the resulting progress, in which an
/// exchange that is still `Done` has the reason as a note.
pub async fn roll_back_migration(
    session: &Session,
    request: &MigrationRequest,
) -> Result<MigrationReport> {
    let mut blockers = Vec::new();
    for vhost in request.list_vhosts(session).await? {
        let management = vhost.broker.create_management_client().await?;
        let address = vhost.broker.resolve_amqp_address().await?;
        let mut names = Vec::from_iter(list_exchange_names(&vhost));
        names.retain(|name| {
            request.selects_exchange(name)
                && migration::plan_rollback(name, &vhost.snapshot) != Ok(Vec::new())
        });
        for (index, batch) in names.chunks(BATCH_SIZE).enumerate() {
            wait_between_batches(index).await;
            let mut editor = VhostEditor::open(&address, &management, true).await?;
            for name in batch {
                match migration::plan_rollback(name, &editor.snapshot) {
                    Ok(operations) => editor.apply_operations(&operations).await?,
                    Err(blocker) => blockers.push((vhost.name().to_owned(), name.clone(), blocker)),
                }
            }
            editor.close().await;
        }
    }
    let mut report = fetch_progress(session, request).await?;
    for (vhost, name, blocker) in blockers {
        let mut exchanges = report.exchanges.iter_mut();
        if let Some(exchange) =
            exchanges.find(|exchange| exchange.vhost == vhost && exchange.name == name)
        {
            exchange.notes.push(blocker.to_string());
        }
    }
    Ok(report)
}
