//! [`TestEnvironment`]: its setup, and the processes that it owns.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::{
    amqp::AmqpClient,
    lab::{
        Lab,
        kubelet::{FakeKubelet, RunningPod},
        kubernetes::KubernetesCluster,
        pki::generate_random_string,
        process::{ChildProcess, allocate_port},
        rabbitmq::{FAST_DEAD_LETTER_RETRY_CONFIG, RabbitMqNode, RabbitMqOptions},
    },
    management::{ManagementClient, build_http_client},
    wait::wait_until,
};

use super::provisioning::{add_vhost, start_dedicated_broker};

pub const DORMOUSE_BINARY: &str = env!("CARGO_BIN_EXE_dormouse");

/// The number of log lines that a failed test prints.
const PRINTED_LOG_LINE_COUNT: usize = 60;

/// A namespace, vhost, broker user, operator and kubelet that only one test uses.
pub struct TestEnvironment {
    pub lab: Lab,
    pub namespace: String,
    /// The broker user in the Secret `rabbitmq`. It is also the name of the operator's Lease.
    pub username: String,
    pub vhost: String,
    pub password: String,
    /// Authenticates as the broker's administrator.
    pub management: ManagementClient,
    /// Connected to `vhost` as the broker's administrator.
    pub client: AmqpClient,
    /// Contains this test's logs and temporary files.
    pub directory: PathBuf,
    /// The address of the operator's probes and metrics.
    operator_address: String,
    operator: Option<ChildProcess>,
    kubelet: Option<FakeKubelet>,
}

impl TestEnvironment {
    /// Creates an environment on the lab's shared servers.
    pub async fn new() -> Result<Self> {
        Self::from_lab(Lab::from_env()?, "").await
    }

    /// Creates an environment on the servers of `lab`, in a vhost whose name starts with
    /// `vhost_prefix`.
    pub async fn from_lab(lab: Lab, vhost_prefix: &str) -> Result<Self> {
        let namespace = format!("test-{}", generate_random_string(8));
        let username = namespace.clone();
        let password = generate_random_string(20);
        let vhost = format!("{vhost_prefix}{namespace}");
        let directory = lab.directory.join(&namespace);
        fs::create_dir(&directory)?;

        let management = lab.broker.build_management_client();
        management
            .put(
                &["users", &username],
                json!({"password": password, "tags": "policymaker"}),
            )
            .await?;
        add_vhost(&lab.broker, &vhost, &username).await?;
        let client = AmqpClient::connect(&lab.broker.get_amqp_url(&vhost)).await?;

        let mut env = Self {
            lab,
            namespace,
            username,
            vhost,
            password,
            management,
            client,
            directory,
            operator_address: format!("127.0.0.1:{}", allocate_port()?),
            operator: None,
            kubelet: None,
        };
        env.set_up_namespace().await?;
        Ok(env)
    }

    /// Creates an environment on a new broker, with `extra_config` appended to `rabbitmq.conf`.
    pub async fn with_dedicated_broker(extra_config: &str) -> Result<(Self, RabbitMqNode)> {
        let mut lab = Lab::from_env()?;
        let options = RabbitMqOptions {
            extra_config,
            advanced_config: Some(FAST_DEAD_LETTER_RETRY_CONFIG),
            skip_extra_plugins: true,
            ..Default::default()
        };
        let node = start_dedicated_broker(&mut lab, options).await?;
        Ok((Self::from_lab(lab, "").await?, node))
    }

    /// Creates an environment with the DelayQueue `future`, which this version cannot deserialize.
    /// Returns the control plane of its dedicated cluster too, which stops when dropped.
    pub async fn with_unreadable_resource() -> Result<(Self, Vec<ChildProcess>)> {
        let mut env = Self::new().await?;
        let control_plane = env.switch_to_new_cluster().await?;

        // The CRD of a later version can allow a strategy that this version does not know.
        let path =
            "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/strategy/enum/-";
        let patch = json!([{"op": "add", "path": path, "value": "Future"}]).to_string();
        env.run_kubectl(&[
            "patch",
            "crd/delayqueues.dormouse.dev",
            "--type=json",
            "--patch",
            &patch,
        ])
        .await?;
        env.set_up_namespace().await?;

        let manifest = env.build_delay_queue(
            "future",
            json!({"exchange": "future", "strategy": "Future"}),
        );
        wait_until("the patched schema", async || {
            env.apply_manifest(&manifest).await
        })
        .await?;
        Ok((env, control_plane))
    }

    /// Starts an empty Kubernetes cluster, installs the CRDs and RBAC rules, and makes it this
    /// environment's cluster. Returns its control plane, which stops when dropped. Call
    /// [`Self::set_up_namespace`] afterwards.
    pub async fn switch_to_new_cluster(&mut self) -> Result<Vec<ChildProcess>> {
        let directory = self.directory.join("kubernetes");
        let (cluster, control_plane) =
            KubernetesCluster::start(&directory, &self.lab.pki, Default::default()).await?;
        self.lab.cluster = cluster;
        self.lab.install_manifests().await?;
        Ok(control_plane)
    }

