//! Requests for single objects. Except for `fetch_user`, they need only the `management` tag, so a
//! scheduler can make them.

use serde::Deserialize;
use serde_json::Value;

use super::{
    binding::ListedBinding,
    client::{ManagementClient, build_user_path},
    users::UserResponse,
};
use crate::{
    amqp::client::connection::CONSUMER_TAG_PREFIX,
    diagnostic::Finding,
    naming::{NAME_PREFIX, is_delay_marker},
    rabbitmq::{
        model::{
            ALTERNATE_EXCHANGE, Binding, Exchange, OWNER_ARGUMENT, PLUGIN_EXCHANGE_TYPE,
            ReplicaState, TopologyNode, User,
        },
        routing::{AlternateExchange, ExchangeRoutes, RoutingTable},
    },
};

/// The state of one queue. A count is `None` if the broker does not report it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueDetails {
    pub name: String,
    pub exclusive: bool,
    #[serde(rename = "effective_policy_definition")]
    pub policy: EffectivePolicy,
    pub messages: Option<u64>,
    /// The number of dead letters that no queue has accepted yet.
    pub messages_dlx: Option<u64>,
}

/// Some keys of a queue's policy, merged with those of its operator policy.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct EffectivePolicy {
    /// In milliseconds.
    pub expires: Option<u64>,
    pub delivery_limit: Option<i64>,
    pub dead_letter_exchange: Option<String>,
}

/// Selects the fields of [`QueueDetails`].
pub(super) const QUEUE_DETAILS_QUERY: &str =
    "?columns=name,exclusive,effective_policy_definition,messages,messages_dlx";

pub struct ConsumerDetails {
    pub is_auto_ack: bool,
    pub is_scheduler: bool,
}

impl ManagementClient {
    /// Returns `None` if the queue does not exist.
    pub async fn fetch_queue_details(&self, queue: &str) -> Result<Option<QueueDetails>, Finding> {
        let path = self.build_path("queues", &[queue]) + QUEUE_DETAILS_QUERY;
        self.fetch_json(&path, "read a queue").await
    }

    /// Returns `None` if the exchange does not exist.
    pub async fn fetch_exchange(&self, name: &str) -> Result<Option<Exchange>, Finding> {
        let path = self.build_path("exchanges", &[name]) + "?disable_stats=true";
        self.fetch_json(&path, "read an exchange").await
    }

    /// Returns the bindings that lead to the exchange `name`.
    pub async fn list_bindings_to_exchange(&self, name: &str) -> Result<Vec<Binding>, Finding> {
        self.list_exchange_bindings(name, "destination").await
    }

    /// Returns the bindings whose source is the exchange `name`.
    pub async fn list_bindings_from_exchange(&self, name: &str) -> Result<Vec<Binding>, Finding> {
        self.list_exchange_bindings(name, "source").await
    }

    async fn list_exchange_bindings(&self, name: &str, end: &str) -> Result<Vec<Binding>, Finding> {
        let path = self.build_path("exchanges", &[name, "bindings", end]);
        let bindings: Option<Vec<ListedBinding>> = self
            .fetch_json(&path, "list an exchange's bindings")
            .await?;
        Ok(bindings.into_iter().flatten().map(Binding::from).collect())
    }

    /// Returns the state of each replica of the quorum queue `queue`. The list is empty if the
    /// broker does not answer this request.
    pub async fn fetch_replica_states(&self, queue: &str) -> Result<Vec<ReplicaState>, Finding> {
        let path = self.build_path("queues/quorum", &[queue, "status"]);
        let response = self.fetch_json_ignoring_status(&path).await?;
        let parse_state = |replica: &Value| {
            if replica["Raft State"] == "noproc" {
                ReplicaState::NoProcess
            } else if replica["Raft State"] == "follower" && replica["Term"] == 0 {
                ReplicaState::NeverElected
            } else {
                ReplicaState::Other
            }
        };
        Ok(response
            .as_array()
            .into_iter()
            .flatten()
            .map(parse_state)
            .collect())
    }

