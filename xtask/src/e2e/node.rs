//! A single-node cluster with real pods. RabbitMQ and Redis are behind Services in the namespace
//! `messaging`.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit};
use serde_json::{Value, json};
use xtask::{
    lab::{
        get_lab_root, get_repository_root,
        kubernetes::{ClusterOptions, KubernetesCluster},
        pki::Pki,
        process::ChildProcess,
        rabbitmq::{RabbitMqNode, RabbitMqOptions},
        redis::{self, RedisOptions, RedisServer},
        tools::{self, RabbitMqVersion},
    },
    wait::wait_until,
};

/// The address of the bridge that `isolate.sh` creates.
const NODE_IP: &str = "10.244.0.1";
const PAUSE_IMAGE: &str = "localhost/pause:lab";
/// The name and the cluster IP of each Service.
const SERVICES: [(&str, &str); 2] = [("rabbitmq", "10.96.0.20"), ("redis", "10.96.0.21")];

pub struct Node {
    pub directory: PathBuf,
    pub cluster: KubernetesCluster,
    pub rabbitmq: RabbitMqNode,
    pub redis: RedisServer,
    processes: Vec<ChildProcess>,
}

impl Node {
    /// Starts every component with its data in `directory`. Call it only inside `isolate.sh`,
    /// because the servers listen on all interfaces.
    pub async fn start(directory: &Path, version: RabbitMqVersion) -> Result<Self> {
        let pki = Pki::create(directory)?;
        let advertise_flag = format!("--advertise-address={NODE_IP}");
        let api_server_flags = &[
            "--bind-address=0.0.0.0",
            &advertise_flag,
            "--endpoint-reconciler-type=lease",
            "--kubelet-preferred-address-types=InternalIP",
        ];
        let cluster_options = ClusterOptions {
            api_server_flags,
            enable_all_controllers: true,
            ..Default::default()
        };
        let rabbitmq_config = "listeners.tcp.2 = 0.0.0.0:5672\nmanagement.tcp.ip = 0.0.0.0";
        let rabbitmq_options = RabbitMqOptions {
            version,
            extra_config: rabbitmq_config,
            ..Default::default()
        };
        let redis_config = format!("{}bind 0.0.0.0", redis::DURABLE_CONFIG);
        let redis_options = RedisOptions {
            extra_config: &redis_config,
            ..Default::default()
        };
        let kubernetes_directory = directory.join("kubernetes");
        let rabbitmq_directory = directory.join("rabbitmq");
        let redis_directory = directory.join("redis");
        let ((cluster, processes), rabbitmq, redis) = tokio::try_join!(
            KubernetesCluster::start(&kubernetes_directory, &pki, cluster_options),
            RabbitMqNode::start(&rabbitmq_directory, &pki, rabbitmq_options),
            RedisServer::start(&redis_directory, &pki, redis_options),
        )?;
        fs::create_dir(directory.join("bin"))?;
        fs::create_dir(directory.join("cni"))?;
        symlink(
            get_repository_root().join("xtask/src/e2e/docker.sh"),
            directory.join("bin/docker"),
        )?;
        let mut node = Self {
            directory: directory.into(),
            cluster,
            rabbitmq,
            redis,
            processes,
        };
        node.start_containerd().await?;
        node.load_pause_image().await?;
        node.start_kubernetes_components()?;
        node.start_dns_server()?;
        node.create_services().await?;
        Ok(node)
    }

    /// Runs `script` with Bash in the repository root, with `docker`, `kubectl` and `helm` on
    /// `PATH`.
    pub async fn run_script(&self, script: &str) -> Result<()> {
        let search_path = format!(
            "{}:{}:{}",
            self.directory.join("bin").display(),
            self.cluster.bin_directory.display(),
            env::var("PATH")?
        );
        let mut command = ChildProcess::build_command("bash");
        command
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(get_repository_root());
        command.env("PATH", search_path);
        command.env("KUBECONFIG", &self.cluster.admin_kubeconfig);
        command.env("DORMOUSE_IMAGES", get_lab_root().join("images"));
        for name in [
            "KUBECACHEDIR",
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
        ] {
            command.env(name, self.directory.join("cache"));
        }
        command.env("RABBITMQ_USER", &self.rabbitmq.broker.username);
        command.env("RABBITMQ_PASSWORD", &self.rabbitmq.broker.password);
        let status = ChildProcess::run_attached(&mut command).await?;
        ensure!(status.success(), "this script failed ({status}):\n{script}");
        Ok(())
    }

    fn spawn_daemon(&mut self, program: &Path, args: &[&str]) -> Result<()> {
        let log_path = self
            .directory
            .join(program.file_name().unwrap_or_default())
            .with_extension("log");
        let mut command = ChildProcess::build_command(program);
        command.args(args).current_dir(&self.directory);
        self.processes
            .push(ChildProcess::spawn(&mut command, &log_path)?);
        Ok(())
    }