    /// Creates the namespace and its Secrets, and starts an operator and a kubelet for it.
    pub async fn set_up_namespace(&mut self) -> Result<()> {
        self.create_namespace(&self.namespace).await?;
        self.set_rabbitmq_secret(json!({})).await?;
        self.apply_secret("redis", json!({"url": self.lab.redis_url}))
            .await?;
        self.start_operator().await?;
        self.start_kubelet().await
    }

    /// Starts the operator with the default flags. Kills a running operator first.
    pub async fn start_operator(&mut self) -> Result<()> {
        self.start_operator_with_flags(&[]).await
    }

    /// Like [`Self::start_operator`], with `flags` that override the defaults.
    pub async fn start_operator_with_flags(&mut self, flags: &[&str]) -> Result<()> {
        self.kill_operator();
        let default_flags = [
            "--namespace",
            &self.namespace,
            "--lease",
            &self.username,
            "--identity=first",
            "--listen",
            &self.operator_address,
            "--resync=2s",
            "--count-interval=1s",
        ];
        let args = [&default_flags, flags].concat();
        let log_path = self.directory.join("operator.log");
        self.operator = Some(
            self.lab
                .start_operator(Path::new(DORMOUSE_BINARY), &args, &log_path)
                .await?,
        );
        Ok(())
    }

    /// Kills the operator with SIGKILL, if it is running.
    pub fn kill_operator(&mut self) {
        self.operator = None;
    }

    pub fn get_operator_process(&mut self) -> Result<&mut ChildProcess> {
        self.operator
            .as_mut()
            .context("the operator is not running")
    }

    /// Returns the status code and body of `path` on the operator's probe and metrics server.
    pub async fn fetch_operator_endpoint(&self, path: &str) -> Result<(u16, String)> {
        http_get(&format!("http://{}{path}", self.operator_address)).await
    }

    /// Starts the kubelet, which runs the namespace's scheduler pods as local processes.
    pub async fn start_kubelet(&mut self) -> Result<()> {
        let binary = Path::new(DORMOUSE_BINARY);
        self.kubelet = Some(
            FakeKubelet::start(&self.lab, Some(&self.namespace), binary, &self.directory).await?,
        );
        Ok(())
    }

    /// Moves the kubelet to the caller, so that [`Self::start_kubelet`] does not drop it.
    pub fn take_kubelet(&mut self) -> Option<FakeKubelet> {
        self.kubelet.take()
    }

    /// Kills every scheduler. None restarts until [`Self::start_kubelet`] is called.
    pub fn kill_kubelet(&mut self) {
        self.kubelet = None;
    }

    /// Waits until exactly `count` pods are running, and all of them are ready.
    pub async fn wait_for_ready_pods(&self, count: usize) -> Result<Vec<RunningPod>> {
        self.wait_for_pods(count, true).await
    }

    /// Waits until exactly `count` pods are running, and none of them is ready.
    pub async fn wait_for_unready_pods(&self, count: usize) -> Result<Vec<RunningPod>> {
        self.wait_for_pods(count, false).await
    }

    async fn wait_for_pods(&self, count: usize, is_ready: bool) -> Result<Vec<RunningPod>> {
        wait_until(
            &format!("{count} pods with is_ready={is_ready}"),
            async || {
                let pods = self
                    .kubelet
                    .as_ref()
                    .context("the kubelet is not running")?
                    .list_running_pods();
                ensure!(pods.len() == count, "{} pods are running", pods.len());
                ensure!(
                    pods.iter().all(|pod| pod.is_ready == is_ready),
                    "a pod has is_ready={}",
                    !is_ready
                );
                Ok(pods)
            },
        )
        .await
    }

    /// Returns the concatenated logs of this test's processes.
    pub fn read_logs(&self) -> String {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "log"))
            .filter_map(|path| fs::read_to_string(path).ok())
            .collect()
    }

    /// Waits until a process has logged a line that contains all of `fragments`.
    pub async fn wait_for_log_line(&self, fragments: &[&str]) -> Result<()> {
        let is_match = |line: &str| fragments.iter().all(|fragment| line.contains(fragment));
        wait_until(&format!("a log line with {fragments:?}"), async || {
            ensure!(
                self.read_logs().lines().any(is_match),
                "no log line matches"
            );
            Ok(())
        })
        .await
    }
}

impl Drop for TestEnvironment {
    /// Prints the end of the logs. The test harness shows it only if the test fails.
    fn drop(&mut self) {
        let logs = self.read_logs();
        let lines: Vec<_> = logs
            .lines()
            .filter(|line| !line.contains(": create "))
            .collect();
        let start_index = lines.len().saturating_sub(PRINTED_LOG_LINE_COUNT);
        println!("{}", lines[start_index..].join("\n"));
    }
}

/// Returns the status code and body of the response to a GET request for `url`.
pub async fn http_get(url: &str) -> Result<(u16, String)> {
    let response = build_http_client().get(url).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}
