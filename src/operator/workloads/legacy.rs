//! The objects that commit 53e5cea created for the schedulers of one DelayQueue. They run until a
//! pool has taken over, and are then deleted.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Deserialize;

use super::workload::Workload;
use crate::{
    api::{duration::DurationText, scheduler::SchedulerSpec},
    operator::{context::Context, object_client::ObjectClient},
    topology::strategy::stores::StoreKind,
    util::digest::compute_digest,
};

/// The annotation of a Deployment that holds its [`LegacySettings`] as JSON.
const SETTINGS_ANNOTATION: &str = "dormouse.dev/tuning";

/// The fields of the spec with which a Deployment was last applied.
#[derive(Deserialize)]
pub struct LegacySettings {
    pub delay: Option<DurationText>,
    pub scheduler: SchedulerSpec,
}

/// Looks up the objects that the DelayQueue `resource_name` has for `store`.
pub fn find_workload(
    context: &Context,
    namespace: &str,
    resource_name: &str,
    store: StoreKind,
) -> Workload {
    let name = build_object_name(resource_name, store.as_str());
    Workload::from_cache(context, namespace, &name)
}

/// Returns `None` if `workload` has no Deployment, or its annotation is not valid.
pub fn read_settings(workload: &Workload) -> Option<LegacySettings> {
    let annotations = workload.deployment.as_ref()?.annotations();
    serde_json::from_str(annotations.get(SETTINGS_ANNOTATION)?).ok()
}

/// Returns a client for the Secret with the broker user of the DelayQueue `resource_name`.
pub fn build_secret_client(
    context: &Context,
    namespace: &str,
    resource_name: &str,
) -> ObjectClient<Secret> {
    ObjectClient::new(
        context,
        namespace,
        &build_object_name(resource_name, "broker"),
    )
}

/// Returns `dormouse-<resource_name>-<suffix>`. If that has a dot or could exceed the 63 characters
/// of a label value, `resource_name` is replaced with a prefix and a digest.
fn build_object_name(resource_name: &str, suffix: &str) -> String {
    const MAX_NAME_LENGTH: usize = 47;
    const DIGEST_LENGTH: usize = 8;
    const MAX_PREFIX_LENGTH: usize = MAX_NAME_LENGTH - DIGEST_LENGTH - 1;
    if resource_name.len() <= MAX_NAME_LENGTH && !resource_name.contains('.') {
        return format!("dormouse-{resource_name}-{suffix}");
    }
    let mut prefix = resource_name.replace('.', "-");
    prefix.truncate(MAX_PREFIX_LENGTH);
    let digest = &compute_digest([resource_name])[..DIGEST_LENGTH];
    format!("dormouse-{prefix}-{digest}-{suffix}")
}
