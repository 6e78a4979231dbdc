//! A Kubernetes manifest that has not been validated.

use serde_json::Value;

/// One object from a file.
pub struct Manifest {
    /// The name of the file, for display.
    pub file_name: String,
    pub object: Value,
}

impl Manifest {
    /// Returns `<kind> <namespace>/<name>`, as `AnyResource` displays, with `?` for a missing part.
    pub(super) fn format_resource_id(&self) -> String {
        let metadata = &self.object["metadata"];
        let kind = self.object["kind"].as_str().unwrap_or("?");
        let namespace = metadata["namespace"].as_str().unwrap_or("?");
        let name = metadata["name"].as_str().unwrap_or("?");
        format!("{kind} {namespace}/{name}")
    }

    /// Sets `metadata.namespace` to `default_namespace` if it is missing, null or empty.
    pub(super) fn set_default_namespace(&mut self, default_namespace: &str) {
        let Some(metadata) = self
            .object
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
        else {
            return;
        };
        let namespace = metadata.entry("namespace").or_insert(Value::Null);
        if namespace.is_null() || namespace == "" {
            *namespace = default_namespace.into();
        }
    }
}
