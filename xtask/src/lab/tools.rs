//! Pinned programs from conda-forge, installed once into a cache.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::environment::get_repository_root;

pub(super) const EXTERNAL_RABBITMQ_ENV_VAR: &str = "DORMOUSE_LAB_RABBITMQ";

/// Conda packages that are installed into one environment.
#[derive(Clone, Copy)]
pub struct PackageSet(&'static [&'static str]);

pub const KUBERNETES: PackageSet = PackageSet(&[
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "kubernetes-helm=4.2.0",
]);
/// The oldest minor version of Kubernetes that Dormouse supports, with Helm 3.
pub const OLDEST_KUBERNETES: PackageSet = PackageSet(&[
    "kubernetes-server=1.30.3",
    "kubernetes-client=1.30.3",
    "etcd=3.4.16",
    "kubernetes-helm=3.15.1",
]);
pub const KUBERNETES_NODE: PackageSet = PackageSet(&["kubernetes-node=1.34.3"]);
pub const FLUX: PackageSet = PackageSet(&["flux=2.8.8"]);

/// The Lua version that Argo CD embeds for health checks.
pub const LUA: PackageSet = PackageSet(&["lua=5.1.5"]);
pub const REDIS: PackageSet = PackageSet(&["redis-server=8.8.0"]);
pub const VALKEY: PackageSet = PackageSet(&["valkey-server=9.1.0"]);
pub const CLIENT_RUNTIMES: PackageSet = PackageSet(&["python=3.12", "nodejs=26"]);
pub const FAKETIME: PackageSet = PackageSet(&["libfaketime=0.9.8"]);
pub const SHELLCHECK: PackageSet = PackageSet(&["shellcheck=0.11.0"]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum RabbitMqVersion {
    #[value(name = "4.2")]
    V4_2,
    #[value(name = "3.13")]
    V3_13,
    /// Not supported by Dormouse. One test checks that it is rejected.
    #[value(skip)]
    V3_12,
    /// The installation in DORMOUSE_LAB_RABBITMQ, which is the default when that variable is set
    External,
}

/// Returns the value of `DORMOUSE_LAB_RABBITMQ`, unless it is unset or empty.
pub(super) fn get_external_rabbitmq_directory() -> Option<PathBuf> {
    env::var_os(EXTERNAL_RABBITMQ_ENV_VAR)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

impl Default for RabbitMqVersion {
    fn default() -> Self {
        if get_external_rabbitmq_directory().is_some() {
            Self::External
        } else {
            Self::V4_2
        }
    }
}

impl RabbitMqVersion {
    /// Returns the value of the `--rabbitmq` flag that selects this version.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V4_2 => "4.2",
            Self::V3_13 => "3.13",
            Self::V3_12 => "3.12",
            Self::External => "external",
        }
    }

    /// For [`Self::External`], the packages provide only a fallback Erlang runtime.
    pub fn get_packages(self) -> PackageSet {
        match self {
            Self::V4_2 | Self::External => PackageSet(&["rabbitmq-server=4.2.5"]),
            Self::V3_13 => PackageSet(&["rabbitmq-server=3.13.7"]),
            Self::V3_12 => PackageSet(&["rabbitmq-server=3.12.13"]),
        }
    }
}

impl PackageSet {
    /// Installs the packages unless they are cached, and returns their `bin` directory.
    pub fn ensure_bin_directory(self) -> Result<PathBuf> {
        let cache_directory = get_cache_directory()?;
        let name = self.0.join("_").replace('=', "-");
        let prefix = cache_directory.join(&name);
        let marker_path = prefix.join(".complete");
        fs::create_dir_all(&cache_directory)?;
        let lock_file = File::create(cache_directory.join(format!("{name}.lock")))?;
        lock_file.lock()?;
        if !marker_path.exists() {
            let installer = find_conda_executable()?;
            eprintln!(
                "Installing {} into {}",
                self.0.join(", "),
                cache_directory.display()
            );
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            let status = Command::new(installer)
                .args([
                    "create",
                    "--quiet",
                    "--yes",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(&prefix)
                .args(self.0)
                .stdout(std::io::stderr())
                .status()?;
            ensure!(
                status.success(),
                "could not install {} from conda-forge",
                self.0.join(", ")
            );
            File::create(marker_path)?;
        }
        Ok(prefix.join("bin"))
    }
}

/// Installs the packages for Kubernetes, Redis and RabbitMQ `version`, unless they are cached.
pub fn install_server_packages(version: RabbitMqVersion) -> Result<()> {
    for packages in [KUBERNETES, version.get_packages(), REDIS] {
        packages.ensure_bin_directory()?;
    }
    Ok(())
}

/// Returns a `helm template` command that renders the repository's chart as the release `dormouse`.
pub fn build_default_helm_command() -> Result<Command> {
    build_helm_template_command(get_repository_root())
}

/// Like [`build_default_helm_command`], for the chart in `source_directory`.
pub fn build_helm_template_command(source_directory: &Path) -> Result<Command> {
    let mut helm = Command::new(KUBERNETES.ensure_bin_directory()?.join("helm"));
    helm.args(["template", "dormouse", "--kube-version=1.34.0"])
        .arg(source_directory.join("charts/dormouse"));
    Ok(helm)
}

fn get_cache_directory() -> Result<PathBuf> {
    let cache_root = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache_root
        .context("set HOME or XDG_CACHE_HOME, for the lab's cache")?
        .join("dormouse-lab"))
}

fn find_conda_executable() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    ["micromamba", "mamba", "conda"]
        .iter()
        .flat_map(|name| env::split_paths(&path).map(move |directory| directory.join(name)))
        .find(|program| program.is_file())
        .context(
            "the lab installs its servers with micromamba, mamba or conda, and none is on PATH. \
             micromamba is a single file that needs no root: \
             https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
        )
}
