//! Read-only analyses of a vhost: audits, plan previews and route traces.

pub mod audit;
pub mod preview;
pub mod route;
