//! Names and values that RabbitMQ defines.

pub mod argument;
pub mod exchange_type;
pub mod header;
pub mod policy_key;
pub mod queue_type;

/// The `dead-letter-strategy` under which a queue keeps a dead letter until it is confirmed.
pub const AT_LEAST_ONCE: &str = "at-least-once";
/// The `overflow` mode under which a full queue refuses new messages.
pub const REJECT_PUBLISH: &str = "reject-publish";
/// The dead-letter reason of a message that a consumer rejected.
pub const REJECTED_REASON: &str = "rejected";
/// The policy `apply-to` value for quorum queues only.
pub const APPLY_TO_QUORUM_QUEUES: &str = "quorum_queues";
