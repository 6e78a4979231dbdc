//! Builds the CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSON, JSONSchemaProps,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{
    dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
};

/// The `apiVersion` of every kind.
pub const API_VERSION: &str = "dormouse.dev/v1alpha1";

/// Deleting a CRD deletes its resources. These annotations stop Argo CD, Helm and Flux from
/// deleting it.
const RETENTION_ANNOTATIONS: [(&str, &str); 3] = [
    (
        "argocd.argoproj.io/sync-options",
        "Delete=false,Prune=false",
    ),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// Returns the CRDs of all kinds, as they are installed.
pub fn build_crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        DelayQueue::crd(),
        DeadLetterPolicy::crd(),
        DelayGateway::crd(),
    ];
    for crd in &mut crds {
        let annotations = RETENTION_ANNOTATIONS.map(|(name, value)| (name.into(), value.into()));
        crd.metadata.annotations = Some(annotations.into());
        for status_schema in crd.spec.versions.iter_mut().filter_map(get_status_schema) {
            // kstatus reports a resource without a status as healthy.
            status_schema.default = Some(JSON(json!({"observedGeneration": -1})));
        }
    }
    crds
}

fn get_status_schema(
    version: &mut CustomResourceDefinitionVersion,
) -> Option<&mut JSONSchemaProps> {
    let schema = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
    schema.properties.as_mut()?.get_mut("status")
}
