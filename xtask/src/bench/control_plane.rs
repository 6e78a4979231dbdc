//! The scenario `control-plane`: the operator with many Fixed DelayQueues in one vhost.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{
    lab::{
        Lab, build_list_manifest, build_resource_manifest, build_secret_manifest,
        process::{ChildProcess, allocate_port},
        rabbitmq::{RabbitMqNode, RabbitMqOptions},
    },
    management::{ManagementClient, build_http_client},
    proxy::TcpProxy,
    wait::wait_until,
};

use super::{drift, process_stats::read_memory_mib, report::Measurements};

const VHOST: &str = "many";
/// The operator's default interval between two reconciliations of a resource.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(4);
const METRICS_POLL_INTERVAL: Duration = Duration::from_millis(100);
const METRICS_TIMEOUT: Duration = Duration::from_secs(1800);
/// Selects the series that count Ready resources.
const READY_SERIES: &str = r#"type="Ready"}"#;
/// Selects the series that counts completed reconciliations.
const RECONCILED_SERIES: &str = r#"passes_total{result="complete"}"#;
/// The exchange of the sample resource. [`time_direct_declarations`] replaces it in every name.
const EXCHANGE_PLACEHOLDER: &str = "@@";
const REPAIR_SAMPLE_COUNT: usize = 5;

fn build_delay_queue(name: &str, exchange: &str, vhost: &str) -> Value {
    let spec = json!({
        "rabbitmq": {"secretRef": {"name": "rabbitmq"}, "vhost": vhost},
        "exchange": exchange,
        "target": {"queue": "target", "create": true},
        "strategy": "Fixed",
        "delay": "1m",
    });
    build_resource_manifest("DelayQueue", name, &spec)
}

/// Returns the name of a resource, which is also the name of its exchange.
fn get_resource_name(index: usize) -> String {
    format!("delay-{index}")
}

struct Operator {
    process: ChildProcess,
    metrics_url: String,
}

impl Operator {
    async fn start(lab: &Lab, binary: &Path) -> Result<Self> {
        let address = format!("127.0.0.1:{}", allocate_port()?);
        let args = ["--identity=bench", "--listen", &address];
        let process = lab
            .start_operator(binary, &args, &lab.directory.join("operator.log"))
            .await?;
        Ok(Self {
            process,
            metrics_url: format!("http://{address}/metrics"),
        })
    }

    /// Waits until the series whose lines contain `series` add up to at least `min_sum`.
    async fn wait_for_metric(
        &self,
        series: &str,
        min_sum: usize,
        poll_interval: Duration,
    ) -> Result<()> {
        let started_at = Instant::now();
        loop {
            let metrics = build_http_client()
                .get(&self.metrics_url)
                .send()
                .await?
                .text()
                .await?;
            let sum: usize = metrics
                .lines()
                .filter(|line| line.contains(series))
                .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
                .sum();
            if sum >= min_sum {
                return Ok(());
            }
            ensure!(
                started_at.elapsed() < METRICS_TIMEOUT,
                "{series} is {sum}, expected {min_sum}"
            );
            tokio::time::sleep(poll_interval).await;
        }
    }

    fn read_memory_mib(&self, field: &str) -> Result<f64> {
        read_memory_mib(self.process.get_pid(), field)
    }
}

