//! The scenarios for many DelayQueues in one scheduler pool.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use serde_json::{Value, json};
use xtask::{
    amqp::{AmqpClient, Message},
    lab::{build_list_manifest, build_resource_manifest},
};

use super::{
    delivery::{MIXED_DELAYS, build_constant_rate_trial},
    environment::BenchmarkEnvironment,
    load::{build_order_message, publish_at_max_rate},
    process_stats::{read_cpu_micros, read_memory_mib},
    publisher::{SubjectPublisher, TARGET_QUEUE, build_delay_queue_spec},
    report::Measurements,
    target::{BACKLOG_DELAY_MS, BenchmarkSubject},
};

/// Longer than the schedulers' slowest periodic task.
const IDLE_DURATION: Duration = Duration::from_secs(30);
/// The time for the broker's statistics to include a change.
const STATISTICS_DELAY: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_TIMEOUT: Duration = Duration::from_mins(30);
/// How many DelayQueues [`PoolBenchmark::time_additions`] adds to the pool, one at a time.
const ADDITION_COUNT: usize = 5;

/// A vhost with the DelayQueue of a [`SubjectPublisher`], to whose pool others are added.
pub struct PoolBenchmark<'a> {
    pub environment: &'a BenchmarkEnvironment,
    pub subject: BenchmarkSubject,
}

