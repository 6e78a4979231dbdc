//! Sends one stream of numbered messages through one benchmark subject, and records their lateness.

use std::{
    collections::VecDeque,
    fs,
    num::ParseIntError,
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use lapin::message::Delivery;
use serde_json::json;
use tokio::{sync::mpsc, task::JoinSet, time::timeout_at};
use xtask::{
    amqp::{AmqpClient, Message, to_unix_ms},
    lab::{Lab, clients, process::capture_stdout},
};

use super::{
    environment::BenchmarkEnvironment,
    load::{MAX_UNCONFIRMED, build_order_message},
    publisher::{SubjectPublisher, TARGET_QUEUE},
    target::{BACKLOG_DELAY_MS, BenchmarkSubject},
    trial_result::TrialResult,
};

const CONSUMER_COUNT: usize = 3;
/// Limits the total size of the bodies that wait for their confirm.
const MAX_UNCONFIRMED_BYTES: usize = 64 << 20;
/// The ticker never sleeps for less, so at high rates the publisher sends several messages at once.
const MIN_TICKER_SLEEP: Duration = Duration::from_micros(500);
/// The outstanding messages count as lost if none arrives for this long after the last due time.
const LOSS_TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait for duplicates after every message has arrived.
const DUPLICATE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum DelayDistribution {
    /// Uniform over the multiples of `step_ms` from `min_ms` to `max_ms`.
    Uniform {
        step_ms: u64,
        min_ms: u64,
        max_ms: u64,
    },
    /// All messages are due in the same millisecond, `delay_ms` after the start of the trial.
    Simultaneous { delay_ms: u64 },
    /// The messages stay pending, and the trial ends with the last confirm.
    Backlog,
}

impl DelayDistribution {
    fn sample_delay_ms(self, subject: BenchmarkSubject) -> u64 {
        match self {
            Self::Uniform {
                step_ms,
                min_ms,
                max_ms,
            } => {
                subject.round_delay_ms(fastrand::u64(min_ms / step_ms..=max_ms / step_ms) * step_ms)
            }
            Self::Simultaneous { delay_ms } => subject.round_delay_ms(delay_ms),
            Self::Backlog => BACKLOG_DELAY_MS,
        }
    }

    fn is_simultaneous(self) -> bool {
        matches!(self, Self::Simultaneous { .. })
    }

    fn expects_delivery(self) -> bool {
        !matches!(self, Self::Backlog)
    }
}

#[derive(Clone, Copy)]
pub struct Trial {
    pub message_count: usize,
    /// The publish rate, which does not depend on confirms. With `None`, the trial publishes as
    /// fast as confirms arrive.
    pub rate_per_second: Option<f64>,
    pub delays: DelayDistribution,
    /// The size of each random body in bytes, or `None` for JSON orders.
    pub random_body_size: Option<usize>,
    pub prefetch: u16,
}

/// A delivery to one of the trial's consumers.
struct ReceivedDelivery {
    message_index: Result<usize, ParseIntError>,
    received_at: Instant,
}

impl ReceivedDelivery {
    fn from_delivery(delivery: &Delivery) -> Self {
        let id = delivery
            .properties
            .message_id()
            .as_ref()
            .unwrap_or(&delivery.routing_key);
        Self {
            message_index: id.as_str().parse(),
            received_at: Instant::now(),
        }
    }
}

impl Trial {
    /// Fails if one of Dormouse's strategies loses or duplicates a message, or delivers one early.
    pub async fn run(
        &self,
        publisher: &SubjectPublisher,
        environment: &BenchmarkEnvironment,
    ) -> Result<TrialResult> {
        let subject = publisher.target;
        let delays_ms: Vec<_> = (0..self.message_count)
            .map(|_| self.delays.sample_delay_ms(subject))
            .collect();
        let mut result = match subject {
            BenchmarkSubject::BullMq => {
                tokio::task::block_in_place(|| self.run_with_bullmq(&delays_ms, &environment.lab))?
            }
            _ => {
                self.run_with_amqp(&delays_ms, publisher, &environment.lab)
                    .await?
            }
        };
        result.lateness_ms.sort_by(f64::total_cmp);
        let TrialResult {
            lost_count,
            duplicate_count,
            ..
        } = result;
        let early_count = result.count_early_messages();
        ensure!(
            !subject.is_dormouse() || lost_count + duplicate_count + early_count == 0,
            "{subject:?}: {lost_count} lost, {duplicate_count} duplicated, {early_count} early"
        );
        Ok(result)
    }

    fn build_message(&self, index: usize) -> Message {
        let Some(size) = self.random_body_size else {
            return build_order_message(index);
        };
        let mut body = vec![0; size];
        fastrand::fill(&mut body);
        Message::new(body)
    }

    async fn run_with_amqp(
        &self,
        delays_ms: &[u64],
        publisher: &SubjectPublisher,
        lab: &Lab,
    ) -> Result<TrialResult> {
        let mut consumers = JoinSet::new();
        let (arrival_sender, mut arrival_receiver) = mpsc::unbounded_channel();
        for _ in 0..CONSUMER_COUNT {
            let client =
                AmqpClient::connect(&lab.broker.get_amqp_url(&publisher.target.get_vhost()))
                    .await?;
            let consumer = client
                .into_acking_consumer(TARGET_QUEUE, self.prefetch)
                .await?;
            let arrival_sender = arrival_sender.clone();
            let report_arrival = move |delivery: &Delivery| {
                arrival_sender
                    .send(ReceivedDelivery::from_delivery(delivery))
                    .is_ok()
            };
            consumers.spawn(consumer.process_deliveries(report_arrival));
        }

        // The first call may generate all payloads, which must not be timed.
        self.build_message(0);
        let started_at = Instant::now();
        let due_times = self
            .publish_messages(delays_ms, publisher, started_at)
            .await?;
        let mut result = TrialResult {
            publish_seconds: started_at.elapsed().as_secs_f64(),
            ..TrialResult::default()
        };
        if !self.delays.expects_delivery() {
            return Ok(result);
        }

        let last_due_at = due_times.iter().copied().fold(started_at, Instant::max);
        let mut has_arrived = vec![false; self.message_count];
        loop {
            let is_complete = result.lateness_ms.len() >= self.message_count;
            let deadline = last_due_at.max(Instant::now())
                + if is_complete {
                    DUPLICATE_TIMEOUT
                } else {
                    LOSS_TIMEOUT
                };
            let Ok(Some(arrival)) = timeout_at(deadline.into(), arrival_receiver.recv()).await
            else {
                break;
            };
            let index = arrival.message_index?;
            if has_arrived[index] {
                result.duplicate_count += 1;
                continue;
            }
            has_arrived[index] = true;
            // A `Duration` cannot be negative, so both times are converted first.
            let received_seconds = (arrival.received_at - started_at).as_secs_f64();
            let due_seconds = (due_times[index] - started_at).as_secs_f64();
            result
                .lateness_ms
                .push((received_seconds - due_seconds) * 1000.0);
        }
        result.lost_count = self.message_count - result.lateness_ms.len();
        Ok(result)
    }

    /// Publishes one message for each of `delays_ms`, waits for all confirms, and returns the due
    /// times. `started_at` must be the current time.
    async fn publish_messages(
        &self,
        delays_ms: &[u64],
        publisher: &SubjectPublisher,
        started_at: Instant,
    ) -> Result<Vec<Instant>> {
        let wall_clock_start = SystemTime::now();
        let is_simultaneous = self.delays.is_simultaneous();
        let max_unconfirmed =
            MAX_UNCONFIRMED.min(MAX_UNCONFIRMED_BYTES / self.random_body_size.unwrap_or(1));
        let mut due_times = Vec::with_capacity(self.message_count);
        let mut pending_confirms = VecDeque::new();
        let mut ticker = self.spawn_ticker(started_at);
        for (index, delay) in delays_ms
            .iter()
            .copied()
            .map(Duration::from_millis)
            .enumerate()
        {
            // The index is in `message_id`, because BinaryLadder uses the routing key for the
            // delay. PolledSet stores only the routing key and the body.
            let mut message = self
                .build_message(index)
                .with_properties(|properties| properties.with_message_id(index.to_string().into()));
            if publisher.target == BenchmarkSubject::PolledSet {
                message.routing_key = index.to_string();
            }
            let scheduled_at = ticker.recv().await.unwrap_or_else(Instant::now);
            let due_at = if is_simultaneous {
                started_at + delay
            } else {
                scheduled_at + delay
            };
            let remaining_ms = if is_simultaneous {
                due_at
                    .saturating_duration_since(scheduled_at)
                    .as_micros()
                    .div_ceil(1000)
            } else {
                delay.as_millis()
            };
            ensure!(
                delay.is_zero() || remaining_ms > 0,
                "the due time passed before message {index} was published"
            );
            due_times.push(due_at);
            let deliver_at_unix_ms =
                is_simultaneous.then(|| to_unix_ms(wall_clock_start + delay) + 1);
            let confirm = publisher
                .publish(message, remaining_ms as u64, deliver_at_unix_ms)
                .await?;
            pending_confirms.push_back(confirm);
            if self.rate_per_second.is_none() && pending_confirms.len() >= max_unconfirmed {
                pending_confirms
                    .pop_front()
                    .context("no confirm is pending")?
                    .await?;
            }
        }
        for confirm in pending_confirms {
            confirm.await?;
        }
        Ok(due_times)
    }

    /// Returns a channel that yields each scheduled publish time once it has passed. Without a
    /// rate, the channel is closed. It uses a thread, because tokio's timers are less precise.
    fn spawn_ticker(&self, started_at: Instant) -> mpsc::UnboundedReceiver<Instant> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let Some(rate) = self.rate_per_second else {
            return receiver;
        };
        let message_count = self.message_count;
        thread::spawn(move || {
            for index in 0..message_count {
                let scheduled_at = started_at + Duration::from_secs_f64(index as f64 / rate);
                if let Some(remaining) = scheduled_at.checked_duration_since(Instant::now()) {
                    thread::sleep(remaining.max(MIN_TICKER_SLEEP));
                }
                if sender.send(scheduled_at).is_err() {
                    break;
                }
            }
        });
        receiver
    }

    /// BullMQ can be used only through its library, so `bullmq.js` runs the same trial in Node.js.
    fn run_with_bullmq(&self, delays_ms: &[u64], lab: &Lab) -> Result<TrialResult> {
        let trial_path = lab.directory.join("trial.json");
        clients::install_client_libraries()?;
        let bodies: Vec<_> = (0..1000).map(|index| self.build_text_body(index)).collect();
        let trial = json!({
            "redisUrl": lab.redis_url,
            "delaysMs": delays_ms,
            "ratePerSecond": self.rate_per_second,
            "bodies": bodies,
            "prefetch": self.prefetch,
            "consumerCount": CONSUMER_COUNT,
            "isSimultaneous": self.delays.is_simultaneous(),
            "expectsDelivery": self.delays.expects_delivery(),
            "lossTimeoutMs": LOSS_TIMEOUT.as_millis(),
        });
        fs::write(&trial_path, trial.to_string())?;
        let mut command = clients::build_client_command("node")?;
        command.arg("xtask/src/bench/bullmq.js").arg(trial_path);
        let mut result: TrialResult = serde_json::from_str(&capture_stdout(&mut command)?)?;
        let expected_count = if self.delays.expects_delivery() {
            self.message_count
        } else {
            0
        };
        result.lost_count = expected_count - result.lateness_ms.len();
        Ok(result)
    }

    /// A BullMQ job is JSON, so random bytes are mapped to letters.
    fn build_text_body(&self, index: usize) -> String {
        let is_random = self.random_body_size.is_some();
        let to_char = |byte: u8| char::from(if is_random { b'a' + byte % 26 } else { byte });
        self.build_message(index)
            .body
            .into_iter()
            .map(to_char)
            .collect()
    }
}
