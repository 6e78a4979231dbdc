//! Compares a manifest with the live Kubernetes object.

use serde_json::{Value, json};

/// A field whose live value differs from the manifest.
pub struct FieldDifference<'a> {
    /// The last segment of the field's path.
    pub field: &'a str,
    pub expected: &'a Value,
    pub found: &'a Value,
}

/// How scalar values are compared.
#[derive(Clone, Copy, PartialEq)]
enum ScalarKind {
    Literal,
    /// A resource quantity, which the API server rewrites in canonical form.
    Quantity,
}

/// True if `live` has every value that `manifest` sets. It may also have defaults, and fields that
/// other controllers add.
pub fn is_applied(manifest: &Value, live: &Value) -> bool {
    find_difference(manifest, live).is_none()
}

/// Returns the first field that `manifest` sets and that has another value in `live`.
pub fn find_difference<'a>(manifest: &'a Value, live: &'a Value) -> Option<FieldDifference<'a>> {
    compare_field("", manifest, live, ScalarKind::Literal)
}

fn compare_field<'a>(
    field: &'a str,
    expected: &'a Value,
    found: &'a Value,
    scalar_kind: ScalarKind,
) -> Option<FieldDifference<'a>> {
    let difference = FieldDifference {
        field,
        expected,
        found,
    };
    match expected {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let scalar_kind = if key == "resources" {
                ScalarKind::Quantity
            } else {
                scalar_kind
            };
            compare_field(key, value, &found[key], scalar_kind)
        }),
        // A list of objects may have additional items, in any order.
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let live_items = found.as_array().map(Vec::as_slice).unwrap_or_default();
            let is_present = |item| {
                live_items
                    .iter()
                    .any(|live_item| compare_field(field, item, live_item, scalar_kind).is_none())
            };
            let missing_item = items.iter().find(|item| !is_present(item))?;
            match live_items
                .iter()
                .find(|live_item| live_item["name"] == missing_item["name"])
            {
                Some(live_item) => compare_field(field, missing_item, live_item, scalar_kind),
                None => Some(difference),
            }
        }
        _ if is_equivalent(expected, found, scalar_kind) => None,
        _ => Some(difference),
    }
}

fn is_equivalent(expected: &Value, found: &Value, scalar_kind: ScalarKind) -> bool {
    // The API server omits empty values.
    if found.is_null() {
        return [json!([]), json!(""), json!(false)].contains(expected);
    }
    if scalar_kind == ScalarKind::Literal {
        return found == expected;
    }
    // The API server rounds a quantity up to a multiple of 0.001. One that cannot be parsed here is
    // not reported as a difference.
    let quantities = parse_quantity(expected).zip(parse_quantity(found));
    quantities.is_none_or(|(expected, found)| (expected - found).abs() <= 0.001 + expected * 1e-9)
}

/// Parses a Kubernetes quantity such as `500m` or `32Mi`. Returns `None` for an unknown suffix.
fn parse_quantity(quantity: &Value) -> Option<f64> {
    let text = quantity.as_str()?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let multiplier = match &text[number.len()..] {
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "Ki" => 1024.0,
        "Mi" => 1024_f64.powi(2),
        "Gi" => 1024_f64.powi(3),
        "Ti" => 1024_f64.powi(4),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * multiplier)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_same_quantity(expected: &str, found: &str) -> bool {
        let build_container =
            |quantity: &str| json!({"resources": {"requests": {"memory": quantity}}});
        is_applied(&build_container(expected), &build_container(found))
    }

    #[test]
    fn quantities_are_compared_by_value() {
        let equal_pairs = [
            ("0.5", "500m"),
            ("1024Mi", "1Gi"),
            ("1e3", "1k"),
            ("0.0001", "1m"),
            ("1.5Gi", "1536Mi"),
        ];
        for (expected, found) in equal_pairs {
            assert!(is_same_quantity(expected, found), "{expected}");
        }
        assert!(!is_same_quantity("32Mi", "32M"));
        assert!(!is_same_quantity("10m", "20m"));
    }
}
