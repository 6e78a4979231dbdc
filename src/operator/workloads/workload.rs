//! The Kubernetes objects of one scheduler pool or gateway: their cached state, drift, apply and
//! deletion.

use std::{cmp::Reverse, sync::Arc};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{ResourceExt, api::DeleteParams, runtime::reflector::ObjectRef};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    compare,
    deployment::{REDIS_VOLUME_NAME, WorkloadManifests, get_checksum},
};
use crate::{
    diagnostic::{Drift, Finding},
    operator::{
        context::Context,
        labels::{GATEWAY_LABEL, SCHEDULER_LABEL},
        object_client::ObjectClient,
        resource::NamespacedObject,
    },
    topology::strategy::stores::StoreKind,
    util::text::to_single_line,
};

/// The length at which a field's value is truncated in a drift entry.
const MAX_VALUE_LENGTH: usize = 200;

/// The cached objects of one scheduler pool or gateway.
#[derive(Default)]
pub struct Workload {
    /// The name of the Deployment, of the PodDisruptionBudget and of the Service.
    pub name: String,
    namespace: String,
    pub deployment: Option<Arc<Deployment>>,
    disruption_budget: Option<Arc<PodDisruptionBudget>>,
    service: Option<Arc<Service>>,
    /// Newest first.
    pub pods: Vec<Arc<Pod>>,
}

/// The drift in the objects of one workload.
#[derive(Default)]
pub struct WorkloadDrift {
    /// Set if the ConfigMap has lost the worker of the resource.
    pub worker_entry: Option<Box<Drift>>,
    deployment: Option<Box<Drift>>,
    disruption_budget: Option<Box<Drift>>,
    service: Option<Box<Drift>>,
}

impl WorkloadDrift {
    pub fn iter(&self) -> impl Iterator<Item = &Drift> {
        self.deployment
            .as_deref()
            .into_iter()
            .chain(self.disruption_budget.as_deref())
            .chain(self.service.as_deref())
            .chain(self.worker_entry.as_deref())
    }

    /// Returns the drift that applying the manifests has corrected.
    ///
    /// Fields that an admission webhook rewrites look like drift, but applying them again creates
    /// no new generation of the Deployment.
    pub fn list_corrected(&self, has_new_generation: bool) -> Vec<Drift> {
        let deployment = self.deployment.as_deref().filter(|_| has_new_generation);
        deployment
            .into_iter()
            .chain(self.disruption_budget.as_deref())
            .chain(self.service.as_deref())
            .chain(self.worker_entry.as_deref())
            .cloned()
            .collect()
    }
}

impl Workload {
    /// Looks up the objects for the Deployment `name` in `namespace`, which need not exist.
    pub fn from_cache(context: &Context, namespace: &str, name: &str) -> Self {
        let cache = context
            .caches
            .iter()
            .find(|cache| cache.covers_namespace(namespace));
        let is_workload_pod = |pod: &Arc<Pod>| {
            let has_label =
                |label: &&str| pod.labels().get(*label).is_some_and(|value| value == name);
            [SCHEDULER_LABEL, GATEWAY_LABEL].iter().any(has_label)
                && pod.get_namespace() == namespace
        };
        let mut pods: Vec<_> = cache
            .iter()
            .flat_map(|cache| cache.pods.state())
            .filter(is_workload_pod)
            .collect();
        pods.sort_by_key(|pod| Reverse((pod.creation_timestamp(), pod.name_any())));
        let deployment = cache.and_then(|cache| {
            cache
                .deployments
                .get(&ObjectRef::new(name).within(namespace))
        });
        let disruption_budget = cache.and_then(|cache| {
            cache
                .disruption_budgets
                .get(&ObjectRef::new(name).within(namespace))
        });
        Self {
            name: name.into(),
            namespace: namespace.into(),
            deployment,
            disruption_budget,
            service: cache
                .and_then(|cache| cache.services.get(&ObjectRef::new(name).within(namespace))),
            pods,
        }
    }

    /// True until the Deployment and its last pod have been deleted.
    pub fn has_deployment_or_pods(&self) -> bool {
        self.deployment.is_some() || !self.pods.is_empty()
    }

    /// Returns the store that the pods serve, or `None` if there is no pod.
    pub fn find_store(&self) -> Option<StoreKind> {
        let volumes = self.pods.first()?.spec.as_ref()?.volumes.as_ref()?;
        let uses_redis = volumes
            .iter()
            .any(|volume| volume.name == REDIS_VOLUME_NAME);
        Some(if uses_redis {
            StoreKind::Redis
        } else {
            StoreKind::Ladder
        })
    }

    /// Returns why the Deployment cannot create pods.
    pub fn find_replica_failure(&self) -> Option<&str> {
        let conditions = self
            .deployment
            .as_ref()?
            .status
            .as_ref()?
            .conditions
            .as_ref()?;
        let failure = conditions
            .iter()
            .find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        failure?.message.as_deref()
    }

