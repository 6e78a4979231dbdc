//! Rendering for the terminal, shared by the commands.

pub mod format;
pub mod message;
pub mod printer;
pub mod route;
pub mod stderr;
pub mod style;
