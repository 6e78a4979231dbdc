//! An AMQP client based on lapin, which acts as a user's application.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::OptionFuture};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, PublisherConfirm,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::sync::mpsc;

use crate::wait::{WAIT_TIMEOUT, wait_until};

/// A connection, with one channel in confirm mode.
pub struct AmqpClient {
    pub connection: Arc<Connection>,
    channel: Channel,
    /// The `mandatory` flag of each publish.
    is_mandatory: bool,
}

/// A persistent message.
#[derive(Clone)]
pub struct Message {
    pub routing_key: String,
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Message {
    /// Returns a message with the routing key `key`.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            routing_key: "key".into(),
            body: body.into(),
            properties: BasicProperties::default().with_delivery_mode(2),
        }
    }

    pub fn with_routing_key(self, routing_key: &str) -> Self {
        Self {
            routing_key: routing_key.into(),
            ..self
        }
    }

    /// Replaces the properties with the result of `update`.
    pub fn with_properties(self, update: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self {
            properties: update(self.properties),
            ..self
        }
    }

    pub fn with_header(self, name: &str, value: AMQPValue) -> Self {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(name.into(), value);
        self.with_properties(|properties| properties.with_headers(headers))
    }

    /// Sets the header `x-delay`.
    pub fn with_delay_ms(self, milliseconds: i64) -> Self {
        self.with_header("x-delay", AMQPValue::LongLongInt(milliseconds))
    }

    /// Sets the header `x-delay-id`.
    pub fn with_delay_id(self, delay_id: &str) -> Self {
        self.with_header("x-delay-id", to_long_string(delay_id))
    }

    /// Sets the header `x-delay-cancel`, which cancels the pending message with this `x-delay-id`.
    pub fn with_delay_cancel(self) -> Self {
        self.with_header("x-delay-cancel", AMQPValue::Boolean(true))
    }

    /// Sets the `expiration` property, which is the per-message TTL.
    pub fn with_expiration_ms(self, milliseconds: u64) -> Self {
        self.with_properties(|properties| {
            properties.with_expiration(milliseconds.to_string().into())
        })
    }
}

pub fn to_long_string(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// Returns the milliseconds since the Unix epoch, or 0 for an earlier `time`.
pub fn to_unix_ms(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |elapsed| elapsed.as_millis() as i64)
}

impl AmqpClient {
    pub async fn connect(url: &str) -> Result<Self> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self {
            connection: connection.into(),
            channel,
            is_mandatory: true,
        })
    }

    /// The delayed-message plugin returns every delayed message that has the `mandatory` flag.
    pub fn without_mandatory_flag(self) -> Self {
        Self {
            is_mandatory: false,
            ..self
        }
    }

    /// Publishes without waiting for the confirm.
    pub async fn publish_unconfirmed(
        &self,
        exchange: &str,
        message: Message,
    ) -> Result<PublisherConfirm> {
        let options = BasicPublishOptions {
            mandatory: self.is_mandatory,
            immediate: false,
        };
        Ok(self
            .channel
            .basic_publish(
                exchange.into(),
                message.routing_key.into(),
                options,
                &message.body,
                message.properties,
            )
            .await?)
    }

    /// Publishes `message`, and waits until the broker confirms that it was routed. Returns the
    /// time just before the publish.
    pub async fn publish(&self, exchange: &str, message: Message) -> Result<Instant> {
        Ok(self.publish_all(exchange, [message]).await?[0])
    }

    /// Like [`Self::publish`], but publishes all `messages` before it waits for the confirms.
    pub async fn publish_all(
        &self,
        exchange: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Instant>> {
        let mut publish_times = Vec::new();
        let mut confirms = Vec::new();
        for message in messages {
            publish_times.push(Instant::now());
            confirms.push(self.publish_unconfirmed(exchange, message).await?);
        }
        for confirm in confirms {
            let is_routed = matches!(confirm.await?, Confirmation::Ack(None));
            ensure!(
                is_routed,
                "the broker nacked or returned a message published to {exchange:?}"
            );
        }
        Ok(publish_times)
    }

    /// Consumes `queue` without acknowledgements in a background task, so that arrival times do not
    /// depend on when the caller reads the messages.
    pub async fn consume(&self, queue: &str) -> Result<MessageReceiver> {
        let channel = self.connection.create_channel().await?;
        let options = BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let mut consumer = channel
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await?;
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(delivery)) = consumer.next().await {
                let message = ReceivedMessage {
                    received_at: Instant::now(),
                    delivery,
                };
                if sender.send(message).is_err() {
                    break;
                }
            }
        });
        Ok(MessageReceiver { receiver, channel })
    }

    /// Subscribes to `queue` with manual acknowledgements and a prefetch count of `prefetch`.
    pub async fn into_acking_consumer(self, queue: &str, prefetch: u16) -> Result<AckingConsumer> {
        self.channel.basic_qos(prefetch, Default::default()).await?;
        let deliveries = self
            .channel
            .basic_consume(
                queue.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        Ok(AckingConsumer {
            client: self,
            deliveries,
        })
    }

    /// Returns the exact number of ready messages in `queue`.
    pub async fn get_queue_depth(&self, queue: &str) -> Result<u32> {
        let options = lapin::options::QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let channel = self.connection.create_channel().await?;
        loop {
            let started_at = Instant::now();
            let count = channel
                .queue_declare(queue.into(), options, FieldTable::default())
                .await?
                .message_count();
            // The broker reports 0 for a quorum queue that does not respond within 250 ms.
            if count > 0 || started_at.elapsed() < Duration::from_millis(250) {
                return Ok(count);
            }
        }
    }

    /// Waits until `queue` has exactly `expected_depth` ready messages.
    pub async fn wait_for_queue_depth(&self, queue: &str, expected_depth: usize) -> Result<()> {
        wait_until(&format!("queue {queue}"), async || {
            let depth = self.get_queue_depth(queue).await? as usize;
            ensure!(
                depth == expected_depth,
                "{queue} has {depth} messages, expected {expected_depth}"
            );
            Ok(())
        })
        .await
    }
}

