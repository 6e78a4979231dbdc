//! Connection settings, as read from Secrets.

pub mod client_identity;
pub mod rabbitmq;
pub mod redis;
pub mod secret;
pub mod tls;
