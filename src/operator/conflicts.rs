//! Decides which resource owns an exchange, queue or vhost that several resources name.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    cache::CachedResource,
    context::Context,
    resource::{ManagedResource, WatchedResource},
};
use crate::{
    api::ownership::OwnershipRank,
    diagnostic::{Finding, Reason},
};

/// Compares one resource with the others of its kind that are, or may be, in the same vhost.
pub struct ConflictDetector<'a, K: CachedResource> {
    context: &'a Context,
    resource: &'a K,
    peers: Vec<Arc<WatchedResource<K>>>,
}

/// True if `resource` has not been reconciled yet, so that its broker is unknown.
fn awaits_first_reconcile(resource: &impl ManagedResource) -> bool {
    resource.meta().deletion_timestamp.is_none()
        && resource
            .get_status()
            .is_none_or(|status| status.observed_generation < Some(1))
}

impl<'a, K: CachedResource> ConflictDetector<'a, K> {
    /// Collects the peers of `resource`, which is on the broker with `broker_identity`.
    ///
    /// A peer's broker is taken from its status. Its claim therefore holds for any form of the
    /// address in its Secret, and while that Secret is missing.
    pub fn new(context: &'a Context, resource: &'a K, broker_identity: &str) -> Self {
        let is_peer = |other: &K| {
            let is_same_broker = other
                .get_status()
                .is_some_and(|status| status.broker.as_deref() == Some(broker_identity));
            other.meta().uid != resource.meta().uid
                && other.may_share_vhost(resource)
                && (is_same_broker || awaits_first_reconcile(other))
        };
        let peers = context
            .iter_resources::<K>()
            .filter(|other| other.0.as_ref().is_ok_and(is_peer))
            .collect();
        Self {
            context,
            resource,
            peers,
        }
    }

    /// Checks an `object` that the resource's spec names. Fails if a peer for which `claims_object`
    /// is true takes precedence.
    pub fn check_claim(
        &self,
        object: &str,
        claims_object: impl Fn(&K) -> bool,
    ) -> Result<(), Finding> {
        match self.find_best_claimant(claims_object) {
            Some(peer) if self.get_rank(peer) < self.get_rank(self.resource) => {
                Err(build_conflict_finding(object, peer))
            }
            _ => Ok(()),
        }
    }

    /// Checks an `object` that the resource's spec no longer names. Fails if `claims_object` is
    /// true for any peer.
    pub fn check_unclaimed(
        &self,
        object: &str,
        claims_object: impl Fn(&K) -> bool,
    ) -> Result<(), Finding> {
        match self.find_best_claimant(claims_object) {
            Some(peer) => Err(build_conflict_finding(object, peer)),
            None => Ok(()),
        }
    }

    /// Returns the peers, those with the best claim first.
    pub fn list_peers_by_rank(&self) -> Vec<&K> {
        let mut peers = Vec::from_iter(self.iter_peers());
        peers.sort_by_cached_key(|peer| self.get_rank(peer));
        peers
    }

    fn iter_peers(&self) -> impl Iterator<Item = &K> {
        self.peers
            .iter()
            .filter_map(|watched| watched.0.as_ref().ok())
    }

    fn find_best_claimant(&self, claims_object: impl Fn(&K) -> bool) -> Option<&K> {
        self.iter_peers()
            .filter(|peer| claims_object(peer))
            .min_by_key(|peer| self.get_rank(peer))
    }

    fn get_rank(&self, resource: &K) -> OwnershipRank {
        OwnershipRank::new(resource.meta()).with_deleted(self.context.is_deleted(resource))
    }
}

fn build_conflict_finding<K: ManagedResource>(object: &str, winner: &K) -> Finding {
    let winner_name = format!(
        "{} {}/{}",
        K::kind(&()),
        winner.get_namespace(),
        winner.name_any()
    );
    if awaits_first_reconcile(winner) {
        let cause = format!("{winner_name} also names {object}, and its broker is not known yet");
        return Finding::new(Reason::RivalPending, cause);
    }
    Finding::new(
        Reason::Conflict,
        format!("{object} belongs to {winner_name}"),
    )
    .with_remedy("remove it from one of the two")
}
