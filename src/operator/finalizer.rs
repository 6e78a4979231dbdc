//! The finalizer that keeps a deleted resource until its broker objects are cleaned up.

use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{context::Context, resource::ManagedResource};
use crate::{
    api::ownership::FINALIZER,
    diagnostic::Finding,
    kubernetes::{ignore_conflict_or_not_found, send_request},
};

/// True if `resource` has the operator's finalizer. Without it, nothing has been built.
pub fn has_finalizer(resource: &impl ManagedResource) -> bool {
    resource.finalizers().iter().any(|name| name == FINALIZER)
}

/// Adds the finalizer, and replaces `resource` with the updated object. Returns false, without
/// a change, if `resource` has been modified or deleted since it was read.
pub async fn add_finalizer(
    context: &Context,
    resource: &mut impl ManagedResource,
) -> Result<bool, Finding> {
    if has_finalizer(resource) {
        return Ok(true);
    }
    let mut finalizers = resource.finalizers().to_vec();
    finalizers.push(FINALIZER.into());
    patch_finalizers(context, resource, finalizers).await
}

/// Removes the finalizer. The result has the same meaning as that of [`add_finalizer`].
pub async fn remove_finalizer(
    context: &Context,
    resource: &mut impl ManagedResource,
) -> Result<bool, Finding> {
    if !has_finalizer(resource) {
        return Ok(true);
    }
    let mut finalizers = resource.finalizers().to_vec();
    finalizers.retain(|name| name != FINALIZER);
    patch_finalizers(context, resource, finalizers).await
}

async fn patch_finalizers<K: ManagedResource>(
    context: &Context,
    resource: &mut K,
    finalizers: Vec<String>,
) -> Result<bool, Finding> {
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": resource.resource_version(), "finalizers": finalizers},
    }));
    let api = context.build_api::<K>(resource.get_namespace());
    let name = resource.name_any();
    let request = || async {
        ignore_conflict_or_not_found(api.patch(&name, &PatchParams::default(), &patch).await)
    };
    let Some(updated) = send_request("set the finalizer", request).await? else {
        return Ok(false);
    };
    *resource = updated;
    Ok(true)
}
