//! The exchange types that RabbitMQ has without a plugin.

pub const DIRECT: &str = "direct";
pub const FANOUT: &str = "fanout";
pub const HEADERS: &str = "headers";
pub const TOPIC: &str = "topic";
