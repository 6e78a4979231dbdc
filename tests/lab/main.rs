//! The real binary against real servers. Run with `cargo xtask test`.

mod bad_input;
mod cli;
mod clients;
mod cluster_ref;
mod connection;
mod dead_letters;
mod delay_gateway;
mod deletion;
mod drift;
mod edits;
mod environment;
mod fixed_and_tiers;
mod gateway;
mod install;
mod limits;
mod operator;
mod plugin;
mod random_events;
mod scheduler;
mod ttl_queues;
mod tutorial;
mod validation;
