//! Finds resources and connects to their brokers and Redis servers, with the user's own
//! Kubernetes permissions.

mod broker;
mod inventory;
mod redis;
mod warning;

use std::{sync::Arc, time::Instant};

use anyhow::{Result, bail, ensure};
use kube::Client;
use tokio::sync::OnceCell;

pub use self::{
    broker::{
        AMQP_CONNECTION_PURPOSE, BrokerSelector, BrokerSource, DEFAULT_VHOST, VhostAccess,
        VhostAccessKey,
    },
    inventory::{Inventory, UnreadableResource, is_resource_name, parse_object_name},
    warning::{Warning, WarningHandler},
};
use crate::{
    api::{
        delay_queue::DelayQueue,
        resource::AnyResource,
        shared_fields::{RabbitMq, SecretRef},
    },
    config::redis::RedisConnectionConfig,
    kubernetes::{
        credentials::{CredentialCache, CredentialReader},
        kubeconfig::KubeconfigSelector,
        port_forward::PortForwarder,
        secrets::build_secret_error_mapper,
    },
    store::redis::connection::RedisConnection,
};

/// The cluster and the namespaces that a [`Session`] works in.
pub struct SessionOptions {
    pub kubeconfig: KubeconfigSelector,
    /// `None` selects the namespace of the kubeconfig context.
    pub namespace: Option<String>,
    /// Whether to search for resources in all namespaces.
    pub all_namespaces: bool,
}

/// The context of one administrative request. It loads the kubeconfig on first use, so a request
/// that needs no cluster works without one.
pub struct Session {
    options: SessionOptions,
    on_warning: WarningHandler,
    client: OnceCell<Client>,
    credential_cache: CredentialCache,
    started_at: Instant,
}

impl Session {
    pub fn new(options: SessionOptions, on_warning: WarningHandler) -> Self {
        Self {
            options,
            on_warning,
            client: OnceCell::new(),
            credential_cache: CredentialCache::default(),
            started_at: Instant::now(),
        }
    }

    /// Passes `warning` to the session's handler.
    pub(super) fn report_warning(&self, warning: Warning) {
        (self.on_warning)(warning);
    }

    /// Reports [`Warning::BrokerAlarm`] if the broker has blocked a publishing connection.
    pub(super) fn report_connection_blocked(&self, is_blocked: bool) {
        if is_blocked {
            self.report_warning(Warning::BrokerAlarm);
        }
    }

    async fn get_client(&self) -> Result<&Client> {
        self.client
            .get_or_try_init(|| self.options.kubeconfig.create_client())
            .await
    }

    /// Returns the namespace in the options, without loading the kubeconfig.
    pub(super) fn get_explicit_namespace(&self) -> Option<&str> {
        self.options.namespace.as_deref()
    }

    /// Returns the namespace in the options, or else that of the kubeconfig context.
    pub(super) async fn resolve_namespace(&self) -> Result<&str> {
        let client = self.get_client().await?;
        Ok(self
            .get_explicit_namespace()
            .unwrap_or(client.default_namespace()))
    }

    /// Returns `any namespace` or `namespace <name>`, for use in a message.
    pub async fn describe_scope(&self) -> Result<String> {
        if self.options.all_namespaces {
            return Ok("any namespace".into());
        }
        Ok(format!("namespace {}", self.resolve_namespace().await?))
    }

    /// Returns `None` if all namespaces are searched.
    async fn resolve_search_namespace(&self) -> Result<Option<&str>> {
        if self.options.all_namespaces {
            return Ok(None);
        }
        Ok(Some(self.resolve_namespace().await?))
    }

    /// Lists the resources in the session's scope. `name` restricts the list to that name, and may
    /// start with a kind such as `dq/` or `dlp/`.
    pub(super) async fn list_inventory(&self, name: Option<&str>) -> Result<Inventory> {
        let namespace = self.resolve_search_namespace().await?;
        Inventory::fetch(self.get_client().await?, namespace, name).await
    }

    /// Lists the readable resources in the session's scope, and reports a warning for each other.
    /// A DelayGateway appears once for each vhost. Only the vhosts that `selector` matches are
    /// kept.
    pub(super) async fn list_resources_by_vhost(
        &self,
        selector: &BrokerSelector,
    ) -> Result<Vec<AnyResource>> {
        let resources = self.skip_unreadable(self.list_inventory(None).await?);
        let copies = resources.iter().flat_map(AnyResource::split_by_vhost);
        Ok(copies
            .filter(|resource| selector.matches_vhost(&resource.rabbitmq().vhost))
            .collect())
    }

    /// Lists the DelayGateways in the session's scope, or only those with `name`.
    pub(super) async fn list_gateways(&self, name: Option<&str>) -> Result<Vec<AnyResource>> {
        let namespace = self.resolve_search_namespace().await?;
        let inventory =
            Inventory::fetch_gateways(self.get_client().await?, namespace, name).await?;
        Ok(self.skip_unreadable(inventory))
    }

