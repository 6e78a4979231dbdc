//! Writes intake's commands to Redis in order and in batches, and reports when each is durable.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::poll_timer::PollTimer;
use crate::{
    message::delay_request::{DelayRequest, DeliveryTime},
    scheduler::{
        components,
        intake::{MessageStore, StoreCommand},
        worker::Worker,
    },
    store::redis::{
        MessageState,
        clock::RedisClock,
        compression::DictionaryCompressor,
        put::{PutBatch, PutOutcome, PutResult},
        shared::SharedRedis,
    },
    topology::strategy::stores::StoreKind,
    util::time::get_unix_micros,
};

const MAX_BATCH_COMMANDS: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// How long a batch waits for more commands. One script call per message would cost Redis more CPU
/// time than all its other work.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// A cancellation, or a message that is due sooner than this, ends the wait for more commands.
const MIN_DELAY_FOR_BATCHING_MS: u64 = 100;
/// Only messages with at least this delay accumulate enough to be worth storing compactly.
const MIN_DELAY_FOR_COMPACT_ENCODING_MS: u64 = 20_000;
/// Each durability wait costs Redis a write, so they start at least this far apart.
const MIN_DURABILITY_WAIT_INTERVAL: Duration = Duration::from_millis(25);
/// After a durability wait, the next one is postponed by the same duration, up to this limit.
///
/// A wait covers only earlier writes. Under `appendfsync everysec`, one that starts before the acks
/// have let the broker refill the prefetch would waste a second.
const MAX_PREFETCH_REFILL_DELAY: Duration = Duration::from_millis(500);
/// How often the durability connection is used while idle. Otherwise its loss would be detected
/// only after the next write, which would then be repeated.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const OUT_OF_MEMORY_RETRY_DELAY: Duration = Duration::from_secs(1);
pub const OUT_OF_MEMORY_MESSAGE: &str =
    "Redis is full, so messages wait in the inbox; raise its maxmemory";

/// Completes the future from `apply_command`, which lets intake acknowledge the delivery.
type DurableSender = oneshot::Sender<()>;
type CommandReceiver<'budget> = mpsc::UnboundedReceiver<QueuedCommand<'budget>>;

/// A command that has not been written yet.
pub struct QueuedCommand<'budget> {
    command: StoreCommand<'budget>,
    durable_sender: DurableSender,
}

/// The Redis store's write side, for one intake session.
pub struct BatchWriter<'session, 'budget> {
    worker: &'session Worker,
    redis: &'session SharedRedis,
    poll_timer: &'session PollTimer,
    clock: RedisClock,
    /// The store's epoch before this session subscribed. If it has changed by the first delivery,
    /// another replica may have become the active consumer.
    previous_epoch: String,
    /// This session's epoch.
    epoch: Bytes,
    command_sender: mpsc::UnboundedSender<QueuedCommand<'budget>>,
}

impl<'budget> MessageStore<'budget> for BatchWriter<'_, 'budget> {
    const KIND: StoreKind = StoreKind::Redis;

    async fn acquire_epoch(&self) -> Result<bool> {
        Ok(self
            .redis
            .connection
            .swap_epoch(self.previous_epoch.as_bytes(), &self.epoch)
            .await?)
    }

    fn apply_command(&self, command: StoreCommand<'budget>) -> impl Future<Output = Result<()>> {
        let (durable_sender, durable_receiver) = oneshot::channel();
        // If the write loop has ended, this drops `durable_sender`, and the future fails.
        let _ = self.command_sender.send(QueuedCommand {
            command,
            durable_sender,
        });
        async { durable_receiver.await.context("the message was not stored") }
    }
}

impl<'session, 'budget> BatchWriter<'session, 'budget> {
    /// Reads the store's current epoch. Pass the returned receiver to [`Self::run_write_loop`].
    pub async fn new(
        worker: &'session Worker,
        redis: &'session SharedRedis,
        poll_timer: &'session PollTimer,
    ) -> Result<(Self, CommandReceiver<'budget>)> {
        let (command_sender, command_receiver) = mpsc::unbounded_channel();
        let previous_epoch = redis.connection.fetch_stats().await?.intake_epoch;
        let epoch = worker.services.id_generator.generate_id();
        let clock = RedisClock::default();
        let writer = Self {
            worker,
            redis,
            poll_timer,
            clock,
            previous_epoch,
            epoch,
            command_sender,
        };
        Ok((writer, command_receiver))
    }

