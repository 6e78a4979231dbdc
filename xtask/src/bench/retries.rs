//! The scenario `retries`: a DeadLetterPolicy with many queues, and the lateness of its retries.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message},
    wait::WAIT_TIMEOUT,
};

use super::{
    environment::BenchmarkEnvironment, process_stats::read_cpu_micros, report::Measurements,
    trial_result::TrialResult,
};

const RETRY_DELAYS: [&str; 3] = ["5s", "1m", "10m"];
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const REJECTIONS_PER_SECOND: u32 = 1000;
/// The rejections are spread over this many of the covered queues.
pub const BUSY_QUEUE_COUNT: usize = 5;
const IDLE_DURATION: Duration = Duration::from_secs(12);

fn get_queue_name(index: usize) -> String {
    format!("tenant-{index}")
}

/// A vhost with the queues of an application.
pub struct RetryBenchmark<'a> {
    environment: &'a BenchmarkEnvironment,
    vhost: &'static str,
    client: AmqpClient,
    queue_count: usize,
}

impl<'a> RetryBenchmark<'a> {
    pub async fn create(
        environment: &'a BenchmarkEnvironment,
        vhost: &'static str,
        queue_count: usize,
        queue_type: &str,
    ) -> Result<Self> {
        let client = environment.create_vhost(vhost).await?;
        let management = environment.lab.broker.build_management_client();
        let declaration = json!({"durable": true, "arguments": {"x-queue-type": queue_type}});
        for index in 0..queue_count {
            management
                .put(
                    &["queues", vhost, &get_queue_name(index)],
                    declaration.clone(),
                )
                .await?;
        }
        Ok(Self {
            environment,
            vhost,
            client,
            queue_count,
        })
    }

    pub async fn measure_listed_coverage(&self) -> Result<Measurements> {
        self.measure_coverage(
            json!({"queues": Vec::from_iter((0..self.queue_count).map(get_queue_name))}),
        )
        .await
    }

    pub async fn measure_pattern_coverage(&self) -> Result<Measurements> {
        self.measure_coverage(json!({"queuePatterns": ["tenant-*"]}))
            .await
    }

    async fn measure_coverage(&self, mut spec: Value) -> Result<Measurements> {
        let environment = self.environment;
        spec["retry"] = json!({"delays": RETRY_DELAYS});
        let started_at = Instant::now();
        environment
            .apply_resource("DeadLetterPolicy", self.vhost, spec)
            .await?;
        let ready_seconds = started_at.elapsed().as_secs_f64();

        tokio::time::sleep(IDLE_DURATION).await;
        let initial_micros = read_cpu_micros(environment.get_operator_pid())?;
        tokio::time::sleep(IDLE_DURATION).await;
        let used_micros = read_cpu_micros(environment.get_operator_pid())? - initial_micros;
        let policies = environment
            .lab
            .broker
            .build_management_client()
            .get(&["policies", self.vhost])
            .await?;
        let status = environment
            .lab
            .cluster
            .run_kubectl(&["get", "dlp", self.vhost, "--output=jsonpath={.status}"])
            .await?;
        Ok(vec![
            ("queues", self.queue_count as f64),
            ("until Ready, s", ready_seconds),
            ("policies", policies.as_array().map_or(0, Vec::len) as f64),
            ("status, KiB", status.len() as f64 / 1024.0),
            (
                "idle CPU of the operator, %",
                100.0 * used_micros / IDLE_DURATION.as_micros() as f64,
            ),
        ])
    }

    /// Rejects each of `message_count` messages once. Every other one has a high priority.
    pub async fn measure_lateness(&self, message_count: usize) -> Result<Measurements> {
        let channel = self.client.connection.create_channel().await?;
        let mut consumers = Vec::new();
        for name in (0..BUSY_QUEUE_COUNT).map(get_queue_name) {
            let consumer = channel.basic_consume(
                name.into(),
                "".into(),
                Default::default(),
                Default::default(),
            );
            consumers.push(consumer.await?);
        }
        let result = RefCell::new(TrialResult::default());
        let publish = async {
            let started_at = Instant::now();
            let mut interval =
                tokio::time::interval(Duration::from_secs(1) / REJECTIONS_PER_SECOND);
            for index in 0..message_count {
                interval.tick().await;
                let message = Message::new(index.to_string())
                    .with_routing_key(&get_queue_name(index % BUSY_QUEUE_COUNT))
                    .with_properties(|properties| properties.with_priority(index as u8 % 2 * 9));
                self.client.publish_unconfirmed("", message).await?;
            }
            result.borrow_mut().publish_seconds = started_at.elapsed().as_secs_f64();
            anyhow::Ok(())
        };
        let consume = async {
            let mut deliveries = futures::stream::select_all(consumers).boxed();
            let mut rejection_times = vec![None; message_count];
            let mut is_retried = vec![false; message_count];
            while result.borrow().lateness_ms.len() < message_count {
                let delivery = tokio::time::timeout(WAIT_TIMEOUT, deliveries.try_next()).await??;
                let delivery = delivery.context("the delivery stream ended")?;
                let index: usize = str::from_utf8(&delivery.data)?.parse()?;
                let Some(rejected_at) = rejection_times[index] else {
                    rejection_times[index] = Some(Instant::now());
                    delivery.reject(Default::default()).await?;
                    continue;
                };
                let lateness_seconds =
                    rejected_at.elapsed().as_secs_f64() - FIRST_RETRY_DELAY.as_secs_f64();
                if std::mem::replace(&mut is_retried[index], true) {
                    result.borrow_mut().duplicate_count += 1;
                } else {
                    result
                        .borrow_mut()
                        .lateness_ms
                        .push(lateness_seconds * 1000.0);
                }
                delivery.ack(Default::default()).await?;
            }
            Ok(())
        };
        tokio::try_join!(publish, consume)?;
        channel.close(200, "".into()).await?;
        let mut result = result.into_inner();
        result.lateness_ms.sort_by(f64::total_cmp);
        Ok(result.to_measurements())
    }
}
