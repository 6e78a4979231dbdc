//! Applying a DelayGateway, and connecting to its pods as an application does.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::{
    amqp::AmqpClient,
    lab::{gateway::declare_custom_exchange, kubelet::RunningPod},
    management::encode_url_component,
};

use crate::environment::*;

/// The default DelayGateway, as kubectl names it.
pub const GATEWAY_RESOURCE: &str = "dgw/test";
/// The name of its Deployment, Service and PodDisruptionBudget.
pub const WORKLOAD_NAME: &str = "dormouse-gateway-test";
/// The delayed exchange that [`declare_topology`] declares.
pub const EXCHANGE: &str = "orders";
pub const QUEUE: &str = "billing";

/// Declares [`EXCHANGE`] with the plugin's type, and binds [`QUEUE`] to it with the key `key`.
pub async fn declare_topology(client: &AmqpClient) -> Result<()> {
    let channel = client.connection.create_channel().await?;
    declare_custom_exchange(&channel, EXCHANGE, "x-delayed-message").await?;
    let options = lapin::options::QueueDeclareOptions::durable();
    channel
        .queue_declare(QUEUE.into(), options, Default::default())
        .await?;
    channel
        .queue_bind(
            QUEUE.into(),
            EXCHANGE.into(),
            "key".into(),
            Default::default(),
            Default::default(),
        )
        .await?;
    Ok(channel.close(200, "".into()).await?)
}

impl TestEnvironment {
    /// Builds a DelayGateway with one replica, and with `changes` to its spec.
    pub(super) fn build_gateway(&self, name: &str, changes: Value) -> Value {
        self.build_resource("DelayGateway", name, json!({"replicas": 1}), changes)
    }

    /// Applies the default DelayGateway with `changes` to its spec, and does not wait for it.
    pub(super) async fn apply_gateway(&self, changes: Value) -> Result<()> {
        self.apply_manifest(&self.build_gateway(RESOURCE_NAME, changes))
            .await
    }

    /// Like [`Self::apply_gateway`]. Returns its only pod once it is ready.
    pub(super) async fn apply_gateway_and_wait(&self, changes: Value) -> Result<RunningPod> {
        self.apply_gateway(changes).await?;
        self.wait_until_resource_ready(GATEWAY_RESOURCE).await?;
        Ok(self.wait_for_ready_pods(1).await?.remove(0))
    }

    /// Applies the default DelayGateway, and returns a client that has declared the topology.
    pub(super) async fn start_gateway_with_topology(&self, changes: Value) -> Result<AmqpClient> {
        let pod = self.apply_gateway_and_wait(changes).await?;
        let client = self.connect_to_pod(&pod, &self.vhost).await?;
        declare_topology(&client).await?;
        Ok(client)
    }

    pub(super) async fn connect_to_pod(&self, pod: &RunningPod, vhost: &str) -> Result<AmqpClient> {
        let Self {
            username, password, ..
        } = self;
        let vhost = encode_url_component(vhost);
        AmqpClient::connect(&format!(
            "amqp://{username}:{password}@{}:5672/{vhost}",
            pod.ip
        ))
        .await
    }

    /// Waits until the status of the default DelayGateway has `expected` at the JSON `pointer`. A
    /// missing field counts as null.
    pub(super) async fn wait_for_gateway_field(
        &self,
        pointer: &str,
        expected: Value,
    ) -> Result<()> {
        let check_field = |status: &Value| {
            (*status.pointer(pointer).unwrap_or(&Value::Null) == expected).then_some(())
        };
        self.wait_for_status(
            GATEWAY_RESOURCE,
            &format!("{pointer} = {expected}"),
            check_field,
        )
        .await
    }

    pub(super) async fn wait_for_gateway_condition(
        &self,
        condition_type: &str,
        reason: &str,
    ) -> Result<String> {
        self.wait_for_resource_condition(GATEWAY_RESOURCE, condition_type, "True", reason)
            .await
    }

    /// Returns the names of the Kubernetes objects of all gateways in the namespace.
    pub(super) async fn list_gateway_objects(&self) -> Result<String> {
        let kinds = "deployments,services,poddisruptionbudgets,secrets";
        self.run_kubectl(&[
            "get",
            kinds,
            "--selector=dormouse.dev/gateway",
            "--output=name",
        ])
        .await
    }
}
