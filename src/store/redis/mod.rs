//! The Redis store: a sorted set of messages, scored by due time on Redis's clock.

pub mod clock;
pub mod compression;
pub mod connection;
mod durability;
mod error;
pub mod info;
pub mod key_claim;
pub mod lease;
pub mod ownership;
pub mod permissions;
pub mod put;
pub mod query;
pub mod record;
mod script;
pub mod shared;
mod transport;

pub use self::script::MessageState;
