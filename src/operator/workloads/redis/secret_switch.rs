//! Follows a change of `spec.redis.secretRef` without abandoning pending messages.

use super::observation::connect;
use crate::{
    api::status::RedisStatus,
    diagnostic::{Finding, Reason},
    kubernetes::credentials::CredentialReader,
    store::redis::info::ServerInfo,
};

/// Why the status still names the previous Secret.
pub enum SwitchError {
    /// The old keys are empty, but they stay empty only once the scheduler has stopped.
    SchedulerRunning,
    /// The new Redis cannot be used, or the old one may still have pending messages.
    Rejected(Finding),
}

/// One Redis server, and the state of the DelayQueue's keys in it.
struct StoreSummary {
    info: ServerInfo,
    created_at_ms: i64,
    pending_count: i64,
}

impl StoreSummary {
    async fn fetch(
        reader: &CredentialReader<'_>,
        secret_name: &str,
        id: &str,
    ) -> Result<Self, Finding> {
        let connection = connect(reader, secret_name, id).await?;
        let info = connection.fetch_info().await?;
        let stats = connection.fetch_stats().await?;
        Ok(Self {
            info,
            created_at_ms: stats.created_at_ms,
            pending_count: stats.pending_count,
        })
    }

    fn is_same_store(&self, other: &Self) -> bool {
        self.info.get_run_id() == other.info.get_run_id()
            && self.created_at_ms == other.created_at_ms
    }
}

/// Sets `status.secret_name` to `secret_name` if both Secrets lead to the same keys, or if the old
/// keys are empty and their scheduler has stopped.
pub async fn switch_secret(
    reader: &CredentialReader<'_>,
    status: &mut RedisStatus,
    secret_name: &str,
    is_scheduler_running: bool,
) -> Result<(), SwitchError> {
    if status.id.is_empty() || status.secret_name == secret_name {
        status.secret_name = secret_name.into();
        return Ok(());
    }
    let new_store = StoreSummary::fetch(reader, secret_name, &status.id)
        .await
        .map_err(SwitchError::Rejected)?;
    let reject = |cause: &str, remedy: &str| {
        let cause = format!(
            "Secret {secret_name} leads to another Redis than Secret {}, which is still used \
             because {cause}",
            status.secret_name
        );
        Err(SwitchError::Rejected(
            Finding::new(Reason::RedisInUse, cause).with_remedy(remedy),
        ))
    };
    match StoreSummary::fetch(reader, &status.secret_name, &status.id).await {
        Ok(old_store) if old_store.is_same_store(&new_store) => {}
        Ok(old_store) if old_store.pending_count > 0 => {
            let remedy = "name the old Secret again, or use strategy: Ladder until they are \
                          delivered";
            return reject("messages wait there", remedy);
        }
        Ok(_) => {
            new_store
                .info
                .check_eviction_policy()
                .map_err(SwitchError::Rejected)?;
            if is_scheduler_running {
                return Err(SwitchError::SchedulerRunning);
            }
            status.created = None;
            status.emptied_at = None;
        }
        // The new Secret leads to the recorded keys, as when a generated Secret gets a new name.
        Err(_) if status.created == Some(new_store.created_at_ms) => {}
        Err(_) => {
            let remedy = "restore it, or abandon them by putting the new url in the old Secret";
            return reject("messages may wait there", remedy);
        }
    }
    status.secret_name = secret_name.into();
    Ok(())
}
