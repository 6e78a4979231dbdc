//! The small subcommands, and the Cargo wrapper that all subcommands share.

pub mod cargo;
pub mod demo;
pub mod fuzz;
pub mod generate;
pub mod lint;
pub mod package;
pub mod test;
pub mod up;
