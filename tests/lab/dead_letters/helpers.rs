//! Helpers that the DeadLetterPolicy tests share.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{amqp::Message, wait::wait_until};

use crate::environment::*;

/// Creates an environment in which [`WORK_QUEUE`] exists as a quorum queue.
pub async fn create_environment_with_work_queue() -> Result<TestEnvironment> {
    let env = TestEnvironment::new().await?;
    env.declare_queue(WORK_QUEUE, json!({})).await?;
    Ok(env)
}

/// Builds a message that the default exchange routes to [`WORK_QUEUE`].
pub fn build_work_message(body: &str) -> Message {
    Message::new(body).with_routing_key(WORK_QUEUE)
}

/// Waits until `field` equals `expected` in the entry for `queue` in `status.queues`.
pub async fn wait_for_queue_status(
    env: &TestEnvironment,
    queue: &str,
    field: &str,
    expected: Value,
) -> Result<()> {
    let is_match = |entry: &Value| entry["name"] == queue && entry[field] == expected;
    let check_entry = |status: &Value| {
        status["queues"]
            .as_array()?
            .iter()
            .any(is_match)
            .then_some(())
    };
    env.wait_for_status(
        DEAD_LETTER_POLICY_RESOURCE,
        &format!("{field} of {queue} to be {expected}"),
        check_entry,
    )
    .await
}

/// Creates or replaces the broker policy `user-<priority>`, which applies to queues.
pub async fn put_user_policy(
    env: &TestEnvironment,
    pattern: &str,
    priority: u32,
    definition: Value,
) -> Result<()> {
    let policy = json!({
        "pattern": pattern,
        "apply-to": "queues",
        "priority": priority,
        "definition": definition,
    });
    env.put_broker_object("policies", &format!("user-{priority}"), policy)
        .await
}

/// Waits until `key` equals `expected` in the effective policy of [`WORK_QUEUE`].
pub async fn wait_for_effective_policy(
    env: &TestEnvironment,
    key: &str,
    expected: Value,
) -> Result<()> {
    wait_until(&format!("{key} to be {expected}"), async || {
        let queue = env.get_broker_object("queues", WORK_QUEUE).await?;
        let definition = &queue["effective_policy_definition"];
        ensure!(
            definition[key] == expected,
            "the effective policy is {definition}"
        );
        Ok(())
    })
    .await
}
