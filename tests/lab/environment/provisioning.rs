//! Provisioning brokers and vhosts.

use anyhow::Result;
use serde_json::json;
use xtask::lab::{
    Lab,
    pki::generate_random_string,
    rabbitmq::{BrokerInfo, RabbitMqNode, RabbitMqOptions},
};

/// Starts a broker and makes it the broker of `lab`. It runs the lab's RabbitMQ version, regardless
/// of `options.version`.
pub async fn start_dedicated_broker(
    lab: &mut Lab,
    options: RabbitMqOptions<'_>,
) -> Result<RabbitMqNode> {
    let options = RabbitMqOptions {
        version: lab.broker.requested_version,
        ..options
    };
    let directory = lab.directory.join(generate_random_string(8));
    let node = RabbitMqNode::start(&directory, &lab.pki, options).await?;
    lab.broker = node.broker.clone();
    Ok(node)
}

/// Creates `vhost`, and grants all permissions on it to `username` and to the administrator.
pub async fn add_vhost(broker: &BrokerInfo, vhost: &str, username: &str) -> Result<()> {
    let management = broker.build_management_client();
    management.put(&["vhosts", vhost], json!({})).await?;
    for grantee in [username, &broker.username] {
        let permissions = json!({"configure": ".*", "write": ".*", "read": ".*"});
        management
            .put(&["permissions", vhost, grantee], permissions)
            .await?;
    }
    Ok(())
}
