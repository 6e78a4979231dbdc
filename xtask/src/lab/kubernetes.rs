//! A Kubernetes control plane with RBAC, and `kubectl` for it.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{
    pki::{Pki, generate_random_string},
    process::{ChildProcess, allocate_port},
    tools::{self, PackageSet},
};

/// The files that give access to a running control plane.
#[derive(Clone, Serialize, Deserialize)]
pub struct KubernetesCluster {
    pub bin_directory: PathBuf,
    pub admin_kubeconfig: PathBuf,
    /// For a user with only the permissions that the chart grants the operator.
    pub operator_kubeconfig: PathBuf,
    /// One JSON line for each write request of the operator.
    pub audit_log_path: PathBuf,
}

pub struct ClusterOptions<'a> {
    pub packages: PackageSet,
    /// Additional flags for `kube-apiserver`, which override the lab's defaults.
    pub api_server_flags: &'a [&'a str],
    /// Runs every controller of `kube-controller-manager`, which a real node requires.
    pub enable_all_controllers: bool,
}

impl Default for ClusterOptions<'_> {
    fn default() -> Self {
        Self {
            packages: tools::KUBERNETES,
            api_server_flags: &[],
            enable_all_controllers: false,
        }
    }
}

/// The chart's service account, for a release in namespace `default`.
const OPERATOR_USER: &str = "system:serviceaccount:default:dormouse";
const DEFAULT_CONTROLLERS: &str = "deployment,replicaset,disruption,garbagecollector,\
                                   namespace,serviceaccount,root-ca-cert-publisher";

impl KubernetesCluster {
    /// Starts a control plane with its data in `directory`. Also returns its processes:
    /// `kube-controller-manager`, `kube-apiserver` and `etcd`, in this order.
    pub async fn start(
        directory: &Path,
        pki: &Pki,
        options: ClusterOptions<'_>,
    ) -> Result<(Self, Vec<ChildProcess>)> {
        fs::create_dir_all(directory)?;
        let bin_directory = options.packages.ensure_bin_directory()?;
        let port = allocate_port()?;
        let etcd_url = allocate_loopback_url()?;
        let peer_url = allocate_loopback_url()?;
        let mut tokens_csv = String::new();
        let mut create_user = |name: &str, group: &str| -> Result<PathBuf> {
            let token = generate_random_string(32);
            tokens_csv += &format!("{token},{name},{name},{group}\n");
            let kubeconfig_path = directory.join(format!("{}.kubeconfig", name.replace(':', "-")));
            fs::write(
                &kubeconfig_path,
                build_kubeconfig(port, pki, name, &token).to_string(),
            )?;
            Ok(kubeconfig_path)
        };
        let cluster = Self {
            admin_kubeconfig: create_user("admin", "system:masters")?,
            operator_kubeconfig: create_user(OPERATOR_USER, "operators")?,
            audit_log_path: directory.join("audit.log"),
            bin_directory,
        };
        fs::write(directory.join("tokens.csv"), tokens_csv)?;
        fs::write(
            directory.join("audit.json"),
            build_audit_policy().to_string(),
        )?;

        let spawn_component = |program: &str, flags: &[String]| {
            let mut command = ChildProcess::build_command(cluster.bin_directory.join(program));
            command.args(flags).current_dir(directory);
            if program == "kube-apiserver" {
                command.args(options.api_server_flags);
            }
            ChildProcess::spawn(&mut command, &directory.join(format!("{program}.log")))
        };
        let ca_path = pki.ca_path.display();
        let cert_path = pki.cert_path.display();
        let key_path = pki.key_path.display();
        let etcd = spawn_component(
            "etcd",
            &[
                "--data-dir=etcd".into(),
                format!("--listen-client-urls={etcd_url}"),
                format!("--advertise-client-urls={etcd_url}"),
                format!("--listen-peer-urls={peer_url}"),
                format!("--initial-advertise-peer-urls={peer_url}"),
                format!("--initial-cluster=default={peer_url}"),
            ],
        )?;
        let mut api_server = spawn_component(
            "kube-apiserver",
            &[
                format!("--etcd-servers={etcd_url}"),
                "--bind-address=127.0.0.1".into(),
                "--advertise-address=127.0.0.1".into(),
                "--endpoint-reconciler-type=none".into(),
                format!("--secure-port={port}"),
                format!("--tls-cert-file={cert_path}"),
                format!("--tls-private-key-file={key_path}"),
                "--token-auth-file=tokens.csv".into(),
                "--authorization-mode=RBAC".into(),
                "--service-cluster-ip-range=10.96.0.0/24".into(),
                "--service-account-issuer=https://kubernetes.default.svc".into(),
                format!("--service-account-key-file={cert_path}"),
                format!("--service-account-signing-key-file={key_path}"),
                "--audit-policy-file=audit.json".into(),
                "--audit-log-path=audit.log".into(),
            ],
        )?;
        api_server
            .wait_until_ready("kube-apiserver", async || {
                cluster.check_api_server_ready().await
            })
            .await?;
        let controllers = if options.enable_all_controllers {
            "*"
        } else {
            DEFAULT_CONTROLLERS
        };
        let mut controller_manager = spawn_component(
            "kube-controller-manager",
            &[
                format!("--kubeconfig={}", cluster.admin_kubeconfig.display()),
                "--leader-elect=false".into(),
                "--secure-port=0".into(),
                format!("--controllers={controllers}"),
                "--flex-volume-plugin-dir=volume-plugins".into(),
                format!("--root-ca-file={ca_path}"),
                "--kube-api-qps=200".into(),
                "--kube-api-burst=300".into(),
            ],
        )?;
        let check_service_account = async || {
            cluster
                .run_kubectl(&["get", "serviceaccount", "default"])
                .await
                .map(drop)
        };
        controller_manager
            .wait_until_ready("kube-controller-manager", check_service_account)
            .await?;
        Ok((cluster, vec![controller_manager, api_server, etcd]))
    }