    /// Writes batches, and concurrently waits for earlier batches to become durable. Returns `Ok`
    /// when another replica has acquired the epoch.
    pub async fn run_write_loop(
        &self,
        mut command_receiver: CommandReceiver<'budget>,
        compressor: &RefCell<DictionaryCompressor>,
    ) -> Result<()> {
        let (written_sender, mut written_receiver) = mpsc::unbounded_channel();
        let write_batches = async {
            while let Some(batch) = receive_batch(&mut command_receiver).await {
                let holds_epoch = self.write_batch(&batch, compressor).await?;
                if !holds_epoch {
                    break;
                }
                for QueuedCommand { durable_sender, .. } in batch {
                    let _ = written_sender.send(durable_sender);
                }
            }
            Ok(())
        };
        tokio::select! {
            result = write_batches => result,
            result = self.run_durability_loop(&mut written_receiver) => result,
        }
    }

    /// Signals each sender from `written_receiver` once its command is durable. Returns `Ok` when
    /// another replica has acquired the epoch.
    async fn run_durability_loop(
        &self,
        written_receiver: &mut mpsc::UnboundedReceiver<DurableSender>,
    ) -> Result<()> {
        let mut durable_senders = Vec::new();
        loop {
            let receive_senders = written_receiver.recv_many(&mut durable_senders, usize::MAX);
            if tokio::time::timeout(IDLE_CHECK_INTERVAL, receive_senders)
                .await
                .is_err()
            {
                self.redis.refresh_replica_state().await?;
                continue;
            }
            let started_at = Instant::now();
            let holds_epoch = self.redis.wait_until_durable(&self.epoch).await?;
            if !holds_epoch {
                return Ok(());
            }
            for durable_sender in durable_senders.drain(..) {
                let _ = durable_sender.send(());
            }
            let wait_duration = started_at.elapsed();
            let refill_delay = wait_duration.min(MAX_PREFETCH_REFILL_DELAY);
            tokio::time::sleep(
                MIN_DURABILITY_WAIT_INTERVAL
                    .saturating_sub(wait_duration)
                    .max(refill_delay),
            )
            .await;
        }
    }

