//! Computes the desired state of a vhost, and the operations that reach it. Nothing in this module
//! performs I/O or reads a clock.

pub mod constants;
pub mod dead_letter;
pub mod desired;
pub mod gateway;
pub mod inspect;
pub mod plan;
mod policy_match;
mod routing;
pub mod settings;
pub mod strategy;
#[cfg(test)]
mod tests;
