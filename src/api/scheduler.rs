//! The fields of a DelayQueue's spec that configure its scheduler.
//!
//! No field selects the image or command of the pods, or gives them access to more data.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{duration::DurationText, shared_fields::SecretRef};
use crate::util::duration::DurationMs;

/// The default of `scheduler.maxDelay`.
pub const DEFAULT_MAX_DELAY: DurationMs = DurationMs::from_millis(366 * 86_400_000);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulerSpec {
    /// If true, this resource gets scheduler pods of its own.
    /// By default, DelayQueues in a namespace share pods if their Secrets and pod settings match.
    pub dedicated: bool,
    /// The number of scheduler pods.
    #[schemars(range(min = 1, max = 20))]
    pub replicas: i32,
    /// The maximum delay that a message can request.
    /// A message that requests a longer delay goes to the dead-letter queue.
    pub max_delay: DurationText,
    /// The resource requests and limits of the scheduler container.
    /// By default, it requests 10m of CPU and 32Mi of memory, and has no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// The labels that a node must have to run the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The tolerations of the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// The affinity rules of the pods.
    /// The pods are spread across nodes and zones even if this field is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// The name of the PriorityClass of the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
}

impl Default for SchedulerSpec {
    fn default() -> Self {
        Self {
            dedicated: false,
            replicas: 2,
            max_delay: DurationText(DEFAULT_MAX_DELAY.to_string()),
            resources: None,
            node_selector: None,
            tolerations: None,
            affinity: None,
            priority_class_name: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisSpec {
    /// The Secret that holds the Redis server's address and credentials.
    /// Its required key is url.
    /// Its optional keys include password, sentinelPassword and ca.crt.
    pub secret_ref: SecretRef,
}
