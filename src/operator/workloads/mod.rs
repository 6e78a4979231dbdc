//! The Kubernetes objects and Redis keys that schedulers and gateways need.

mod compare;
pub mod deployment;
pub mod gateway;
mod health;
mod legacy;
pub mod orphans;
mod pods;
pub mod pool;
pub mod redis;
pub mod scheduler;
pub mod user_secret;
pub mod workload;
