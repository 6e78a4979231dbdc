//! The fields of a pending message that both `list` and `get` show.

use serde_json::{Value, json};

use crate::{
    admin::excerpt::format_excerpt, amqp::json::bytes_to_json,
    cli::output::format::format_timestamp, store::redis::query::PendingMessage,
};

const MAX_DISPLAYED_ID_BYTES: usize = 255;

pub fn format_message_id(id: &[u8]) -> String {
    format_excerpt(id, MAX_DISPLAYED_ID_BYTES)
}

pub fn pending_message_to_json(message: &PendingMessage) -> Value {
    json!({
        "id": bytes_to_json(&message.id),
        "due": format_timestamp(message.due_at_ms),
        "state": message.state,
        "routingKey": bytes_to_json(&message.routing_key),
        "storedBytes": message.size_bytes,
    })
}
