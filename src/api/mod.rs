//! The custom resources: their spec, their validation rules and their status.
//!
//! Doc comments on types and fields that derive `JsonSchema` become the CRD descriptions that
//! `kubectl explain` shows, line breaks included. Write one sentence per line, and run
//! `cargo xtask generate` after a change.

mod crds;
pub mod dead_letter_policy;
pub mod delay_gateway;
pub mod delay_queue;
pub mod duration;
pub mod ownership;
pub mod pool;
pub mod queue_selector;
pub mod resource;
pub mod retry;
pub mod scheduler;
mod schema;
pub mod shared_fields;
pub mod status;
pub mod validation;

pub use self::crds::{API_VERSION, build_crds};
