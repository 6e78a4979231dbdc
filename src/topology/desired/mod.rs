//! The desired state of one owner, and the builders for its queues, exchanges and policies.

pub mod broker_user;
pub(super) mod builder;
pub(super) mod clock;
pub(super) mod fallback;
pub(super) mod foreign_interference;
mod operator_policies;
mod ownership;
pub mod policies;
pub mod queues;
pub mod revision;
pub mod shared_policies;
pub mod state;
pub(super) mod target;
