//! `cargo xtask e2e`: tests the image and the chart on a real node, in an isolated network.

mod node;
mod scenario;
mod traffic;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use xtask::lab::{
    get_lab_root, get_repository_root,
    process::ChildProcess,
    tools::{self, RabbitMqVersion},
};

use crate::commands::cargo;

/// Each required Debian package, with a file whose presence shows that it is installed.
const DEBIAN_PACKAGES: [(&str, &str); 8] = [
    ("buildah", "/usr/bin/buildah"),
    ("busybox-static", "/bin/busybox"),
    ("containerd", "/usr/bin/containerd"),
    ("containernetworking-plugins", "/usr/lib/cni/bridge"),
    ("dnsmasq-base", "/usr/sbin/dnsmasq"),
    ("iproute2", "/sbin/ip"),
    ("iptables", "/usr/sbin/iptables"),
    ("nftables", "/usr/sbin/nft"),
];

/// Downloads every dependency, and then calls [`run_isolated`] through `isolate.sh`, with no
/// network access.
pub async fn run_e2e_test(version: RabbitMqVersion) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "a kubelet needs root; run this with sudo -E"
    );
    let missing_packages: Vec<_> = DEBIAN_PACKAGES
        .iter()
        .filter(|(_, file)| !Path::new(file).exists())
        .map(|(name, _)| *name)
        .collect();
    ensure!(
        missing_packages.is_empty(),
        "some programs are missing; run apt-get install {}",
        missing_packages.join(" ")
    );
    tools::install_server_packages(version)?;
    tools::KUBERNETES_NODE.ensure_bin_directory()?;
    cargo::run_command(&mut cargo::build_command(&["fetch", "--locked", "--quiet"])).await?;

    fs::create_dir_all(get_lab_root())?;
    let lock_file = fs::File::create(get_lab_root().join("e2e.lock"))?;
    ensure!(
        lock_file.try_lock().is_ok(),
        "another e2e is running in this checkout"
    );
    let state_directory = get_state_directory();
    if state_directory.exists() {
        fs::remove_dir_all(&state_directory)?;
    }
    fs::create_dir_all(&state_directory)?;
    fs::set_permissions(&state_directory, fs::Permissions::from_mode(0o700))?;
    let mut command =
        ChildProcess::build_command(get_repository_root().join("xtask/src/e2e/isolate.sh"));
    command
        .arg(&state_directory)
        .arg(env::current_exe()?)
        .args(["e2e-inside", "--rabbitmq", version.as_str()]);
    let status = ChildProcess::run_attached(&mut command).await?;
    ensure!(
        status.success(),
        "the logs of the servers and pods are in {}",
        state_directory.display()
    );
    Ok(fs::remove_dir_all(state_directory)?)
}

fn get_state_directory() -> PathBuf {
    get_lab_root().join("e2e")
}

/// Starts the node and runs the scenario. Fails unless `isolate.sh` started this process.
pub async fn run_isolated(version: RabbitMqVersion) -> Result<()> {
    let is_isolated =
        nix::unistd::getppid().as_raw() == 1 && Path::new("/sys/class/net/pods").exists();
    ensure!(
        is_isolated,
        "e2e-inside must be started by isolate.sh; run `cargo xtask e2e`"
    );
    let node = node::Node::start(&get_state_directory(), version).await?;
    let result = scenario::run_scenario(&node).await;
    if result.is_err() {
        node.run_script(
            "kubectl get dormouse,pods --all-namespaces --output=wide
             kubectl events --all-namespaces | tail -n 30",
        )
        .await?;
    }
    result
}
