//! Reads or updates one message that is pending in Redis.

use anyhow::{Context, Result, ensure};

use super::unsupported::explain_missing_redis;
use crate::{
    admin::{session::Session, target::DelayTarget, time::get_unix_millis},
    amqp::Message,
    message::delay_request::DelayRequest,
    store::redis::{
        connection::RedisConnection,
        query::{PendingMessage, UpdateOutcome},
    },
};

/// Identifies a pending message.
pub struct MessageRef {
    pub target: DelayTarget,
    /// The message's `x-delay-id`, or the ID that the scheduler generated.
    pub message_id: Vec<u8>,
}

/// Returns the schedule and the content of a message, or `None` if it is not pending in Redis.
/// Fails if its target does not use Redis.
pub async fn find_message(
    session: &Session,
    message_ref: &MessageRef,
) -> Result<Option<(PendingMessage, Message)>> {
    let redis = require_redis(session, &message_ref.target).await?;
    redis.find_message(&message_ref.message_id).await
}

/// Cancels a message or changes its due time. Fails if its target does not use Redis, or if the
/// new delay exceeds `scheduler.maxDelay`.
pub async fn update_message(
    session: &Session,
    message_ref: &MessageRef,
    request: DelayRequest,
) -> Result<UpdateOutcome> {
    let redis = require_redis(session, &message_ref.target).await?;
    let max_delay = message_ref.target.parse_settings()?.max_delay;
    if let DelayRequest::Deliver(delivery_time) = request {
        ensure!(
            !delivery_time.exceeds_max_delay(max_delay, get_unix_millis()),
            "the requested delay exceeds scheduler.maxDelay, which is {max_delay}"
        );
    }
    redis.update_message(&message_ref.message_id, request).await
}

async fn require_redis(session: &Session, target: &DelayTarget) -> Result<RedisConnection> {
    target
        .connect_to_redis(session)
        .await?
        .with_context(|| explain_missing_redis(target))
}
