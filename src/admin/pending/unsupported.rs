//! Explains why a delayed exchange gives no access to individual messages.

use crate::{admin::target::DelayTarget, api::delay_queue::StrategyName};

/// Returns the cause and the remedy for a `target` that has no keys in Redis.
pub fn explain_missing_redis(target: &DelayTarget) -> String {
    let strategy = match target {
        DelayTarget::DelayQueue(delay_queue) => delay_queue.spec.strategy,
        DelayTarget::Gateway(exchange) if exchange.vhost.uses_redis(&exchange.status.name) => {
            StrategyName::Redis
        }
        DelayTarget::Gateway(_) => StrategyName::Ladder,
    };
    if strategy == StrategyName::Redis {
        return format!(
            "{} has not connected to its Redis yet; see `dormouse status`",
            target.name()
        );
    }
    format!(
        "under strategy {strategy:?} messages wait inside RabbitMQ, which cannot find or change one \
         without dequeuing those before it; strategy Redis can"
    )
}
