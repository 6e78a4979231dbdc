//! One run of a component, from opening its channels until it has drained or failed.

use std::cell::RefCell;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{memory_budget::MemoryBudget, worker::Worker};
use crate::amqp::client::{
    consumer::Consumer,
    multiplex::{Channel, ChannelHandle, ChannelOptions},
    prefetch::PrefetchController,
};

pub struct Session<'a> {
    pub worker: &'a Worker,
    pub budget: MemoryBudget,
    /// Cancelled when the session must finish the work in flight and end.
    pub drain_token: CancellationToken,
    /// Cancelled when one of its channels needs a connection of its own.
    pub isolation_token: CancellationToken,
    /// If true, each channel gets a connection of its own.
    pub is_isolated: bool,
    channels: RefCell<Vec<ChannelHandle>>,
}

impl<'a> Session<'a> {
    /// Creates a session that drains when `stop_token` is cancelled.
    pub fn new(worker: &'a Worker, stop_token: &CancellationToken, is_isolated: bool) -> Self {
        Self {
            worker,
            budget: MemoryBudget::new(worker.services.memory.clone()),
            drain_token: stop_token.child_token(),
            isolation_token: CancellationToken::new(),
            is_isolated,
            channels: RefCell::default(),
        }
    }

    /// Opens a channel on a connection with the name `purpose`.
    pub async fn open_channel(&self, purpose: &'static str) -> Result<Channel> {
        let options = ChannelOptions {
            is_isolated: self.is_isolated,
            isolation_token: self.isolation_token.clone(),
        };
        let address = self.worker.read_broker_address()?;
        let connections = &self.worker.services.connections;
        let channel = connections.open_channel(&address, purpose, options).await?;
        self.channels.borrow_mut().push(channel.handle().clone());
        Ok(channel)
    }

    /// Opens a consumer for `queue` on a connection with the name `purpose`, without subscribing.
    pub async fn open_consumer<'queue>(
        &self,
        purpose: &'static str,
        queue: &'queue str,
        prefetch: &'queue RefCell<PrefetchController>,
    ) -> Result<Consumer<'queue>> {
        let mut consumer = Consumer::new(self.open_channel(purpose).await?, queue, prefetch);
        consumer.set_max_body_size(self.worker.max_body_bytes.get());
        Ok(consumer)
    }

    /// True if no message is in memory, and a new session would need fewer connections.
    pub fn should_use_shared_connections(&self) -> bool {
        let connections = &self.worker.services.connections;
        let channels = self.channels.borrow();
        self.budget.is_unused()
            && channels
                .iter()
                .any(|channel| connections.has_redundant_connection(channel))
    }
}
