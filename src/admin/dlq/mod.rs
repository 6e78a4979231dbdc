//! Reads, redrives and purges dead-letter queues.
//!
//! A caller finds the queue with [`DeadLetterQueue::find`] and opens a [`Scan`] of it. It runs one
//! operation on the scan, and then calls [`Scan::check_completion`] and [`Scan::close`].

mod export;
mod filter;
mod peek;
mod purge;
mod queue;
mod redrive;
mod scan;

pub use self::{
    export::export_messages,
    filter::MessageFilter,
    peek::{FailureGroup, FailureKey, PeekReport, TimeRange, peek_messages},
    purge::purge_messages,
    queue::DeadLetterQueue,
    redrive::{RedriveOptions, RedriveOutcome, RedriveReport, redrive_messages},
    scan::{DeadLetter, Scan, ScanObserver},
};
