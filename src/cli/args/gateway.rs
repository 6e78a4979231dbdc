//! The arguments that select the vhosts of a gateway.

use anyhow::Result;

use super::{broker::BrokerArgs, redis::RedisUrlArgs};
use crate::admin::{gateway::GatewaySelector, session::parse_object_name};

#[derive(clap::Args)]
pub struct GatewaySelectorArgs {
    /// Look for exchanges only in this DelayGateway
    #[arg(long, value_name = "NAME", value_parser = parse_object_name, conflicts_with_all = ["url", "secret"])]
    gateway: Option<String>,
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    redis: RedisUrlArgs,
}

impl GatewaySelectorArgs {
    /// With `--url`, it reads the environment and the TLS files.
    pub fn load_selector(&self) -> Result<GatewaySelector> {
        Ok(GatewaySelector {
            broker: self.broker.load_selector()?,
            gateway_name: self.gateway.clone(),
            redis: self.redis.parse_config()?,
        })
    }
}
