//! The argument that names the Redis server of a gateway without Kubernetes.

use anyhow::{Context, Result};

use crate::config::{redis::RedisConnectionConfig, secret::SecretData};

#[derive(clap::Args)]
pub struct RedisUrlArgs {
    /// The Redis server of a gateway without Kubernetes, such as redis://:password@host:6379/0
    #[arg(
        long,
        value_name = "URL",
        env = "DORMOUSE_REDIS_URL",
        hide_env_values = true
    )]
    redis_url: Option<String>,
}

impl RedisUrlArgs {
    /// Returns `None` without `--redis-url`.
    pub fn parse_config(&self) -> Result<Option<RedisConnectionConfig>> {
        let parse_url = |url| RedisConnectionConfig::from_secret(&SecretData::new([("url", url)]));
        let config = self.redis_url.as_ref().map(parse_url).transpose();
        config.context("cannot use --redis-url")
    }
}
