//! Publishes numbered messages, and verifies that each one arrives and that none is early.

use std::{
    cell::Cell,
    collections::BTreeSet,
    fmt,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::amqp::{AmqpClient, Message, MessageReceiver};

/// A prime stride that spreads consecutive messages over the whole range of delays.
const DELAY_STRIDE_MS: u64 = 7919;
const SENTINEL_BODY: &str = "the end";

pub struct TrafficGenerator {
    exchange: &'static str,
    /// The delays that [`Self::publish_during`] uses.
    delays_ms: Range<u64>,
    /// A message's index here is its body.
    published: Vec<PublishRecord>,
    received_indexes: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
struct PublishRecord {
    published_at: Instant,
    delay_ms: u64,
}

impl TrafficGenerator {
    /// `delays_ms` is the range of delays for [`Self::publish_during`].
    pub fn with_delay_range_ms(exchange: &'static str, delays_ms: Range<u64>) -> Self {
        Self {
            exchange,
            delays_ms,
            published: Vec::new(),
            received_indexes: BTreeSet::new(),
        }
    }

    /// Publishes `count` messages with delays spread over `delays_ms`, and waits for the confirms.
    pub async fn publish_batch(
        &mut self,
        client: &AmqpClient,
        count: usize,
        delays_ms: Range<u64>,
    ) -> Result<()> {
        let indexes = self.published.len()..self.published.len() + count;
        let compute_delay_ms = |index: usize| {
            delays_ms.start + (index as u64 * DELAY_STRIDE_MS) % (delays_ms.end - delays_ms.start)
        };
        let build_message = |index: usize| {
            Message::new(index.to_string()).with_delay_ms(compute_delay_ms(index) as i64)
        };
        let publish_times = client
            .publish_all(self.exchange, indexes.clone().map(build_message))
            .await?;
        for (index, published_at) in indexes.zip(publish_times) {
            self.published.push(PublishRecord {
                published_at,
                delay_ms: compute_delay_ms(index),
            });
        }
        Ok(())
    }

    /// Publishes an initial batch, and then publishes at a constant rate until `action` completes.
    pub async fn publish_during(
        &mut self,
        client: &AmqpClient,
        action: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let is_finished = Cell::new(false);
        self.publish_batch(client, 200, self.delays_ms.clone())
            .await?;
        let run_action = async {
            action.await?;
            is_finished.set(true);
            anyhow::Ok(())
        };
        let publish_loop = async {
            while !is_finished.get() {
                self.publish_batch(client, 5, self.delays_ms.clone())
                    .await?;
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            Ok(())
        };
        tokio::try_join!(run_action, publish_loop).map(drop)
    }

    /// Waits for every message, checks that none is early, and returns the number of duplicates.
    pub async fn verify_at_least_once(&mut self, receiver: &mut MessageReceiver) -> Result<usize> {
        let mut duplicate_count = 0;
        while self.received_indexes.len() < self.published.len() {
            let received_count = self.received_indexes.len();
            let message = receiver
                .receive()
                .await
                .with_context(|| format!("received {received_count} of {self}"))?;
            let index: usize = message.get_body().parse()?;
            let PublishRecord {
                published_at,
                delay_ms,
            } = self.published[index];
            let elapsed = message.duration_since(published_at);
            ensure!(
                elapsed >= Duration::from_millis(delay_ms),
                "message {index} arrived after {elapsed:?}, but its delay is {delay_ms} ms"
            );
            let is_first_copy = self.received_indexes.insert(index);
            duplicate_count += usize::from(!is_first_copy);
        }
        Ok(duplicate_count)
    }

    /// Like [`Self::verify_at_least_once`], but fails on a duplicate. To detect late duplicates, it
    /// publishes a sentinel message with `sentinel_delay_ms`, which must be the next to arrive.
    pub async fn verify_exactly_once(
        &mut self,
        client: &AmqpClient,
        receiver: &mut MessageReceiver,
        sentinel_delay_ms: i64,
    ) -> Result<()> {
        let duplicate_count = self.verify_at_least_once(receiver).await?;
        ensure!(
            duplicate_count == 0,
            "received {duplicate_count} duplicates"
        );
        client
            .publish(
                self.exchange,
                Message::new(SENTINEL_BODY).with_delay_ms(sentinel_delay_ms),
            )
            .await?;
        let body = receiver.receive().await?.get_body();
        ensure!(
            body == SENTINEL_BODY,
            "received a duplicate of message {body}"
        );
        Ok(())
    }
}

impl fmt::Display for TrafficGenerator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} messages through {}",
            self.published.len(),
            self.exchange
        )
    }
}
