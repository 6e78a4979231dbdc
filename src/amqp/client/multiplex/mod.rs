//! Shares connections among channels, so that no channel can delay another.
//!
//! AMQP has no flow control for one channel: a reader that stops, or a broker that throttles a
//! publisher, stops the whole connection. So a channel may do either only after it has *reserved*
//! its connection, which it can while it is the only channel there. Otherwise it requests
//! *isolation*: the caller then opens a replacement on a reserved connection.

mod channel;
mod connection;
mod pool;
mod state;

pub use self::{
    channel::{Channel, ChannelHandle},
    pool::{ChannelOptions, ConnectionPool},
    state::{OverflowAction, RESERVATION_DURATION},
};
