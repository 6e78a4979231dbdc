//! The operator's configuration.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, Toleration};
use serde::Deserialize;

/// The settings of the `dormouse operator` command.
pub struct OperatorSettings {
    /// The namespaces to watch. If it is empty, all namespaces are watched.
    pub namespaces: Vec<String>,
    /// The interval between periodic reconciles of a resource.
    pub resync_interval: Duration,
    /// How long a queue must stay empty, or a scheduler idle, before it is deleted.
    pub settle_time: Duration,
    /// The minimum interval between status writes that change only message counts.
    pub min_count_write_interval: Duration,
    /// The name of the Lease for leader election, in the client's default namespace.
    pub lease_name: String,
    /// The name of this replica in the Lease and in Events.
    pub identity: String,
    pub pod_defaults: PodDefaults,
}

impl OperatorSettings {
    /// Returns the namespace of each set of watches. `None` means all namespaces.
    pub(super) fn list_watch_scopes(&self) -> Vec<Option<&str>> {
        if self.namespaces.is_empty() {
            return vec![None];
        }
        self.namespaces
            .iter()
            .map(|namespace| Some(namespace.as_str()))
            .collect()
    }
}

/// Settings for all scheduler pods. A DelayQueue can override those that affect pod placement.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodDefaults {
    #[serde(skip)]
    pub image: String,
    #[serde(skip)]
    pub log_format: String,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    pub node_selector: Option<BTreeMap<String, String>>,
    pub tolerations: Option<Vec<Toleration>>,
    pub affinity: Option<Affinity>,
    pub priority_class_name: Option<String>,
}
