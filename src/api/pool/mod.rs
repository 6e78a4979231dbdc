//! Scheduler pools: what identifies one, and what the operator and its pods tell each other.
//!
//! A *pool* is a Deployment of scheduler pods. Each pod runs one *worker* for each DelayQueue in
//! the pool.

mod config;
mod report;
mod spec;

pub use self::{
    config::{PoolConfig, RETRY_WORKER_PREFIX, RetrySettings, WorkerEntry, WorkerSpec},
    report::{
        GatewayEvent, GatewayEventKind, GatewayReport, PoolReport, REPORT_PATH, WorkerReport,
    },
    spec::{PoolBroker, PoolSpec},
};