    /// Lists the readable resources in `namespace`, or in all namespaces if that is `None`.
    pub(super) async fn list_resources_in(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<AnyResource>> {
        let inventory = Inventory::fetch(self.get_client().await?, namespace, None).await?;
        Ok(self.skip_unreadable(inventory))
    }

    fn skip_unreadable(&self, inventory: Inventory) -> Vec<AnyResource> {
        for resource in inventory.unreadable {
            self.report_warning(Warning::UnreadableResource(resource));
        }
        inventory.readable
    }

    /// Returns the DelayQueue `name`. Fails if the session's scope has several.
    pub(super) async fn find_delay_queue(&self, name: &str) -> Result<Option<Box<DelayQueue>>> {
        if !is_resource_name(name) {
            return Ok(None);
        }
        let qualified_name = if name.contains('/') {
            name.into()
        } else {
            format!("dq/{name}")
        };
        let Inventory {
            readable,
            unreadable,
        } = self.list_inventory(Some(&qualified_name)).await?;
        let match_count = readable.len() + unreadable.len();
        ensure!(
            match_count <= 1,
            "{name} is in several namespaces; choose one with -n"
        );
        if let Some(resource) = unreadable.first() {
            bail!("{resource}");
        }
        Ok(match readable.into_iter().next() {
            Some(AnyResource::DelayQueue(delay_queue)) => Some(delay_queue),
            _ => None,
        })
    }

    /// Reads the credentials for the broker of `resource`.
    pub(super) async fn resolve_resource_broker(
        &self,
        resource: &AnyResource,
    ) -> Result<VhostAccess> {
        self.resolve_broker(resource.namespace(), resource.rabbitmq())
            .await
    }

    /// Reads the credentials for the broker of `delay_queue`.
    pub(super) async fn resolve_delay_queue_broker(
        &self,
        delay_queue: &DelayQueue,
    ) -> Result<VhostAccess> {
        self.resolve_broker(get_namespace(delay_queue), &delay_queue.spec.rabbitmq)
            .await
    }

    /// Returns the broker that `selector` names, or `None` if it has no `source`.
    pub(super) async fn resolve_selected_broker(
        &self,
        selector: &BrokerSelector,
    ) -> Result<Option<VhostAccess>> {
        let Some(source) = &selector.source else {
            return Ok(None);
        };
        let vhost = selector
            .vhost
            .as_deref()
            .unwrap_or(DEFAULT_VHOST)
            .to_owned();
        let broker = match source {
            BrokerSource::Secret(name) => {
                let secret_ref = Some(SecretRef { name: name.clone() });
                let rabbitmq = RabbitMq {
                    secret_ref,
                    cluster_ref: None,
                    vhost,
                };
                self.resolve_broker(self.resolve_namespace().await?, &rabbitmq)
                    .await?
            }
            BrokerSource::Credentials(credentials) => {
                VhostAccess::new(Clone::clone(credentials), vhost)
            }
        };
        Ok(Some(broker))
    }

    async fn resolve_broker(&self, namespace: &str, rabbitmq: &RabbitMq) -> Result<VhostAccess> {
        let reader = self.create_credential_reader(namespace).await?;
        let credentials = reader.read_credentials(rabbitmq).await?;
        let port_forwarder = self.create_port_forwarder(namespace).await?;
        Ok(VhostAccess::new(credentials, rabbitmq.vhost.clone())
            .with_port_forwarder(port_forwarder))
    }

    /// Connects to the Redis server in the status of `delay_queue`. Returns `None` if the status
    /// names none, which means that no message is stored in Redis.
    pub(super) async fn connect_to_redis(
        &self,
        delay_queue: &DelayQueue,
    ) -> Result<Option<RedisConnection>> {
        let Some(redis_status) = delay_queue
            .status
            .as_ref()
            .and_then(|status| status.detail.redis.as_ref())
        else {
            return Ok(None);
        };
        let namespace = get_namespace(delay_queue);
        let connection = self
            .connect_with_redis_secret(namespace, &redis_status.secret_name, &redis_status.id)
            .await?;
        Ok(Some(connection))
    }

    /// Connects to the Redis server in the Secret `secret_name`, for the keys of `store_id`.
    pub(super) async fn connect_with_redis_secret(
        &self,
        namespace: &str,
        secret_name: &str,
        store_id: &str,
    ) -> Result<RedisConnection> {
        let reader = self.create_credential_reader(namespace).await?;
        let secret = reader.read_secret(secret_name).await?;
        let config = RedisConnectionConfig::from_secret(&secret)
            .map_err(build_secret_error_mapper(secret_name))?;
        let port_forwarder = self.create_port_forwarder(namespace).await?;
        redis::connect_through_port_forwarder(config, store_id, port_forwarder).await
    }

    async fn create_credential_reader(&self, namespace: &str) -> Result<CredentialReader<'_>> {
        Ok(CredentialReader {
            client: self.get_client().await?,
            cache: &self.credential_cache,
            namespace: namespace.into(),
            min_read_start_time: self.started_at,
        })
    }

    async fn create_port_forwarder(&self, namespace: &str) -> Result<PortForwarder> {
        let on_warning = self.on_warning.clone();
        let on_error = Arc::new(move |error| on_warning(Warning::PortForwardFailed(error)));
        Ok(PortForwarder::new(
            self.get_client().await?,
            namespace,
            on_error,
        ))
    }
}

fn get_namespace(delay_queue: &DelayQueue) -> &str {
    delay_queue
        .metadata
        .namespace
        .as_deref()
        .unwrap_or_default()
}
