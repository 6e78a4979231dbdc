//! The Secrets that are mounted in a scheduler pod.
//!
//! A Secret is read again for each connection, so that a rotated password takes effect.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::Notify;

use crate::{
    amqp::client::connection::BrokerAddress,
    config::{rabbitmq::Credentials, redis::RedisConnectionConfig, secret::SecretData},
    rabbitmq::management::ManagementClient,
};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Where the workers get their addresses and credentials.
#[derive(Clone)]
pub struct SecretSources {
    pub rabbitmq: SecretSource<Credentials>,
    /// It is `None` in a pool of Ladder workers.
    pub redis: Option<SecretSource<RedisConnectionConfig>>,
}

/// The address and the credentials of one server.
#[derive(Clone)]
pub enum SecretSource<T> {
    /// A mounted Secret, which has one file for each key.
    Directory(PathBuf),
    /// From the command line.
    Fixed(Box<T>),
}

impl SecretSources {
    /// Reads the broker's address and credentials from the RabbitMQ Secret.
    pub fn read_broker_address(&self, vhost: &str) -> Result<BrokerAddress> {
        Ok(BrokerAddress {
            credentials: self.read_broker_credentials()?,
            vhost: vhost.into(),
        })
    }

    /// Creates a client with the current credentials in the RabbitMQ Secret.
    pub(super) fn create_management_client(&self, vhost: &str) -> Result<ManagementClient> {
        Ok(ManagementClient::new(
            self.read_broker_credentials()?,
            vhost,
        )?)
    }

    /// Reads Redis's address and credentials from its Secret.
    pub fn read_redis_address(&self) -> Result<RedisConnectionConfig> {
        match self.redis.as_ref().context("--redis-secret is not set")? {
            SecretSource::Directory(directory) => {
                RedisConnectionConfig::from_secret(&read_secret(directory)?)
                    .context("the Redis Secret cannot be used")
            }
            SecretSource::Fixed(config) => Ok(RedisConnectionConfig::clone(config)),
        }
    }

    /// Notifies the waiters of `endpoint_changed` whenever a Secret names another server than
    /// before. It never returns.
    pub(super) async fn watch_endpoints(&self, endpoint_changed: &Notify) {
        let mut known_endpoints = self.read_endpoints().ok();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok(endpoints) = self.read_endpoints()
                && known_endpoints.as_ref() != Some(&endpoints)
            {
                known_endpoints = Some(endpoints);
                endpoint_changed.notify_waiters();
            }
        }
    }

    fn read_endpoints(&self) -> Result<Vec<String>> {
        let mut endpoints = vec![self.read_broker_credentials()?.amqp_url.into()];
        if self.redis.is_some() {
            endpoints.push(self.read_redis_address()?.to_string());
        }
        Ok(endpoints)
    }

    /// Reads the RabbitMQ Secret.
    pub fn read_broker_credentials(&self) -> Result<Credentials> {
        match &self.rabbitmq {
            SecretSource::Directory(directory) => {
                Credentials::from_secret(&read_secret(directory)?)
                    .context("the RabbitMQ Secret cannot be used")
            }
            SecretSource::Fixed(credentials) => Ok(Credentials::clone(credentials)),
        }
    }
}

fn read_secret(directory: &Path) -> Result<SecretData> {
    SecretData::from_directory(directory)
        .with_context(|| format!("cannot read the Secret in {}", directory.display()))
}