    /// Fails unless the API server's `/readyz` succeeds.
    pub async fn check_api_server_ready(&self) -> Result<()> {
        self.run_kubectl(&["get", "--raw=/readyz"]).await.map(drop)
    }

    /// Returns a client with administrator permissions.
    pub async fn build_client(&self) -> Result<kube::Client> {
        let kubeconfig = kube::config::Kubeconfig::read_from(&self.admin_kubeconfig)?;
        Ok(
            kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
                .await?
                .try_into()?,
        )
    }

    /// Runs `kubectl apply` on `manifest`, which is displayed as JSON or YAML.
    pub async fn apply_manifest(&self, manifest: &impl Display) -> Result<()> {
        self.run_kubectl_with_input(&["apply", "--filename=-"], &manifest.to_string())
            .await
            .map(drop)
    }

    /// Runs `kubectl` as the administrator, and returns its stdout. If it fails, the error is its
    /// stderr, or its stdout if stderr is empty.
    pub async fn run_kubectl(&self, args: &[&str]) -> Result<String> {
        self.run_kubectl_with_input(args, "").await
    }

    /// Like [`Self::run_kubectl`], with `input` as stdin.
    pub async fn run_kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = tokio::process::Command::new(self.bin_directory.join("kubectl"))
            .env("KUBECONFIG", &self.admin_kubeconfig)
            .env(
                "KUBECACHEDIR",
                self.admin_kubeconfig.with_file_name("cache"),
            )
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        child
            .stdin
            .take()
            .context("kubectl has no stdin")?
            .write_all(input.as_bytes())
            .await?;
        let output = child.wait_with_output().await?;
        let error_output = if output.stderr.is_empty() {
            &output.stdout
        } else {
            &output.stderr
        };
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(error_output).trim()
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn build_kubeconfig(port: u16, pki: &Pki, username: &str, token: &str) -> Value {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority": pki.ca_path,
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": username, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": username}}],
    })
}

/// Returns a policy that logs only the operator's write requests.
fn build_audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "Metadata",
            "users": [OPERATOR_USER],
            "verbs": ["create", "update", "patch", "delete"],
        }],
    })
}

fn allocate_loopback_url() -> Result<String> {
    Ok(format!("http://127.0.0.1:{}", allocate_port()?))
}
