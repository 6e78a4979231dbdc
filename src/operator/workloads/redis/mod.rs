//! The operator's use of Redis: observing it, assigning keys, and switching to another server.

pub mod claimants;
mod durability;
pub mod observation;
pub mod secret_switch;
