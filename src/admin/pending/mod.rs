//! Lists, reads, cancels and reschedules the pending messages of a delayed exchange.

mod cursor;
mod list;
mod message;
mod unsupported;

pub use self::{
    cursor::Cursor,
    list::{
        HistogramBucket, ListRequest, PendingListing, QueueDepth, QueueListing, RedisListing,
        list_messages,
    },
    message::{MessageRef, find_message, update_message},
};
