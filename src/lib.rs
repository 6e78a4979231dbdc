//! Delayed delivery for RabbitMQ.
//!
//! This library is the implementation of the `dormouse` binary. It is not a stable API.

pub mod admin;
pub mod amqp;
pub mod api;
pub mod cli;
pub mod config;
pub mod diagnostic;
pub mod gateway;
pub mod kubernetes;
pub mod message;
pub mod naming;
pub mod operator;
pub mod rabbitmq;
pub mod scheduler;
pub mod store;
pub mod telemetry;
pub mod topology;
pub mod util;