    /// Returns the consumers of `queue`.
    ///
    /// It reads the queue, because `/api/consumers` omits the consumers of other users.
    pub(super) async fn fetch_consumers(
        &self,
        queue: &str,
    ) -> Result<Vec<ConsumerDetails>, Finding> {
        let path = self.build_path("queues", &[queue]) + "?columns=consumer_details";
        let response: Value = self
            .fetch_json(&path, "read a queue's consumers")
            .await?
            .unwrap_or_default();
        let consumers = response["consumer_details"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(consumers
            .map(|consumer| ConsumerDetails {
                is_auto_ack: consumer["ack_required"] == false,
                is_scheduler: consumer["consumer_tag"]
                    .as_str()
                    .is_some_and(|tag| tag.starts_with(CONSUMER_TAG_PREFIX)),
            })
            .collect())
    }

    /// Returns `None` if the user does not exist. It requires the `administrator` tag.
    pub async fn fetch_user(&self, name: &str) -> Result<Option<User>, Finding> {
        let user: Option<UserResponse> = self
            .fetch_json(&build_user_path(name), "read a user")
            .await?;
        Ok(user.map(User::from))
    }

    /// Fetches `first_exchange` and every exchange that can be reached from it.
    pub async fn fetch_routing_table(&self, first_exchange: &str) -> Result<RoutingTable, Finding> {
        let mut table = RoutingTable::default();
        let mut unvisited = vec![first_exchange.to_owned()];
        while let Some(name) = unvisited.pop() {
            if table.0.contains_key(&name) {
                continue;
            }
            let Some(routes) = self.fetch_exchange_routes(&name).await? else {
                continue;
            };
            for binding in &routes.bindings {
                if let TopologyNode::Exchange(destination) = &binding.destination {
                    unvisited.push(destination.clone());
                }
            }
            if let AlternateExchange::Named(alternate) = &routes.alternate_exchange {
                unvisited.push(alternate.clone());
            }
            table.0.insert(name, routes);
        }
        Ok(table)
    }

    async fn fetch_exchange_routes(&self, name: &str) -> Result<Option<ExchangeRoutes>, Finding> {
        // The default exchange can be an alternate exchange. Its bindings cannot be listed under an
        // empty name.
        if name.is_empty() {
            return Ok(None);
        }
        let exchange_path = self.build_path("exchanges", &[name]) + "?disable_stats=true";
        let (exchange, bindings) = tokio::try_join!(
            self.fetch_json::<Value>(&exchange_path, "read an exchange"),
            self.list_bindings_from_exchange(name),
        )?;
        let Some(exchange) = exchange else {
            return Ok(None);
        };
        // The plugin's exchange routes a due message as its inner type does.
        let exchange_type = match exchange["type"].as_str() {
            Some(PLUGIN_EXCHANGE_TYPE) => exchange["arguments"]["x-delayed-type"].as_str(),
            exchange_type => exchange_type,
        };
        Ok(Some(ExchangeRoutes {
            exchange_type: exchange_type.unwrap_or_default().into(),
            is_entry_exchange: !name.starts_with(NAME_PREFIX)
                && exchange["arguments"][OWNER_ARGUMENT]
                    .as_str()
                    .is_some_and(is_delay_marker),
            bindings,
            alternate_exchange: self.fetch_alternate_exchange(&exchange).await,
        }))
    }

    async fn fetch_alternate_exchange(&self, exchange: &Value) -> AlternateExchange {
        let parse_setting = |setting: &Value| match setting.as_str() {
            Some("") => AlternateExchange::Unknown,
            Some(name) => AlternateExchange::Named(name.into()),
            None => AlternateExchange::None,
        };
        let argument = &exchange["arguments"][ALTERNATE_EXCHANGE];
        let Some(policy_name) = exchange["policy"].as_str().filter(|_| argument.is_null()) else {
            return parse_setting(argument);
        };
        match self
            .fetch_json::<Value>(
                &self.build_path("policies", &[policy_name]),
                "read a policy",
            )
            .await
        {
            Ok(Some(policy)) => parse_setting(&policy["definition"][ALTERNATE_EXCHANGE]),
            Ok(None) | Err(_) => AlternateExchange::Unknown,
        }
    }
}
