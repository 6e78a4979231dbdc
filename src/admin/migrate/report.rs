//! The state of a migration.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationReport {
    pub exchanges: Vec<ExchangeProgress>,
    pub plugin: PluginState,
}

/// The progress of one exchange.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExchangeProgress {
    pub vhost: String,
    pub name: String,
    pub state: MigrationState,
    /// The number of messages in the plugin on all nodes, or `None` if it is unknown.
    #[serde(rename = "inPlugin")]
    pub plugin_count: Option<i64>,
    /// The number of messages that wait in Dormouse, or `None` if it is unknown.
    #[serde(rename = "inDormouse")]
    pub dormouse_count: Option<i64>,
    /// What must happen before the exchange can be replaced, or why a change has failed.
    pub notes: Vec<String>,
}

/// The variant names appear in the output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum MigrationState {
    /// It is the plugin's, and a user must act before it can be replaced.
    Blocked,
    /// New messages wait in Dormouse, and the plugin still holds older ones.
    Draining,
    /// The plugin holds no message for it.
    Replaceable,
    /// It is the gateway's.
    Done,
}

/// Whether the plugin can be disabled on the broker.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "state")]
pub enum PluginState {
    /// These vhosts have an exchange of the plugin.
    InUse {
        vhosts: BTreeSet<String>,
    },
    /// No vhost that the user can access has one, but the user is not an administrator.
    UnusedInAccessibleVhosts,
    Unused,
    Disabled,
}
