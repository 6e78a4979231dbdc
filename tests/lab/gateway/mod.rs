//! `dormouse gateway`, without Kubernetes.

mod clients;
mod differential;
mod environment;
mod frame_client;
mod frameworks;
mod lifecycle;
mod messages;
mod migration;
mod redis;
mod replicas;
mod requests;
mod safety;
mod topology;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dormouse::amqp::codec::{method::Method, table::Field};
use serde_json::json;
use xtask::{amqp::Message, traffic::TrafficGenerator, wait::wait_until};

use self::{
    environment::{EXCHANGE, GatewayEnvironment, QUEUE},
    frame_client::{FrameClient, Reply},
    requests::Request,
};
use crate::environment::{assert_contains, assert_not_early};
