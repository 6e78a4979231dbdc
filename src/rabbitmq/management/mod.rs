//! A client for the management HTTP API: it reads a vhost and applies operations to it.
//!
//! It uses reqwest directly, because `rabbitmq_http_client` reads a missing message count as 0. A
//! queue whose count is unknown must never be treated as empty.

mod array_parser;
mod binding;
mod client;
mod cluster;
pub mod consumers;
pub mod definitions;
mod error;
mod listing;
mod lookup;
mod operations;
mod paginator;
mod snapshot;
mod users;

pub use self::{
    client::ManagementClient,
    lookup::{ConsumerDetails, QueueDetails},
};
