//! The delayed exchanges that applications declare through a gateway.
//!
//! For the exchange `X`, the application declares the *routing exchange* `X.due`, which has its
//! type and its bindings. `X` itself is an entry exchange, whose worker releases to `X.due`.

pub mod exchanges;
pub mod migration;
mod objects;
mod planner;
pub mod status;
#[cfg(test)]
mod tests;

pub use self::{
    objects::{build_removal_states, get_redis_seed, select_mode},
    planner::{RedisCounts, VhostPlan, VhostPlanner, VhostSpec, plan_creation},
};
