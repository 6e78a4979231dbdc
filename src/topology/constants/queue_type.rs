//! The values of `x-queue-type`.

pub const CLASSIC: &str = "classic";
pub const QUORUM: &str = "quorum";
pub const STREAM: &str = "stream";
