//! Diagnoses a scheduler or gateway pod from its status.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use strum::VariantNames;

use super::deployment::Component;

/// True unless `pod` is terminating or has terminated. An evicted pod stays listed for a long time.
pub fn is_pod_active(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Failed" | "Succeeded"))
}

/// True if the Dormouse process of `pod` runs, even if the pod is terminating.
pub fn has_running_container(pod: &Pod) -> bool {
    let state = find_container_status(pod).and_then(|container| container.state.as_ref());
    state.is_some_and(|state| state.running.is_some())
}

/// True if `pod` is assigned to a node and is neither terminating nor terminated.
pub fn can_start_container(pod: &Pod) -> bool {
    is_pod_active(pod)
        && pod
            .spec
            .as_ref()
            .is_some_and(|spec| spec.node_name.is_some())
}

fn find_container_status(pod: &Pod) -> Option<&ContainerStatus> {
    let mut containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    containers.find(|container| Component::VARIANTS.contains(&container.name.as_str()))
}

/// Returns why `pod` has no running container, or `None` if it has one or is only starting.
pub fn find_start_failure(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    if let Some(condition) = unscheduled {
        return Some(format!(
            "it is unschedulable ({})",
            condition.message.as_deref()?
        ));
    }
    let container = find_container_status(pod)?;
    let state = container.state.as_ref()?;
    if state.running.is_some() {
        return None;
    }
    let last_termination = container
        .last_state
        .as_ref()
        .and_then(|state| state.terminated.as_ref());
    if let Some(termination) = state.terminated.as_ref().or(last_termination) {
        let reason = termination.reason.as_deref().unwrap_or("Error");
        let last_line = termination
            .message
            .as_deref()
            .and_then(|log| log.lines().last())
            .unwrap_or_default();
        let description = format!(
            "it exited with {} ({reason}) {last_line}",
            termination.exit_code
        );
        return Some(description.trim_end().into());
    }
    let waiting = state.waiting.as_ref()?;
    Some(format!(
        "{} ({})",
        waiting.reason.as_deref()?,
        waiting.message.as_deref()?
    ))
}
