//! Selects the Redis Secret of a DelayGateway, and counts or deletes the messages in that Redis.

use kube::{Resource, ResourceExt};

use super::observed_vhost::{ObservedVhost, RedisStoreRef};
use crate::{
    api::{delay_gateway::DelayGateway, status::RedisStatus},
    diagnostic::{Finding, Reason},
    operator::{reconcile::ReconcileRun, workloads::redis::observation},
    store::redis::{connection::RedisConnection, key_claim::find_owned_store},
    topology::desired::state::ReconcileMode,
};

type GatewayRun<'a> = ReconcileRun<'a, DelayGateway>;

/// Returns the name of the Secret that the pods must mount. Adds the messages in Redis to the
/// counts in `vhosts`, and the problems of Redis to the outcome.
pub async fn observe_redis(
    run: &mut GatewayRun<'_>,
    vhosts: &mut [ObservedVhost],
) -> Result<Option<String>, Finding> {
    let has_stores = vhosts.iter().any(|vhost| !vhost.redis_stores.is_empty());
    let recorded_name = run
        .outcome
        .status_detail
        .redis_secret_name
        .clone()
        .filter(|_| has_stores);
    let specified_name = run
        .resource
        .spec
        .redis
        .as_ref()
        .map(|redis| redis.secret_ref.name.clone());
    let mut secret_name = specified_name.clone().or(recorded_name.clone());
    if let (Some(recorded), Some(specified)) = (recorded_name, specified_name)
        && recorded != specified
        && !has_all_stores(run, &specified, vhosts)
            .await
            .unwrap_or(false)
    {
        run.outcome
            .findings
            .push(build_redis_in_use_finding(&recorded, &specified));
        secret_name = Some(recorded);
    }

    let result = match &secret_name {
        Some(name) => add_redis_counts(run, name, vhosts).await,
        None if has_stores => Err(build_unknown_redis_finding()),
        None => Ok(()),
    };
    if let Err(finding) = result {
        for vhost in vhosts {
            let exchanges = vhost.exchanges.iter_mut();
            for exchange in
                exchanges.filter(|exchange| vhost.redis_stores.contains_key(&exchange.name))
            {
                exchange.pending = None;
            }
        }
        if finding.reason == Reason::SecretNotFound && has_stores {
            return Err(finding);
        }
        run.outcome.findings.push(finding);
    }
    Ok(secret_name)
}

/// Deletes the keys of `stores` with their messages. Without its Secret, Redis is left unchanged.
pub async fn delete_keys(
    run: &GatewayRun<'_>,
    stores: impl ExactSizeIterator<Item = RedisStoreRef>,
) -> Result<(), Finding> {
    let secret_name = run.outcome.status_detail.redis_secret_name.as_ref();
    let Some(secret_name) = secret_name.filter(|_| stores.len() > 0) else {
        return Ok(());
    };
    let connection =
        match observation::connect(&run.build_credential_reader(), secret_name, "").await {
            Err(finding) if finding.reason == Reason::SecretNotFound => return Ok(()),
            result => result?,
        };
    let uid = run.resource.uid().unwrap_or_default();
    for store in stores {
        run.context.leader_elector.check_leadership()?;
        if let Some(keys) = find_store(run, &connection, &store).await? {
            let include_unowned = false;
            keys.delete_keys(&uid, include_unowned).await?;
        }
    }
    Ok(())
}

async fn find_store(
    run: &GatewayRun<'_>,
    connection: &RedisConnection,
    store: &RedisStoreRef,
) -> Result<Option<RedisConnection>, Finding> {
    let uid = run.resource.meta().uid.as_deref();
    find_owned_store(connection, &store.seed, &store.location, uid).await
}

/// True if the Redis in Secret `secret_name` has the keys of every exchange, as it does after a
/// change of only its address or password.
async fn has_all_stores(
    run: &GatewayRun<'_>,
    secret_name: &str,
    vhosts: &[ObservedVhost],
) -> Result<bool, Finding> {
    let connection = observation::connect(&run.build_credential_reader(), secret_name, "").await?;
    for vhost in vhosts {
        for store in vhost.redis_stores.values() {
            if find_store(run, &connection, store).await?.is_none() {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

async fn add_redis_counts(
    run: &mut GatewayRun<'_>,
    secret_name: &str,
    vhosts: &mut [ObservedVhost],
) -> Result<(), Finding> {
    let mut status = RedisStatus {
        secret_name: secret_name.into(),
        ..RedisStatus::default()
    };
    let reader = run.build_credential_reader();
    let server = observation::observe_redis(&reader, &mut status, ReconcileMode::Active).await?;
    run.outcome.findings.extend(server.findings);
    let eviction_result = server
        .connection
        .fetch_info()
        .await?
        .check_eviction_policy();
    run.outcome.findings.extend(eviction_result.err());
    for vhost in vhosts {
        for exchange in &mut vhost.exchanges {
            if let Some(store) = vhost.redis_stores.get(&exchange.name)
                && let Some(keys) = find_store(run, &server.connection, store).await?
            {
                let redis_count = keys.count_messages().await?;
                exchange.pending = exchange.pending.map(|count| count + redis_count);
            }
        }
    }
    Ok(())
}

fn build_redis_in_use_finding(recorded_name: &str, specified_name: &str) -> Finding {
    let cause = format!(
        "messages may wait in the Redis of Secret {recorded_name}, and Secret {specified_name} \
         does not lead to them"
    );
    Finding::new(Reason::RedisInUse, cause).with_remedy(
        "write strategy: Ladder until status.redisSecretName is gone, and then name the new Secret",
    )
}

fn build_unknown_redis_finding() -> Finding {
    Finding::new(
        Reason::RedisLeftBehind,
        "messages of an earlier gateway may wait in Redis",
    )
    .with_remedy("set strategy: Redis with its Secret until they are delivered")
}
