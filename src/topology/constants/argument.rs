//! Arguments of a queue or exchange declaration.

pub const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
pub const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
/// The exchange type by which an exchange of the delayed-message plugin routes.
pub const DELAYED_TYPE: &str = "x-delayed-type";
pub const MESSAGE_TTL: &str = "x-message-ttl";
