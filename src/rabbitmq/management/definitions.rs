//! Parses an exported definitions file, of a whole broker or of one vhost.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::binding::ListedBinding;
use crate::{
    rabbitmq::{
        model::{Arguments, Exchange},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    util::version::Version,
};

/// The names and types of the exchanges that every vhost has, which an export omits.
const BUILT_IN_EXCHANGES: [(&str, &str); 5] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
];

/// Returns a snapshot for each vhost in `text`, by name.
///
/// The export of a single vhost does not contain its name, so `default_vhost` is used.
pub fn parse_definitions(
    text: &str,
    default_vhost: &str,
) -> Result<BTreeMap<String, VhostSnapshot>, String> {
    let definitions: Value =
        serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?;
    if !["queues", "exchanges", "policies"]
        .iter()
        .any(|section| definitions[section].is_array())
    {
        return Err(
            "it has no queues, exchanges or policies; export definitions with rabbitmqctl \
                    export_definitions"
                .into(),
        );
    }
    let version = definitions["rabbitmq_version"]
        .as_str()
        .or(definitions["rabbit_version"].as_str())
        .and_then(Version::parse)
        .unwrap_or_default();
    let mut snapshots = BTreeMap::new();
    for section in [
        "vhosts",
        "exchanges",
        "queues",
        "bindings",
        "policies",
        "parameters",
    ] {
        let vhost_key = if section == "vhosts" { "name" } else { "vhost" };
        for (index, entry) in definitions[section]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            let vhost = entry[vhost_key].as_str().unwrap_or(default_vhost);
            let snapshot = snapshots
                .entry(vhost.to_owned())
                .or_insert_with(|| build_empty_snapshot(version));
            add_entry(snapshot, section, entry).map_err(|error| {
                format!(
                    "entry {} of its {section} cannot be read: {error}",
                    index + 1
                )
            })?;
        }
    }
    Ok(snapshots)
}

fn build_empty_snapshot(version: Version) -> VhostSnapshot {
    let exchanges = BUILT_IN_EXCHANGES.map(|(name, exchange_type)| {
        (
            name.into(),
            Exchange::new(name, exchange_type, Arguments::new()),
        )
    });
    VhostSnapshot {
        version,
        exchanges: exchanges.into(),
        has_delay_plugin: true,
        ..VhostSnapshot::default()
    }
}

fn add_entry(snapshot: &mut VhostSnapshot, section: &str, entry: &Value) -> serde_json::Result<()> {
    let operation = match section {
        "exchanges" => {
            let defaults = json!({"durable": true, "arguments": {}});
            Operation::DeclareExchange(parse_with_defaults(entry, defaults)?)
        }
        "queues" => {
            let queue_type = entry["arguments"]["x-queue-type"]
                .as_str()
                .unwrap_or("classic");
            let defaults = json!({"type": queue_type, "durable": true, "arguments": {}});
            Operation::DeclareQueue(parse_with_defaults(entry, defaults)?)
        }
        "bindings" => {
            let defaults = json!({"routing_key": "", "arguments": {}, "properties_key": ""});
            Operation::Bind(parse_with_defaults::<ListedBinding>(entry, defaults)?.into())
        }
        "policies" => {
            let defaults = json!({"apply-to": "all", "priority": 0});
            Operation::PutPolicy(parse_with_defaults(entry, defaults)?)
        }
        "parameters" if entry["component"] == "operator_policy" => {
            let defaults = json!({"name": entry["name"], "apply-to": "queues", "priority": 0});
            snapshot
                .operator_policies
                .push(parse_with_defaults(&entry["value"], defaults)?);
            return Ok(());
        }
        _ => return Ok(()),
    };
    snapshot.apply_operation(&operation);
    Ok(())
}

/// Deserializes `entry`, with the value from `defaults` for each key that is absent, null or `[]`.
///
/// Hand-written files omit the keys that have defaults, and old exports write an empty table as
/// `[]`.
fn parse_with_defaults<T: DeserializeOwned>(
    entry: &Value,
    defaults: Value,
) -> serde_json::Result<T> {
    let mut merged = defaults;
    for (key, value) in entry.as_object().into_iter().flatten() {
        if !value.is_null() && *value != json!([]) {
            merged[key] = value.clone();
        }
    }
    serde_json::from_value(merged)
}
