//! Reads a dead-letter queue once, up to the number of messages that it had at the start.

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::{filter::MessageFilter, queue::DeadLetterQueue};
use crate::{
    admin::session::{Session, Warning},
    amqp::{
        Message,
        client::browser::{Acknowledger, Delivery, DeliveryHandle, QueueBrowser},
    },
    message::dead_letter::{FailureDetails, parse_failure},
};

/// A message that a [`Scan`] has read.
pub struct DeadLetter {
    pub message: Message,
    pub failure: FailureDetails,
    pub(super) handle: DeliveryHandle,
    pub(super) matches_filter: bool,
}

/// Receives the progress of a [`Scan`].
pub trait ScanObserver {
    /// Called before the first read. `message_count` is the most that the scan will read.
    /// Cancelling `cancellation` stops the scan after the messages in flight are settled.
    fn on_start(&mut self, message_count: u32, cancellation: &CancellationToken) -> Result<()>;

    /// Called after each batch, with its size.
    fn on_batch(&mut self, message_count: usize);

    /// Called when there is nothing more to read. It is not called after an error.
    fn on_end(&mut self);
}

/// One read of a dead-letter queue. Messages that it does not remove are requeued, in their
/// original order, when it is closed.
pub struct Scan<'a> {
    pub(super) session: &'a Session,
    pub(super) queue: &'a DeadLetterQueue,
    pub(super) acknowledger: Acknowledger,
    pub(super) cancellation: CancellationToken,
    filter: &'a MessageFilter,
    browser: QueueBrowser,
    observer: Box<dyn ScanObserver + 'a>,
    has_started: bool,
    read_count: u32,
    matched_count: u32,
    /// The number of messages that `filter.min_failure_time_ms` excluded because they have no
    /// failure time.
    missing_failure_time_count: u32,
}

impl<'a> Scan<'a> {
    /// Connects to the broker and counts the messages in `queue`. It reads no message yet.
    pub async fn open(
        session: &'a Session,
        queue: &'a DeadLetterQueue,
        filter: &'a MessageFilter,
        observer: impl ScanObserver + 'a,
    ) -> Result<Self> {
        let address = queue.broker.resolve_amqp_address().await?;
        let browser = QueueBrowser::open(&address, &queue.get_name()).await?;
        if browser.consumer_count > 0 {
            session.report_warning(Warning::OtherConsumers);
        }
        Ok(Self {
            session,
            queue,
            acknowledger: browser.acknowledger(),
            cancellation: CancellationToken::new(),
            filter,
            browser,
            observer: Box::new(observer),
            has_started: false,
            read_count: 0,
            matched_count: 0,
            missing_failure_time_count: 0,
        })
    }

    pub fn queue(&self) -> &DeadLetterQueue {
        self.queue
    }

    pub fn filter(&self) -> &MessageFilter {
        self.filter
    }

    /// Returns the number of messages that the queue had when the scan was opened.
    pub fn initial_message_count(&self) -> u32 {
        self.browser.initial_message_count
    }

    /// Returns the number of messages that have matched the filter so far.
    pub fn matched_count(&self) -> u32 {
        self.matched_count
    }

    /// Returns the next messages, whether or not they match the filter, or `None` at the end. The
    /// caller must settle each of them with `acknowledger`, in order.
    pub(super) async fn read_batch(&mut self) -> Result<Option<Vec<DeadLetter>>> {
        if !self.has_started {
            self.observer
                .on_start(self.browser.initial_message_count, &self.cancellation)?;
            self.has_started = true;
        }
        let deliveries = self.read_deliveries().await?;
        if deliveries.is_empty() {
            self.observer.on_end();
            return Ok(None);
        }
        self.observer.on_batch(deliveries.len());
        let mut batch = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            batch.push(self.record_delivery(delivery));
        }
        Ok(Some(batch))
    }

    async fn read_deliveries(&mut self) -> Result<Vec<Delivery>> {
        let remaining_count = self.filter.max_count.unwrap_or(u32::MAX) - self.matched_count;
        if remaining_count == 0 || self.cancellation.is_cancelled() {
            return Ok(Vec::new());
        }
        let max_batch_size = if self.filter.has_content_criteria() {
            usize::MAX
        } else {
            remaining_count as usize
        };
        self.browser.read_batch(max_batch_size).await
    }

    /// Applies the filter to a delivery, and updates the counts.
    fn record_delivery(&mut self, Delivery { handle, message }: Delivery) -> DeadLetter {
        let failure = parse_failure(&self.queue.owner, &message);
        let is_below_limit = self
            .filter
            .max_count
            .is_none_or(|max_count| self.matched_count < max_count);
        let matches_filter = is_below_limit && self.filter.matches_message(&message, &failure);
        self.read_count += 1;
        if matches_filter {
            self.matched_count += 1;
        }
        if self.filter.min_failure_time_ms.is_some() && failure.failed_at_ms.is_none() {
            self.missing_failure_time_count += 1;
        }
        DeadLetter {
            message,
            failure,
            handle,
            matches_filter,
        }
    }

    /// Settles the messages of `batch` so that all of them stay in the queue.
    pub(super) fn keep_messages(&self, batch: &[DeadLetter]) {
        let should_remove = false;
        self.acknowledger.settle_deliveries(
            batch
                .iter()
                .map(|dead_letter| (dead_letter.handle, should_remove)),
        );
    }

    /// Returns the number of messages that have entered the queue since the scan was opened.
    pub(super) async fn fetch_arrived_count(&mut self) -> Result<u32> {
        let unread_count = self.initial_message_count() - self.read_count;
        let ready_count = self.browser.fetch_ready_count().await?;
        Ok(ready_count.saturating_sub(unread_count))
    }

    /// Returns true if the scan has read every message or reached `filter.max_count`, and reports a
    /// warning for the messages that it missed. Fails if the scan was cancelled.
    pub fn check_completion(&self) -> Result<bool> {
        if self.missing_failure_time_count > 0 {
            self.session.report_warning(Warning::MissingFailureTimes {
                message_count: self.missing_failure_time_count,
            });
        }
        ensure!(
            !self.cancellation.is_cancelled(),
            "interrupted; the remaining messages are still in the queue"
        );
        let initial_message_count = self.initial_message_count();
        let is_complete = self.read_count == initial_message_count
            || self.filter.max_count == Some(self.matched_count);
        if !is_complete {
            self.session.report_warning(Warning::IncompleteScan {
                read_count: self.read_count,
                initial_message_count,
            });
        }
        Ok(is_complete)
    }

    /// Requeues the messages that were not removed, and closes the connection.
    pub async fn close(self) -> Result<()> {
        self.browser.close().await
    }
}
