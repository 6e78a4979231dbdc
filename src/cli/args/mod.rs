//! Argument groups that several commands share. Doc comments on their fields are the `--help` text.

pub mod broker;
pub mod daemon;
pub mod gateway;
pub mod kubernetes;
pub mod redis;
pub mod time;
