//! Measures the memory of the server that holds a benchmark subject's pending messages.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Lab, redis::run_redis_command};

use super::target::BenchmarkSubject;

/// Longer than the interval at which the broker updates its statistics.
const POLL_INTERVAL: Duration = Duration::from_secs(6);

/// Returns the bytes used by Redis, by the broker, or by the queues in the vhost of `subject`,
/// depending on where it stores pending messages.
pub async fn fetch_memory_bytes(subject: BenchmarkSubject, lab: &Lab) -> Result<f64> {
    match subject {
        BenchmarkSubject::Redis | BenchmarkSubject::PolledSet | BenchmarkSubject::BullMq => {
            let info: String = run_redis_command(&lab.redis_url, &["INFO", "memory"]).await?;
            info.lines()
                .find_map(|line| line.strip_prefix("used_memory:")?.parse().ok())
                .context("the reply to INFO memory has no used_memory")
        }
        BenchmarkSubject::Plugin => {
            let management = lab.broker.build_management_client();
            let node = management
                .get(&["nodes", "lab@localhost", "memory"])
                .await?;
            node["memory"]["total"]["erlang"]
                .as_f64()
                .context("the broker reported no memory.total.erlang")
        }
        _ => {
            let queues = fetch_queues(subject, lab).await?;
            Ok(queues
                .iter()
                .filter_map(|queue| queue["memory"].as_f64())
                .sum())
        }
    }
}

/// Waits until every message has been stored, and until two consecutive results of
/// [`fetch_memory_bytes`] show at most 1% growth. Returns the second.
pub async fn wait_for_stable_memory(subject: BenchmarkSubject, lab: &Lab) -> Result<f64> {
    let mut previous_bytes = None;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if has_messages_in_transit(subject, lab).await? {
            continue;
        }
        let bytes = fetch_memory_bytes(subject, lab).await?;
        if previous_bytes.is_some_and(|previous_bytes: f64| bytes <= previous_bytes * 1.01) {
            return Ok(bytes);
        }
        previous_bytes = Some(bytes);
    }
}

/// True if a queue that messages only pass through is not empty.
async fn has_messages_in_transit(subject: BenchmarkSubject, lab: &Lab) -> Result<bool> {
    let is_transit_queue = |queue: &&Value| {
        let name = queue["name"].as_str().unwrap_or_default();
        name.contains(".gate-") || name.ends_with("-inbox") || name.ends_with("-expired")
    };
    let queues = fetch_queues(subject, lab).await?;
    Ok(queues
        .iter()
        .filter(is_transit_queue)
        .any(|queue| queue["messages"] != 0))
}

async fn fetch_queues(subject: BenchmarkSubject, lab: &Lab) -> Result<Vec<Value>> {
    let queues = lab
        .broker
        .build_management_client()
        .get(&["queues", &subject.get_vhost()])
        .await?;
    Ok(serde_json::from_value(queues)?)
}
