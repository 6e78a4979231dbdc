//! The lifecycle of a pod: binding, start, readiness probes, restarts, termination and status.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, Probe},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    runtime::reflector,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    container::{RunningContainer, RunningPod, mount_config_map_volumes, mount_secret_volumes},
    images::ImageRegistry,
};

const SYNC_INTERVAL: Duration = Duration::from_millis(100);
const SECRET_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// As on a real node. A change to the pod's annotations also refreshes its ConfigMap volumes.
const CONFIG_MAP_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const RESTART_BACKOFF: Duration = Duration::from_secs(1);
/// Reported for a process that a signal ended. It is 128 + SIGKILL.
const SIGNAL_EXIT_CODE: i32 = 137;

/// The state that all pod workers share.
pub(super) struct Node {
    pub client: Client,
    pub http_client: reqwest::Client,
    pub images: ImageRegistry,
    pub log_directory: PathBuf,
    /// Has a directory for each pod UID.
    pub volume_root: PathBuf,
    pub pod_cache: reflector::Store<Pod>,
    /// Keyed by pod UID.
    pub containers: Mutex<BTreeMap<String, RunningContainer>>,
}

/// The state of one pod between calls of [`Node::sync_pod`].
#[derive(Default)]
struct PodState {
    uid: String,
    ip: String,
    /// The status that was last written. It is null until the pod is bound.
    reported_status: Value,
    restart_count: u32,
    last_exit: Option<ContainerExit>,
    sigterm_sent_at: Option<Instant>,
    secrets_mounted_at: Option<Instant>,
    config_maps_mounted_at: Option<Instant>,
    /// The pod's annotations at `config_maps_mounted_at`.
    annotations: BTreeMap<String, String>,
    probed_at: Option<Instant>,
}

struct ContainerExit {
    /// The value for `lastState.terminated`.
    terminated_state: Value,
    observed_at: Instant,
}

