//! Computes the operations that take a vhost from its observed state to the desired state. They are
//! ordered so that stopping after any of them is safe.

pub(super) mod diff;
mod drift;
pub mod gc;
pub mod history;
pub mod incomplete_queues;
mod model;
pub(super) mod planner;
mod queue_faults;
pub mod queue_limit;
mod retention;
pub mod stall;

pub use self::model::{OwnerPlan, Plan};
