//! The `DelayGateway` resource.

mod cli;
mod cluster_ref;
mod deletion;
mod environment;
mod migration_guide;
mod redis;
mod workload;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{amqp::Message, wait::wait_until};

use self::environment::{EXCHANGE, GATEWAY_RESOURCE, QUEUE, WORKLOAD_NAME};
use crate::environment::*;
