//! The stage of a reconcile that assigns Redis keys to a DelayQueue, as [`decision`] decides.

use k8s_openapi::jiff::Timestamp;

use super::set::SchedulerSet;
use crate::{
    api::{delay_queue::DelayQueue, status::RedisStatus},
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    operator::{
        context::Context, incidents::format_timestamp, reconcile::ReconcileRun,
        resource::describe_redis_keys, workloads::redis::claimants,
    },
    rabbitmq::snapshot::VhostSnapshot,
    store::redis::{
        connection::RedisConnection,
        key_claim::{
            decision::{self, ClaimDecision, KeyCandidate, KeyClaimant, OwnershipContext},
            read_candidates,
        },
    },
    topology::strategy::stores::{self, StoreKind},
};

/// The broker state that [`SchedulerSet::claim_keys`] needs, so that it can run without the vhost
/// lock.
pub struct KeyClaimRequest {
    claimant: KeyClaimant,
    candidate_ids: Vec<String>,
    inbox_has_consumers: bool,
    /// True if the resource has neither an inbox nor an id yet.
    is_new_resource: bool,
}

impl SchedulerSet {
    /// Returns the request for [`Self::claim_keys`], or `None` if Redis already records `resource`
    /// as the owner of its keys or could not be observed.
    pub fn plan_key_claim(
        &self,
        context: &Context,
        resource: &DelayQueue,
        snapshot: &VhostSnapshot,
    ) -> Option<KeyClaimRequest> {
        let status = self.redis_status.as_ref()?;
        let observation = self.redis_observation.as_ref()?;
        let claimant =
            claimants::build_claimant(context, resource, &snapshot.broker_identity, status);
        let vhost = &resource.spec.rabbitmq.vhost;
        let owner = OwnerId::for_delay_queue(&resource.spec.exchange);
        let inbox_seed = stores::find_redis_id(&owner, snapshot);
        let derives_status_id =
            |seed: &str| decision::derive_candidate_ids(seed, vhost).any(|id| id == status.id);
        let is_store_empty = observation.pending_count.unwrap_or_default() == 0;
        let seed = match inbox_seed {
            // If the inbox was replaced and has an unrelated seed, that seed is used only once the
            // current keys are empty.
            Some(seed) if is_store_empty || derives_status_id(seed) => seed.to_owned(),
            None if status.id.is_empty() => decision::derive_initial_id(&claimant.uid),
            _ => status.id.clone(),
        };
        let is_recorded_owner = observation.key_metadata.owner
            == Some(claimant.build_owner(claimant.get_owner_generation()));
        if is_recorded_owner && derives_status_id(&seed) {
            return None;
        }
        let inbox = snapshot
            .queues
            .get(&owner.get_object_name(&StoreKind::Redis.get_inbox_role()));
        Some(KeyClaimRequest {
            claimant,
            candidate_ids: decision::derive_candidate_ids(&seed, vhost).collect(),
            inbox_has_consumers: inbox.is_some_and(|inbox| inbox.statistics.consumers > Some(0)),
            is_new_resource: inbox_seed.is_none() && status.id.is_empty(),
        })
    }

    /// Finds the resource's keys, and records it as their owner. Fails if the resource is left
    /// without an id, or must wait for another owner.
    pub async fn claim_keys(
        &mut self,
        run: &mut ReconcileRun<'_, DelayQueue>,
        request: KeyClaimRequest,
    ) -> Result<(), Finding> {
        let had_id = self.get_redis_id().is_some();
        let result = Box::pin(self.try_claim_keys(run.context, &run.resource, request)).await;
        if had_id {
            // The CLI reads the id from the status, so it must change even if the reconcile fails.
            run.outcome
                .status_detail
                .redis
                .clone_from(&self.redis_status);
        }
        let Err(finding) = result else { return Ok(()) };
        run.outcome
            .findings
            .retain(|reported| reported.reason != finding.reason);
        if self.get_redis_id().is_none() || finding.reason == Reason::RedisOwnerPending {
            return Err(finding);
        }
        // The broker's topology is still reconciled while Redis is unavailable.
        run.outcome.findings.push(finding);
        Ok(())
    }

