//! Applies a structural schema to a JSON value: null pruning, defaulting and OpenAPI validation.

use serde_json::{Map, Value};

use super::pattern::matches_pattern;
use crate::api::schema::PATTERN_HINT_PREFIX;

/// The schema keywords that bound a number or a length, and the unit for error messages.
struct RangeKeywords {
    min: &'static str,
    max: &'static str,
    unit: &'static str,
}

const STRING_LENGTH: RangeKeywords = RangeKeywords {
    min: "minLength",
    max: "maxLength",
    unit: " characters",
};
const ARRAY_LENGTH: RangeKeywords = RangeKeywords {
    min: "minItems",
    max: "maxItems",
    unit: " items",
};
const NUMBER_VALUE: RangeKeywords = RangeKeywords {
    min: "minimum",
    max: "maximum",
    unit: "",
};

/// Removes null fields from `value`, inserts defaults, and appends each violation of `schema` to
/// `errors`. CEL rules are not evaluated. `path` is the field path of `value`, for the errors.
pub fn validate_value(path: &str, schema: &Value, value: &mut Value, errors: &mut Vec<String>) {
    let expected_type = schema["type"].as_str().unwrap_or("string");
    if !has_type(value, expected_type, schema) {
        errors.push(format!("{path}: write a value of type {expected_type}"));
        return;
    }
    if let Some(variants) = schema["enum"].as_array()
        && !variants.contains(value)
    {
        let variant_names: Vec<_> = variants.iter().filter_map(Value::as_str).collect();
        errors.push(format!("{path}: write one of {}", variant_names.join(", ")));
    }
    match value {
        Value::Number(number) => {
            let number = number.as_f64().unwrap_or(0.0);
            validate_range(path, schema, number, &NUMBER_VALUE, errors);
            // The API server accepts `2.0` as an integer, but serde does not.
            *value = (number as i64).into();
        }
        Value::String(text) => validate_string(path, schema, text, errors),
        Value::Array(items) => validate_array(path, schema, items, errors),
        Value::Object(fields) => validate_object(path, schema, fields, errors),
        Value::Bool(_) | Value::Null => {}
    }
}

fn has_type(value: &Value, expected_type: &str, schema: &Value) -> bool {
    match value {
        Value::Object(_) => expected_type == "object",
        Value::Array(_) => expected_type == "array",
        Value::String(_) => expected_type == "string",
        Value::Bool(_) => expected_type == "boolean",
        Value::Number(number) => {
            let accepts_integer =
                expected_type == "integer" || schema["x-kubernetes-int-or-string"] == true;
            accepts_integer && number.as_f64().is_some_and(|number| number.fract() == 0.0)
        }
        Value::Null => false,
    }
}

fn validate_range(
    path: &str,
    schema: &Value,
    actual: f64,
    keywords: &RangeKeywords,
    errors: &mut Vec<String>,
) {
    let unit = keywords.unit;
    if let Some(min) = schema[keywords.min].as_f64()
        && actual < min
    {
        errors.push(format!("{path}: write at least {min}{unit}"));
    }
    if let Some(max) = schema[keywords.max].as_f64()
        && actual > max
    {
        errors.push(format!("{path}: write at most {max}{unit}"));
    }
}

fn validate_string(path: &str, schema: &Value, text: &str, errors: &mut Vec<String>) {
    validate_range(
        path,
        schema,
        text.chars().count() as f64,
        &STRING_LENGTH,
        errors,
    );
    if let Some(pattern) = schema["pattern"].as_str()
        && !matches_pattern(pattern, text)
    {
        errors.push(match pattern.split_once(PATTERN_HINT_PREFIX) {
            Some((_, hint)) => format!("{path}: {hint}"),
            None => format!("{path}: it must match {pattern}"),
        });
    }
}

fn validate_array(path: &str, schema: &Value, items: &mut [Value], errors: &mut Vec<String>) {
    validate_range(path, schema, items.len() as f64, &ARRAY_LENGTH, errors);
    if schema["x-kubernetes-list-type"] == "set" && has_duplicates(items) {
        errors.push(format!("{path}: list each name once"));
    }
    for (index, item) in items.iter_mut().enumerate() {
        validate_value(&format!("{path}[{index}]"), &schema["items"], item, errors);
    }
}

fn has_duplicates(items: &[Value]) -> bool {
    (1..items.len()).any(|index| items[..index].contains(&items[index]))
}

fn validate_object(
    path: &str,
    schema: &Value,
    fields: &mut Map<String, Value>,
    errors: &mut Vec<String>,
) {
    fields.retain(|_, value| !value.is_null());
    for (name, field_schema) in schema["properties"].as_object().into_iter().flatten() {
        if name != "status"
            && let Some(default) = field_schema.get("default")
        {
            fields.entry(name).or_insert_with(|| default.clone());
        }
    }
    let required_names = schema["required"].as_array().into_iter().flatten();
    for name in required_names.filter_map(Value::as_str) {
        if !fields.contains_key(name) {
            errors.push(format!("{}: it is required", join_path(path, name)));
        }
    }
    for (name, value) in fields {
        let field_path = join_path(path, name);
        match schema["properties"]
            .get(name)
            .or(schema.get("additionalProperties"))
        {
            Some(field_schema) => validate_value(&field_path, field_schema, value, errors),
            None => errors.push(format!("{field_path}: there is no such field")),
        }
    }
}

fn join_path(parent_path: &str, field_name: &str) -> String {
    if parent_path.is_empty() {
        field_name.into()
    } else {
        format!("{parent_path}.{field_name}")
    }
}
