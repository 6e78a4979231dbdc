//! Plans manifests in sequence against in-memory copies of their vhosts.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    time::Instant,
};

use anyhow::Result;

use super::{manifest::Manifest, report::PlanReport};
use crate::{
    admin::session::{Session, VhostAccessKey},
    api::{ownership::OwnershipRank, resource::AnyResource, validation::validate_manifest},
    diagnostic::Reason,
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    topology::{
        gateway::exchanges::list_exchange_names,
        inspect::{preview, route},
    },
    util::version::Version,
};

/// The RabbitMQ version that an offline plan assumes.
const OFFLINE_BROKER_VERSION: Version = Version { major: 4, minor: 2 };

pub struct Planner<'a> {
    session: &'a Session,
    /// The resources in the cluster, in ascending order of [`OwnershipRank`].
    live_resources: Vec<AnyResource>,
    snapshots: SnapshotCache,
    claims: OwnershipClaims,
}

impl<'a> Planner<'a> {
    /// Creates a planner that assumes an empty cluster and empty vhosts.
    pub fn new_offline(session: &'a Session) -> Self {
        Self {
            session,
            live_resources: Vec::new(),
            snapshots: SnapshotCache::Offline(HashMap::new()),
            claims: OwnershipClaims::default(),
        }
    }

    /// Creates a planner that starts from the resources in the cluster. A resource keeps the
    /// objects that it owns, unless it is being deleted or one of `manifests` replaces it.
    pub async fn from_cluster(session: &'a Session, manifests: &[Manifest]) -> Result<Self> {
        let mut live_resources = list_live_resources(session, manifests).await?;
        live_resources.sort_by_cached_key(|resource| OwnershipRank::new(resource.meta()));

        let replaced_ids: BTreeSet<_> =
            manifests.iter().map(Manifest::format_resource_id).collect();
        let mut claims = OwnershipClaims::default();
        for resource in &live_resources {
            if resource.meta().deletion_timestamp.is_none()
                && !replaced_ids.contains(&resource.to_string())
            {
                let broker_identity = resource.get_common_status().broker.unwrap_or_default();
                for copy in resource.split_by_vhost() {
                    claims.claim_objects(&copy, &broker_identity);
                }
            }
        }
        Ok(Self {
            session,
            live_resources,
            snapshots: SnapshotCache::Live(HashMap::new()),
            claims,
        })
    }

    /// Sorts `manifests` into the order in which they must be planned.
    ///
    /// DelayQueues come first, because one may create the queue that a DeadLetterPolicy lists.
    /// Within a kind, the resource that would win a conflict comes first, and new ones come last.
    pub fn sort_manifests(&self, manifests: &mut [Manifest]) {
        manifests.sort_by_cached_key(|manifest| {
            let is_policy = manifest.object["kind"] != "DelayQueue";
            let live_index = self.find_live_index(manifest).unwrap_or(usize::MAX);
            (is_policy, live_index)
        });
    }

    fn find_live_index(&self, manifest: &Manifest) -> Option<usize> {
        let resource_id = manifest.format_resource_id();
        self.live_resources
            .iter()
            .position(|resource| resource.to_string() == resource_id)
    }

    /// Plans `manifest`, and applies its changes to the copy of its vhost. An invalid manifest
    /// gives a report with errors. The call fails only if the broker cannot be read.
    pub async fn plan_manifest(&mut self, manifest: &Manifest) -> Result<PlanReport> {
        let mut report = PlanReport::new(manifest);
        let live_object = self
            .find_live_index(manifest)
            .map(|index| self.live_resources[index].to_json());
        let resource = match validate_manifest(&manifest.object, live_object.as_ref()) {
            Ok(resource) => resource,
            Err(errors) => return Ok(PlanReport { errors, ..report }),
        };
        for copy in resource.split_by_vhost() {
            self.plan_vhost(&copy, &mut report).await?;
        }
        Ok(report)
    }

    /// Adds to `report` the plan for the vhost in the `spec.rabbitmq` of `resource`.
    async fn plan_vhost(&mut self, resource: &AnyResource, report: &mut PlanReport) -> Result<()> {
        let snapshot = self.snapshots.get_or_load(self.session, resource).await?;
        for Conflict {
            object,
            owning_resource_id,
        } in self
            .claims
            .claim_objects(resource, &snapshot.broker_identity)
        {
            let reason = Reason::Conflict;
            report.errors.push(format!(
                "{reason}: {object} belongs to {owning_resource_id}, unless that is deleted"
            ));
        }
        match preview::preview_plan(resource, snapshot, Instant::now()) {
            Err(error) => report
                .errors
                .push(format!("{}: {error}", Reason::InvalidSpec)),
            Ok(plan) if report.errors.is_empty() => report.apply_plan(&plan, snapshot),
            Ok(_) => {}
        }

        report.vhost = resource.rabbitmq().vhost.clone();
        let owners: Vec<_> = match resource {
            AnyResource::DelayGateway(_) => list_exchange_names(snapshot)
                .iter()
                .map(|name| OwnerId::for_gateway(name))
                .collect(),
            _ => preview::list_owners(resource)
                .into_iter()
                .map(|(owner, _)| owner)
                .collect(),
        };
        for owner in owners {
            report
                .routes
                .extend(route::trace_routes(&owner, snapshot, None));
        }
        Ok(())
    }
}

