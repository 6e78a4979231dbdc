//! Validates a manifest as the API server would, offline, from the same schemas and CEL rules.

mod metadata;
mod pattern;
mod structural;

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{
    crds::{API_VERSION, build_crds},
    resource::AnyResource,
};

/// Top-level fields that are not checked against the CRD's schema.
const UNCHECKED_FIELDS: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// The OpenAPI schema of each kind.
static SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    build_crds()
        .iter()
        .map(|crd| (crd.spec.names.kind.clone(), extract_schema(crd)))
        .collect()
});

fn extract_schema(crd: &CustomResourceDefinition) -> Value {
    // `kube_cel` has no `type` function. The CRD cannot use the equivalent `string(self)` itself,
    // because that exceeds the API server's cost budget.
    let schema_text = json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        .to_string()
        .replace("type(self) == string", "string(self) == self")
        .replace("type(self) != string", "string(self) != self");
    serde_json::from_str(&schema_text).expect("the replacements keep the JSON valid")
}

/// Returns true if `manifest` is meant for Dormouse. That includes a manifest with a misspelt
/// `kind` or `apiVersion`, so that it is reported instead of skipped.
pub fn is_dormouse_manifest(manifest: &Value) -> bool {
    match manifest["apiVersion"].as_str() {
        Some(api_version) => api_version.to_lowercase().contains("dormouse"),
        None => find_schema(manifest).is_some(),
    }
}

fn find_schema(manifest: &Value) -> Option<&'static Value> {
    SCHEMAS.get(manifest["kind"].as_str()?)
}

/// Returns the resource as the API server would store it, or every validation error.
///
/// `live_object` is the stored object that `manifest` would replace. Rules for immutable fields
/// compare with it, and the result has its status.
pub fn validate_manifest(
    manifest: &Value,
    live_object: Option<&Value>,
) -> Result<AnyResource, Vec<String>> {
    let Some(schema) = find_schema(manifest).filter(|_| manifest["apiVersion"] == API_VERSION)
    else {
        return Err(vec![format!(
            "write apiVersion: {API_VERSION}, and kind: DelayQueue, DeadLetterPolicy or DelayGateway"
        )]);
    };
    let mut object = manifest.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !UNCHECKED_FIELDS.contains(&name.as_str()));
    }
    let mut errors = metadata::validate_metadata(&manifest["metadata"]);
    structural::validate_value("", schema, &mut object, &mut errors);
    if errors.is_empty() {
        errors = evaluate_cel_rules(schema, &object, live_object);
    }
    if !errors.is_empty() {
        return Err(errors);
    }

    object["metadata"] = manifest["metadata"].clone();
    object["status"] = live_object.map_or(Value::Null, |live_object| live_object["status"].clone());
    let resource = match manifest["kind"].as_str() {
        Some("DelayQueue") => serde_json::from_value(object).map(AnyResource::DelayQueue),
        Some("DelayGateway") => serde_json::from_value(object).map(AnyResource::DelayGateway),
        _ => serde_json::from_value(object).map(AnyResource::DeadLetterPolicy),
    };
    resource.map_err(|error| vec![error.to_string()])
}

/// Returns an error for each CEL rule that the spec of `object` violates.
fn evaluate_cel_rules(schema: &Value, object: &Value, live_object: Option<&Value>) -> Vec<String> {
    let live_spec = live_object.map(|live_object| &live_object["spec"]);
    let validator = kube_cel::Validator::new();
    let Err(violations) =
        validator.validate(&schema["properties"]["spec"], &object["spec"], live_spec)
    else {
        return Vec::new();
    };
    violations
        .iter()
        .map(|violation| match violation.field_path.as_str() {
            "" => format!("spec: {}", violation.message),
            field_path => format!("spec.{field_path}: {}", violation.message),
        })
        .collect()
}
