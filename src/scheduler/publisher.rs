//! Publishes a session's messages with publisher confirms: releases, dead letters and hops.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;

use super::{session::Session, worker::Worker};
use crate::{
    amqp::{
        Message,
        client::{
            multiplex::Channel,
            publisher::{PublishOutcome, Publisher},
        },
    },
    message::{dead_letter, envelope::Envelope, reject_reason::RejectReason},
    naming::{DLQ_EXCHANGE_ROLE, OUTPUT_ROLE, OwnerKind, RETURN_EXCHANGE_ROLE},
    util::time::get_unix_micros,
};

const PUBLISH_RETRY_DELAY: Duration = Duration::from_secs(1);
const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(30);
const RESOURCE_ALARM_MESSAGE: &str = "RabbitMQ has a memory or disk alarm, and accepts no messages";

/// The publishing channel of one session.
pub struct MessagePublisher<'a> {
    pub worker: &'a Worker,
    pub channel: Publisher,
    /// The exchange that routes released messages to the target.
    pub output_exchange: String,
    /// For a retry group, the ids of the messages that are being released.
    pub unconfirmed_ids: RefCell<HashSet<Bytes>>,
    component_name: &'static str,
    last_warning_at: Cell<Option<Instant>>,
}

impl<'a> MessagePublisher<'a> {
    /// Opens a channel for `component_name`. Pass it to [`Self::run_with_confirm_listener`].
    pub async fn connect(
        session: &Session<'a>,
        component_name: &'static str,
    ) -> Result<(Self, Channel)> {
        let worker = session.worker;
        let mut channel = session.open_channel(component_name).await?;
        let output_role = match worker.owner.kind {
            OwnerKind::RetryGroup => RETURN_EXCHANGE_ROLE,
            _ => OUTPUT_ROLE,
        };
        let output_exchange = worker.owner.get_object_name(output_role);
        let publisher = Self {
            worker,
            channel: Publisher::enable_confirms(&mut channel).await?,
            output_exchange,
            unconfirmed_ids: RefCell::default(),
            component_name,
            last_warning_at: Cell::new(None),
        };
        Ok((publisher, channel))
    }

    /// Runs `task` while reading confirms from `channel`, and then closes the channel. Fails
    /// early if the channel fails or a confirm times out.
    pub async fn run_with_confirm_listener(
        &self,
        mut channel: Channel,
        task: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Worker {
            health,
            broker_timeout,
            ..
        } = self.worker;
        let report_blocked = |is_blocked| {
            if is_blocked {
                health.mark_failed(self.component_name, RESOURCE_ALARM_MESSAGE.into());
            } else {
                health.mark_ready(self.component_name);
            }
        };
        let get_confirm_wait_time = || self.channel.get_confirm_wait_time();
        tokio::select! {
            // After this process was suspended, buffered confirms are read before the timeout is
            // checked.
            biased;
            error = self.channel.listen_for_confirms(&mut channel, report_blocked) => {
                return Err(error);
            }
            error = broker_timeout.wait_for_expiry(get_confirm_wait_time) => return Err(error),
            result = task => result?,
        }
        channel.close().await
    }

    /// Whether the body exceeds the broker's `max_message_size`, which is also logged. Publishing
    /// `message` would close the channel, so it must remain in its queue or store.
    pub fn is_oversized(&self, message: &Message) -> bool {
        let body_bytes = message.body.len();
        let is_oversized = body_bytes > self.worker.max_body_bytes.get();
        if is_oversized {
            self.log_throttled_warning(&format!(
                "a stored message of {body_bytes} bytes is over the broker's max_message_size; it \
                 waits until that is raised"
            ));
        }
        is_oversized
    }

    /// Publishes the message of `envelope` to the DLQ, and waits until the broker has confirmed it.
    pub async fn publish_dead_letter(
        &self,
        envelope: Envelope,
        reason: RejectReason,
    ) -> Result<()> {
        let exchange = self.worker.owner.get_object_name(DLQ_EXCHANGE_ROLE);
        let failed_at_ms = get_unix_micros() / 1000;
        let max_properties_bytes = self.channel.get_max_properties_size();
        for message in
            dead_letter::build_dead_letters(&envelope, &reason, failed_at_ms, max_properties_bytes)
        {
            self.publish_with_retry(&exchange, &message).await?;
        }
        self.worker.metrics.record_dead_letter(reason.get_code());
        envelope.log_event(&format!("dead-lettered, {reason}"), None);
        Ok(())
    }

    /// Publishes to one of Dormouse's own exchanges. While the message is returned or nacked, this
    /// retries without limit, because the operator or the broker will repair the queue.
    pub async fn publish_with_retry(&self, exchange: &str, message: &Message) -> Result<()> {
        while !matches!(
            self.channel.publish_message(exchange, message).await?,
            PublishOutcome::Routed
        ) {
            self.log_throttled_warning(&format!(
                "a queue behind exchange {} is missing or full; retrying",
                exchange.escape_debug()
            ));
            tokio::time::sleep(PUBLISH_RETRY_DELAY).await;
        }
        Ok(())
    }

    /// Logs `text`, unless this session has logged a warning within [`MIN_WARNING_INTERVAL`].
    pub fn log_throttled_warning(&self, text: &str) {
        if self
            .last_warning_at
            .get()
            .is_none_or(|logged_at| logged_at.elapsed() > MIN_WARNING_INTERVAL)
        {
            self.last_warning_at.set(Some(Instant::now()));
            tracing::warn!("{text}");
        }
    }
}