    async fn try_claim_keys(
        &mut self,
        context: &Context,
        resource: &DelayQueue,
        request: KeyClaimRequest,
    ) -> Result<(), Finding> {
        let Self {
            redis_status: Some(status),
            redis_observation: Some(observation),
            store_workers,
            ..
        } = self
        else {
            return Ok(());
        };
        let KeyClaimRequest {
            claimant,
            candidate_ids,
            ..
        } = &request;
        let workers = &store_workers[StoreKind::Redis as usize];
        let has_schedulers = workers.may_be_running();
        context.leader_elector.check_leadership()?;
        if !status.id.is_empty() && !candidate_ids.contains(&status.id) {
            // The current keys stay empty only once the schedulers have stopped.
            if has_schedulers {
                workers.stop_workers(context, None).await?;
                let cause = "the inbox has a new Redis id, so the schedulers are stopping, to move \
                             to its keys";
                return Err(Finding::new(Reason::RedisOwnerPending, cause));
            }
            clear_key_fields(status);
        }

        let ownership_context = OwnershipContext {
            peers: claimants::list_peers(context, claimant),
            inbox_has_consumers: request.inbox_has_consumers,
            has_schedulers,
        };
        let mut key_owner_heartbeats = std::mem::take(&mut self.key_owner_heartbeats);
        let candidates = read_candidates(
            &observation.connection,
            candidate_ids,
            claimant,
            &ownership_context,
            &mut key_owner_heartbeats,
            |uid| context.state_store.contains_uid(uid),
        )
        .await?;
        let selection = decision::select_candidate(claimant, &ownership_context, &candidates);
        let keeps_id = matches!(&selection, Some((candidate, ClaimDecision::Claim { .. })) if candidate.id == status.id);
        if !keeps_id && !status.id.is_empty() {
            clear_key_fields(status);
            status.keys_lost_at = Some(format_timestamp(Timestamp::now()));
        }
        let (candidate, decision) =
            selection.ok_or_else(|| build_exhausted_ids_finding(&candidate_ids[0]))?;
        let ClaimDecision::Claim { generation } = decision else {
            // The resource's own schedulers may be the writers of the heartbeat.
            if has_schedulers {
                key_owner_heartbeats.clear();
                workers.stop_workers(context, None).await?;
            }
            context.state_store.with_state(resource, |state| {
                state.key_owner_heartbeats = key_owner_heartbeats
            });
            return Err(build_pending_owner_finding(&candidate.id, &decision));
        };

        let connection = observation
            .connection
            .connect_to_store(&candidate.id)
            .await?;
        if !keeps_id && !claimant.is_deleted {
            check_new_keys(&connection, &request).await?;
        }
        record_owner(context, &connection, &request, candidate, generation).await?;
        status.owner_generation = (generation > 0).then_some(generation);
        if !keeps_id {
            // Set explicitly: omitting the field would not remove a value restored from a backup.
            status.created = connection.read_key_metadata().await?.created_at_ms;
            status.id.clone_from(&candidate.id);
            let is_takeover = candidate
                .metadata
                .owner
                .as_ref()
                .is_some_and(|owner| owner.uid != claimant.uid);
            if is_takeover {
                status.keys_lost_at = None;
            }
            self.redis_observation = None;
            self.has_new_redis_id = true;
        }
        Ok(())
    }

    /// Deletes the keys in the status with their messages, unless another DelayQueue owns them.
    pub async fn delete_redis_keys(
        &mut self,
        context: &Context,
        resource: &DelayQueue,
    ) -> Result<(), Finding> {
        context.leader_elector.check_leadership()?;
        let Some(observation) = self.redis_observation.take() else {
            return Ok(());
        };
        let Some(status) = self
            .redis_status
            .as_ref()
            .filter(|status| !status.id.is_empty())
        else {
            return Ok(());
        };
        let broker_identity = resource
            .status
            .as_ref()
            .and_then(|status| status.broker.as_deref())
            .unwrap_or_default();
        let claimant = claimants::build_claimant(context, resource, broker_identity, status);
        let peers = claimants::list_peers(context, &claimant);
        let include_unowned =
            decision::find_prior_holder(&claimant, &peers, &status.id, &observation.key_metadata)
                .is_none();
        Box::pin(
            observation
                .connection
                .delete_keys(&claimant.uid, include_unowned),
        )
        .await
    }
}

/// Fails if the ACL denies the keys of `connection`, or a new resource's Redis could evict them.
async fn check_new_keys(
    connection: &RedisConnection,
    request: &KeyClaimRequest,
) -> Result<(), Finding> {
    connection.check_permissions().await?;
    if request.is_new_resource {
        connection.fetch_info().await?.check_eviction_policy()?;
    }
    Ok(())
}

/// Writes the owner record of `candidate`, unless its metadata has changed since it was read.
async fn record_owner(
    context: &Context,
    connection: &RedisConnection,
    request: &KeyClaimRequest,
    candidate: &KeyCandidate,
    generation: u32,
) -> Result<(), Finding> {
    // A new resource has no finalizer yet, and a deleted one may just have erased its keys.
    let may_create_keys = !request.is_new_resource && !request.claimant.is_deleted;
    if candidate.metadata.created_at_ms.is_none() && !may_create_keys {
        return Ok(());
    }
    context.leader_elector.check_leadership()?;
    let id = &candidate.id;
    if !connection
        .set_key_owner(
            &request.claimant.build_owner(generation),
            &candidate.metadata,
        )
        .await?
    {
        let keys = describe_redis_keys(id);
        let cause =
            format!("{keys} changed while they were being claimed, so the claim is retried");
        return Err(Finding::new(Reason::RedisOwnerPending, cause));
    }
    tracing::info!(id, generation, "claimed the Redis keys");
    Ok(())
}

/// Resets the fields of `status` that describe the current keys.
fn clear_key_fields(status: &mut RedisStatus) {
    let RedisStatus {
        secret_name,
        keys_lost_at,
        ..
    } = std::mem::take(status);
    *status = RedisStatus {
        secret_name,
        keys_lost_at,
        ..RedisStatus::default()
    };
}

fn build_pending_owner_finding(id: &str, decision: &ClaimDecision) -> Finding {
    let keys = describe_redis_keys(id);
    if let ClaimDecision::WaitForPeer(peer) = decision {
        let cause = format!("{keys} belong to DelayQueue {peer}, whose schedulers are not running");
        return Finding::new(Reason::RedisOwnerPending, cause).with_remedy(
            "delete that resource with deletionPolicy: Retain to take its messages over, or repair \
             it so that this one gets keys of its own",
        );
    }
    let cause = format!(
        "{keys} belong to another DelayQueue with the same vhost and exchange; this one takes them \
         over if that one's schedulers stay stopped for {} s, and otherwise gets keys of its own",
        decision::HEARTBEAT_WATCH_DURATION.as_secs()
    );
    Finding::new(Reason::RedisOwnerPending, cause)
}

fn build_exhausted_ids_finding(seed: &str) -> Finding {
    let cause = format!(
        "every Redis id derived from {seed} belongs to another DelayQueue or is denied by \
         the ACL"
    );
    Finding::new(Reason::RedisInUse, cause)
        .with_remedy("allow ~dormouse:*, or use another Redis database")
}
