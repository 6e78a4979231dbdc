//! Converts a message to JSON without loss. Bytes that are not UTF-8 become base64, and each header
//! keeps its type.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes};
use serde_json::{Map, Value as Json, json};

use super::{
    Message,
    codec::table::{Field, FieldTable, FieldValue},
};

/// Deeper tables and arrays stay encoded, so that a malicious message cannot overflow the stack.
const MAX_NESTING_DEPTH: usize = 32;

/// Returns a JSON string if `bytes` is UTF-8, and otherwise `{"base64": ...}`.
pub fn bytes_to_json(bytes: &[u8]) -> Json {
    str::from_utf8(bytes).map_or_else(|_| bytes_to_base64_json(bytes), Json::from)
}

/// Returns an object with the keys `routingKey`, `properties`, `headers` and `body`.
pub fn message_to_json(message: &Message) -> Json {
    let properties = message.properties.iter_named().map(|property| {
        let mut bytes = &property.value[..];
        let value = if property.is_integer {
            bytes.get_uint(bytes.len()).into()
        } else {
            bytes_to_json(bytes)
        };
        (property.name.to_owned(), value)
    });
    json!({
        "routingKey": bytes_to_json(&message.routing_key),
        "properties": Map::from_iter(properties),
        "headers": table_to_json(&message.properties.headers, 0),
        "body": bytes_to_json(&message.body),
    })
}

fn bytes_to_base64_json(bytes: &[u8]) -> Json {
    json!({"base64": BASE64_STANDARD.encode(bytes)})
}

/// Returns an array instead of an object, because a name can repeat and need not be UTF-8.
fn table_to_json(table: &FieldTable, depth: usize) -> Json {
    let build_entry = |(name, field): &(Bytes, Field)| {
        let mut entry = field_to_json(field, depth);
        entry["name"] = bytes_to_json(name);
        entry
    };
    table.0.iter().map(build_entry).collect()
}

fn field_to_json(field: &Field, depth: usize) -> Json {
    let (type_code, data) = field.as_raw_parts();
    let value = match field.decode_value() {
        // `decode_value` converts a decimal to a float, which loses precision.
        _ if type_code == b'D' => json!({"scale": data[0], "digits": (&data[1..]).get_i32()}),
        FieldValue::Bool(value) => value.into(),
        FieldValue::Integer(value) => value.into(),
        FieldValue::Float(value) if value.is_finite() => value.into(),
        FieldValue::Float(value) => value.to_string().into(),
        FieldValue::Text(value) => bytes_to_json(value),
        FieldValue::Timestamp(value) => value.into(),
        FieldValue::Void => Json::Null,
        FieldValue::Nested => {
            nested_field_to_json(field, depth + 1).unwrap_or_else(|| bytes_to_base64_json(data))
        }
    };
    json!({"type": get_type_name(type_code), "value": value})
}

fn get_type_name(type_code: u8) -> &'static str {
    match type_code {
        b't' => "bool",
        b'b' => "int8",
        b'B' => "uint8",
        b's' => "int16",
        b'u' => "uint16",
        b'I' => "int32",
        b'i' => "uint32",
        b'l' | b'L' => "int64",
        b'f' => "float",
        b'd' => "double",
        b'D' => "decimal",
        b'T' => "timestamp",
        b'S' => "string",
        b'x' => "bytes",
        b'A' => "array",
        b'F' => "table",
        _ => "void",
    }
}

/// Converts a table or an array. Returns `None` if it is malformed or `depth` is over the limit.
fn nested_field_to_json(field: &Field, depth: usize) -> Option<Json> {
    if depth > MAX_NESTING_DEPTH {
        return None;
    }
    let (_, data) = field.as_raw_parts();
    let mut input = data.clone();
    if !field.is_array() {
        return Some(table_to_json(&FieldTable::decode(input).ok()?, depth));
    }
    let mut items = Vec::new();
    while !input.is_empty() {
        let item = Field::decode(&mut input).ok()?;
        items.push(field_to_json(&item, depth));
    }
    Some(items.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_beyond_the_nesting_limit_stays_encoded() {
        let table = (0..5000).fold(FieldTable::default(), |inner, _| {
            FieldTable::from_fields([("", Field::from_table(&inner))])
        });
        assert_eq!(
            table_to_json(&table, 0)
                .to_string()
                .matches("base64")
                .count(),
            1
        );
    }
}
