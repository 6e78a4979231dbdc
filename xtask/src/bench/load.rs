//! Generates realistic messages, and publishes them as fast as the broker confirms them.

use std::{collections::VecDeque, sync::LazyLock, time::Instant};

use anyhow::{Result, ensure};
use lapin::{Confirmation, PublisherConfirm};
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message},
    lab::pki::generate_random_string,
};

/// The size in bytes to which an order is padded.
pub const BODY_SIZE: usize = 500;
/// The maximum number of publishes that wait for their confirm.
pub const MAX_UNCONFIRMED: usize = 2000;

/// Returns a message with a shop order as JSON. The bodies are generated once and reused, so that
/// the load generator takes little CPU time from the servers.
pub fn build_order_message(index: usize) -> Message {
    static PAYLOADS: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..4096).map(generate_payload).collect());
    Message::new(PAYLOADS[index % PAYLOADS.len()].as_str())
}

/// Returns an order with random ids, amounts and names.
fn generate_payload(order_number: usize) -> String {
    let email = format!(
        "{}.{}@example.com",
        generate_random_string(5),
        generate_random_string(7)
    );
    let mut order = json!({
        "type": "order.payment_timeout",
        "orderNumber": order_number,
        "orderId": generate_uuid(),
        "status": "awaiting_payment",
        "currency": "EUR",
        "customer": {"id": generate_uuid(), "email": email},
        "items": [generate_item(), generate_item(), generate_item()],
        "createdAt": generate_timestamp(),
        "note": "",
    });
    let padding_length = BODY_SIZE.saturating_sub(order.to_string().len());
    order["note"] = generate_random_string(padding_length).into();
    order.to_string()
}

fn generate_uuid() -> String {
    format!(
        "{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}",
        fastrand::u32(..),
        fastrand::u16(..),
        fastrand::u16(..4096),
        fastrand::u16(..),
        fastrand::u64(..1 << 48)
    )
}

fn generate_item() -> Value {
    json!({
        "sku": format!("SKU-{}", fastrand::u32(100_000..999_999)),
        "quantity": fastrand::u8(1..9),
        "priceCents": fastrand::u32(100..99_999),
    })
}

fn generate_timestamp() -> String {
    format!(
        "2030-01-{:02}T{:02}:{:02}:{:02}Z",
        fastrand::u8(1..29),
        fastrand::u8(..24),
        fastrand::u8(..60),
        fastrand::u8(..60)
    )
}

/// Publishes `messages` with at most [`MAX_UNCONFIRMED`] outstanding confirms. Returns the number
/// of confirmed messages per second.
pub async fn publish_at_max_rate(
    client: &AmqpClient,
    exchange: &str,
    messages: impl Iterator<Item = Message>,
) -> Result<f64> {
    let started_at = Instant::now();
    let mut pending_confirms = VecDeque::new();
    let mut message_count = 0;
    for message in messages {
        let confirm = client.publish_unconfirmed(exchange, message).await?;
        pending_confirms.push_back(confirm);
        message_count += 1;
        if pending_confirms.len() >= MAX_UNCONFIRMED
            && let Some(oldest_confirm) = pending_confirms.pop_front()
        {
            wait_for_ack(oldest_confirm).await?;
        }
    }
    for confirm in pending_confirms {
        wait_for_ack(confirm).await?;
    }
    Ok(f64::from(message_count) / started_at.elapsed().as_secs_f64())
}

/// Fails on a nack. A message that was returned as unroutable counts as acknowledged.
pub async fn wait_for_ack(confirm: PublisherConfirm) -> Result<()> {
    ensure!(
        matches!(confirm.await?, Confirmation::Ack(_)),
        "the broker nacked a message"
    );
    Ok(())
}
