//! The AMQP 0-9-1 wire format, for both directions and for any channel. It performs no I/O.
//!
//! [`frame`] splits a byte stream into frames without parsing their payloads. [`method`] parses the
//! payload of a method frame. [`content`] assembles header and body frames, and encodes them.

mod arguments;
pub mod content;
pub mod frame;
pub mod method;
pub mod properties;
pub mod table;
#[cfg(test)]
mod tests;
pub mod wire;
