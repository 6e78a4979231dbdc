//! The state of a pod's workers, which the operator reads over HTTP.
//!
//! The operator reads it from pods of the previous version too, so only add optional fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{api::status::IncidentReason, diagnostic::Drift};

/// The path at which a scheduler pod serves its [`PoolReport`].
pub const REPORT_PATH: &str = "/workers";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolReport {
    /// The revision of the pool's configuration that the pod has applied.
    pub revision: i64,
    /// By the name of the DelayQueue. A worker is listed until it has stopped completely.
    pub workers: BTreeMap<String, WorkerReport>,
    /// Only a gateway's pod reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayReport>,
}

/// The state of a gateway, apart from that of its workers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayReport {
    /// Why a vhost cannot be read, or why a recent repair or client connection has failed.
    pub failures: Vec<String>,
    /// The latest events, oldest first.
    pub events: Vec<GatewayEvent>,
}

/// Something that a gateway has noticed, and that cannot be observed afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayEvent {
    /// In epoch microseconds.
    pub time_micros: i64,
    pub kind: GatewayEventKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GatewayEventKind {
    DriftCorrected(Drift),
    Incident(IncidentReason, String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerReport {
    pub is_ready: bool,
    /// Why the worker is not ready. It is `None` if the worker is only starting or stopping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// A problem that the worker works around.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// How long ago the oldest undelivered message became due.
    pub oldest_overdue_seconds: f64,
    /// Positive if the pod's clock is behind the broker's.
    pub clock_offset_seconds: f64,
}
