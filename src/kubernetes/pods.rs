//! Reads the status of a pod.

use k8s_openapi::api::core::v1::Pod;

/// Returns true if the `Ready` condition of `pod` is `True`.
pub fn is_pod_ready(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
