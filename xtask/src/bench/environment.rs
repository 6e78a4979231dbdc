//! A lab that is tuned for benchmarks, with the operator and the fake kubelet running.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use nix::unistd::Pid;
use serde_json::{Value, json};
use xtask::{
    amqp::AmqpClient,
    lab::{
        Lab, LabServers, build_resource_manifest,
        kubelet::FakeKubelet,
        process::{ChildProcess, capture_stdout},
        redis::run_redis_command,
        tools::RabbitMqVersion,
    },
};

use super::{process_stats::read_cpu_micros, report::Measurements};

/// Fields are dropped in order, so the pods and the operator stop before the servers.
pub struct BenchmarkEnvironment {
    pub lab: Lab,
    pub binary: PathBuf,
    pub kubelet: FakeKubelet,
    operator: ChildProcess,
    servers: LabServers,
}

impl BenchmarkEnvironment {
    /// Starts new servers, and runs `binary` as the operator and for every pod.
    pub async fn start(version: RabbitMqVersion, binary: &Path) -> Result<Self> {
        let (lab, servers) = Lab::start(version).await?;
        // Production settings, for every subject. With the default minimum size of 64 MB, a busy
        // Redis rewrites its append-only file every few seconds.
        let config_command = [
            "CONFIG",
            "SET",
            "appendfsync",
            "everysec",
            "auto-aof-rewrite-min-size",
            "2gb",
        ];
        run_redis_command::<()>(&lab.redis_url, &config_command).await?;
        // The control plane gets the lowest priority, because in production it has its own
        // machines.
        for process in &servers.control_plane {
            capture_stdout(Command::new("renice").args([
                "-n",
                "19",
                "-g",
                &process.get_pid().to_string(),
            ]))?;
        }
        let operator = lab
            .start_operator(binary, &[], &lab.directory.join("operator.log"))
            .await?;
        let kubelet = FakeKubelet::start(&lab, None, binary, &lab.directory.join("pods")).await?;
        Ok(Self {
            lab,
            binary: binary.into(),
            kubelet,
            operator,
            servers,
        })
    }

    pub fn get_broker_pid(&self) -> Result<Pid> {
        Ok(self.servers.rabbitmq.get_process()?.get_pid())
    }

    pub fn get_redis_pid(&self) -> Result<Pid> {
        Ok(self.servers.redis.get_process()?.get_pid())
    }

    pub fn get_operator_pid(&self) -> Pid {
        self.operator.get_pid()
    }

    /// Runs `work`, which handles `message_count` messages. Returns its result, and the CPU time
    /// per message of the broker, Redis, the schedulers and this process.
    pub async fn profile_cpu<T>(
        &self,
        message_count: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Measurements)> {
        let broker_pid = self.get_broker_pid()?;
        let redis_pid = self.get_redis_pid()?;
        let scheduler_pids = self
            .kubelet
            .list_running_pods()
            .iter()
            .map(|pod| pod.pid)
            .collect();
        let components = [
            ("broker CPU per message, µs", vec![broker_pid]),
            ("Redis CPU per message, µs", vec![redis_pid]),
            ("scheduler CPU per message, µs", scheduler_pids),
            (
                "publisher and consumer CPU per message, µs",
                vec![Pid::this()],
            ),
        ];
        let read_totals = || -> Result<Vec<f64>> {
            components
                .iter()
                .map(|(_, pids)| pids.iter().copied().map(read_cpu_micros).sum())
                .collect()
        };
        let initial_totals = read_totals()?;
        let result = work.await?;
        let final_totals = read_totals()?;
        let mut measurements = Vec::new();
        for (index, (label, _)) in components.iter().enumerate() {
            let used_micros = final_totals[index] - initial_totals[index];
            measurements.push((*label, used_micros / message_count as f64));
        }
        Ok((result, measurements))
    }

    /// Creates the vhost `name`, and returns a client that is connected to it.
    pub async fn create_vhost(&self, name: &str) -> Result<AmqpClient> {
        self.lab
            .broker
            .build_management_client()
            .put(&["vhosts", name], json!({}))
            .await?;
        AmqpClient::connect(&self.lab.broker.get_amqp_url(name)).await
    }

    /// Applies a resource of `kind` that is named after its `vhost`, and waits until it is Ready.
    pub async fn apply_resource(&self, kind: &str, vhost: &str, mut spec: Value) -> Result<()> {
        spec["rabbitmq"] = json!({"secretRef": {"name": "rabbitmq"}, "vhost": vhost});
        self.apply_named_resource(kind, vhost, &spec).await
    }

    /// Applies the resource `name` of `kind` with the complete `spec`, and waits until it is Ready.
    pub async fn apply_named_resource(&self, kind: &str, name: &str, spec: &Value) -> Result<()> {
        let cluster = &self.lab.cluster;
        cluster
            .apply_manifest(&build_resource_manifest(kind, name, spec))
            .await?;
        cluster
            .run_kubectl(&[
                "wait",
                "--for=condition=Ready",
                "--timeout=120s",
                kind,
                name,
            ])
            .await
            .map(drop)
    }
}
