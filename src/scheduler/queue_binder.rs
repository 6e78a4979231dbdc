//! Binds the queues to which a retry group's worker releases, and declares their DLQs.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::Mutex;

use crate::{
    amqp::client::{
        connection::{ChannelRequest, RequestChannel},
        multiplex::Channel,
    },
    message::rejection::RetryDestination,
    naming::{OwnerId, RETURN_EXCHANGE_ROLE, get_return_key},
    rabbitmq::{declaration::declare_queue, model::Queue},
    topology::desired::queues::build_dlq,
};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a failed attempt stands for the other messages of its queue.
const FAILURE_VALIDITY: Duration = Duration::from_secs(1);
/// Above this number of queues, the recorded attempts are discarded.
const MAX_RECORDED_ATTEMPT_COUNT: usize = 50_000;

/// By queue name, the time until which the last attempt stands for other messages.
type AttemptDeadlines = HashMap<String, Instant>;

pub struct QueueBinder {
    return_exchange: String,
    attempt_deadlines: RefCell<AttemptDeadlines>,
    /// Held during an attempt.
    attempt_lock: Mutex<()>,
}

impl QueueBinder {
    pub fn new(owner: &OwnerId) -> Self {
        Self {
            return_exchange: owner.get_object_name(RETURN_EXCHANGE_ROLE),
            attempt_deadlines: RefCell::default(),
            attempt_lock: Mutex::default(),
        }
    }

    /// Binds `destination`, unless this has been attempted. With `unroutable_at`, the time at which
    /// a message was published that found no binding, only a later attempt counts.
    pub async fn bind_destination(
        &self,
        open_channel: impl AsyncFn() -> Result<Channel>,
        destination: &RetryDestination,
        unroutable_at: Option<Instant>,
    ) {
        let queue_name = destination.get_queue_name();
        let is_attempted = || {
            let deadlines = self.attempt_deadlines.borrow();
            deadlines
                .get(&queue_name)
                .is_some_and(|deadline| Some(*deadline) > unroutable_at)
        };
        if is_attempted() {
            return;
        }
        let _guard = self.attempt_lock.lock().await;
        if is_attempted() {
            return;
        }
        let mut result = self.bind_queue(&open_channel, &queue_name, None).await;
        if let (Err(_), RetryDestination::Dlq(covered_name)) = (&result, destination) {
            let dlq = build_dlq(&OwnerId::for_retries(covered_name));
            result = self
                .bind_queue(&open_channel, &queue_name, Some(&dlq))
                .await;
        }
        let mut deadline = Instant::now();
        if let Err(error) = result {
            tracing::debug!("cannot bind queue {}: {error:#}", queue_name.escape_debug());
            deadline += FAILURE_VALIDITY;
        }
        let mut deadlines = self.attempt_deadlines.borrow_mut();
        if deadlines.len() >= MAX_RECORDED_ATTEMPT_COUNT {
            deadlines.clear();
        }
        deadlines.insert(queue_name, deadline);
    }

    /// Binds the queue `name` to the return exchange, after declaring `declaration`.
    async fn bind_queue(
        &self,
        open_channel: impl AsyncFn() -> Result<Channel>,
        name: &str,
        declaration: Option<&Queue>,
    ) -> Result<()> {
        let bind = async {
            let mut channel = open_channel().await?;
            if let Some(queue) = declaration {
                declare_queue(&mut channel, queue).await?;
                tracing::info!("declared queue {}", name.escape_debug());
            }
            let request = ChannelRequest::BindQueue {
                queue: name,
                exchange: &self.return_exchange,
                routing_key: &get_return_key(name),
            };
            channel.send_and_receive_reply(&request).await?;
            channel.close().await
        };
        tokio::time::timeout(ATTEMPT_TIMEOUT, bind).await?
    }
}
