//! The strategies that use a scheduler: Ladder and Redis.

mod broker_limits;
mod faults;
mod invalid_messages;
mod messages;
mod outage;
mod pools;
mod raw_client;
mod redis_ids;
mod redis_secret;
mod redis_servers;
pub mod retries;
mod stored_formats;
mod timing;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lapin::types::AMQPValue;
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message, MessageReceiver, ReceivedMessage, to_long_string},
    lab::{self, kubelet::RunningPod},
    traffic::TrafficGenerator,
    wait::wait_until,
};

use crate::environment::*;

/// Longer than a Redis lease, so that a duplicate would arrive before a message with this delay.
const LEASE_EXPIRY_DELAY_MS: i64 = 7000;

const REDIS_INTAKE_QUEUES: [&str; 2] = ["dormouse.in.redis-inbox", "dormouse.in.redis-expired"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Ladder,
    Redis,
}

/// Generates a `ladder` and a `redis` test for each function, which takes a [`Store`].
macro_rules! test_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn ladder() -> anyhow::Result<()> {
                super::$name(super::Store::Ladder).await
            }

            #[tokio::test]
            async fn redis() -> anyhow::Result<()> {
                super::$name(super::Store::Redis).await
            }
        }
    )*};
}
use test_both_stores;

impl Store {
    fn build_spec(self) -> Value {
        match self {
            Self::Ladder => json!({}),
            Self::Redis => build_redis_spec("redis"),
        }
    }

    /// Returns the store's name as it appears in queue names: `ladder` or `redis`.
    fn get_name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Creates a DelayQueue on this store with `changes` merged into its spec, and waits for both
    /// replicas.
    async fn create_environment(self, changes: Value) -> Result<TestEnvironment> {
        self.deploy_schedulers(TestEnvironment::new().await?, changes)
            .await
    }

    /// Like [`Self::create_environment`], in the existing environment `env`.
    async fn deploy_schedulers(
        self,
        env: TestEnvironment,
        changes: Value,
    ) -> Result<TestEnvironment> {
        env.apply_delay_queue_and_wait(merge_json(self.build_spec(), changes))
            .await?;
        env.wait_for_ready_pods(2).await?;
        Ok(env)
    }
}

async fn set_redis_secret(env: &TestEnvironment, secret: Value) -> Result<()> {
    env.apply_manifest(&lab::build_secret_manifest("redis", &secret))
        .await
}

/// Waits until intake has acknowledged every published message, so that only Redis stores it.
async fn wait_for_empty_inbox(env: &TestEnvironment) -> Result<()> {
    wait_until("an empty inbox and expired queue", async || {
        let mut ack_count = 0;
        for name in REDIS_INTAKE_QUEUES {
            let queue = env.management.get(&["queues", &env.vhost, name]).await?;
            ensure!(queue["messages"] == 0, "{name} has {}", queue["messages"]);
            ack_count += queue["message_stats"]["ack"].as_u64().unwrap_or(0);
        }
        ensure!(ack_count > 0, "no message has been acknowledged");
        Ok(())
    })
    .await
}

/// Returns the number of messages that wait for intake into Redis.
async fn count_messages_awaiting_intake(env: &TestEnvironment) -> Result<u32> {
    // The expired queue is read first, so that a message which moves meanwhile is not counted
    // twice.
    let [inbox, expired_queue] = REDIS_INTAKE_QUEUES;
    Ok(
        env.client.get_queue_depth(expired_queue).await?
            + env.client.get_queue_depth(inbox).await?,
    )
}

/// Builds a message with `id` in its `x-delay-id` header.
fn build_message_with_id(body: &str, id: &str, delay_ms: i64) -> Message {
    Message::new(body)
        .with_header("x-delay-id", to_long_string(id))
        .with_delay_ms(delay_ms)
}

fn build_cancel_message(id: &str) -> Message {
    Message::new("")
        .with_header("x-delay-id", to_long_string(id))
        .with_header("x-delay-cancel", AMQPValue::Boolean(true))
}

/// Returns the text before the colon in `x-dormouse-reason`, or `none` without that header.
fn get_reason_code(received: &ReceivedMessage) -> String {
    let Some(AMQPValue::LongString(reason)) = received.get_header("x-dormouse-reason") else {
        return "none".into();
    };
    reason
        .to_string()
        .split(':')
        .next()
        .unwrap_or_default()
        .into()
}

async fn fetch_pod_endpoint(pod: &RunningPod, path: &str) -> Result<(u16, String)> {
    http_get(&format!("{}{path}", pod.base_url)).await
}

/// Like [`wait_for_series`], for the metric `name` of the default DelayQueue.
async fn wait_for_metric(
    pods: &[RunningPod],
    name: &str,
    is_expected: impl Fn(&[f64]) -> bool,
) -> Result<()> {
    wait_for_series(
        pods,
        &format!(r#"{name}{{name="{RESOURCE_NAME}"}}"#),
        is_expected,
    )
    .await
}

/// Waits until `is_expected` accepts the values of `series`, one for each of `pods`.
async fn wait_for_series(
    pods: &[RunningPod],
    series: &str,
    is_expected: impl Fn(&[f64]) -> bool,
) -> Result<()> {
    wait_until(series, async || {
        let mut values = Vec::new();
        for pod in pods {
            let (_, text) = fetch_pod_endpoint(pod, "/metrics").await?;
            values.extend(text.lines().find_map(|line| {
                line.strip_prefix(series)?
                    .strip_prefix(' ')?
                    .parse::<f64>()
                    .ok()
            }));
        }
        ensure!(is_expected(&values), "the values are {values:?}");
        Ok(())
    })
    .await
}

/// Returns a predicate for [`wait_for_series`] that is true if the values sum to `expected`.
fn has_sum(expected: usize) -> impl Fn(&[f64]) -> bool {
    move |values| values.iter().sum::<f64>() == expected as f64
}
