//! `dormouse dlq`.

mod interruption;
mod output;
mod reading;
mod redrive;

use anyhow::Result;
use serde_json::json;
use xtask::amqp::Message;

use crate::environment::*;

/// Routes to [`WORK_QUEUE`] only, with any routing key.
const REDRIVE_EXCHANGE: &str = "dormouse.work.redrive";

/// Has the same binding as [`WORK_QUEUE`], and must not receive its redriven messages.
const SIBLING_QUEUE: &str = "sibling";

/// Creates an environment in which [`WORK_DLQ`] contains `messages` in order, with the reason
/// `expired`.
async fn create_environment_with_dead_letters(
    messages: impl IntoIterator<Item = Message>,
) -> Result<TestEnvironment> {
    let env = TestEnvironment::new().await?;
    for queue in [WORK_QUEUE, SIBLING_QUEUE] {
        env.declare_queue(queue, json!({})).await?;
        env.bind_queue("amq.fanout", queue, "").await?;
    }
    // Under Tiers, dead letters reach the DLQ in the order of their publication.
    env.apply_dead_letter_policy_and_wait(merge_json(
        build_retry_spec(&["100ms"]),
        json!({"strategy": "Tiers"}),
    ))
    .await?;
    let expiring_messages = messages
        .into_iter()
        .map(|message| message.with_expiration_ms(0));
    let send_times = env
        .client
        .publish_all(REDRIVE_EXCHANGE, expiring_messages)
        .await?;
    env.wait_for_queue_depth(WORK_DLQ, send_times.len().try_into()?)
        .await?;
    Ok(env)
}

/// Builds messages whose bodies are `0..count`. Multiples of 3 have the routing key `third`.
fn build_numbered_messages(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| {
        let routing_key = if number % 3 == 0 { "third" } else { "other" };
        Message::new(number.to_string()).with_routing_key(routing_key)
    })
}

/// Consumes `count` messages from [`WORK_QUEUE`], and parses their bodies as numbers.
async fn receive_numbers(env: &TestEnvironment, count: usize) -> Result<Vec<usize>> {
    let messages = env.receive_many(WORK_QUEUE, count).await?;
    messages
        .iter()
        .map(|message| Ok(message.get_body().parse()?))
        .collect()
}
