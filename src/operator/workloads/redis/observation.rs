//! Reads the configuration of a DelayQueue's Redis, and the state of its keys.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use redis::cmd;

use super::durability;
use crate::{
    api::status::RedisStatus,
    config::redis::RedisConnectionConfig,
    diagnostic::{Finding, Reason},
    kubernetes::{credentials::CredentialReader, secrets},
    operator::incidents::format_timestamp,
    store::redis::{connection::RedisConnection, ownership::KeyMetadata},
    topology::desired::state::ReconcileMode,
};

/// How long a resource stays `Degraded` after its keys were emptied or lost.
const LOSS_REPORT_DURATION: SignedDuration = SignedDuration::from_hours(1);

/// The result of [`observe_redis`].
pub struct RedisObservation {
    pub connection: RedisConnection,
    /// `None` until the keys have an id.
    pub pending_count: Option<i64>,
    pub key_metadata: KeyMetadata,
    pub findings: Vec<Finding>,
}

/// Connects to the Redis in Secret `secret_name`, for the keys with this `id`.
pub async fn connect(
    reader: &CredentialReader<'_>,
    secret_name: &str,
    id: &str,
) -> Result<RedisConnection, Finding> {
    let secret = reader.read_secret(secret_name).await?;
    let address = RedisConnectionConfig::from_secret(&secret)
        .map_err(secrets::build_secret_error_mapper(secret_name))?;
    RedisConnection::connect(&address, id).await
}

/// Observes the Redis in `status`. It records in `status` when the keys were created, and whether
/// they have been recreated since.
pub async fn observe_redis(
    reader: &CredentialReader<'_>,
    status: &mut RedisStatus,
    mode: ReconcileMode,
) -> Result<RedisObservation, Finding> {
    let connection = connect(reader, &status.secret_name, &status.id).await?;
    // Hosted services often forbid CONFIG, and those do not let users disable fsync either.
    let fsync_reply: Vec<String> = connection
        .run_command(cmd("CONFIG").arg("GET").arg("appendfsync"))
        .await
        .unwrap_or_default();
    let is_fsync_disabled = fsync_reply.last().is_some_and(|value| value == "no");
    let info = connection.fetch_info().await?;
    let wait_support = connection.probe_wait_support().await?;
    let uses_sentinel = connection.address.sentinel_master.is_some();
    clear_if_expired(&mut status.keys_lost_at, Timestamp::now());

    let mut findings = Vec::new();
    findings.extend(durability::check_memory(&info));
    findings.extend(durability::check_persistence(&info, is_fsync_disabled));
    findings.extend(durability::check_wait_support(
        &info,
        uses_sentinel,
        wait_support,
    ));
    findings.extend(status.keys_lost_at.as_deref().map(build_lost_keys_finding));
    if status.id.is_empty() {
        return Ok(RedisObservation {
            connection,
            pending_count: None,
            key_metadata: KeyMetadata::default(),
            findings,
        });
    }

    // Neither of these problems prevents the operator from counting messages.
    findings.extend(info.check_eviction_policy().err());
    findings.extend(connection.check_permissions().await.err());
    // A deleted resource can be reconciled after its keys were erased, and must not recreate one.
    let may_create_keys = mode == ReconcileMode::Active;
    let stats = connection.run_stats_script(may_create_keys).await?;
    record_creation_time(status, stats.created_at_ms, Timestamp::now());
    if let Some(emptied_at) = &status.emptied_at {
        findings.insert(0, build_emptied_redis_finding(emptied_at));
    }
    let key_metadata = connection.read_key_metadata().await?;
    Ok(RedisObservation {
        connection,
        pending_count: Some(stats.pending_count),
        key_metadata,
        findings,
    })
}

/// Sets `status.emptied_at` while `created_at_ms` differs from `status.created`.
///
/// `status.created` keeps its value for as long as the loss is reported, so that the report ends if
/// the old keys are restored.
fn record_creation_time(status: &mut RedisStatus, created_at_ms: i64, now: Timestamp) {
    if status
        .created
        .is_some_and(|recorded| recorded != created_at_ms)
    {
        status
            .emptied_at
            .get_or_insert_with(|| format_timestamp(now));
        clear_if_expired(&mut status.emptied_at, now);
    } else {
        status.emptied_at = None;
    }
    if status.emptied_at.is_none() {
        status.created = Some(created_at_ms);
    }
}

/// Clears the RFC 3339 `timestamp` if it is older than `LOSS_REPORT_DURATION`.
fn clear_if_expired(timestamp: &mut Option<String>, now: Timestamp) {
    timestamp.take_if(|text| {
        text.parse()
            .is_ok_and(|time| now.duration_since(time) > LOSS_REPORT_DURATION)
    });
}

fn build_emptied_redis_finding(emptied_at: &str) -> Finding {
    let cause = format!(
        "at {emptied_at} Redis was found emptied or swapped, and any messages that waited in it \
         are missing"
    );
    Finding::new(Reason::RedisEmptied, cause)
        .with_remedy("restore its data, or point the Secret back")
}

fn build_lost_keys_finding(lost_at: &str) -> Finding {
    let cause = format!(
        "at {lost_at} this resource's Redis keys were found to belong to another DelayQueue, so it \
         stopped using them"
    );
    Finding::new(Reason::RedisLeftBehind, cause)
        .with_remedy("look for messages that waited then in the target of that DelayQueue")
}