impl Node {
    pub fn lock_containers(&self) -> MutexGuard<'_, BTreeMap<String, RunningContainer>> {
        self.containers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Syncs `initial_pod` until it is deleted or replaced, and then kills its process.
    pub async fn run_pod_worker(self: Arc<Self>, initial_pod: Pod) {
        let key = reflector::ObjectRef::from_obj(&initial_pod);
        let ip = format!(
            "127.{}.{}.{}",
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        let mut state = PodState {
            uid: initial_pod.uid().unwrap_or_default(),
            ip,
            ..PodState::default()
        };
        while let Some(pod) = self
            .pod_cache
            .get(&key)
            .filter(|pod| pod.uid() == initial_pod.uid())
        {
            if let Err(error) = self.sync_pod(&pod, &mut state).await {
                println!("kubelet: pod {}: {error:#}", key.name);
            }
            tokio::time::sleep(SYNC_INTERVAL).await;
        }
        self.lock_containers().remove(&state.uid);
    }

    async fn sync_pod(&self, pod: &Pod, state: &mut PodState) -> Result<()> {
        let name = pod.name_any();
        let spec = pod.spec.as_ref().context("the pod has no spec")?;
        let namespace = pod.namespace().context("the pod has no namespace")?;
        let api = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        self.reap_exited_container(state);
        if pod.metadata.deletion_timestamp.is_some() {
            return self.terminate_pod(&api, pod, state).await;
        }
        let status = if spec.node_selector.is_some() {
            json!({"conditions": [{
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "the lab's one node has no labels",
            }]})
        } else {
            // The API server gives a pod a grace period only if it is bound to a node.
            if spec.node_name.is_none() && state.reported_status.is_null() {
                let target = json!({"kind": "Node", "name": "lab"});
                let binding = json!({"metadata": {"name": name}, "target": target});
                api.create_subresource::<_, Value>(
                    "binding",
                    &name,
                    &PostParams::default(),
                    &binding,
                )
                .await?;
                state.reported_status = json!({});
            }
            self.sync_container(pod, spec, state).await?
        };
        if status != state.reported_status {
            let now = Timestamp::now().strftime("%FT%TZ").to_string();
            let mut patch = json!({"status": status});
            patch["status"]["conditions"][0]["lastTransitionTime"] = now.into();
            api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))
                .await?;
            state.reported_status = status;
        }
        Ok(())
    }

    /// If the pod's process has exited, removes its container and records the exit in `state`.
    fn reap_exited_container(&self, state: &mut PodState) {
        let exit = self
            .lock_containers()
            .get_mut(&state.uid)
            .and_then(|container| {
                let exit_status = container.process.try_wait().ok()??;
                Some((exit_status, container.process.read_log()))
            });
        let Some((exit_status, log)) = exit else {
            return;
        };
        self.lock_containers().remove(&state.uid);
        let terminated_state = json!({
            "exitCode": exit_status.code().unwrap_or(SIGNAL_EXIT_CODE),
            "reason": "Error",
            "message": log.lines().last(),
        });
        state.last_exit = Some(ContainerExit {
            terminated_state,
            observed_at: Instant::now(),
        });
        state.restart_count += 1;
    }

    /// Sends SIGTERM, and SIGKILL after the grace period. Deletes the Pod once it has no process.
    async fn terminate_pod(&self, api: &Api<Pod>, pod: &Pod, state: &mut PodState) -> Result<()> {
        let grace_period = Duration::from_secs(
            pod.metadata
                .deletion_grace_period_seconds
                .unwrap_or(0)
                .cast_unsigned(),
        );
        if let Some(container) = self.lock_containers().get(&state.uid) {
            match state.sigterm_sent_at {
                None => {
                    container.process.send_signal(Signal::SIGTERM)?;
                    state.sigterm_sent_at = Some(Instant::now());
                }
                Some(sent_at) if sent_at.elapsed() > grace_period => {
                    container.process.send_signal(Signal::SIGKILL)?
                }
                Some(_) => {}
            }
            return Ok(());
        }
        let _ = api
            .delete(&pod.name_any(), &DeleteParams::default().grace_period(0))
            .await;
        Ok(())
    }

    /// Starts or probes the container, and returns the pod's status.
    async fn sync_container(
        &self,
        pod: &Pod,
        spec: &PodSpec,
        state: &mut PodState,
    ) -> Result<Value> {
        let container = spec
            .containers
            .first()
            .context("the pod has no container")?;
        if !self.images.try_pull(pod, container) {
            let condition = json!({"type": "Ready", "status": "False"});
            return Ok(json!({"phase": "Pending", "conditions": [condition]}));
        }
        let volume_directory = self.volume_root.join(&state.uid);
        self.refresh_volumes(pod, spec, state).await?;
        let is_backing_off = state
            .last_exit
            .as_ref()
            .is_some_and(|exit| exit.observed_at.elapsed() < RESTART_BACKOFF);
        if !is_backing_off && !self.lock_containers().contains_key(&state.uid) {
            let running_container = RunningContainer::spawn(
                pod,
                container,
                &state.ip,
                &self.images,
                &volume_directory,
                &self.log_directory,
            )?;
            self.lock_containers()
                .insert(state.uid.clone(), running_container);
        }
        let probe = container
            .readiness_probe
            .as_ref()
            .context("the container has no readiness probe")?;
        let mut running_pod = self
            .lock_containers()
            .get(&state.uid)
            .map(|container| container.pod.clone());
        if let Some(running_pod) = &mut running_pod {
            self.update_readiness(running_pod, probe, state).await?;
        }
        Ok(build_pod_status(container, running_pod.as_ref(), state))
    }

    async fn refresh_volumes(&self, pod: &Pod, spec: &PodSpec, state: &mut PodState) -> Result<()> {
        let volume_directory = self.volume_root.join(&state.uid);
        let namespace = pod.namespace().unwrap_or_default();
        let is_due = |mounted_at: Option<Instant>, interval| {
            mounted_at.is_none_or(|time| time.elapsed() > interval)
        };
        if is_due(state.secrets_mounted_at, SECRET_REFRESH_INTERVAL) {
            let secrets = Api::namespaced(self.client.clone(), &namespace);
            mount_secret_volumes(&secrets, spec, &volume_directory).await?;
            state.secrets_mounted_at = Some(Instant::now());
        }
        if is_due(state.config_maps_mounted_at, CONFIG_MAP_REFRESH_INTERVAL)
            || state.annotations != *pod.annotations()
        {
            let config_maps = Api::namespaced(self.client.clone(), &namespace);
            mount_config_map_volumes(&config_maps, spec, &volume_directory).await?;
            state.config_maps_mounted_at = Some(Instant::now());
            state.annotations.clone_from(pod.annotations());
        }
        Ok(())
    }

    /// Probes a ready pod once in each period of `probe`, and an unready pod on every call.
    async fn update_readiness(
        &self,
        pod: &mut RunningPod,
        probe: &Probe,
        state: &mut PodState,
    ) -> Result<()> {
        let period = Duration::from_secs(probe.period_seconds.unwrap_or(10) as u64);
        if pod.is_ready
            && state
                .probed_at
                .is_some_and(|probed_at| probed_at.elapsed() <= period)
        {
            return Ok(());
        }
        let path = probe
            .http_get
            .as_ref()
            .and_then(|action| action.path.as_ref());
        let path = path.context("the readiness probe has no path")?;
        let timeout = Duration::from_secs(probe.timeout_seconds.unwrap_or(1) as u64);
        let request = self
            .http_client
            .get(format!("{}{path}", pod.base_url))
            .timeout(timeout);
        pod.is_ready = request
            .send()
            .await
            .is_ok_and(|response| response.status().is_success());
        state.probed_at = Some(Instant::now());
        if let Some(container) = self.lock_containers().get_mut(&state.uid) {
            container.pod.is_ready = pod.is_ready;
        }
        Ok(())
    }
}

/// `running_pod` is `None` while the container waits for a restart.
fn build_pod_status(
    container: &Container,
    running_pod: Option<&RunningPod>,
    state: &PodState,
) -> Value {
    let is_ready = running_pod.is_some_and(|pod| pod.is_ready);
    let container_state = match running_pod {
        Some(_) => json!({"running": {}}),
        None => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
    };
    let last_state = match &state.last_exit {
        Some(exit) => json!({"terminated": exit.terminated_state}),
        None => json!({}),
    };
    json!({
        "phase": "Running",
        "podIP": state.ip,
        "podIPs": [{"ip": state.ip}],
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
        "containerStatuses": [{
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": is_ready,
            "restartCount": state.restart_count,
            "state": container_state,
            "lastState": last_state,
        }],
    })
}
