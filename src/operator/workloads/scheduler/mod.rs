//! The workers of a resource, of which it has at most one for each store.
//!
//! A reconcile observes them, claims Redis keys, selects the stores that need a worker, and
//! finally writes the workers to their pools.

mod apply;
mod desired;
mod key_claim;
mod member;
mod observe;
mod retry_worker;
mod set;
mod stop;
mod store_workers;

pub use self::{retry_worker::build_retry_selection, set::SchedulerSet, stop::stop_schedulers};
