//! The scheduler process. It runs a *worker* for each DelayQueue in its pool, which consumes
//! messages from the inbox, stores them, and releases them when they are due. It does not use the
//! Kubernetes API.

mod arrival_time;
mod clock;
mod components;
mod consume;
mod destinations;
mod intake;
mod ladder;
mod memory_budget;
mod metrics;
mod policy_watch;
mod pool;
mod publisher;
mod queue_binder;
mod queue_expiry;
mod recovery;
mod redis;
mod release;
mod secrets;
mod services;
mod session;
mod supervisor;
mod timeout;
mod timer;
mod vhost;
mod worker;

pub use self::{
    pool::{WorkerRegistry, WorkerSet, build_report_route, run_scheduler},
    secrets::{SecretSource, SecretSources},
};