    /// Returns false if another replica has acquired the epoch. While Redis is out of memory this
    /// retries, so that no command is requeued or reordered.
    async fn write_batch(
        &self,
        batch: &[QueuedCommand<'budget>],
        compressor: &RefCell<DictionaryCompressor>,
    ) -> Result<bool> {
        let health = &self.worker.health;
        let mut was_out_of_memory = false;
        let (sent_at, outcome) = loop {
            let sent_at = Instant::now();
            let put_batch = self.encode_batch(batch, sent_at, &mut compressor.borrow_mut());
            let outcome = self.redis.connection.put_batch(put_batch).await?;
            if !matches!(outcome, PutOutcome::OutOfMemory) {
                break (sent_at, outcome);
            }
            was_out_of_memory = true;
            health.mark_failed(components::INTAKE, OUT_OF_MEMORY_MESSAGE.into());
            tokio::time::sleep(OUT_OF_MEMORY_RETRY_DELAY).await;
        };
        if was_out_of_memory {
            health.mark_ready(components::INTAKE);
        }
        let PutOutcome::Applied {
            now_micros,
            results,
        } = outcome
        else {
            return Ok(false);
        };
        let redis_time = self
            .clock
            .record_sample(sent_at, now_micros, Instant::now());
        for (
            QueuedCommand { command, .. },
            PutResult {
                previous_state,
                due_micros,
            },
        ) in batch.iter().zip(results)
        {
            match command.request {
                DelayRequest::Cancel => self.record_cancellation(command, previous_state),
                DelayRequest::Deliver(_) => {
                    self.record_acceptance(command, previous_state, due_micros);
                    self.poll_timer
                        .schedule_poll(redis_time.to_instant(due_micros));
                }
            }
        }
        Ok(true)
    }

    fn encode_batch(
        &self,
        batch: &[QueuedCommand<'budget>],
        now: Instant,
        compressor: &mut DictionaryCompressor,
    ) -> PutBatch {
        let compact_flags: Vec<_> = batch
            .iter()
            .map(|queued| has_remaining_delay(&queued.command, MIN_DELAY_FOR_COMPACT_ENCODING_MS))
            .collect();
        compressor.retrain_dictionary();
        let uses_dictionary = compact_flags.contains(&true);
        let sent_at_micros = self.clock.get_upper_bound_micros(now);
        let mut put_batch = PutBatch::new(
            &self.redis.connection,
            &self.epoch,
            sent_at_micros,
            compressor,
            uses_dictionary,
        );
        for (QueuedCommand { command, .. }, is_compact) in batch.iter().zip(compact_flags) {
            match command.request {
                DelayRequest::Cancel => put_batch.add_cancellation(&command.envelope.id),
                DelayRequest::Deliver(delivery_time) => {
                    let age = now - command.arrival_time;
                    let compressor = is_compact.then_some(&mut *compressor);
                    put_batch.add_message(&command.envelope, delivery_time, age, compressor);
                }
            }
        }
        put_batch
    }

    fn record_cancellation(&self, command: &StoreCommand<'_>, previous_state: MessageState) {
        if previous_state == MessageState::Pending {
            self.worker.metrics.cancelled_count.inc();
        }
        let event = match previous_state {
            MessageState::NotFound => "not cancelled: no such message is waiting",
            MessageState::Pending => "cancelled",
            MessageState::Releasing => "not cancelled: its release has begun",
        };
        command.envelope.log_event(event, None);
    }

    fn record_acceptance(
        &self,
        command: &StoreCommand<'_>,
        previous_state: MessageState,
        due_micros: i64,
    ) {
        let metrics = &self.worker.metrics;
        if previous_state == MessageState::Pending {
            metrics.replaced_count.inc();
        }
        metrics.accepted_count.inc();
        let event = match previous_state {
            MessageState::NotFound => "accepted",
            MessageState::Pending => "accepted, replacing an earlier message",
            MessageState::Releasing => {
                "accepted, after the release of an earlier message had begun"
            }
        };
        command.envelope.log_event(event, Some(due_micros));
    }
}

/// Waits for one command, and then for up to [`BATCH_INTERVAL`] for more. Once the batch has an
/// urgent command, only commands that are already queued are added.
async fn receive_batch<'budget>(
    receiver: &mut CommandReceiver<'budget>,
) -> Option<Vec<QueuedCommand<'budget>>> {
    let mut next_command = Some(receiver.recv().await?);
    let mut batch = Vec::new();
    let mut body_bytes = 0;
    let mut is_urgent = false;
    let mut deadline = std::pin::pin!(tokio::time::sleep(BATCH_INTERVAL));
    while let Some(queued) = next_command.take() {
        body_bytes += queued.command.envelope.message.body.len();
        is_urgent |= !has_remaining_delay(&queued.command, MIN_DELAY_FOR_BATCHING_MS);
        batch.push(queued);
        if batch.len() < MAX_BATCH_COMMANDS && body_bytes < MAX_BATCH_BYTES {
            next_command = tokio::select! {
                biased;
                queued = receiver.recv() => queued,
                () = std::future::ready(()), if is_urgent => None,
                () = &mut deadline => None,
            };
        }
    }
    Some(batch)
}

/// Whether `command` stores a message that is due in `min_delay_ms` or later. The result affects
/// only efficiency, so the local clock is accurate enough.
fn has_remaining_delay(command: &StoreCommand<'_>, min_delay_ms: u64) -> bool {
    match command.request {
        DelayRequest::Deliver(DeliveryTime::AfterMillis(delay_ms)) => {
            delay_ms >= min_delay_ms + command.arrival_time.elapsed().as_millis() as u64
        }
        DelayRequest::Deliver(DeliveryTime::AtEpochMillis(time_ms)) => {
            time_ms >= get_unix_micros() / 1000 + min_delay_ms.cast_signed()
        }
        DelayRequest::Cancel => false,
    }
}
