//! Assigns Redis keys to a delayed exchange, so that a restore finds its messages and a copy does
//! not.

mod candidates;
pub mod decision;
#[cfg(test)]
mod tests;

pub use self::candidates::{HeartbeatBaselines, find_owned_store, read_candidates};
