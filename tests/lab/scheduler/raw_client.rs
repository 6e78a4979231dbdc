//! A client that uses the scheduler's AMQP code, because lapin cannot carry short strings that are
//! not UTF-8.

use anyhow::Result;
use dormouse::{
    amqp::{
        self,
        client::{
            connection::{BrokerAddress, Event},
            consumer::Consumer,
            multiplex::Channel,
            publisher::Publisher,
        },
    },
    config::{rabbitmq::Credentials, secret::SecretData},
};

use crate::environment::TestEnvironment;

pub struct RawClient(BrokerAddress);

impl RawClient {
    pub fn new(env: &TestEnvironment) -> Result<Self> {
        let broker = &env.lab.broker;
        let keys = [
            ("uri", broker.get_management_uri()),
            ("amqpUri", broker.get_amqp_url("/")),
            ("username", broker.username.clone()),
            ("password", broker.password.clone()),
        ];
        Ok(Self(BrokerAddress {
            credentials: Credentials::from_secret(&SecretData::new(keys))?,
            vhost: env.vhost.clone(),
        }))
    }

    pub async fn publish(&self, exchange: &str, message: &amqp::Message) -> Result<()> {
        let (publisher, mut channel) = Publisher::connect(&self.0, "test").await?;
        tokio::select! {
            error = publisher.listen_for_confirms(&mut channel, |_| {}) => Err(error),
            outcome = publisher.publish_message(exchange, message) => outcome.map(drop),
        }
    }

    pub async fn receive_message(&self, queue: &str) -> Result<amqp::Message> {
        let prefetch = Default::default();
        let channel = Channel::connect(&self.0, "test").await?;
        let mut consumer = Consumer::new(channel, queue, &prefetch);
        consumer.subscribe().await?;
        let Event::Delivered {
            delivery_tag: tag,
            message,
            ..
        } = tokio::time::timeout(xtask::wait::WAIT_TIMEOUT, consumer.receive_event(true)).await??
        else {
            anyhow::bail!("no delivery")
        };
        consumer.mark_processed(tag);
        consumer.close().await.map(|()| message)
    }
}
