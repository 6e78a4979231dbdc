//! Maps container images to local binaries, and simulates a slow image pull.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

/// Selects the binary that the fake kubelet runs for each image.
pub struct ImageRegistry {
    default_binary: PathBuf,
    binaries: BTreeMap<String, PathBuf>,
    pull_limit: Mutex<Option<PullLimit>>,
}

struct PullLimit {
    image: String,
    /// For each scheduler Deployment, the name of the one pod that may run `image`.
    admitted_pods: BTreeMap<String, String>,
}

impl ImageRegistry {
    /// Runs `default_binary` for every image that [`Self::with_binary`] does not name.
    pub fn new(default_binary: &Path) -> Self {
        Self {
            default_binary: default_binary.into(),
            binaries: BTreeMap::new(),
            pull_limit: Mutex::default(),
        }
    }

    /// Runs `binary` for `image`.
    pub fn with_binary(mut self, image: &str, binary: &Path) -> Self {
        self.binaries.insert(image.into(), binary.into());
        self
    }

    /// Lets only one pod of each scheduler Deployment run `image`. The others stay `Pending`,
    /// which stops a rolling update halfway.
    pub fn limit_pulls(&self, image: &str) {
        *self.lock_pull_limit() = Some(PullLimit {
            image: image.into(),
            admitted_pods: BTreeMap::new(),
        });
    }

    /// Reverts [`Self::limit_pulls`].
    pub fn remove_pull_limit(&self) {
        *self.lock_pull_limit() = None;
    }

    pub(super) fn get_binary(&self, image: &str) -> &Path {
        self.binaries.get(image).unwrap_or(&self.default_binary)
    }

    /// Returns false if [`Self::limit_pulls`] keeps `container` from starting.
    pub(super) fn try_pull(&self, pod: &Pod, container: &Container) -> bool {
        let mut pull_limit = self.lock_pull_limit();
        let Some(limit) = pull_limit
            .as_mut()
            .filter(|limit| container.image.as_ref() == Some(&limit.image))
        else {
            return true;
        };
        let admitted_pod = limit
            .admitted_pods
            .entry(get_scheduler_name(pod))
            .or_insert_with(|| pod.name_any());
        *admitted_pod == pod.name_any()
    }

    fn lock_pull_limit(&self) -> MutexGuard<'_, Option<PullLimit>> {
        self.pull_limit
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns the label `dormouse.dev/scheduler` of `pod`, which is the name of its Deployment.
pub(super) fn get_scheduler_name(pod: &Pod) -> String {
    pod.labels()
        .get("dormouse.dev/scheduler")
        .cloned()
        .unwrap_or_default()
}
