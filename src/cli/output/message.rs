//! Renders an AMQP message as text.

use anyhow::Result;
use bytes::Bytes;
use serde_json::Value;

use super::{
    printer::Printer,
    style::{DIMMED, PLAIN},
};
use crate::{
    admin::excerpt::format_excerpt,
    amqp::{Message, json::message_to_json},
};

/// Prints the routing key, properties, headers and body of `message`, one per line. Each value is
/// truncated to `max_value_bytes`.
pub fn print_message(
    printer: &mut Printer,
    message: &Message,
    max_value_bytes: usize,
) -> Result<()> {
    let metadata = message_to_json(&Message {
        body: Bytes::new(),
        ..message.clone()
    });
    let format_value = |value: &Value| match value {
        Value::String(text) => format_excerpt(text.as_bytes(), max_value_bytes),
        other => format_excerpt(other.to_string().as_bytes(), max_value_bytes),
    };
    print_field(
        printer,
        "routing key",
        &format_value(&metadata["routingKey"]),
    )?;
    for (name, value) in metadata["properties"].as_object().into_iter().flatten() {
        print_field(printer, name, &format_value(value))?;
    }
    for header in metadata["headers"].as_array().into_iter().flatten() {
        let name = format_value(&header["name"]);
        // `x-death`, `x-first-death-*` and `x-last-death-*` are long, and the failure reason and
        // origin summarize them.
        if !name.contains("-death") {
            print_field(printer, &name, &format_value(&header["value"]))?;
        }
    }
    print_field(
        printer,
        "body",
        &format_excerpt(&message.body, max_value_bytes),
    )
}

fn print_field(printer: &mut Printer, name: &str, value: &str) -> Result<()> {
    printer.print_styled(&[(DIMMED, &format!("  {name}: ")), (PLAIN, value)])
}
