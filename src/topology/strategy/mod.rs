//! Builds the objects of a DelayQueue for each strategy.
//! `docs/development/topology.md` draws them.

pub(super) mod cycles;
mod delay_queue;
pub mod grace_queue;
pub mod ladder;
pub(super) mod plugin;
pub mod stores;
mod ttl;

pub use self::delay_queue::build_desired_state;
