//! Starts Kubernetes, RabbitMQ and Redis together, and runs the operator against them.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use super::{
    environment::{LAB_ENV_VAR, get_lab_root, get_repository_root},
    installation::RabbitMqInstallation,
    kubernetes::{ClusterOptions, KubernetesCluster},
    manifests::build_secret_manifest,
    pki::Pki,
    process::{ChildProcess, capture_stdout},
    rabbitmq::{BrokerInfo, RabbitMqNode, RabbitMqOptions},
    redis::{RedisOptions, RedisServer},
    tools::{self, RabbitMqVersion},
};
use crate::wait::wait_until;

/// The addresses and credentials of a running lab.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lab {
    pub directory: PathBuf,
    pub pki: Pki,
    pub cluster: KubernetesCluster,
    pub broker: BrokerInfo,
    pub redis_url: String,
}

/// Owns a lab's processes. Dropping it kills them, and then deletes the lab's directory.
pub struct LabServers {
    /// `kube-controller-manager`, `kube-apiserver` and `etcd`, in this order.
    pub control_plane: Vec<ChildProcess>,
    pub rabbitmq: RabbitMqNode,
    pub redis: RedisServer,
    _data_directory: TempDir,
}

/// Copies a lab's logs to `output_directory` when dropped. It must be dropped before the lab's
/// [`LabServers`].
pub struct LogExportGuard {
    lab_directory: PathBuf,
    output_directory: PathBuf,
}

impl LogExportGuard {
    pub fn new(lab: &Lab, output_directory: PathBuf) -> Self {
        Self {
            lab_directory: lab.directory.clone(),
            output_directory,
        }
    }
}

impl Drop for LogExportGuard {
    fn drop(&mut self) {
        let script = r#"rm -rf "$0" && mkdir "$0" && cp --parents ./*.log ./*/*.log "$0""#;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(&self.output_directory)
            .current_dir(&self.lab_directory);
        let _ = shell.output();
    }
}

impl Lab {
    /// Starts the servers with a durable Redis, and calls [`Self::install_manifests`].
    pub async fn start(version: RabbitMqVersion) -> Result<(Self, LabServers)> {
        Self::start_with_options(
            RabbitMqOptions {
                version,
                ..Default::default()
            },
            RedisOptions::with_durable_config(),
        )
        .await
    }

    /// Like [`Self::start`], with the given server options.
    pub async fn start_with_options(
        rabbitmq_options: RabbitMqOptions<'_>,
        redis_options: RedisOptions<'_>,
    ) -> Result<(Self, LabServers)> {
        let (lab, servers) = Self::start_servers(rabbitmq_options, redis_options).await?;
        lab.install_manifests().await?;
        Ok((lab, servers))
    }

    /// Starts the servers, and installs nothing in the cluster.
    pub async fn start_servers(
        rabbitmq_options: RabbitMqOptions<'_>,
        redis_options: RedisOptions<'_>,
    ) -> Result<(Self, LabServers)> {
        tools::install_server_packages(rabbitmq_options.version)?;
        let version = RabbitMqInstallation::find_or_install(rabbitmq_options.version)?.release;
        eprintln!("Starting Kubernetes, RabbitMQ {version} and Redis on loopback");
        fs::create_dir_all(get_lab_root())?;
        let owner_only = fs::Permissions::from_mode(0o700);
        let data_directory = tempfile::Builder::new()
            .prefix("run-")
            .permissions(owner_only)
            .tempdir_in(get_lab_root())?;
        let directory = data_directory.path().to_owned();
        let pki = Pki::create(&directory)?;
        let kubernetes_directory = directory.join("kubernetes");
        let rabbitmq_directory = directory.join("rabbitmq");
        let redis_directory = directory.join("redis");
        let ((cluster, control_plane), rabbitmq, redis) = tokio::try_join!(
            KubernetesCluster::start(&kubernetes_directory, &pki, ClusterOptions::default()),
            RabbitMqNode::start(&rabbitmq_directory, &pki, rabbitmq_options),
            RedisServer::start(&redis_directory, &pki, redis_options),
        )?;
        let lab = Self {
            directory,
            pki,
            cluster,
            broker: rabbitmq.broker.clone(),
            redis_url: redis.get_url(),
        };
        Ok((
            lab,
            LabServers {
                control_plane,
                rabbitmq,
                redis,
                _data_directory: data_directory,
            },
        ))
    }

    /// Returns the lab that `cargo xtask test` started.
    pub fn from_env() -> Result<Self> {
        let json = std::env::var(LAB_ENV_VAR)
            .context("this test needs real servers: run it with `cargo xtask test`")?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Applies the CRDs, the operator's RBAC objects, and the Secrets `rabbitmq` and `redis`.
    pub async fn install_manifests(&self) -> Result<()> {
        self.install_manifests_from(get_repository_root()).await
    }

    /// Like [`Self::install_manifests`], with the CRDs and the chart in `source_directory`.
    pub async fn install_manifests_from(&self, source_directory: &Path) -> Result<()> {
        let crd_directory = source_directory.join("crds");
        self.cluster
            .run_kubectl(&["apply", "--filename", &crd_directory.to_string_lossy()])
            .await?;
        let BrokerInfo {
            username,
            password,
            amqp_port,
            ..
        } = &self.broker;
        let rabbitmq_secret = json!({
            "uri": self.broker.get_management_uri(),
            "amqpUri": format!("amqp://127.0.0.1:{amqp_port}"),
            "username": username,
            "password": password,
        });
        let mut helm = tools::build_helm_template_command(source_directory)?;
        helm.args(["--namespace=default", "--show-only=templates/rbac.yaml"]);
        let manifests = [
            capture_stdout(&mut helm)?,
            build_secret_manifest("rabbitmq", &rabbitmq_secret).to_string(),
            build_secret_manifest("redis", &json!({"url": self.redis_url})).to_string(),
        ];
        self.cluster
            .apply_manifest(&manifests.join("\n---\n"))
            .await?;
        wait_until("the CRDs", async || {
            self.cluster.run_kubectl(&["get", "dq,dlp"]).await.map(drop)
        })
        .await
    }

    /// Runs `dormouse operator` with `args`, and with only the permissions that the chart grants.
    pub fn spawn_operator(
        &self,
        binary: &Path,
        args: &[&str],
        log_path: &Path,
    ) -> Result<ChildProcess> {
        let mut command = ChildProcess::build_command(binary);
        command.arg("operator").args(args);
        command.env("KUBECONFIG", &self.cluster.operator_kubeconfig);
        command.env("DORMOUSE_LISTEN", "127.0.0.1:0");
        ChildProcess::spawn(&mut command, log_path)
    }

    /// Like [`Self::spawn_operator`], and waits until the operator is the leader.
    pub async fn start_operator(
        &self,
        binary: &Path,
        args: &[&str],
        log_path: &Path,
    ) -> Result<ChildProcess> {
        let log_offset = fs::metadata(log_path).map_or(0, |metadata| metadata.len() as usize);
        let mut operator = self.spawn_operator(binary, args, log_path)?;
        let check_watching = async || {
            let log = fs::read_to_string(log_path)?;
            ensure!(
                log[log_offset..].contains("watching"),
                "the operator has not started its watches"
            );
            Ok(())
        };
        operator
            .wait_until_ready("the operator", check_watching)
            .await?;
        Ok(operator)
    }
}
