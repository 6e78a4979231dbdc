//! A vhost with a gateway, which only one test uses.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{
    amqp::AmqpClient,
    lab::{Lab, gateway::GatewayProcess, pki::generate_random_string, rabbitmq::BrokerInfo},
    management::ManagementClient,
};

use super::{frame_client::FrameClient, requests::Request};
use crate::{
    cli::command::{CommandOutput, run_command},
    environment::{DORMOUSE_BINARY, add_vhost},
};

/// The delayed exchange that most tests declare.
pub const EXCHANGE: &str = "orders";
pub const QUEUE: &str = "billing";

pub struct GatewayEnvironment {
    pub vhost: String,
    /// The broker itself, with a user that has the `policymaker` tag and all permissions in
    /// `vhost`.
    pub broker: BrokerInfo,
    /// Authenticates as the broker's administrator.
    pub management: ManagementClient,
    pub gateway: GatewayProcess,
    /// The additional flags of each gateway.
    gateway_flags: Vec<String>,
    /// All gateways of this test append to it.
    log_path: PathBuf,
}

impl GatewayEnvironment {
    pub async fn new() -> Result<Self> {
        Self::from_lab(&Lab::from_env()?, &[]).await
    }

    pub async fn from_lab(lab: &Lab, gateway_flags: &[&str]) -> Result<Self> {
        let vhost = format!("gateway-{}", generate_random_string(8));
        let broker = BrokerInfo {
            username: vhost.clone(),
            password: generate_random_string(20),
            ..lab.broker.clone()
        };
        let management = lab.broker.build_management_client();
        let user = json!({"password": broker.password, "tags": "policymaker"});
        management.put(&["users", &broker.username], user).await?;
        add_vhost(&lab.broker, &vhost, &broker.username).await?;
        let log_path = lab.directory.join(format!("{vhost}.log"));
        let binary = Path::new(DORMOUSE_BINARY);
        let gateway =
            GatewayProcess::start(binary, &broker, &vhost, gateway_flags, &log_path).await?;
        Ok(Self {
            vhost,
            broker,
            management,
            gateway,
            gateway_flags: gateway_flags.iter().copied().map(str::to_owned).collect(),
            log_path,
        })
    }

    /// Starts another gateway, which reaches the broker at the ports in `broker`.
    pub async fn start_gateway(&self, broker: &BrokerInfo) -> Result<GatewayProcess> {
        GatewayProcess::start(
            Path::new(DORMOUSE_BINARY),
            broker,
            &self.vhost,
            &Vec::from_iter(self.gateway_flags.iter().map(String::as_str)),
            &self.log_path,
        )
        .await
    }

    /// Connects through the gateway.
    pub async fn connect_frame_client(&self) -> Result<FrameClient> {
        FrameClient::connect(&self.gateway.broker, &self.vhost).await
    }

    /// Connects through the gateway.
    pub async fn connect_client(&self) -> Result<AmqpClient> {
        AmqpClient::connect(&self.gateway.broker.get_amqp_url(&self.vhost)).await
    }

    /// Connects through the gateway as a new user whose three permissions are `pattern`.
    pub async fn connect_restricted_user(&self, pattern: &str) -> Result<FrameClient> {
        let username = generate_random_string(12);
        self.management
            .put(
                &["users", &username],
                json!({"password": self.broker.password, "tags": ""}),
            )
            .await?;
        let permissions = json!({"configure": pattern, "write": pattern, "read": pattern});
        self.management
            .put(&["permissions", &self.vhost, &username], permissions)
            .await?;
        FrameClient::connect(
            &BrokerInfo {
                username,
                ..self.gateway.broker.clone()
            },
            &self.vhost,
        )
        .await
    }

    /// Runs a command for this vhost, without Kubernetes.
    pub async fn run_cli(&self, args: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(DORMOUSE_BINARY);
        command
            .env_clear()
            .args(args)
            .args([
                "--vhost",
                &self.vhost,
                "--url",
                &self.broker.get_management_uri(),
            ])
            .arg(format!(
                "--amqp-url=amqp://127.0.0.1:{}",
                self.broker.amqp_port
            ))
            .env("RABBITMQ_USER", &self.broker.username)
            .env("RABBITMQ_PASSWORD", &self.broker.password);
        run_command(&mut command, b"").await
    }

    /// Connects to the broker itself.
    pub async fn connect_direct_client(&self) -> Result<AmqpClient> {
        AmqpClient::connect(&self.broker.get_amqp_url(&self.vhost)).await
    }

    /// Declares [`EXCHANGE`] as a delayed fanout, and binds [`QUEUE`] to it.
    pub async fn declare_default_topology(&self) -> Result<FrameClient> {
        let mut client = self.connect_frame_client().await?;
        client
            .send_accepted(Request::list_default_topology())
            .await?;
        Ok(client)
    }

    /// Returns the names of the queues and exchanges, without those that every vhost has.
    pub async fn list_object_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for collection in ["queues", "exchanges"] {
            let objects = self.management.get(&[collection, &self.vhost]).await?;
            let objects = objects.as_array().into_iter().flatten();
            names.extend(objects.filter_map(|object| Some(object["name"].as_str()?.to_owned())));
        }
        names.retain(|name| !name.is_empty() && !name.starts_with("amq."));
        Ok(names)
    }

    pub async fn has_object(&self, name: &str) -> Result<bool> {
        Ok(self
            .list_object_names()
            .await?
            .iter()
            .any(|existing| existing == name))
    }

    pub async fn wait_for_log_text(&self, text: &str) -> Result<()> {
        xtask::wait::wait_until(text, async || {
            ensure!(
                self.gateway.process.read_log().contains(text),
                "the log does not have it"
            );
            Ok(())
        })
        .await
    }
}

impl Drop for GatewayEnvironment {
    /// Prints the log. The test harness shows it only if the test fails.
    fn drop(&mut self) {
        for line in self
            .gateway
            .process
            .read_log()
            .lines()
            .filter(|line| !line.contains(": create "))
        {
            println!("{line}");
        }
    }
}
