//! The delayed exchanges of one vhost. The broker is the only record of which ones exist.

mod broker;
mod catalog;
mod creation;
mod events;
mod pause;
mod reconcile;
mod redis;
mod repair;
mod state;
mod workers;

pub use self::{
    catalog::{ExchangeState, LOOKUP_LEASE},
    events::EventLog,
    state::{GatewayVhost, VhostDependencies},
};
