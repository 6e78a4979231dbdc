//! The AMQP client: connections, publishing and consuming.

mod ack_tracker;
pub mod browser;
pub mod connection;
pub mod consumer;
mod event;
pub mod lock;
pub mod multiplex;
pub mod prefetch;
pub mod publisher;
mod queue_counts;
mod request;
mod sender;
pub mod transport;
