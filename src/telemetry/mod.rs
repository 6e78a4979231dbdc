//! Logging, health probes, metrics and signal handling for the operator and the scheduler.

pub mod health;
pub mod logging;
pub mod server;
pub mod shutdown;
