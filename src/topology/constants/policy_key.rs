//! Keys of a policy's definition.

pub const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";
pub const DEAD_LETTER_ROUTING_KEY: &str = "dead-letter-routing-key";
pub const DEAD_LETTER_STRATEGY: &str = "dead-letter-strategy";
pub const DELAYED_RETRY_TYPE: &str = "delayed-retry-type";
pub const DELIVERY_LIMIT: &str = "delivery-limit";
pub const EXPIRES: &str = "expires";
pub const MAX_LENGTH: &str = "max-length";
pub const MAX_LENGTH_BYTES: &str = "max-length-bytes";
pub const MESSAGE_TTL: &str = "message-ttl";
pub const OVERFLOW: &str = "overflow";
pub const QUEUE_MASTER_LOCATOR: &str = "queue-master-locator";