/// Lists the resources in all namespaces, because a conflicting one can be in any. If that fails,
/// as it does without cluster-wide permissions, lists those in the namespaces of `manifests`.
async fn list_live_resources(
    session: &Session,
    manifests: &[Manifest],
) -> Result<Vec<AnyResource>> {
    if let Ok(resources) = session.list_resources_in(None).await {
        return Ok(resources);
    }
    let namespaces: BTreeSet<_> = manifests
        .iter()
        .filter_map(|manifest| validate_manifest(&manifest.object, None).ok())
        .map(|resource| resource.namespace().to_owned())
        .collect();
    let mut resources = Vec::new();
    for namespace in &namespaces {
        resources.extend(session.list_resources_in(Some(namespace)).await?);
    }
    Ok(resources)
}

/// The state of each vhost after the plans so far.
enum SnapshotCache {
    Live(HashMap<VhostAccessKey, VhostSnapshot>),
    /// The key is the assumed broker identity and the vhost.
    Offline(HashMap<(String, String), VhostSnapshot>),
}

impl SnapshotCache {
    /// Returns the vhost of `resource`. Offline, it first adds the objects that `resource` needs.
    async fn get_or_load(
        &mut self,
        session: &Session,
        resource: &AnyResource,
    ) -> Result<&mut VhostSnapshot> {
        match self {
            Self::Live(snapshots) => {
                let broker = session.resolve_resource_broker(resource).await?;
                Ok(match snapshots.entry(broker.compute_key()) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(broker.fetch_snapshot().await?),
                })
            }
            Self::Offline(snapshots) => {
                // Resources are assumed to share a broker if their namespace and reference match.
                let rabbitmq = resource.rabbitmq();
                let broker_identity = serde_json::to_string(&(
                    resource.namespace(),
                    &rabbitmq.secret_ref,
                    &rabbitmq.cluster_ref,
                ))?;
                let key = (broker_identity.clone(), rabbitmq.vhost.clone());
                let snapshot = snapshots.entry(key).or_insert_with(|| VhostSnapshot {
                    broker_identity,
                    version: OFFLINE_BROKER_VERSION,
                    has_delay_plugin: true,
                    ..VhostSnapshot::default()
                });
                preview::add_assumed_objects(resource, snapshot);
                Ok(snapshot)
            }
        }
    }
}

/// Maps each claimed exchange or queue to the ID of the resource that claimed it first.
#[derive(Default)]
struct OwnershipClaims(HashMap<ClaimKey, String>);

#[derive(PartialEq, Eq, Hash)]
struct ClaimKey {
    broker_identity: String,
    vhost: String,
    /// Only resources of one kind conflict.
    resource_kind: &'static str,
    /// An exchange, a queue or the vhost itself, with its kind.
    object: String,
}

/// An exchange, queue or vhost that the resource `owning_resource_id` has already claimed.
struct Conflict {
    object: String,
    owning_resource_id: String,
}

impl OwnershipClaims {
    /// Claims each unclaimed exchange and queue in the spec of `resource`, and returns the others.
    fn claim_objects(&mut self, resource: &AnyResource, broker_identity: &str) -> Vec<Conflict> {
        let resource_id = resource.to_string();
        let mut conflicts = Vec::new();
        for object in list_claimed_objects(resource) {
            let key = ClaimKey {
                broker_identity: broker_identity.into(),
                vhost: resource.rabbitmq().vhost.clone(),
                resource_kind: resource.kind(),
                object: object.clone(),
            };
            let owning_resource_id = self.0.entry(key).or_insert_with(|| resource_id.clone());
            if *owning_resource_id != resource_id {
                conflicts.push(Conflict {
                    object,
                    owning_resource_id: owning_resource_id.clone(),
                });
            }
        }
        conflicts
    }
}

/// Describes each object that the spec of `resource` claims in the vhost of its `spec.rabbitmq`.
fn list_claimed_objects(resource: &AnyResource) -> Vec<String> {
    let vhost = resource.rabbitmq().vhost.as_str();
    if let AnyResource::DelayGateway(gateway) = resource {
        let is_served = gateway.spec.list_vhosts().contains(&vhost);
        return Vec::from_iter(is_served.then(|| format!("vhost {vhost}")));
    }
    let owners = preview::list_owners(resource).into_iter();
    owners
        .filter(|(_, is_in_spec)| *is_in_spec)
        .map(|(owner, _)| owner.get_source_node().to_string())
        .collect()
}