impl PoolBenchmark<'_> {
    /// Grows the pool to `member_count` DelayQueues, and measures what they cost while idle.
    pub async fn measure_idle_cost(&self, member_count: usize) -> Result<Measurements> {
        let started_at = Instant::now();
        self.add_members(member_count).await?;
        let mut measurements = vec![("until all are Ready, s", started_at.elapsed().as_secs_f64())];
        tokio::time::sleep(STATISTICS_DELAY).await;

        let pods = self.environment.kubelet.list_running_pods();
        let scheduler_pids = Vec::from_iter(pods.iter().map(|pod| pod.pid));
        let process_groups = [
            (
                "idle CPU of the broker, %",
                vec![self.environment.get_broker_pid()?],
            ),
            ("idle CPU of the schedulers, %", scheduler_pids),
            (
                "idle CPU of Redis, %",
                vec![self.environment.get_redis_pid()?],
            ),
            (
                "idle CPU of the operator, %",
                vec![self.environment.get_operator_pid()],
            ),
        ];
        let sum_cpu_micros = |pids: &[Pid]| {
            pids.iter()
                .copied()
                .map(read_cpu_micros)
                .sum::<Result<f64>>()
        };
        let initial_micros = process_groups.iter().map(|(_, pids)| sum_cpu_micros(pids));
        let initial_micros = initial_micros.collect::<Result<Vec<_>>>()?;
        tokio::time::sleep(IDLE_DURATION).await;
        for ((label, pids), initial) in process_groups.iter().zip(initial_micros) {
            let used_micros = sum_cpu_micros(pids)? - initial;
            measurements.push((
                label,
                100.0 * used_micros / IDLE_DURATION.as_micros() as f64,
            ));
        }

        measurements.extend([
            ("pods", pods.len() as f64),
            ("a pod's peak memory, MiB", self.read_peak_memory_mib()?),
            (
                "broker connections",
                self.count_scheduler_connections().await?,
            ),
            (
                "queues of an unused DelayQueue",
                self.count_queues(&get_member_name(1)).await?,
            ),
            (
                "one more DelayQueue until Ready, s",
                self.time_additions().await?,
            ),
            (
                "queues after 5 s, 5 min and 1 h",
                self.count_queues_after_use().await?,
            ),
        ]);
        Ok(measurements)
    }

    /// Publishes 200 and then 1,000 messages a second for `seconds` each: first to one DelayQueue
    /// of a pool with `member_count` members, and then to all of them.
    pub async fn measure_spread_lateness(
        &self,
        publisher: &mut SubjectPublisher,
        member_count: usize,
        seconds: usize,
    ) -> Result<Measurements> {
        let measure_p99_ms = async |publisher: &SubjectPublisher, rate, seconds| {
            let trial = build_constant_rate_trial(rate, seconds, MIXED_DELAYS);
            let result = trial.run(publisher, self.environment).await?;
            anyhow::Ok(result.get_lateness_ms(0.99))
        };
        let measure_both_rates = async |publisher: &SubjectPublisher| {
            // This trial declares most steps, and its result is not used.
            measure_p99_ms(publisher, 200.0, 2 * seconds).await?;
            anyhow::Ok([
                measure_p99_ms(publisher, 200.0, seconds).await?,
                measure_p99_ms(publisher, 1000.0, seconds).await?,
            ])
        };
        let single_p99_ms = measure_both_rates(publisher).await?;
        publisher
            .entry_exchanges
            .extend((1..member_count).map(get_member_name));
        let spread_p99_ms = measure_both_rates(publisher).await?;
        Ok(vec![
            ("p99 lateness at 200/s through one, ms", single_p99_ms[0]),
            ("p99 lateness at 200/s through all, ms", spread_p99_ms[0]),
            ("p99 lateness at 1,000/s through one, ms", single_p99_ms[1]),
            ("p99 lateness at 1,000/s through all, ms", spread_p99_ms[1]),
            (
                "broker connections under load",
                self.count_scheduler_connections().await?,
            ),
            (
                "a pod's peak memory under load, MiB",
                self.read_peak_memory_mib()?,
            ),
        ])
    }

    /// Measures 100 messages a second through `publisher` for `seconds`, while a neighbour takes
    /// `flood_count` messages. The neighbour is in the same pool unless `is_dedicated`.
    pub async fn measure_beside_flood(
        &self,
        publisher: &SubjectPublisher,
        is_dedicated: bool,
        flood_count: usize,
        seconds: usize,
    ) -> Result<Measurements> {
        const NEIGHBOUR: &str = "neighbour";
        let mut manifest = self.build_member_manifest(NEIGHBOUR);
        manifest["spec"]["scheduler"] = json!({"dedicated": is_dedicated});
        self.environment
            .lab
            .cluster
            .apply_manifest(&manifest)
            .await?;
        self.wait_until_all_ready(POLL_INTERVAL).await?;
        build_constant_rate_trial(100.0, 5, MIXED_DELAYS)
            .run(publisher, self.environment)
            .await?;

        let client = self.connect_client().await?;
        let messages = (0..flood_count)
            .map(|index| build_order_message(index).with_delay_ms(BACKLOG_DELAY_MS.cast_signed()));
        let low_rate_trial = build_constant_rate_trial(100.0, seconds, MIXED_DELAYS);
        // The flood has its own task, so that it does not delay the publishes of the trial.
        let flood =
            tokio::spawn(async move { publish_at_max_rate(&client, NEIGHBOUR, messages).await });
        let result = low_rate_trial.run(publisher, self.environment).await?;
        flood.await??;
        let label = if is_dedicated {
            "p99 lateness beside a flood in another pool, ms"
        } else {
            "p99 lateness beside a flood in the same pool, ms"
        };
        Ok(vec![
            (label, result.get_lateness_ms(0.99)),
            (
                "a pod's peak memory in the flood, MiB",
                self.read_peak_memory_mib()?,
            ),
        ])
    }

    fn build_member_manifest(&self, name: &str) -> Value {
        let mut spec = build_delay_queue_spec(self.subject, name);
        spec["rabbitmq"] =
            json!({"secretRef": {"name": "rabbitmq"}, "vhost": self.subject.get_vhost()});
        build_resource_manifest("DelayQueue", name, &spec)
    }

    async fn add_members(&self, member_count: usize) -> Result<()> {
        let names = (1..member_count).map(get_member_name);
        let manifests = Vec::from_iter(names.map(|name| self.build_member_manifest(&name)));
        let cluster = &self.environment.lab.cluster;
        cluster
            .apply_manifest(&build_list_manifest(&manifests))
            .await?;
        self.wait_until_all_ready(POLL_INTERVAL * (1 + member_count as u32 / 200))
            .await
    }

    async fn wait_until_all_ready(&self, poll_interval: Duration) -> Result<()> {
        let output = r#"--output=jsonpath={range .items[*]}[{.status.conditions[?(@.type=="Ready")].status}]{end}"#;
        let started_at = Instant::now();
        loop {
            let states = self
                .environment
                .lab
                .cluster
                .run_kubectl(&["get", "dq", output])
                .await?;
            if states.replace("[True]", "").is_empty() {
                return Ok(());
            }
            ensure!(
                started_at.elapsed() < POLL_TIMEOUT,
                "not every DelayQueue is Ready"
            );
            tokio::time::sleep(poll_interval).await;
        }
    }

    /// Returns the longest time from `kubectl apply` until `kubectl wait` sees Ready, in seconds.
    async fn time_additions(&self) -> Result<f64> {
        let mut max_duration = Duration::ZERO;
        for index in 0..ADDITION_COUNT {
            let name = format!("added-{index}");
            let manifest = self.build_member_manifest(&name);
            let started_at = Instant::now();
            self.environment
                .apply_named_resource("DelayQueue", &name, &manifest["spec"])
                .await?;
            max_duration = max_duration.max(started_at.elapsed());
            tokio::time::sleep(Duration::from_millis(fastrand::u64(1000..4000))).await;
        }
        Ok(max_duration.as_secs_f64())
    }

    /// Publishes delays of 5 s, 5 min and 1 h to an unused DelayQueue, and returns its queue count.
    async fn count_queues_after_use(&self) -> Result<f64> {
        let name = get_member_name(1);
        let client = self.connect_client().await?;
        for delay_ms in [5000, 300_000, 3_600_000] {
            client
                .publish(&name, Message::new("").with_delay_ms(delay_ms))
                .await?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // The first message must not arrive in a later trial.
        client.consume(TARGET_QUEUE).await?.receive().await?;
        client.connection.close(200, "".into()).await?;
        self.count_queues(&name).await
    }

    async fn count_queues(&self, exchange: &str) -> Result<f64> {
        let management = self.environment.lab.broker.build_management_client();
        let queues = management
            .get(&["queues", &self.subject.get_vhost()])
            .await?;
        let expected_owner = format!("DelayQueue/{exchange}");
        let is_owned = |queue: &&Value| queue["arguments"]["x-dormouse-owner"] == expected_owner;
        Ok(queues
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_owned)
            .count() as f64)
    }

    async fn count_scheduler_connections(&self) -> Result<f64> {
        let management = self.environment.lab.broker.build_management_client();
        let connections = management.get(&["connections"]).await?;
        let is_scheduler =
            |connection: &&Value| connection["client_properties"]["product"] == "Dormouse";
        Ok(connections
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_scheduler)
            .count() as f64)
    }

    fn read_peak_memory_mib(&self) -> Result<f64> {
        let pods = self.environment.kubelet.list_running_pods();
        pods.iter().try_fold(0.0, |peak_mib, pod| {
            Ok(read_memory_mib(pod.pid, "VmHWM")?.max(peak_mib))
        })
    }

    async fn connect_client(&self) -> Result<AmqpClient> {
        AmqpClient::connect(
            &self
                .environment
                .lab
                .broker
                .get_amqp_url(&self.subject.get_vhost()),
        )
        .await
    }
}

/// Returns the name of a DelayQueue, and of its exchange.
fn get_member_name(index: usize) -> String {
    format!("member-{index}")
}
