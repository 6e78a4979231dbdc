//! A fake kubelet and Kubernetes scheduler, which runs each of Dormouse's pods as a local process.
//!
//! Arguments, environment, volumes and the readiness probe come from the real Pod. Instead
//! of a network namespace, each pod gets its own loopback address.

mod container;
mod images;
mod node;

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use tokio::task::JoinSet;

use self::node::Node;
pub use self::{container::RunningPod, images::ImageRegistry};
use super::stack::Lab;
use crate::management::build_http_client;

/// Dropping it kills the processes of its pods, as when a node loses power.
pub struct FakeKubelet {
    node: Arc<Node>,
    watch_task: JoinSet<()>,
}

impl FakeKubelet {
    /// Runs the pods in `namespace`, or in all namespaces if it is `None`, with `binary` for every
    /// image. Each pod has a log file in `log_directory`.
    pub async fn start(
        lab: &Lab,
        namespace: Option<&str>,
        binary: &Path,
        log_directory: &Path,
    ) -> Result<Self> {
        Self::start_with_images(lab, namespace, ImageRegistry::new(binary), log_directory).await
    }

    /// Like [`Self::start`], with the binary of each pod selected by `images`.
    pub async fn start_with_images(
        lab: &Lab,
        namespace: Option<&str>,
        images: ImageRegistry,
        log_directory: &Path,
    ) -> Result<Self> {
        fs::create_dir_all(log_directory)?;
        let client = lab.cluster.build_client().await?;
        let (pod_cache, cache_writer) = reflector::store();
        let api: Api<Pod> = match namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let node = Arc::new(Node {
            client,
            http_client: build_http_client(),
            images,
            log_directory: log_directory.into(),
            volume_root: lab.directory.join("volumes"),
            pod_cache,
            containers: Mutex::default(),
        });
        let watch_config =
            watcher::Config::default().labels("app.kubernetes.io/managed-by=dormouse");
        let mut pod_updates = watcher(api, watch_config)
            .default_backoff()
            .reflect(cache_writer)
            .applied_objects()
            .boxed();
        let shared_node = node.clone();
        let watch_loop = async move {
            let mut known_uids = BTreeSet::new();
            let mut pod_workers = JoinSet::new();
            while let Some(update) = pod_updates.next().await {
                let Ok(pod) = update else { continue };
                let is_new = known_uids.insert(pod.uid());
                if is_new {
                    pod_workers.spawn(shared_node.clone().run_pod_worker(pod));
                }
            }
        };
        Ok(Self {
            node,
            watch_task: JoinSet::from_iter([watch_loop]),
        })
    }

    pub fn get_images(&self) -> &ImageRegistry {
        &self.node.images
    }

    /// Returns a snapshot of the pods that have a process.
    pub fn list_running_pods(&self) -> Vec<RunningPod> {
        self.node
            .lock_containers()
            .values()
            .map(|container| container.pod.clone())
            .collect()
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        self.watch_task.abort_all();
        self.node.lock_containers().clear();
    }
}
