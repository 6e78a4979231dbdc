//! Consuming messages as an application does.

use std::time::Instant;

use anyhow::{Context, Result};
use dormouse::util::duration::DurationMs;
use futures::StreamExt;
use lapin::{Consumer, options::BasicRejectOptions};
use xtask::{amqp::ReceivedMessage, wait::WAIT_TIMEOUT};

use super::{assertions::assert_not_early, fixture::TestEnvironment};

impl TestEnvironment {
    /// Starts an auto-ack consumer on `queue`, and returns its first message. The consumer is not
    /// cancelled explicitly, so it can discard later messages.
    pub async fn receive_first(&self, queue: &str) -> Result<ReceivedMessage> {
        self.client.consume(queue).await?.receive().await
    }

    /// Like [`Self::receive_first`], for the first `count` messages.
    pub async fn receive_many(&self, queue: &str, count: usize) -> Result<Vec<ReceivedMessage>> {
        self.client.consume(queue).await?.receive_many(count).await
    }

    pub async fn start_manual_ack_consumer(&self, queue: &str) -> Result<ManualAckConsumer> {
        let channel = self.client.connection.create_channel().await?;
        let consumer = channel
            .basic_consume(
                queue.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        Ok(ManualAckConsumer(consumer))
    }
}

/// A consumer whose caller acknowledges or rejects each message.
pub struct ManualAckConsumer(Consumer);

impl ManualAckConsumer {
    pub async fn receive(&mut self) -> Result<ReceivedMessage> {
        let next = tokio::time::timeout(WAIT_TIMEOUT, self.0.next()).await?;
        let delivery = next.context("the consumer was cancelled")??;
        Ok(ReceivedMessage {
            received_at: Instant::now(),
            delivery,
        })
    }

    /// Rejects the next message and one retry for each of `delays_ms`, and returns the last
    /// attempt. Asserts the delay, body, routing key and number of each retry.
    pub async fn reject_all_attempts(&mut self, delays_ms: &[u64]) -> Result<ReceivedMessage> {
        let mut attempt = self.receive().await?;
        for (retry_number, &delay_ms) in (1..).zip(delays_ms) {
            let rejected_at = Instant::now();
            attempt
                .delivery
                .reject(BasicRejectOptions::default())
                .await?;

            let retry = self.receive().await?;
            assert_not_early(&retry, rejected_at, delay_ms);
            assert_eq!(retry.get_body(), attempt.get_body());
            assert_eq!(retry.get_routing_key(), attempt.get_routing_key());
            let retry_queue = retry
                .get_header("x-last-death-queue")
                .and_then(|value| value.as_long_string());
            let retry_queue = retry_queue.map(ToString::to_string).unwrap_or_default();
            if retry_queue.starts_with("dormouse.") {
                let expected_suffix =
                    format!("retry-{retry_number}-{}", DurationMs::from_millis(delay_ms));
                assert!(retry_queue.ends_with(&expected_suffix), "{retry_queue}");
            } else {
                let attempt_number = retry.get_header("x-dormouse-attempt");
                assert_eq!(
                    attempt_number.and_then(|value| value.as_long_long_int()),
                    Some(retry_number + 1)
                );
            }
            attempt = retry;
        }
        attempt
            .delivery
            .reject(BasicRejectOptions::default())
            .await?;
        Ok(attempt)
    }
}

pub fn get_bodies(messages: &[ReceivedMessage]) -> Vec<String> {
    messages.iter().map(ReceivedMessage::get_body).collect()
}