    async fn start_containerd(&mut self) -> Result<()> {
        let cni_directory = self.directory.join("cni");
        fs::write(
            cni_directory.join("pods.conflist"),
            build_cni_config().to_string(),
        )?;
        let config = format!(
            r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = {cni_directory:?} }}
"#
        );
        fs::write(self.directory.join("containerd.toml"), config)?;
        self.spawn_daemon(Path::new("containerd"), &["--config=containerd.toml"])?;
        wait_until("containerd", async || {
            Ok(fs::metadata("/run/containerd/containerd.sock")?)
        })
        .await
        .map(drop)
    }

    /// Builds the sandbox image from BusyBox, because no registry is reachable.
    async fn load_pause_image(&self) -> Result<()> {
        let context_directory = self.directory.join("pause");
        fs::create_dir(&context_directory)?;
        fs::copy("/bin/busybox", context_directory.join("sleep"))?;
        let dockerfile = "FROM scratch\nCOPY sleep /\nENTRYPOINT [\"/sleep\", \"999d\"]\n";
        fs::write(context_directory.join("Dockerfile"), dockerfile)?;
        let script = format!(
            "docker build --quiet --tag {PAUSE_IMAGE} {context_directory:?}
             docker push {PAUSE_IMAGE}"
        );
        self.run_script(&script).await
    }

    /// Starts the kubelet, kube-proxy and kube-scheduler.
    fn start_kubernetes_components(&mut self) -> Result<()> {
        let kubeconfig = self.cluster.admin_kubeconfig.display().to_string();
        fs::write(
            self.directory.join("kubelet.json"),
            build_kubelet_config()?.to_string(),
        )?;
        fs::write(
            self.directory.join("proxy.json"),
            build_kube_proxy_config(&kubeconfig).to_string(),
        )?;
        let bin_directory = tools::KUBERNETES_NODE.ensure_bin_directory()?;
        let kubelet_flags = [
            "--config=kubelet.json",
            "--kubeconfig",
            &kubeconfig,
            "--node-ip",
            NODE_IP,
        ];
        self.spawn_daemon(&bin_directory.join("kubelet"), &kubelet_flags)?;
        self.spawn_daemon(&bin_directory.join("kube-proxy"), &["--config=proxy.json"])?;
        let scheduler_flags = [
            "--kubeconfig",
            &kubeconfig,
            "--leader-elect=false",
            "--secure-port=0",
        ];
        self.spawn_daemon(
            &self.cluster.bin_directory.join("kube-scheduler"),
            &scheduler_flags,
        )
    }

    /// Starts a DNS server that resolves only the names of [`SERVICES`].
    fn start_dns_server(&mut self) -> Result<()> {
        let record_flags = SERVICES.map(|(name, cluster_ip)| {
            format!("--host-record={name}.messaging.svc.cluster.local,{cluster_ip}")
        });
        let mut flags = vec![
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--address=/#/",
        ];
        flags.extend(record_flags.iter().map(String::as_str));
        self.spawn_daemon(Path::new("dnsmasq"), &flags)
    }

    /// Creates a Service and a `hostNetwork` pod for each server. The pod makes the server the
    /// endpoint of the Service and of a port-forward.
    async fn create_services(&self) -> Result<()> {
        let rabbitmq_ports = json!([
            {"name": "amqp", "port": 5672, "targetPort": 5672},
            {"name": "management", "port": 15672, "targetPort": self.rabbitmq.broker.http_port},
        ]);
        let redis_ports = json!([{"name": "redis", "port": 6379, "targetPort": self.redis.port}]);
        self.cluster
            .run_kubectl(&["create", "namespace", "messaging"])
            .await?;
        for ((name, cluster_ip), ports) in SERVICES.into_iter().zip([rabbitmq_ports, redis_ports]) {
            let metadata = json!({"name": name, "namespace": "messaging", "labels": {"app": name}});
            let pod = json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": {"hostNetwork": true, "containers": [{"name": name, "image": PAUSE_IMAGE}]},
            });
            wait_until("the namespace's service account", async || {
                self.cluster.apply_manifest(&pod).await
            })
            .await?;
            let service = json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata,
                "spec": {"clusterIP": cluster_ip, "selector": {"app": name}, "ports": ports},
            });
            self.cluster.apply_manifest(&service).await?;
        }
        self.run_script(
            "kubectl --namespace messaging wait --for=condition=Ready pods --all --timeout=120s",
        )
        .await
    }
}

fn build_cni_config() -> Value {
    let ipam = json!({
        "type": "host-local",
        "subnet": "10.244.0.0/24",
        "gateway": NODE_IP,
        "routes": [{"dst": "10.96.0.0/24"}],
    });
    let bridge = json!({"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": ipam});
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
}

fn build_kubelet_config() -> Result<Value> {
    let (_soft_limit, max_open_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // The kubelet is not reachable from outside the test's network namespace.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        "failSwapOn": false,
        "failCgroupV1": false,
        // The kubelet must not change the host's settings, or exceed this process's limits.
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "maxOpenFiles": max_open_files,
        // An image that is garbage-collected cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }))
}

fn build_kube_proxy_config(kubeconfig: &str) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "mode": "nftables",
        "oomScoreAdj": 0,
        // The size of the conntrack table is a host-wide setting, so it is left unchanged.
        "conntrack": {"min": 0, "maxPerCore": 0},
    })
}
