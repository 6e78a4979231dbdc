//! Fetches a [`VhostSnapshot`].

use serde::Deserialize;
use serde_json::Value;

use super::{
    client::{ManagementClient, OVERVIEW_PATH},
    error,
    users::UserResponse,
};
use crate::{
    diagnostic::{Finding, Reason},
    naming::NAME_PREFIX,
    rabbitmq::{
        model::{Exchange, OWNER_ARGUMENT, PLUGIN_EXCHANGE_TYPE, Permissions, User},
        snapshot::VhostSnapshot,
    },
    util::{digest::compute_digest, version::Version},
};

#[derive(Deserialize)]
struct Overview {
    rabbitmq_version: String,
    #[serde(default)]
    disable_stats: bool,
    #[serde(default)]
    exchange_types: Vec<Value>,
}

impl ManagementClient {
    /// Reads the whole vhost. Fails with `BrokerTooOld` if the broker is older than `min_version`.
    pub async fn fetch_snapshot(&self, min_version: Version) -> Result<VhostSnapshot, Finding> {
        let (version, overview) = self.fetch_overview().await?;
        if version < min_version {
            let cause = format!(
                "{} runs RabbitMQ {version}",
                self.credentials.management_url
            );
            let remedy = format!("upgrade it to {min_version} or later");
            return Err(Finding::new(Reason::BrokerTooOld, cause).with_remedy(remedy));
        }
        let (
            broker_identity,
            alarms,
            max_queues,
            (users, permissions),
            policies,
            operator_policies,
        ) = tokio::try_join!(
            self.fetch_broker_identity(),
            self.fetch_alarms(),
            self.fetch_max_queues(),
            self.fetch_users_and_permissions(),
            self.list_policies("policies"),
            self.list_policies("operator-policies"),
        )?;
        let users = users
            .into_iter()
            .filter(|user| user.name.starts_with(NAME_PREFIX));
        let permissions = permissions
            .into_iter()
            .filter(|entry| entry.user.starts_with(NAME_PREFIX));
        let mut snapshot = VhostSnapshot {
            broker_identity,
            version,
            is_statistics_disabled: overview.disable_stats,
            has_delay_plugin: overview
                .exchange_types
                .iter()
                .any(|entry| entry["name"] == PLUGIN_EXCHANGE_TYPE),
            alarms,
            max_queues,
            users: users.map(|user| (user.name.clone(), user)).collect(),
            permissions: permissions
                .map(|entry| (entry.user.clone(), entry))
                .collect(),
            policies: policies
                .into_iter()
                .map(|policy| (policy.name.clone(), policy))
                .collect(),
            operator_policies,
            ..VhostSnapshot::default()
        };
        // The large listings are sequential, so that only one is in memory both as JSON and parsed.
        snapshot.bindings = self.list_bindings().await?;
        snapshot.exchanges = self.list_exchanges().await?;
        let is_managed_plugin_exchange = |exchange: &Exchange| {
            exchange.is_plugin() && exchange.arguments.contains_key(OWNER_ARGUMENT)
        };
        if snapshot.exchanges.values().any(is_managed_plugin_exchange) {
            snapshot.may_be_clustered = self.list_node_names().await?.len() != 1;
        }
        // Queues are last, so that their counts are no older than the bindings. They are listed
        // with statistics, because a queue whose leader is on another node would otherwise appear
        // empty.
        snapshot.queues = self.list_queues().await?;
        Ok(snapshot)
    }

    /// Returns the broker's RabbitMQ version.
    pub async fn fetch_version(&self) -> Result<Version, Finding> {
        let (version, _) = self.fetch_overview().await?;
        Ok(version)
    }

    async fn fetch_overview(&self) -> Result<(Version, Overview), Finding> {
        if let Some(overview) = self
            .fetch_json::<Overview>(OVERVIEW_PATH, "use the management API")
            .await?
            && let Some(version) = Version::parse(&overview.rabbitmq_version)
        {
            return Ok((version, overview));
        }
        Err(error::describe_wrong_endpoint(
            &self.credentials.management_url,
            "does not serve /api/overview",
        ))
    }

    /// Returns a digest of `internal_cluster_id`, or of the management URL if there is none.
    async fn fetch_broker_identity(&self) -> Result<String, Finding> {
        let path = "global-parameters/internal_cluster_id";
        let identity = match self
            .fetch_json::<Value>(path, "read the cluster's id")
            .await?
        {
            Some(parameter) => parameter["value"].to_string(),
            None => self.credentials.management_url.to_string(),
        };
        Ok(compute_digest([identity]))
    }

    /// Returns the resources that have an alarm. It is empty if the user or a proxy has no access.
    async fn fetch_alarms(&self) -> Result<Vec<String>, Finding> {
        let response = self
            .fetch_json_ignoring_status("health/checks/alarms")
            .await?;
        let has_alarm = |resource: &&str| {
            response["alarms"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|alarm| alarm["resource"] == *resource)
        };
        Ok(["memory", "disk space"]
            .into_iter()
            .filter(has_alarm)
            .map(str::to_owned)
            .collect())
    }

    /// Returns `None` if the vhost has no `max-queues` limit, or if the user may not read it.
    async fn fetch_max_queues(&self) -> Result<Option<usize>, Finding> {
        let limits = self
            .fetch_json_ignoring_status(&self.build_path("vhost-limits", &[]))
            .await?;
        // A negative value means that there is no limit.
        Ok(limits[0]["value"]["max-queues"]
            .as_u64()
            .map(|limit| limit as usize))
    }

    /// Both lists are empty unless `can_manage_users` is set.
    async fn fetch_users_and_permissions(&self) -> Result<(Vec<User>, Vec<Permissions>), Finding> {
        if !self.credentials.can_manage_users {
            return Ok(Default::default());
        }
        let permissions_path = self.build_path("vhosts", &["permissions"]);
        let (users, permissions) = tokio::try_join!(
            self.fetch_json::<Vec<UserResponse>>("users", "list users"),
            self.fetch_json(&permissions_path, "list permissions")
        )?;
        Ok((
            users.into_iter().flatten().map(User::from).collect(),
            permissions.unwrap_or_default(),
        ))
    }
}
