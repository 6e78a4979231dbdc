//! Administrative use cases: status, plan, pending, dlq, send, doctor and migrate.
//!
//! Each takes a [`Session`] and a request, and returns data. None prints, prompts or exits, so any
//! front end can call them. A problem that does not fail the request goes to the session's
//! [`WarningHandler`]. Progress and streamed results go to callbacks.

pub mod dlq;
pub mod doctor;
pub mod excerpt;
pub mod gateway;
pub mod migrate;
pub mod pending;
pub mod plan;
pub mod send;
pub mod session;
pub mod status;
pub mod target;
pub mod time;

pub use self::session::{Session, Warning, WarningHandler};
