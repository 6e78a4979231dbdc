//! Compares the gateway with HAProxy and with a direct connection, and measures its exchanges.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use nix::{
    sys::resource::{Resource, getrlimit},
    unistd::Pid,
};
use xtask::{
    amqp::{AmqpClient, Message},
    lab::{
        Lab,
        gateway::{GatewayProcess, declare_custom_exchange},
        process::{ChildProcess, allocate_port},
        rabbitmq::BrokerInfo,
    },
};

use super::{
    idle_connection::open_idle_connection,
    load::BODY_SIZE,
    process_stats::{read_cpu_micros, read_memory_mib},
    report::Measurements,
};

const VHOST: &str = "/";
const LATENCY_SAMPLE_COUNT: usize = 3000;
const LATENCY_INTERVAL: Duration = Duration::from_millis(1);

/// One way to reach the broker.
pub struct Route {
    pub name: &'static str,
    broker: BrokerInfo,
    proxy_pid: Option<Pid>,
}

pub struct GatewayBenchmark {
    /// HAProxy is first, as the baseline, if it is in `PATH`.
    pub routes: Vec<Route>,
    gateway: GatewayProcess,
    _haproxy: Option<ChildProcess>,
}

impl GatewayBenchmark {
    pub async fn start(lab: &Lab, binary: &Path) -> Result<Self> {
        let log_path = lab.directory.join("gateway.log");
        let gateway = GatewayProcess::start(binary, &lab.broker, VHOST, &[], &log_path).await?;
        let haproxy = start_haproxy(lab)
            .await
            .inspect_err(|error| eprintln!("Skipping HAProxy: {error:#}"));
        let (haproxy_route, haproxy) = haproxy.ok().unzip();
        let mut routes = Vec::from_iter(haproxy_route);
        routes.extend([
            Route {
                name: "Direct",
                broker: lab.broker.clone(),
                proxy_pid: None,
            },
            Route {
                name: "Gateway",
                broker: gateway.broker.clone(),
                proxy_pid: Some(gateway.process.get_pid()),
            },
        ]);
        Ok(Self {
            routes,
            gateway,
            _haproxy: haproxy,
        })
    }

