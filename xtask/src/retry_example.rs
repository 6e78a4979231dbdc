//! Drives one failing message through the DeadLetterPolicy of the example queue `webhooks`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use lapin::{Channel, Consumer};
use xtask::{
    amqp::{AmqpClient, Message},
    wait::WAIT_TIMEOUT,
};

const QUEUE: &str = "webhooks";
pub const DLQ: &str = "webhooks.dlq";
/// The delay before each delivery: none before the first, and then the example's `retry.delays`.
pub const ATTEMPT_DELAYS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(500),
    Duration::from_secs(2),
];

/// A consumer that rejects every delivery.
pub struct RejectingConsumer {
    consumer: Consumer,
    /// The time of the publish or of the latest rejection.
    pub delay_started_at: Instant,
}

impl RejectingConsumer {
    /// Subscribes on `channel`, and publishes one message through `client`.
    pub async fn start(client: &AmqpClient, channel: &Channel) -> Result<Self> {
        let consumer = channel
            .basic_consume(
                QUEUE.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        let published_at = client
            .publish("", Message::new("failing").with_routing_key(QUEUE))
            .await?;
        Ok(Self {
            consumer,
            delay_started_at: published_at,
        })
    }

    /// Waits for the next delivery, passes its observed delay to `check_delay`, and rejects it.
    pub async fn reject_next(
        &mut self,
        check_delay: impl FnOnce(Duration) -> Result<()>,
    ) -> Result<()> {
        let delivery = tokio::time::timeout(WAIT_TIMEOUT, self.consumer.next()).await?;
        let delivery = delivery.context("the delivery stream ended")??;
        check_delay(self.delay_started_at.elapsed())?;
        self.delay_started_at = Instant::now();
        delivery.reject(Default::default()).await?;
        Ok(())
    }
}
