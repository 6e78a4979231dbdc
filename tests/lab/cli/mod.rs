//! The command-line interface.

mod client_certificates;
pub mod command;
mod dlq;
mod doctor;
mod kubectl_conventions;
mod large_vhost;
mod pending;
mod plan;
mod send;
mod status;
