//! The broker user that a pool has under `clusterRef`.
//!
//! A *member* is a resource that has a worker in the pool. A *pending member* has been granted
//! access to its exchange, but its worker has not been added yet.

use std::time::{Duration, Instant};

use super::manifests;
use crate::{
    api::pool::{PoolBroker, WorkerSpec},
    config::rabbitmq::Credentials,
    diagnostic::{Finding, Reason},
    operator::{context::Context, pool_state::Pool, workloads::user_secret::UserSecret},
    topology::desired::broker_user::{SchedulerUser, get_pool_user_name},
};

/// How long an exchange keeps its access without having a worker in the pool.
const PENDING_MEMBER_TIMEOUT: Duration = Duration::from_secs(60);
const DELETION_RETRY_DELAY: Duration = Duration::from_secs(60);
pub const POOL_FULL_REMEDY: &str =
    "set scheduler.dedicated, or give some resources other pod settings";

/// Identifies the broker user of a pool that need not exist yet.
pub struct PoolUser<'a> {
    pub context: &'a Context,
    pub namespace: &'a str,
    pub pool_name: &'a str,
}

impl PoolUser<'_> {
    /// Returns the user with access to the objects of `worker`, and of the workers in the pool. A
    /// read of the Secret that started at `min_read_time` or later is reused.
    pub async fn build_desired_user(
        &self,
        worker: &WorkerSpec,
        min_read_time: Instant,
    ) -> Result<SchedulerUser, Finding> {
        let password = self
            .build_secret()
            .get_or_generate_password(min_read_time)
            .await?;
        let mut members = self.list_members().await;
        let is_new_member = !members.contains(worker);
        let updated_at =
            self.context
                .pools
                .with_runtime_state(self.namespace, self.pool_name, |state| {
                    let pending = &mut state.pending_members;
                    pending.retain(|_, (spec, since)| {
                        since.elapsed() < PENDING_MEMBER_TIMEOUT && !members.contains(spec)
                    });
                    members.extend(pending.values().map(|(spec, _)| spec.clone()));
                    state.permissions_updated_at
                });
        members.push(worker.clone());
        let mut user = SchedulerUser::new(self.get_user_name(), &password, members);
        user.should_update_permissions = is_new_member || updated_at < Some(min_read_time);
        if is_new_member && !user.fits_pattern_limit() {
            let cause = format!(
                "the permissions of user {} have no space for further names",
                user.name
            );
            return Err(Finding::new(Reason::PoolFull, cause).with_remedy(POOL_FULL_REMEDY));
        }
        Ok(user)
    }

    /// Records that the permissions have been updated, and include `worker`. Another member then
    /// does not revoke that access before the worker has been added.
    pub fn record_permission_update(&self, worker: &WorkerSpec) {
        self.context
            .pools
            .with_runtime_state(self.namespace, self.pool_name, |state| {
                state
                    .pending_members
                    .insert(worker.exchange.clone(), (worker.clone(), Instant::now()));
                state.permissions_updated_at = Some(Instant::now());
            });
    }

    /// It reads the latest listing, which includes a worker that another reconcile has just added.
    async fn list_members(&self) -> Vec<WorkerSpec> {
        let listing = self.context.pools.listings.lock(self.namespace, "").await;
        let pool = listing.pools.get(self.pool_name);
        let entries = pool
            .into_iter()
            .flat_map(|pool| pool.config.workers.values());
        entries.map(|entry| entry.spec.clone()).collect()
    }

    /// Creates or updates the Secret of `pool`, after [`Self::build_desired_user`].
    pub async fn apply_secret(
        &self,
        pool: &Pool,
        cluster_credentials: &Credentials,
    ) -> Result<(), Finding> {
        let secret = self.build_secret();
        let metadata = manifests::build_owned_metadata(pool, secret.name());
        secret
            .apply_secret(metadata, &self.get_user_name(), cluster_credentials)
            .await
    }

    fn build_secret(&self) -> UserSecret<'_> {
        UserSecret::new(self.context, self.namespace, self.pool_name)
    }

    fn get_user_name(&self) -> String {
        get_pool_user_name(self.namespace, self.pool_name)
    }
}

/// Deletes the broker user of `pool` and its Secret, if the pool has them. Returns false if that
/// fails, or has failed within [`DELETION_RETRY_DELAY`].
pub async fn try_delete_pool_user(context: &Context, pool: &Pool) -> bool {
    let Pool {
        namespace,
        name,
        spec,
        ..
    } = pool;
    if matches!(spec.broker, PoolBroker::Secret(_)) {
        return true;
    }
    let failed_at = context
        .pools
        .with_runtime_state(namespace, name, |state| state.user_deletion_failed_at);
    if failed_at.is_some_and(|time| time.elapsed() < DELETION_RETRY_DELAY) {
        return false;
    }
    let user = PoolUser {
        context,
        namespace,
        pool_name: name,
    };
    let user_name = user.get_user_name();
    let Err(error) = user
        .build_secret()
        .delete_with_user(&spec.broker, &user_name)
        .await
    else {
        return true;
    };
    tracing::warn!(%error, "cannot remove the broker user of pool {name}");
    context.pools.with_runtime_state(namespace, name, |state| {
        state.user_deletion_failed_at = Some(Instant::now())
    });
    false
}
