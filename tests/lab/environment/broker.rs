//! Reading and writing RabbitMQ objects in a test's vhost, as the broker's administrator.
//!
//! A `collection` parameter is the first segment of a management API path, such as `queues`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{
    amqp::Message,
    lab::{installation::ReleaseVersion, process::allocate_port},
    proxy::TcpProxy,
    wait::wait_until,
};

use super::{
    fixture::TestEnvironment,
    manifests::{ENTRY_EXCHANGE, merge_json},
};

impl TestEnvironment {
    pub fn is_rabbitmq_4_or_later(&self) -> bool {
        self.is_broker_at_least(4, 0)
    }

    /// True if the broker runs RabbitMQ `major`.`minor` or later.
    pub fn is_broker_at_least(&self, major: u32, minor: u32) -> bool {
        self.lab.broker.installed_version
            >= ReleaseVersion {
                major,
                minor,
                patch: 0,
            }
    }

    pub async fn get_broker_object(&self, collection: &str, name: &str) -> Result<Value> {
        self.management.get(&[collection, &self.vhost, name]).await
    }

    pub async fn put_broker_object(&self, collection: &str, name: &str, body: Value) -> Result<()> {
        self.management
            .put(&[collection, &self.vhost, name], body)
            .await?;
        Ok(())
    }

    pub async fn delete_broker_object(&self, collection: &str, name: &str) -> Result<()> {
        self.management
            .delete(&[collection, &self.vhost, name])
            .await?;
        Ok(())
    }

    /// Publishes a message to the entry exchange that stays pending for the whole test.
    pub async fn publish_one_hour_message(&self, body: &str) -> Result<()> {
        let message = Message::new(body).with_delay_ms(3_600_000);
        self.client.publish(ENTRY_EXCHANGE, message).await.map(drop)
    }

    /// Declares a durable exchange.
    pub async fn declare_exchange(&self, name: &str, exchange_type: &str) -> Result<()> {
        self.put_broker_object(
            "exchanges",
            name,
            json!({"type": exchange_type, "durable": true}),
        )
        .await
    }

    /// Declares a durable queue, which is a quorum queue unless `arguments` sets `x-queue-type`.
    pub async fn declare_queue(&self, name: &str, arguments: Value) -> Result<()> {
        let arguments = merge_json(json!({"x-queue-type": "quorum"}), arguments);
        self.put_broker_object(
            "queues",
            name,
            json!({"durable": true, "arguments": arguments}),
        )
        .await
    }

    pub async fn bind_queue(&self, exchange: &str, queue: &str, routing_key: &str) -> Result<()> {
        let path = ["bindings", &self.vhost, "e", exchange, "q", queue];
        self.management
            .post(&path, json!({"routing_key": routing_key}))
            .await?;
        Ok(())
    }

    /// Deletes a binding without arguments. `properties_key` is its routing key, or `~` if that is
    /// empty.
    pub async fn unbind_queue(
        &self,
        exchange: &str,
        queue: &str,
        properties_key: &str,
    ) -> Result<()> {
        self.management
            .delete(&[
                "bindings",
                &self.vhost,
                "e",
                exchange,
                "q",
                queue,
                properties_key,
            ])
            .await?;
        Ok(())
    }

    /// Returns the names of the vhost's exchanges, queues and policies, in that order, without the
    /// predeclared exchanges.
    pub async fn list_broker_objects(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for collection in ["exchanges", "queues", "policies"] {
            let listing = self.management.get(&[collection, &self.vhost]).await?;
            let objects = listing.as_array().into_iter().flatten();
            names.extend(objects.filter_map(|object| object["name"].as_str().map(str::to_owned)));
        }
        names.retain(|name| !name.is_empty() && !name.starts_with("amq."));
        Ok(names)
    }

    /// True if [`Self::list_broker_objects`] contains `name`.
    pub async fn has_broker_object(&self, name: &str) -> Result<bool> {
        Ok(self
            .list_broker_objects()
            .await?
            .iter()
            .any(|object| object == name))
    }

    /// Waits until exactly `expected_depth` messages are ready in `queue`.
    pub async fn wait_for_queue_depth(&self, queue: &str, expected_depth: u32) -> Result<()> {
        wait_until(
            &format!("{expected_depth} messages in {queue}"),
            async || {
                let depth = self.client.get_queue_depth(queue).await?;
                ensure!(depth == expected_depth, "the depth is {depth}");
                Ok(())
            },
        )
        .await
    }

    /// Starts a proxy in front of the broker's management API.
    pub async fn start_management_proxy(&self) -> Result<TcpProxy> {
        TcpProxy::start(allocate_port()?, self.lab.broker.http_port).await
    }

    /// Like [`Self::start_management_proxy`], and points the Secret `rabbitmq` at the proxy.
    pub async fn intercept_management_requests(&self) -> Result<TcpProxy> {
        let proxy = self.start_management_proxy().await?;
        self.set_rabbitmq_secret(json!({"uri": format!("http://127.0.0.1:{}", proxy.port)}))
            .await?;
        Ok(proxy)
    }

    /// True if the broker returns the same error for a missing vhost as for an inaccessible one, as
    /// RabbitMQ 4.3.9 and 4.4 do. Only an administrator can then distinguish them.
    pub async fn hides_missing_vhosts(&self) -> bool {
        let result = self.management.get(&["policies", "missing-vhost"]).await;
        result.is_err_and(|error| !error.to_string().contains("Object Not Found"))
    }
}
