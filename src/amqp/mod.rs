//! The subset of AMQP 0-9-1 that Dormouse needs: a codec, and a client that is built on it.
//!
//! General-purpose clients such as lapin decode routing keys and header names as UTF-8. They close
//! the connection if one is invalid, and again at each redelivery. Here every value that a
//! publisher sets stays a byte string, and is republished unchanged.

pub mod client;
pub mod codec;
pub mod json;
mod message;

pub use self::message::Message;
