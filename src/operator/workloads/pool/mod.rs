//! A scheduler pool: its ConfigMap, the reports of its pods, and its broker user.
//!
//! The ConfigMap is the record of a pool. It is created for the first worker, and deleted with the
//! pool's other objects after the last worker has stopped.

pub mod broker_user;
pub mod config_map;
pub mod manifests;
pub mod reports;
