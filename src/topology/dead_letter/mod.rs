//! Builds the objects of a DeadLetterPolicy: one set for each queue, one for each exchange, and
//! under strategy Ladder one that the queues share. `docs/development/topology.md` draws them.

mod builder;
mod capture;
pub mod group;
mod ladder;
mod retry;
pub mod source_queue;
mod sources;

pub use self::{
    builder::{PeerClaims, PolicyBuilder, build_standalone_state},
    sources::{
        SourceNode, list_covered_nodes, list_existing_sources, list_source_nodes, list_spec_nodes,
        list_status_nodes, selects_node,
    },
};
