//! Records incidents, and expires them after an hour.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use kube::Resource;

use super::context::Context;
use crate::{
    api::status::{Incident, IncidentReason},
    diagnostic::{Finding, Reason},
};

/// How long an incident keeps a resource `Degraded`.
const RETENTION_PERIOD: SignedDuration = SignedDuration::from_hours(1);
/// The maximum length of `status.incidents`. A condition shows five messages, so current findings
/// still appear after these.
const MAX_INCIDENTS: usize = 3;

/// Keeps an incident in memory until a status write succeeds, because its cause cannot be observed
/// a second time.
pub fn record_incident(
    context: &Context,
    resource: &impl Resource,
    reason: IncidentReason,
    message: String,
) {
    let now = Timestamp::now();
    let incident = Incident {
        reason,
        message,
        time: Time(now),
    };
    context.state_store.with_state(resource, |state| {
        state.unsaved_incidents = merge_incidents(&state.unsaved_incidents, &[incident], now);
    });
}

/// Returns the incidents that have not expired at `now`, newest first. An incident in `new`
/// replaces its duplicate in `saved`.
pub fn merge_incidents(saved: &[Incident], new: &[Incident], now: Timestamp) -> Vec<Incident> {
    let is_repeated =
        |incident: &Incident| new.iter().any(|other| other.message == incident.message);
    let unrepeated = saved.iter().filter(|incident| !is_repeated(incident));
    let unexpired = new
        .iter()
        .chain(unrepeated)
        .filter(|incident| now.duration_since(incident.time.0) < RETENTION_PERIOD);
    unexpired.take(MAX_INCIDENTS).cloned().collect()
}

/// Returns the `Degraded` finding that reports `incident`.
pub fn to_finding(incident: &Incident) -> Finding {
    let reason = match incident.reason {
        IncidentReason::DelayBypassed => Reason::DelayBypassed,
        IncidentReason::BrokerReplaced => Reason::BrokerReplaced,
        IncidentReason::RedisEmptied => Reason::RedisEmptied,
    };
    Finding::new(
        reason,
        format!(
            "at {} {}",
            format_timestamp(incident.time.0),
            incident.message
        ),
    )
}

/// Formats `time` as RFC 3339 in UTC, in whole seconds.
pub fn format_timestamp(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_timestamp(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn build_incident(message: &str, seconds: i64) -> Incident {
        Incident {
            reason: IncidentReason::DelayBypassed,
            message: message.into(),
            time: Time(to_timestamp(seconds)),
        }
    }

    #[test]
    fn incident_expires_after_an_hour() {
        let saved = [build_incident("first", 0)];
        assert_eq!(merge_incidents(&saved, &[], to_timestamp(3599)), saved);
        assert_eq!(merge_incidents(&saved, &[], to_timestamp(3600)), []);
    }

    #[test]
    fn repeated_incident_is_listed_once_with_its_latest_time() {
        let saved = [build_incident("second", 5), build_incident("first", 0)];
        let merged = merge_incidents(&saved, &[build_incident("first", 10)], to_timestamp(10));
        assert_eq!(
            merged,
            [build_incident("first", 10), build_incident("second", 5)]
        );
    }
}
