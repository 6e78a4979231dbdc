//! The delay that a message requests, and the headers that Dormouse adds. No I/O is performed here.

pub mod dead_letter;
pub mod death_history;
pub mod delay_request;
pub mod envelope;
pub mod headers;
pub mod id;
pub mod reject_reason;
pub mod rejection;
pub mod routing_cycle;
