//! The result of a status request.

use serde::Serialize;

use crate::{
    api::delay_gateway::ExchangeStatus, diagnostic::Drift, topology::inspect::route::RouteNode,
};

/// The state of one resource, or of one exchange of a gateway.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub kind: String,
    /// Empty for an exchange of a gateway without Kubernetes.
    pub namespace: String,
    pub name: String,
    /// Empty for an unreadable resource.
    pub vhost: String,
    pub health: Health,
    /// The number of messages that are not yet due, or `None` if it is unknown.
    #[serde(rename = "pending")]
    pub pending_count: Option<i64>,
    /// The number of messages in the dead-letter queues, or `None` if it is unknown.
    pub dlq_depth: Option<i64>,
    pub warnings: Vec<String>,
    pub drift: Vec<Drift>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteNode>,
    /// The address of a DelayGateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The exchanges of a DelayGateway.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exchanges: Vec<ExchangeStatus>,
}

/// A summary of a resource's conditions. The variant names appear in the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display)]
pub enum Health {
    Ready,
    Stalled,
    Reconciling,
    Degraded,
    Drifted,
    /// The operator has not observed the current generation.
    #[default]
    Unseen,
    /// This version cannot deserialize the resource.
    Unreadable,
}