/// Measures the creation of `resource_count` resources, an operator restart, the idle load, repairs
/// and drift detection.
pub async fn measure_operator(
    lab: &Lab,
    binary: &Path,
    resource_count: usize,
) -> Result<Measurements> {
    let management = lab.broker.build_management_client();
    let operator = Operator::start(lab, binary).await?;
    for vhost in ["sample", VHOST] {
        management.put(&["vhosts", vhost], json!({})).await?;
    }
    lab.cluster
        .apply_manifest(&build_delay_queue("sample", EXCHANGE_PLACEHOLDER, "sample"))
        .await?;
    operator
        .wait_for_metric(READY_SERIES, 1, METRICS_POLL_INTERVAL)
        .await?;
    let sample_definitions = management.get(&["definitions", "sample"]).await?;
    let baseline_duration =
        time_direct_declarations(lab, &sample_definitions, resource_count).await?;
    management.delete(&["vhosts", "sample"]).await?;
    lab.cluster.run_kubectl(&["delete", "dq", "sample"]).await?;

    let names = (0..resource_count).map(get_resource_name);
    let manifests: Vec<_> = names
        .map(|name| build_delay_queue(&name, &name, VHOST))
        .collect();
    let applied_at = Instant::now();
    lab.cluster
        .apply_manifest(&build_list_manifest(&manifests))
        .await?;
    operator
        .wait_for_metric(READY_SERIES, resource_count, 5 * METRICS_POLL_INTERVAL)
        .await?;
    let creation_duration = applied_at.elapsed();
    // Lets the operator write the message counts to every status.
    tokio::time::sleep(10 * RECONCILE_INTERVAL).await;
    let creation_peak_mib = operator.read_memory_mib("VmHWM")?;
    drop(operator);

    // The proxy counts requests. It adds latency, so it is not used while creation is timed.
    let proxy = TcpProxy::start(allocate_port()?, lab.broker.http_port).await?;
    let secret_data = json!({
        "uri": format!("http://127.0.0.1:{}", proxy.port),
        "username": lab.broker.username,
        "password": lab.broker.password,
    });
    lab.cluster
        .apply_manifest(&build_secret_manifest("rabbitmq", &secret_data))
        .await?;
    let restarted_at = Instant::now();
    let operator = Operator::start(lab, binary).await?;
    operator
        .wait_for_metric(RECONCILED_SERIES, resource_count, METRICS_POLL_INTERVAL)
        .await?;
    let restart_duration = restarted_at.elapsed();
    let restart_write_count = proxy.count_writes();

    tokio::time::sleep_until((restarted_at + RECONCILE_INTERVAL * 49 / 10).into()).await;
    let initial_request_count = proxy.count_sent_occurrences(" /api/");
    let initial_write_count = count_api_server_writes(lab)?;
    tokio::time::sleep(10 * RECONCILE_INTERVAL).await;
    let idle_request_count = proxy.count_sent_occurrences(" /api/") - initial_request_count;
    let idle_write_count = count_api_server_writes(lab)? - initial_write_count;
    let idle_memory_mib = operator.read_memory_mib("VmRSS")?;

    let max_repair_seconds = measure_max_repair_seconds(&management, resource_count).await?;
    let peak_memory_mib = creation_peak_mib.max(operator.read_memory_mib("VmHWM")?);
    let mut measurements = vec![
        ("resources", resource_count as f64),
        (
            "the same declarations sent straight to the broker, s",
            baseline_duration.as_secs_f64(),
        ),
        (
            "from kubectl apply to all Ready, s",
            creation_duration.as_secs_f64(),
        ),
        (
            "ratio of the two",
            creation_duration.div_duration_f64(baseline_duration),
        ),
        (
            "from a restart until each is reconciled, s",
            restart_duration.as_secs_f64(),
        ),
        ("writes to the broker meanwhile", restart_write_count as f64),
        (
            "at rest: broker requests in an interval of 4 s",
            idle_request_count as f64 / 10.0,
        ),
        (
            "at rest: writes to the API server in 40 s, but for the Lease",
            idle_write_count as f64,
        ),
        ("at rest: resident, MiB", idle_memory_mib),
        ("peak resident, MiB", peak_memory_mib),
        (
            "slowest of 5 repairs of a deleted exchange, s",
            max_repair_seconds,
        ),
    ];
    measurements.extend(drift::measure_drift_detection(lab, VHOST).await?);
    Ok(measurements)
}

/// Counts the operator's writes in the audit log, except those to its Lease.
fn count_api_server_writes(lab: &Lab) -> Result<usize> {
    let audit_log = fs::read_to_string(&lab.cluster.audit_log_path)?;
    Ok(audit_log
        .lines()
        .filter(|line| !line.contains("/leases"))
        .count())
}

/// Deletes [`REPAIR_SAMPLE_COUNT`] exchanges one after another, and returns the longest time until
/// the operator declared one again.
async fn measure_max_repair_seconds(
    management: &ManagementClient,
    resource_count: usize,
) -> Result<f64> {
    let mut max_seconds = 0.0_f64;
    for index in 0..REPAIR_SAMPLE_COUNT {
        tokio::time::sleep(RECONCILE_INTERVAL.mul_f64(fastrand::f64())).await;
        let name = get_resource_name(index * resource_count / REPAIR_SAMPLE_COUNT);
        let exchange = format!("dormouse.{name}.out");
        let deleted_at = Instant::now();
        management.delete(&["exchanges", VHOST, &exchange]).await?;
        wait_until("the repair", async || {
            management.get(&["exchanges", VHOST, &exchange]).await
        })
        .await?;
        max_seconds = max_seconds.max(deleted_at.elapsed().as_secs_f64());
    }
    Ok(max_seconds)
}

/// Declares `resource_count` copies of the objects in `sample_definitions` on a new broker,
/// sequentially on one connection, and returns the time that this takes.
async fn time_direct_declarations(
    lab: &Lab,
    sample_definitions: &Value,
    resource_count: usize,
) -> Result<Duration> {
    let options = RabbitMqOptions {
        version: lab.broker.requested_version,
        ..RabbitMqOptions::default()
    };
    let node = RabbitMqNode::start(&lab.directory.join("direct"), &lab.pki, options).await?;
    let management = node.broker.build_management_client().with_keep_alive();
    let started_at = Instant::now();
    for index in 0..resource_count {
        let definitions = sample_definitions
            .to_string()
            .replace(EXCHANGE_PLACEHOLDER, &get_resource_name(index));
        let definitions: Value = serde_json::from_str(&definitions)?;
        for kind in ["policies", "queues", "exchanges", "bindings"] {
            let objects = definitions[kind]
                .as_array()
                .with_context(|| format!("the definitions have no {kind}"))?;
            // Objects that all resources share are declared only with the first.
            for object in objects
                .iter()
                .filter(|object| index == 0 || object.to_string().contains("delay-"))
            {
                declare_object(&management, kind, object).await?;
            }
        }
    }
    Ok(started_at.elapsed())
}

/// `kind` is the key under which a definitions export lists `object`.
async fn declare_object(
    management: &ManagementClient,
    kind: &str,
    object: &Value,
) -> Result<Value> {
    let get_field = |key: &str| object[key].as_str().unwrap_or_default();
    if kind == "bindings" {
        let destination_type = &get_field("destination_type")[..1];
        let path = [
            kind,
            "/",
            "e",
            get_field("source"),
            destination_type,
            get_field("destination"),
        ];
        return management.post(&path, object.clone()).await;
    }
    management
        .put(&[kind, "/", get_field("name")], object.clone())
        .await
}
