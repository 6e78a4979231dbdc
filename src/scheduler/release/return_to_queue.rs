//! Releases a message of a retry group to the one queue that it is for.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;

use crate::{
    amqp::{Message, client::publisher::PublishOutcome},
    message::rejection::{self, RetryDestination},
    scheduler::publisher::MessagePublisher,
};

const ID_POLL_INTERVAL: Duration = Duration::from_millis(1);

impl MessagePublisher<'_> {
    /// Binds the destination of `message` ahead of its release, if it has one.
    pub async fn prepare_destination(&self, message: &Message) {
        if let Some(destination) = self.find_destination(message) {
            self.bind_destination(&destination, None).await;
        }
    }

    async fn bind_destination(
        &self,
        destination: &RetryDestination,
        unroutable_at: Option<Instant>,
    ) {
        let open_channel = async || self.worker.open_maintenance_channel().await;
        self.worker
            .queue_binder
            .bind_destination(open_channel, destination, unroutable_at)
            .await;
    }

    /// Returns `None` for the DLQ of a queue that is no longer covered, because the operator may be
    /// about to delete it.
    fn find_destination(&self, message: &Message) -> Option<RetryDestination> {
        let destination = RetryDestination::from_headers(&message.properties.headers)?;
        let spec = self.worker.spec.borrow();
        match &destination {
            RetryDestination::Dlq(name) if !spec.retry.as_ref()?.queues.selects_queue(name) => None,
            _ => Some(destination),
        }
    }

    /// Publishes `message`, whose id is `id`, and binds its destination if that is necessary.
    pub(super) async fn return_to_queue(
        &self,
        id: &Bytes,
        mut message: Message,
    ) -> Result<PublishOutcome> {
        let destination = self.find_destination(&message);
        // No queue has an empty name, so the broker returns a message without a destination.
        let queue_name = destination.as_ref().map(RetryDestination::get_queue_name);
        rejection::address_to_queue(&mut message, &queue_name.unwrap_or_default());

        // The copies that several queues have rejected share an id, by which returns are matched.
        while !self.unconfirmed_ids.borrow_mut().insert(id.clone()) {
            tokio::time::sleep(ID_POLL_INTERVAL).await;
        }
        let sent_at = Instant::now();
        let mut outcome = self
            .channel
            .publish_message(&self.output_exchange, &message)
            .await?;
        if let (PublishOutcome::Returned(_), Some(destination)) = (&outcome, &destination) {
            Box::pin(self.bind_destination(destination, Some(sent_at))).await;
            outcome = self
                .channel
                .publish_message(&self.output_exchange, &message)
                .await?;
        }
        // An error ends the session, which discards the set.
        self.unconfirmed_ids.borrow_mut().remove(id);
        Ok(outcome)
    }
}
