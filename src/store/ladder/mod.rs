//! The Ladder store, which keeps messages in TTL queues.

pub mod hop;
