//! A model of a RabbitMQ vhost, and a client for the management API.

pub mod capabilities;
pub mod declaration;
pub mod gateway_lock;
pub mod management;
pub mod model;
pub mod operation;
pub mod pattern_cache;
pub mod routing;
pub mod snapshot;
