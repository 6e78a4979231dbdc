//! Identifies the topology that this version of Dormouse builds for a spec.
//!
//! The status records the revision. If it changes, the differences on the broker are an upgrade to
//! apply, and are not drift.

use crate::util::version::Version;

/// Increase this in each version that changes the objects, bindings or policies for an unchanged
/// spec.
const REVISION: u32 = 3;

/// The RabbitMQ versions at which the topology for an unchanged spec changes, newest first.
const VERSION_THRESHOLDS: [Version; 3] = [Version::V4_4, Version::V4_3, Version::V4_0];

/// Returns the revision of the topology for a broker with `version`.
pub fn get_topology_revision(version: Version) -> String {
    let threshold = VERSION_THRESHOLDS
        .into_iter()
        .find(|threshold| version >= *threshold);
    let Version { major, minor } = threshold.unwrap_or(Version::MIN_SUPPORTED_RABBITMQ);
    format!("{REVISION}-rabbitmq{major}.{minor}")
}