/// A subscription with manual acknowledgements.
pub struct AckingConsumer {
    client: AmqpClient,
    deliveries: lapin::Consumer,
}

impl AckingConsumer {
    /// Acknowledges each delivery for which `handle` returns true, and rejects the others. Returns
    /// only when the connection fails or the consumer is cancelled.
    pub async fn process_deliveries(
        mut self,
        mut handle: impl FnMut(&Delivery) -> bool,
    ) -> Result<()> {
        // Acks are batched: each one is a disk write on the broker, which shares the CPU cores.
        const ACK_INTERVAL: Duration = Duration::from_millis(20);
        let mut ack_timer = tokio::time::interval(ACK_INTERVAL);
        ack_timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = AckBatch::default();
        let mut in_flight_send = None;
        loop {
            tokio::select! {
                delivery = self.deliveries.next() => {
                    let delivery = delivery.context("the delivery stream ended")??;
                    if handle(&delivery) {
                        batch.last_accepted_tag = Some(delivery.delivery_tag);
                    } else {
                        batch.rejected_tags.push(delivery.delivery_tag);
                    }
                }
                _ = ack_timer.tick(), if in_flight_send.is_none() && !batch.is_empty() => {
                    let full_batch = std::mem::take(&mut batch);
                    in_flight_send = Some(Box::pin(full_batch.send(&self.client.channel)));
                }
                Some(result) = OptionFuture::from(in_flight_send.as_mut()) => {
                    result?;
                    in_flight_send = None;
                }
            }
        }
    }
}

/// The deliveries that have been handled but not yet acknowledged or rejected.
#[derive(Default)]
struct AckBatch {
    rejected_tags: Vec<u64>,
    last_accepted_tag: Option<u64>,
}

impl AckBatch {
    fn is_empty(&self) -> bool {
        self.last_accepted_tag.is_none() && self.rejected_tags.is_empty()
    }

    /// Sends the rejections first, because the cumulative ack would otherwise cover them.
    async fn send(self, channel: &Channel) -> Result<()> {
        for tag in self.rejected_tags {
            channel.basic_reject(tag, Default::default()).await?;
        }
        if let Some(tag) = self.last_accepted_tag {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: true })
                .await?;
        }
        Ok(())
    }
}

/// The messages that [`AmqpClient::consume`] has received.
pub struct MessageReceiver {
    receiver: mpsc::UnboundedReceiver<ReceivedMessage>,
    channel: Channel,
}

impl MessageReceiver {
    /// Closes the consumer's channel.
    pub async fn close(self) -> Result<()> {
        Ok(self.channel.close(200, "".into()).await?)
    }

    /// Returns the next message. Fails if none arrives within [`WAIT_TIMEOUT`].
    pub async fn receive(&mut self) -> Result<ReceivedMessage> {
        tokio::time::timeout(WAIT_TIMEOUT, self.receiver.recv())
            .await
            .with_context(|| format!("no message received within {WAIT_TIMEOUT:?}"))?
            .context("the delivery stream ended")
    }

    /// Returns the next `count` messages.
    pub async fn receive_many(&mut self, count: usize) -> Result<Vec<ReceivedMessage>> {
        let mut messages = Vec::with_capacity(count);
        while messages.len() < count {
            let received_count = messages.len();
            let message = self
                .receive()
                .await
                .with_context(|| format!("received {received_count} of {count} messages"))?;
            messages.push(message);
        }
        Ok(messages)
    }
}

#[derive(Debug)]
pub struct ReceivedMessage {
    pub received_at: Instant,
    pub delivery: Delivery,
}

impl ReceivedMessage {
    /// Returns the body as text, with invalid UTF-8 replaced.
    pub fn get_body(&self) -> String {
        String::from_utf8_lossy(&self.delivery.data).into_owned()
    }

    pub fn get_routing_key(&self) -> &str {
        self.delivery.routing_key.as_str()
    }

    pub fn get_header(&self, name: &str) -> Option<&AMQPValue> {
        self.delivery
            .properties
            .headers()
            .as_ref()?
            .inner()
            .get(name)
    }

    /// Returns the time from `published_at` to the arrival of this message.
    pub fn duration_since(&self, published_at: Instant) -> Duration {
        self.received_at - published_at
    }

    /// Returns the message as a consumer would republish it.
    pub fn into_message(self) -> Message {
        Message {
            routing_key: self.get_routing_key().into(),
            body: self.delivery.data,
            properties: self.delivery.properties,
        }
    }
}