    /// Returns the objects that have been deleted or edited since `manifests` were applied.
    pub fn detect_drift(&self, context: &Context, manifests: &WorkloadManifests) -> WorkloadDrift {
        let WorkloadManifests {
            deployment,
            disruption_budget,
            service,
        } = manifests;
        WorkloadDrift {
            worker_entry: None,
            service: service.as_ref().and_then(|manifest| {
                self.detect_object_drift(context, manifest, self.service.as_deref())
            }),
            deployment: self.detect_object_drift(context, deployment, self.deployment.as_deref()),
            disruption_budget: self.detect_object_drift(
                context,
                disruption_budget,
                self.disruption_budget.as_deref(),
            ),
        }
    }

    fn detect_object_drift<K: NamespacedObject + Serialize>(
        &self,
        context: &Context,
        manifest: &Value,
        cached: Option<&K>,
    ) -> Option<Box<Drift>> {
        let object = self.describe_object::<K>();
        let Some(cached) = cached else {
            return Some(Box::new(Drift {
                object,
                expected: "present".into(),
                found: "missing".into(),
                remedy: None,
            }));
        };
        let live = json!(cached);
        let difference = compare::find_difference(manifest, &live)?;
        // Another checksum means that the manifest itself has changed, as it does in an upgrade.
        let has_manifest_changed = get_checksum(manifest) != get_checksum(&live);
        if has_manifest_changed || self.matches_last_applied::<K>(context, manifest, &live) {
            return None;
        }
        let format_field = |value: &Value| {
            format!(
                "{} {}",
                difference.field,
                to_single_line(&value.to_string(), MAX_VALUE_LENGTH)
            )
        };
        Some(Box::new(Drift {
            object,
            expected: format_field(difference.expected),
            found: format!("edited to {}", format_field(difference.found)),
            remedy: None,
        }))
    }

    /// Applies each manifest that differs from its cached object. Returns whether that gave the
    /// Deployment a new generation.
    pub async fn apply_manifests(
        &self,
        context: &Context,
        manifests: &WorkloadManifests,
    ) -> Result<bool, Finding> {
        let has_new_generation = self
            .apply_object(context, &manifests.deployment, self.deployment.as_deref())
            .await?;
        self.apply_object(
            context,
            &manifests.disruption_budget,
            self.disruption_budget.as_deref(),
        )
        .await?;
        if let Some(manifest) = &manifests.service {
            self.apply_object(context, manifest, self.service.as_deref())
                .await?;
        }
        Ok(has_new_generation)
    }

    /// Returns whether the object has a new generation.
    async fn apply_object<K: NamespacedObject + Serialize>(
        &self,
        context: &Context,
        manifest: &Value,
        cached: Option<&K>,
    ) -> Result<bool, Finding> {
        let live = json!(cached);
        if compare::is_applied(manifest, &live)
            || self.matches_last_applied::<K>(context, manifest, &live)
        {
            return Ok(false);
        }
        let client = ObjectClient::<K>::new(context, &self.namespace, &self.name);
        // The cache holds only objects with the operator's label, so it cannot show a foreign one.
        let uncached = if cached.is_none() {
            client.fetch().await?.map(Box::new)
        } else {
            None
        };
        let applied = client
            .apply_unless_foreign(manifest, uncached.as_deref())
            .await?;
        let fingerprint = compute_fingerprint(manifest, &json!(applied));
        context
            .pools
            .with_runtime_state(&self.namespace, &self.name, |state| {
                state
                    .applied_fingerprints
                    .insert(self.describe_object::<K>(), fingerprint)
            });
        Ok(cached.is_none_or(|cached| cached.meta().generation != applied.meta().generation))
    }

    /// True if `live` is unchanged since `manifest` was last applied to it.
    fn matches_last_applied<K: NamespacedObject>(
        &self,
        context: &Context,
        manifest: &Value,
        live: &Value,
    ) -> bool {
        let key = self.describe_object::<K>();
        let fingerprint = compute_fingerprint(manifest, live);
        context
            .pools
            .with_runtime_state(&self.namespace, &self.name, |state| {
                state.applied_fingerprints.get(&key) == Some(&fingerprint)
            })
    }

    fn describe_object<K: NamespacedObject>(&self) -> String {
        format!("{} {}", K::kind(&()), self.name)
    }

    /// Deletes the objects that are in the cache.
    pub async fn delete_objects(&self, context: &Context) -> Result<(), Finding> {
        if self.service.is_some() {
            self.delete_object::<Service>(context).await?;
        }
        if self.disruption_budget.is_some() {
            self.delete_object::<PodDisruptionBudget>(context).await?;
        }
        if self.deployment.is_some() {
            self.delete_object::<Deployment>(context).await?;
        }
        Ok(())
    }

    async fn delete_object<K: NamespacedObject>(&self, context: &Context) -> Result<(), Finding> {
        ObjectClient::<K>::new(context, &self.namespace, &self.name)
            .delete(&DeleteParams::background())
            .await?;
        Ok(())
    }
}

/// Identifies a version of `manifest` together with a version of the `live` object. Returns null if
/// the object does not exist.
fn compute_fingerprint(manifest: &Value, live: &Value) -> Value {
    let Value::Object(metadata) = &live["metadata"] else {
        return Value::Null;
    };
    // A Service has no generation.
    let version_field = if metadata.contains_key("generation") {
        "generation"
    } else {
        "resourceVersion"
    };
    let live_version = ["uid", version_field, "labels"].map(|field| metadata.get(field));
    json!([get_checksum(manifest), live_version])
}
