//! The listeners and credentials of a broker, and the `rabbitmq.conf` that sets them.

use serde::{Deserialize, Serialize};

use crate::{
    lab::{installation::ReleaseVersion, pki::Pki, tools::RabbitMqVersion},
    management::{ManagementClient, encode_url_component},
};

/// The ports and administrator credentials of a broker.
#[derive(Clone, Serialize, Deserialize)]
pub struct BrokerInfo {
    /// Selects the installation: a version that the lab installs, or an external one.
    pub requested_version: RabbitMqVersion,
    /// The exact version that runs. Tests compare this one to select their expectations.
    pub installed_version: ReleaseVersion,
    pub amqp_port: u16,
    pub amqps_port: u16,
    pub http_port: u16,
    pub https_port: u16,
    pub management_path_prefix: String,
    pub username: String,
    pub password: String,
}

impl BrokerInfo {
    pub fn get_management_uri(&self) -> String {
        format!(
            "http://127.0.0.1:{}{}",
            self.http_port, self.management_path_prefix
        )
    }

    pub fn build_management_client(&self) -> ManagementClient {
        ManagementClient::new(&self.get_management_uri(), &self.username, &self.password)
    }

    /// Returns the URL of `vhost` on the plain listener, with the administrator's credentials.
    pub fn get_amqp_url(&self, vhost: &str) -> String {
        format!(
            "amqp://{}:{}@127.0.0.1:{}/{}",
            self.username,
            self.password,
            self.amqp_port,
            encode_url_component(vhost)
        )
    }
}

/// Returns the contents of `rabbitmq.conf`.
pub(super) fn build_config(broker: &BrokerInfo, pki: &Pki) -> String {
    let BrokerInfo {
        amqp_port,
        amqps_port,
        http_port,
        https_port,
        management_path_prefix,
        username,
        password,
        ..
    } = broker;
    let ca_path = pki.ca_path.display();
    let cert_path = pki.cert_path.display();
    let key_path = pki.key_path.display();
    let path_prefix_line = if management_path_prefix.is_empty() {
        String::new()
    } else {
        format!("management.path_prefix = {management_path_prefix}")
    };
    format!(
        "listeners.tcp.1 = 127.0.0.1:{amqp_port}
listeners.ssl.1 = 127.0.0.1:{amqps_port}
ssl_options.cacertfile = {ca_path}
ssl_options.certfile = {cert_path}
ssl_options.keyfile = {key_path}
ssl_options.verify = verify_none
ssl_options.fail_if_no_peer_cert = false
management.tcp.ip = 127.0.0.1
management.tcp.port = {http_port}
management.ssl.ip = 127.0.0.1
management.ssl.port = {https_port}
management.ssl.cacertfile = {ca_path}
management.ssl.certfile = {cert_path}
management.ssl.keyfile = {key_path}
{path_prefix_line}
default_user = {username}
default_pass = {password}
log.console = true
log.file = false
"
    )
}
