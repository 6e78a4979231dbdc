//! Builds a *retry group*: the objects with which strategy Ladder retries for all queues of one
//! DeadLetterPolicy.
//!
//! The group's policies make those queues dead-letter to its entry exchange. A worker delays each
//! message as for a DelayQueue, and releases it through the return exchange to one queue.

mod adoption;
mod coverage;
mod identity;
mod inputs;
mod overlays;
mod state;

pub use self::{
    adoption::list_sink_candidates,
    identity::{find_adoptable_group, generate_group_name, list_bound_dlq_sources},
    inputs::GroupInputs,
    state::GroupState,
};
