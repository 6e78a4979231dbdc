//! A publisher and two consumers for each workload. They reconnect indefinitely, and record every
//! publish and delivery in a ledger.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lapin::{Confirmation, message::Delivery};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use xtask::amqp::{AmqpClient, Message};

use super::{
    ledger::{Destination, MessageHistory},
    workload::Workload,
};

/// If a connect, a subscribe or a batch takes longer, the application reconnects to a random node.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(3);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const PREFETCH_COUNT: u16 = 1000;

pub struct Applications {
    amqp_url: String,
    /// Indexed by [`Workload`]. A message's index in its ledger is also its body.
    ledgers: [Mutex<Vec<MessageHistory>>; Workload::ALL.len()],
    is_publishing: watch::Sender<bool>,
    /// Applies only to the consumers of the DelayQueues' target queues.
    is_consuming: watch::Sender<bool>,
}

impl Applications {
    /// `total_rate` is in messages per second, over all workloads. The applications run until the
    /// returned tasks are dropped.
    pub fn start(amqp_url: String, total_rate: f64, seed: u64) -> (Arc<Self>, JoinSet<()>) {
        let applications = Arc::new(Self {
            amqp_url,
            ledgers: Default::default(),
            is_publishing: watch::Sender::new(true),
            is_consuming: watch::Sender::new(true),
        });
        let rate = total_rate / Workload::ALL.len() as f64;
        let mut tasks = JoinSet::new();
        for workload in Workload::ALL {
            let random = fastrand::Rng::with_seed(seed + workload as u64);
            tasks.spawn(applications.clone().run_publisher(workload, rate, random));
            for destination in [Destination::Target, Destination::Dlq] {
                tasks.spawn(applications.clone().run_consumer(workload, destination));
            }
        }
        (applications, tasks)
    }

    /// Stops the publishers permanently, after their current batch.
    pub fn stop_publishing(&self) {
        self.is_publishing.send_replace(false);
    }

    /// Pauses or resumes the consumers of the DelayQueues' target queues.
    pub fn set_consuming(&self, is_consuming: bool) {
        // Every notification makes the consumers reconnect.
        if *self.is_consuming.borrow() != is_consuming {
            self.is_consuming.send_replace(is_consuming);
        }
    }

    /// Returns the records of `workload`, in the order of publishing.
    pub fn lock_ledger(&self, workload: Workload) -> MutexGuard<'_, Vec<MessageHistory>> {
        self.ledgers[workload as usize]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<AmqpClient> {
        timeout(OPERATION_TIMEOUT, AmqpClient::connect(&self.amqp_url)).await?
    }

    async fn run_publisher(
        self: Arc<Self>,
        workload: Workload,
        rate: f64,
        mut random: fastrand::Rng,
    ) {
        while *self.is_publishing.borrow() {
            let _ = self.connect_and_publish(workload, rate, &mut random).await;
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn connect_and_publish(
        &self,
        workload: Workload,
        rate: f64,
        random: &mut fastrand::Rng,
    ) -> Result<()> {
        let client = self.connect().await?;
        let batch_size = (rate * PUBLISH_INTERVAL.as_secs_f64()).ceil() as usize;
        let mut publish_timer = tokio::time::interval(PUBLISH_INTERVAL);
        while *self.is_publishing.borrow() {
            publish_timer.tick().await;
            timeout(
                OPERATION_TIMEOUT,
                self.publish_batch(&client, workload, batch_size, random),
            )
            .await??;
        }
        Ok(())
    }

    /// Under Redis, every tenth message has an `x-delay-id`, and is cancelled if its delay exceeds
    /// 5 s.
    async fn publish_batch(
        &self,
        client: &AmqpClient,
        workload: Workload,
        batch_size: usize,
        random: &mut fastrand::Rng,
    ) -> Result<()> {
        let exchange = workload.get_entry_exchange();
        // Each confirm has the index of its record. A cancel message has no record.
        let mut confirms = Vec::new();
        for _ in 0..batch_size {
            let delay_ms = workload.sample_delay_ms(random);
            let index = self.lock_ledger(workload).len();
            let mut message =
                Message::new(format!("{index:0>200}")).with_delay_ms(delay_ms.cast_signed());
            let has_delay_id = workload == Workload::Redis && index.is_multiple_of(10);
            if has_delay_id {
                message = message.with_delay_id(&index.to_string());
            }
            let is_cancelled = has_delay_id && delay_ms > 5000;
            let record = MessageHistory {
                is_cancelled,
                ..MessageHistory::new(Instant::now(), Duration::from_millis(delay_ms))
            };
            self.lock_ledger(workload).push(record);
            let confirm = client
                .publish_unconfirmed(&exchange, message.clone())
                .await?;
            confirms.push((Some(index), confirm));
            if is_cancelled {
                let confirm = client
                    .publish_unconfirmed(&exchange, message.with_delay_cancel())
                    .await?;
                confirms.push((None, confirm));
            }
        }
        for (index, confirm) in confirms {
            let is_routed = matches!(confirm.await?, Confirmation::Ack(None));
            if is_routed && let Some(index) = index {
                self.lock_ledger(workload)[index].is_confirmed = true;
            }
        }
        Ok(())
    }

    async fn run_consumer(self: Arc<Self>, workload: Workload, destination: Destination) {
        let mut is_consuming = self.is_consuming.subscribe();
        let is_pausable = destination == Destination::Target && workload != Workload::Retries;
        while is_consuming
            .wait_for(|is_enabled| *is_enabled || !is_pausable)
            .await
            .is_ok()
        {
            tokio::select! {
                _ = self.connect_and_consume(workload, destination) => {}
                _ = is_consuming.changed(), if is_pausable => {}
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn connect_and_consume(
        &self,
        workload: Workload,
        destination: Destination,
    ) -> Result<()> {
        let client = self.connect().await?;
        let queue = match destination {
            Destination::Target => workload.get_name(),
            Destination::Dlq => workload.get_dlq_name(),
        };
        let connection = client.connection.clone();
        let Ok(consumer) = timeout(
            OPERATION_TIMEOUT,
            client.into_acking_consumer(&queue, PREFETCH_COUNT),
        )
        .await
        else {
            // lapin keeps a subscription whose future was dropped, and it would hold unacknowledged
            // messages indefinitely.
            tokio::spawn(async move { connection.close(200, "".into()).await });
            return Ok(());
        };
        let consumer = consumer?;
        consumer
            .process_deliveries(|delivery| {
                self.record_delivery(workload, destination, delivery)
                    .inspect_err(|error| eprintln!("rejecting an unexpected delivery: {error:#}"))
                    .unwrap_or(false)
            })
            .await
    }

    /// Returns true to acknowledge `delivery`. Under Retries, the first attempt of every message is
    /// rejected, and so is the retry of every tenth.
    fn record_delivery(
        &self,
        workload: Workload,
        destination: Destination,
        delivery: &Delivery,
    ) -> Result<bool> {
        let now = Instant::now();
        let index: usize = str::from_utf8(&delivery.data)?.parse()?;
        let mut ledger = self.lock_ledger(workload);
        let record = ledger
            .get_mut(index)
            .with_context(|| format!("message {index} was never published"))?;
        let is_retry = delivery
            .properties
            .headers()
            .as_ref()
            .is_some_and(|headers| headers.contains_key("x-death"));
        let should_reject = workload == Workload::Retries
            && destination == Destination::Target
            && (!is_retry || index.is_multiple_of(10));
        if should_reject {
            record.rejected_at.get_or_insert(now);
        } else {
            record.add_arrival(now, destination);
        }
        Ok(!should_reject)
    }
}