    /// Opens `max_count` connections, or as many as the limit on open files allows.
    pub async fn measure_idle_connections(&self, max_count: usize) -> Result<Measurements> {
        const RESERVED_FILE_COUNT: usize = 500;
        let (_, file_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let count = max_count.min((file_limit as usize - RESERVED_FILE_COUNT) / 2);
        let openings = (0..count).map(|_| open_idle_connection(&self.gateway.broker));
        let connections: Vec<_> = futures::stream::iter(openings)
            .buffer_unordered(16)
            .try_collect()
            .await?;
        Ok(vec![
            ("idle connections", connections.len() as f64),
            (
                "memory with them, MiB",
                read_memory_mib(self.gateway.process.get_pid(), "VmRSS")?,
            ),
        ])
    }

    /// Declares `count` delayed exchanges, one after another.
    pub async fn measure_exchanges(&self, count: usize) -> Result<Measurements> {
        let client = AmqpClient::connect(&self.gateway.broker.get_amqp_url(VHOST)).await?;
        let channel = client.connection.create_channel().await?;
        let time_declaration_ms = async |name: &str, exchange_type: &str| {
            let started_at = Instant::now();
            declare_custom_exchange(&channel, name, exchange_type).await?;
            anyhow::Ok(started_at.elapsed().as_secs_f64() * 1000.0)
        };
        let mut first_durations_ms = Vec::new();
        for index in 0..count {
            first_durations_ms
                .push(time_declaration_ms(&format!("delayed-{index}"), "x-delayed-message").await?);
        }
        let mut measurements = vec![
            ("first declaration in the vhost, ms", first_durations_ms[0]),
            (
                "first declaration, median, ms",
                compute_quantile(&mut first_durations_ms, 0.5),
            ),
            (
                "first declaration, p99, ms",
                compute_quantile(&mut first_durations_ms, 0.99),
            ),
        ];
        for (label, name, exchange_type) in [
            (
                "repeated declaration, mean, ms",
                "delayed-0",
                "x-delayed-message",
            ),
            (
                "repeated ordinary declaration, mean, ms",
                "ordinary",
                "direct",
            ),
        ] {
            let mut total_ms = 0.0;
            for _ in 0..LATENCY_SAMPLE_COUNT {
                total_ms += time_declaration_ms(name, exchange_type).await?;
            }
            measurements.push((label, total_ms / LATENCY_SAMPLE_COUNT as f64));
        }
        measurements.push((
            "peak memory with the exchanges, MiB",
            read_memory_mib(self.gateway.process.get_pid(), "VmHWM")?,
        ));
        Ok(measurements)
    }
}

impl Route {
    /// Publishes transient messages to a classic queue, and consumes them, both on this route.
    pub async fn measure_traffic(&self, duration: Duration) -> Result<Measurements> {
        let url = self.broker.get_amqp_url(VHOST);
        let publisher = AmqpClient::connect(&url).await?;
        let consumer = AmqpClient::connect(&url).await?;
        let management = self.broker.build_management_client();
        management
            .put(
                &["queues", VHOST, self.name],
                serde_json::json!({"durable": true}),
            )
            .await?;
        let mut receiver = consumer.consume(self.name).await?;
        let mut send_batch = async |body_size: usize, message_count: usize| {
            let build_message = |_| Message {
                routing_key: self.name.into(),
                body: vec![0; body_size],
                properties: Default::default(),
            };
            let publish_times = publisher
                .publish_all("", (0..message_count).map(build_message))
                .await?;
            let messages = receiver.receive_many(message_count).await?;
            anyhow::Ok(messages[0].duration_since(publish_times[0]))
        };

        let mut latencies_ms = Vec::new();
        for _ in 0..LATENCY_SAMPLE_COUNT {
            latencies_ms.push(send_batch(BODY_SIZE, 1).await?.as_secs_f64() * 1000.0);
            tokio::time::sleep(LATENCY_INTERVAL).await;
        }
        let mut measurements = vec![
            (
                "median latency, ms",
                compute_quantile(&mut latencies_ms, 0.5),
            ),
            ("p99 latency, ms", compute_quantile(&mut latencies_ms, 0.99)),
        ];
        for (rate_label, cpu_label, body_size, batch_size) in [
            (
                "messages of 500 B per s",
                "proxy CPU per 500 B message, µs",
                BODY_SIZE,
                1000,
            ),
            (
                "messages of 1 MiB per s",
                "proxy CPU per 1 MiB message, µs",
                1 << 20,
                16,
            ),
        ] {
            let initial_cpu_micros = self.proxy_pid.map(read_cpu_micros).transpose()?;
            let started_at = Instant::now();
            let mut message_count = 0.0;
            while started_at.elapsed() < duration {
                send_batch(body_size, batch_size).await?;
                message_count += batch_size as f64;
            }
            measurements.push((
                rate_label,
                message_count / started_at.elapsed().as_secs_f64(),
            ));
            if let Some((pid, initial_micros)) = self.proxy_pid.zip(initial_cpu_micros) {
                measurements.push((
                    cpu_label,
                    (read_cpu_micros(pid)? - initial_micros) / message_count,
                ));
            }
        }
        receiver.close().await?;
        Ok(measurements)
    }
}

fn compute_quantile(values: &mut [f64], quantile: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * quantile) as usize]
}

async fn start_haproxy(lab: &Lab) -> Result<(Route, ChildProcess)> {
    let broker = BrokerInfo {
        amqp_port: allocate_port()?,
        ..lab.broker.clone()
    };
    let config_path = lab.directory.join("haproxy.cfg");
    let config = format!(
        "listen amqp\n  mode tcp\n  bind 127.0.0.1:{}\n  server broker 127.0.0.1:{}\n",
        broker.amqp_port, lab.broker.amqp_port
    );
    fs::write(&config_path, config)?;
    let mut command = ChildProcess::build_command("haproxy");
    command.arg("-f").arg(config_path);
    let mut process = ChildProcess::spawn(&mut command, &lab.directory.join("haproxy.log"))?;
    process
        .wait_until_ready("haproxy", async || {
            open_idle_connection(&broker).await.map(drop)
        })
        .await?;
    Ok((
        Route {
            name: "HAProxy",
            broker,
            proxy_pid: Some(process.get_pid()),
        },
        process,
    ))
}
