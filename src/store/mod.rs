//! The storage formats and operations for pending messages.

pub mod ladder;
pub mod redis;
