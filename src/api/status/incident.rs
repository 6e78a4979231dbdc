//! Past events that keep a resource `Degraded` after their cause is gone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An event that may have affected messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    /// The reason that the Degraded condition reports for the event.
    pub reason: IncidentReason,
    /// The cause of the event, and the remedy.
    pub message: String,
    /// The time at which the event last occurred.
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IncidentReason {
    DelayBypassed,
    BrokerReplaced,
    RedisEmptied,
}
