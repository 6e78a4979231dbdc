//! Helpers that depend on no other module.

pub mod backoff;
pub mod digest;
pub mod duration;
pub mod error;
pub mod glob;
pub mod http;
pub mod random;
pub mod sync;
pub mod text;
pub mod time;
pub mod version;
