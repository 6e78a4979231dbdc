//! Builds Kubernetes manifests as JSON.

use serde_json::{Value, json};

/// Returns a Secret whose `stringData` is `data`.
pub fn build_secret_manifest(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// Returns a resource of Dormouse's API group. `kind` is `DelayQueue` or `DeadLetterPolicy`.
pub fn build_resource_manifest(kind: &str, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "dormouse.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// Returns a `List`, so that one `kubectl apply` applies all `items`.
pub fn build_list_manifest(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
