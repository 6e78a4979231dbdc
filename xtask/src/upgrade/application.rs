//! The application that uses one resource. It publishes and consumes, and records both in a ledger.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use lapin::message::Delivery;
use xtask::amqp::AmqpClient;

use super::{
    ledger::{Outcome, Record},
    messages::{self, MessagePlan},
    resources::Resource,
};

const PUBLISH_INTERVAL: Duration = Duration::from_millis(200);
const PUBLISH_BATCH_SIZE: usize = 2;
const PREFETCH_COUNT: u16 = 500;

pub struct Application {
    pub resource: Resource,
    amqp_url: String,
    client: AmqpClient,
    /// A message's index here is its `message_id`.
    records: Mutex<Vec<Record>>,
}

impl Application {
    pub async fn connect(resource: Resource, amqp_url: &str) -> Result<Self> {
        let client = AmqpClient::connect(amqp_url).await?;
        Ok(Self {
            resource,
            amqp_url: amqp_url.into(),
            client,
            records: Mutex::default(),
        })
    }

    pub fn lock_records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count_expected(&self, outcome: Outcome) -> usize {
        self.lock_records()
            .iter()
            .filter(|record| record.expected_outcome == outcome)
            .count()
    }

    pub async fn fetch_dlq_depth(&self) -> Result<usize> {
        Ok(self
            .client
            .get_queue_depth(&self.resource.get_dlq_name())
            .await? as usize)
    }

    /// Publishes `plans`, and waits for the confirms.
    pub async fn publish(&self, plans: impl IntoIterator<Item = MessagePlan>) -> Result<()> {
        let mut batch = Vec::new();
        for plan in plans {
            let mut records = self.lock_records();
            batch.push(plan.build_message(records.len()));
            records.push(Record::new(
                plan.expected_outcome,
                Instant::now(),
                plan.delays,
            ));
        }
        let exchange = self.resource.get_entry_exchange();
        self.client
            .publish_all(&exchange, batch)
            .await
            .with_context(|| format!("cannot publish to {exchange}"))?;
        Ok(())
    }

    pub async fn publish_cancel(&self, delay_id: &str) -> Result<()> {
        let message = messages::build_cancel_message(delay_id);
        self.client
            .publish(&self.resource.get_entry_exchange(), message)
            .await
            .map(drop)
    }

    /// Publishes at a constant rate until `should_stop` returns true.
    pub async fn publish_until(&self, should_stop: impl Fn() -> bool) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        while !should_stop() {
            let plans = (0..PUBLISH_BATCH_SIZE)
                .map(|_| messages::plan_traffic_message(&self.resource, &mut random));
            self.publish(plans).await?;
            tokio::time::sleep(PUBLISH_INTERVAL).await;
        }
        Ok(())
    }

    /// Returns only with an error.
    pub async fn consume_target_queue(&self) -> Result<()> {
        self.consume(self.resource.name, |record, _| {
            record.deliveries.push(Instant::now());
            record.should_acknowledge()
        })
        .await
    }

    /// Returns only with an error.
    pub async fn consume_dlq(&self) -> Result<()> {
        self.consume(&self.resource.get_dlq_name(), |record, delivery| {
            record.dlq_reasons.push(messages::get_dlq_reason(delivery));
            true
        })
        .await
    }

    /// `update_record` returns true to acknowledge a delivery, and false to reject it.
    async fn consume(
        &self,
        queue: &str,
        update_record: impl Fn(&mut Record, &Delivery) -> bool,
    ) -> Result<()> {
        let consumer = AmqpClient::connect(&self.amqp_url)
            .await?
            .into_acking_consumer(queue, PREFETCH_COUNT)
            .await?;
        let (unknown_sender, mut unknown_receiver) = tokio::sync::mpsc::unbounded_channel();
        let handle_delivery = |delivery: &Delivery| {
            let mut records = self.lock_records();
            let Some(index) =
                messages::parse_index(delivery).filter(|&index| index < records.len())
            else {
                let _ = unknown_sender.send(messages::get_dlq_reason(delivery));
                return true;
            };
            records[index].is_corrupted |= !messages::has_expected_content(delivery, index);
            update_record(&mut records[index], delivery)
        };
        tokio::select! {
            result = consumer.process_deliveries(handle_delivery) => {
                result.with_context(|| format!("cannot consume queue {queue}"))
            }
            Some(reason) = unknown_receiver.recv() => {
                bail!(
                    "queue {queue} has a message with no known message_id \
                     (x-dormouse-reason: {reason:?})"
                )
            }
        }
    }
}
