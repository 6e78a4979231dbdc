//! Retention of messages in the dead-letter queue.

use anyhow::{Context, Result};
use lapin::options::BasicGetOptions;
use serde_json::json;

use super::helpers::*;
use crate::environment::*;

#[tokio::test]
async fn dlq_keeps_all_messages_in_order_after_25_requeues() -> Result<()> {
    let env = create_environment_with_work_queue().await?;
    // This policy would discard dead letters if it applied to the DLQ.
    put_user_policy(
        &env,
        "dlq$",
        100,
        json!({"message-ttl": 1, "max-length": 1}),
    )
    .await?;
    env.apply_dead_letter_policy_and_wait(json!({})).await?;
    let mut consumer = env.start_manual_ack_consumer(WORK_QUEUE).await?;
    let bodies = ["0", "1", "2", "3", "4"];
    for (depth, body) in (1..).zip(bodies) {
        env.client.publish("", build_work_message(body)).await?;
        consumer.reject_all_attempts(&[]).await?;
        env.wait_for_queue_depth(WORK_DLQ, depth).await?;
    }

    // RabbitMQ 4's default delivery limit is 20. Closing the channel requeues the messages.
    for _ in 0..=25 {
        env.wait_for_queue_depth(WORK_DLQ, 5).await?;
        let channel = env.client.connection.create_channel().await?;
        for body in bodies {
            let message = channel
                .basic_get(WORK_DLQ.into(), BasicGetOptions::default())
                .await?;
            let message = message.with_context(|| format!("message {body} is missing"))?;
            assert_eq!(message.data, body.as_bytes());
        }
        channel.close(200, "done".into()).await?;
    }
    Ok(())
}
