//! Accepts clients, and relays each over its own connection to the broker.
//!
//! A connection has two halves that share a [`session::Session`]. [`upstream`] relays the client's
//! frames and [`downstream`] the broker's. Neither reads more until its last input is written, so a
//! slow reader applies back-pressure.

mod broker_link;
mod close_reason;
mod connection;
mod declaration;
mod downstream;
mod frame_io;
mod listener;
mod login;
mod publish;
mod request;
mod session;
mod state;
mod tls;
mod topology;
mod upstream;

pub use self::{listener::bind_first_socket, state::Proxy, tls::ServerCertificate};
