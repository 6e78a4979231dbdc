//! Runs a pod's container as a local process, with its volumes as directories.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapVolumeSource, Container, Pod, PodSpec, Secret,
};
use kube::{Api, ResourceExt};
use nix::unistd::Pid;

use super::images::{ImageRegistry, get_scheduler_name};
use crate::lab::{process::ChildProcess, tools};

/// The extension of the file beside a pod's log from which libfaketime reads the clock offset.
const CLOCK_FILE_EXTENSION: &str = "clock";

/// A pod that has a process.
#[derive(Clone)]
pub struct RunningPod {
    pub name: String,
    pub image: String,
    /// The value of its label `dormouse.dev/scheduler`, which is the name of its Deployment.
    pub scheduler_name: String,
    /// True if it mounts a Redis Secret.
    pub uses_redis: bool,
    pub pid: Pid,
    pub ip: String,
    /// The URL of its HTTP port, without a path.
    pub base_url: String,
    pub log_path: PathBuf,
    pub is_ready: bool,
}

impl RunningPod {
    /// Sets the pod's wall clock `seconds` ahead, which takes up to one second. The first call for
    /// a pod takes effect only when its process restarts.
    pub fn set_clock_offset_seconds(&self, seconds: i32) -> Result<()> {
        let temporary_path = self.log_path.with_extension("next");
        fs::write(&temporary_path, format!("{seconds:+}\n"))?;
        Ok(fs::rename(
            temporary_path,
            self.log_path.with_extension(CLOCK_FILE_EXTENSION),
        )?)
    }
}

pub(super) struct RunningContainer {
    pub pod: RunningPod,
    pub process: ChildProcess,
}

impl RunningContainer {
    /// Starts `container`, listening on `pod_ip`. `volume_directory` must already be filled by
    /// [`mount_secret_volumes`].
    pub fn spawn(
        pod: &Pod,
        container: &Container,
        pod_ip: &str,
        images: &ImageRegistry,
        volume_directory: &Path,
        log_directory: &Path,
    ) -> Result<Self> {
        let port = container
            .ports
            .iter()
            .flatten()
            .next()
            .context("the container has no port")?
            .container_port;
        let image = container.image.clone().unwrap_or_default();
        let mut command = ChildProcess::build_command(images.get_binary(&image));
        command.env_clear();
        for argument in container.args.iter().flatten() {
            let argument = expand_argument(argument, container, volume_directory);
            // The pods share one network namespace, so none may listen on all interfaces.
            command.arg(argument.replace("-listen=:", &format!("-listen={pod_ip}:")));
        }
        command.env("DORMOUSE_LISTEN", format!("{pod_ip}:{port}"));
        for variable in container.env.iter().flatten() {
            if let Some(value) = &variable.value {
                command.env(&variable.name, value);
            }
        }
        let log_path = log_directory.join(format!("{}.log", pod.name_any()));
        let clock_path = log_path.with_extension(CLOCK_FILE_EXTENSION);
        if clock_path.exists() {
            let library_path = tools::FAKETIME
                .ensure_bin_directory()?
                .join("../lib/faketime/libfaketimeMT.so.1");
            command.env("LD_PRELOAD", library_path);
            command.env("FAKETIME_TIMESTAMP_FILE", clock_path);
            command.envs([
                ("FAKETIME_CACHE_DURATION", "1"),
                ("DONT_FAKE_MONOTONIC", "1"),
            ]);
        }
        let process = ChildProcess::spawn(&mut command, &log_path)?;
        let pod = RunningPod {
            name: pod.name_any(),
            image,
            scheduler_name: get_scheduler_name(pod),
            uses_redis: container
                .volume_mounts
                .iter()
                .flatten()
                .any(|mount| mount.name == "redis"),
            pid: process.get_pid(),
            ip: pod_ip.into(),
            base_url: format!("http://{pod_ip}:{port}"),
            log_path,
            is_ready: false,
        };
        Ok(Self { pod, process })
    }
}

/// Unescapes `$$` as the kubelet does, and replaces each mount path with its local directory.
fn expand_argument(argument: &str, container: &Container, volume_directory: &Path) -> String {
    let mut argument = argument.replace("$$", "$");
    for mount in container.volume_mounts.iter().flatten() {
        argument = argument.replace(
            &mount.mount_path,
            &volume_directory.join(&mount.name).to_string_lossy(),
        );
    }
    argument
}

/// Writes each Secret volume of `spec` under `volume_directory`. A deleted Secret stays mounted.
pub(super) async fn mount_secret_volumes(
    secrets: &Api<Secret>,
    spec: &PodSpec,
    volume_directory: &Path,
) -> Result<()> {
    for volume in spec.volumes.iter().flatten() {
        let source = volume.secret.as_ref();
        if let Some(name) = source.and_then(|source| source.secret_name.as_ref()) {
            let content = secrets.get_opt(name).await?.map(|secret| VolumeContent {
                version: secret.resource_version().unwrap_or_default(),
                files: secret
                    .data
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| (key, value.0))
                    .collect(),
            });
            write_volume(&volume_directory.join(&volume.name), content)
                .with_context(|| format!("cannot mount Secret {name}"))?;
        }
    }
    Ok(())
}

/// Like [`mount_secret_volumes`], for the ConfigMap volumes.
pub(super) async fn mount_config_map_volumes(
    config_maps: &Api<ConfigMap>,
    spec: &PodSpec,
    volume_directory: &Path,
) -> Result<()> {
    for volume in spec.volumes.iter().flatten() {
        if let Some(ConfigMapVolumeSource { name, .. }) = &volume.config_map {
            let content = config_maps
                .get_opt(name)
                .await?
                .map(|config_map| VolumeContent {
                    version: config_map.resource_version().unwrap_or_default(),
                    files: config_map
                        .data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.into()))
                        .collect(),
                });
            write_volume(&volume_directory.join(&volume.name), content)
                .with_context(|| format!("cannot mount ConfigMap {name}"))?;
        }
    }
    Ok(())
}

struct VolumeContent {
    version: String,
    /// The name and the content of each file.
    files: Vec<(String, Vec<u8>)>,
}

/// Points the symbolic link `link_path` at a directory with `content`. As on a real node, that
/// replaces all files atomically. `content` is `None` if its object does not exist.
fn write_volume(link_path: &Path, content: Option<VolumeContent>) -> Result<()> {
    let Some(content) = content else {
        ensure!(link_path.exists(), "it does not exist");
        return Ok(());
    };
    let version_directory = link_path.with_extension(content.version);
    if version_directory.exists() {
        return Ok(());
    }
    fs::create_dir_all(&version_directory)?;
    for (name, data) in content.files {
        fs::write(version_directory.join(name), data)?;
    }
    let temporary_link_path = link_path.with_extension("next");
    symlink(&version_directory, &temporary_link_path)?;
    Ok(fs::rename(temporary_link_path, link_path)?)
}
