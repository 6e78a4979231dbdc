//! The `Reconciler` implementation for each kind of resource.

mod dead_letter_policy;
mod delay_gateway;
mod delay_queue;
