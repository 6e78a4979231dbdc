//! Reads, applies and deletes one Kubernetes object that belongs to a scheduler pool or a gateway.

use std::fmt;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::Value;

use super::{
    context::Context,
    labels::{DELAY_QUEUE_ANNOTATION, GATEWAY_ANNOTATION, MANAGER_NAME, POOL_ANNOTATION},
    resource::NamespacedObject,
};
use crate::{
    diagnostic::{Finding, Reason},
    kubernetes::{ignore_conflict_or_not_found, send_request},
};

/// A client for one object of kind `K`. It is displayed as `<kind> <name>`.
pub struct ObjectClient<K> {
    api: Api<K>,
    name: String,
}

/// True if `object` was not created by the operator.
pub fn is_foreign(object: &impl NamespacedObject) -> bool {
    let owner_annotations = [POOL_ANNOTATION, DELAY_QUEUE_ANNOTATION, GATEWAY_ANNOTATION];
    !owner_annotations
        .iter()
        .any(|name| object.annotations().contains_key(*name))
}

impl<K: NamespacedObject> ObjectClient<K> {
    pub fn new(context: &Context, namespace: &str, name: &str) -> Self {
        Self {
            api: context.build_api(namespace),
            name: name.into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads the object from the API server. Returns `None` if it does not exist.
    pub async fn fetch(&self) -> Result<Option<K>, Finding> {
        send_request(&format!("read {self}"), || self.api.get_opt(&self.name)).await
    }

    /// Fails with `ForeignObject` if `existing` was not created by the operator.
    pub fn check_ownership(&self, existing: Option<&K>) -> Result<(), Finding> {
        if existing.is_some_and(is_foreign) {
            let cause = format!("{self} exists and Dormouse did not create it");
            return Err(
                Finding::new(Reason::ForeignObject, cause).with_remedy("rename one of the two")
            );
        }
        Ok(())
    }

    /// Applies `manifest` with forced server-side apply, unless `existing` is a foreign object.
    /// Returns the object that results.
    pub async fn apply_unless_foreign(
        &self,
        manifest: &Value,
        existing: Option<&K>,
    ) -> Result<K, Finding> {
        self.check_ownership(existing)?;
        let params = PatchParams::apply(MANAGER_NAME).force();
        let patch = Patch::Apply(manifest);
        send_request(&format!("apply {self}"), || {
            self.api.patch(&self.name, &params, &patch)
        })
        .await
    }

    /// Deletes the object. Returns false if it does not exist or a precondition in `params` fails.
    pub async fn delete(&self, params: &DeleteParams) -> Result<bool, Finding> {
        let request =
            || async { ignore_conflict_or_not_found(self.api.delete(&self.name, params).await) };
        Ok(send_request(&format!("delete {self}"), request)
            .await?
            .is_some())
    }
}

impl<K: NamespacedObject> fmt::Display for ObjectClient<K> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", K::kind(&()), self.name)
    }
}
