//! DeadLetterPolicy.

mod adoption;
mod capture;
mod conditions;
mod dlq;
mod frameworks;
mod helpers;
mod ladder;
mod lifecycle;
mod retries;
