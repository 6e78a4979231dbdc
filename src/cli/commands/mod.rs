//! One module for each subcommand, with its arguments and the rendering of its result.
//!
//! Doc comments on the fields and variants of clap types are the `--help` text.

pub mod completions;
pub mod crds;
pub mod dlq;
pub mod doctor;
pub mod gateway;
pub mod migrate;
pub mod operator;
pub mod pending;
pub mod plan;
pub mod scheduler;
pub mod send;
pub mod status;
