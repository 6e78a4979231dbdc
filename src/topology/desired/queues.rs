//! Builds the declarations of Dormouse's queues.

use serde_json::Value;

use crate::{
    naming::OwnerId,
    rabbitmq::model::{DEAD_LETTER_EXCHANGE_ARGUMENT, Queue, build_arguments},
    topology::constants::{AT_LEAST_ONCE, REJECT_PUBLISH, argument},
    util::duration::DurationMs,
};

/// The DLQ's consumer timeout, 24 hours. A slow redrive keeps the messages that it skips
/// unacknowledged for longer than the broker's default of 30 minutes.
const DLQ_CONSUMER_TIMEOUT_MS: u64 = 86_400_000;

/// Builds a quorum queue that keeps a message however often it is redelivered.
pub fn build_quorum_queue(owner: &OwnerId, name: &str) -> Queue {
    let mut queue = Queue::new_quorum(name, owner.build_owner_arguments());
    queue.arguments.extend(build_arguments([
        // By default 4.x drops a message after 20 redeliveries. With -1, 3.13 drops it on the
        // first.
        ("x-delivery-limit", i32::MAX.into()),
        ("x-overflow", REJECT_PUBLISH.into()),
    ]));
    queue
}

/// Builds the DLQ of `owner`.
pub fn build_dlq(owner: &OwnerId) -> Queue {
    let mut dlq = build_quorum_queue(owner, &owner.get_dlq_name());
    dlq.arguments
        .insert("x-consumer-timeout".into(), DLQ_CONSUMER_TIMEOUT_MS.into());
    dlq
}

/// Builds a queue that dead-letters at least once to the exchange with `exchange_role`.
pub fn build_dead_lettering_queue(owner: &OwnerId, role: &str, exchange_role: &str) -> Queue {
    let mut queue = build_quorum_queue(owner, &owner.get_object_name(role));
    queue.arguments.extend(build_arguments([
        (
            DEAD_LETTER_EXCHANGE_ARGUMENT,
            owner.get_object_name(exchange_role).into(),
        ),
        (argument::DEAD_LETTER_STRATEGY, AT_LEAST_ONCE.into()),
    ]));
    queue
}

/// Builds a queue that dead-letters each message to the exchange with `exchange_role`, after at
/// least `delay`.
pub fn build_ttl_queue(
    owner: &OwnerId,
    role: &str,
    delay: DurationMs,
    exchange_role: &str,
) -> Queue {
    // The broker measures a TTL from the start of the millisecond in which the message arrived.
    let ttl_ms = if delay == DurationMs::ZERO {
        0
    } else {
        delay.as_millis() + 1
    };
    let mut queue = build_dead_lettering_queue(owner, role, exchange_role);
    queue
        .arguments
        .insert(argument::MESSAGE_TTL.into(), ttl_ms.into());
    queue
}

/// Returns the `x-message-ttl` argument of `queue`.
pub fn get_declared_ttl_ms(queue: &Queue) -> Option<u64> {
    queue
        .arguments
        .get(argument::MESSAGE_TTL)
        .and_then(Value::as_u64)
}
