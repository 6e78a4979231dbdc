//! Validates the `metadata` of a manifest.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::pattern::matches_pattern;

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const MAX_DNS_SUBDOMAIN_LENGTH: usize = 253;
/// A label value, or the part of a label or annotation key after its optional prefix.
const NAME_SEGMENT: &str = "[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?";

/// Returns an error for each invalid name, namespace, label, annotation or unknown field.
pub fn validate_metadata(raw_metadata: &Value) -> Vec<String> {
    let metadata = match serde_json::from_value::<Option<ObjectMeta>>(raw_metadata.clone()) {
        Ok(metadata) => metadata.unwrap_or_default(),
        Err(error) => {
            return vec![format!(
                "metadata: {error}; put quotes around a value that is meant as text"
            )];
        }
    };
    let dns_subdomain = format!(r"{DNS_LABEL}(\.{DNS_LABEL})*");
    let mut errors = Vec::new();

    let name = metadata.name.as_deref().unwrap_or_default();
    if name.len() > MAX_DNS_SUBDOMAIN_LENGTH
        || !matches_pattern(&format!("^{dns_subdomain}$"), name)
    {
        errors
            .push("metadata.name: write up to 253 lower-case letters, digits, '-' and '.'".into());
    }
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    if !matches_pattern(&format!("^(?=.{{0,63}}$)({DNS_LABEL})?$"), namespace) {
        errors.push("metadata.namespace: write up to 63 lower-case letters, digits and '-'".into());
    }

    // Deserialization drops unknown fields, so they are absent after a round trip.
    let known_fields = json!(metadata);
    for (field_name, value) in raw_metadata.as_object().into_iter().flatten() {
        if !value.is_null() && known_fields[field_name].is_null() {
            errors.push(format!("metadata.{field_name}: there is no such field"));
        }
    }

    let key_pattern = format!("^({dns_subdomain}/)?{NAME_SEGMENT}$");
    let value_pattern = format!("^({NAME_SEGMENT})?$");
    let remedy = "write up to 63 letters, digits, '-', '_' and '.'";
    for (key, value) in metadata.labels.iter().flatten() {
        if !matches_pattern(&key_pattern, key) || !matches_pattern(&value_pattern, value) {
            errors.push(format!("metadata.labels.{key}: {remedy}"));
        }
    }
    for (key, _) in metadata.annotations.iter().flatten() {
        let key = key.to_lowercase();
        if !matches_pattern(&key_pattern, &key) {
            errors.push(format!("metadata.annotations.{key}: {remedy}"));
        }
    }
    errors
}
