//! A lock among the clients of a vhost. It is an exclusive queue, so the broker releases it when
//! its holder disconnects.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{
    connection::{BrokerAddress, ChannelRequest, Connection, Event, RequestChannel},
    event::CloseScope,
};
use crate::util::backoff::apply_jitter;

/// The reply code with which the broker refuses another connection's exclusive queue.
const REPLY_RESOURCE_LOCKED: u16 = 405;
const MIN_BACKOFF: Duration = Duration::from_millis(40);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
const LOCK_TIMEOUT: Duration = Duration::from_mins(1);

/// Returns a connection that holds the lock `name` until it is closed or dropped. The broker lists
/// the connection as `dormouse {purpose}`.
pub async fn acquire_lock(
    address: &BrokerAddress,
    name: &str,
    purpose: &str,
) -> Result<Connection> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let mut backoff = MIN_BACKOFF;
    loop {
        let mut connection = Connection::open(address, purpose).await?;
        connection.send_request(&ChannelRequest::DeclareExclusiveQueue { queue: name });
        match connection.wait_for_reply_or_close().await? {
            Event::ClosedByBroker(scope, cause) => {
                let reply_code = REPLY_RESOURCE_LOCKED;
                if scope != (CloseScope::Channel { reply_code }) {
                    bail!(cause);
                }
            }
            _ => return Ok(connection),
        }
        connection.close().await?;
        ensure!(
            Instant::now() < deadline,
            "another connection has held the queue {name} for {LOCK_TIMEOUT:?}"
        );
        tokio::time::sleep(apply_jitter(backoff)).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}
