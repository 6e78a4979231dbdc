//! Runs `dormouse gateway` as a child process.

use std::path::Path;

use anyhow::{Result, ensure};
use lapin::{Channel, ExchangeKind, options::ExchangeDeclareOptions, types::FieldTable};

use super::{
    process::{ChildProcess, allocate_port},
    rabbitmq::BrokerInfo,
};
use crate::{amqp::to_long_string, management::build_http_client};

/// It is killed when dropped.
pub struct GatewayProcess {
    pub process: ChildProcess,
    /// The broker as a client sees it through the gateway. Only `amqp_port` differs.
    pub broker: BrokerInfo,
    probe_port: u16,
}

impl GatewayProcess {
    /// Starts a gateway for `vhost` that logs in as the user in `broker`, and waits until it is
    /// ready.
    pub async fn start(
        binary: &Path,
        broker: &BrokerInfo,
        vhost: &str,
        extra_flags: &[&str],
        log_path: &Path,
    ) -> Result<Self> {
        let amqp_port = allocate_port()?;
        let probe_port = allocate_port()?;
        let mut command = ChildProcess::build_command(binary);
        command
            .args([
                "gateway",
                "--vhost",
                vhost,
                "--url",
                &broker.get_management_uri(),
            ])
            .arg(format!("--amqp-url=amqp://127.0.0.1:{}", broker.amqp_port))
            .arg(format!("--amqp-listen=127.0.0.1:{amqp_port}"))
            .arg(format!("--listen=127.0.0.1:{probe_port}"))
            .args(extra_flags)
            .env("RABBITMQ_USER", &broker.username)
            .env("RABBITMQ_PASSWORD", &broker.password);
        let mut process = ChildProcess::spawn(&mut command, log_path)?;
        let check_ready = async || fetch_probe_endpoint(probe_port, "/readyz").await.map(drop);
        process
            .wait_until_ready("dormouse gateway", check_ready)
            .await?;
        Ok(Self {
            process,
            broker: BrokerInfo {
                amqp_port,
                ..broker.clone()
            },
            probe_port,
        })
    }

    pub async fn fetch_metrics(&self) -> Result<String> {
        fetch_probe_endpoint(self.probe_port, "/metrics").await
    }
}

/// Declares a durable exchange of `exchange_type`, with `direct` as its `x-delayed-type`.
pub async fn declare_custom_exchange(
    channel: &Channel,
    name: &str,
    exchange_type: &str,
) -> Result<()> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-delayed-type".into(), to_long_string("direct"));
    let options = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let kind = ExchangeKind::Custom(exchange_type.into());
    Ok(channel
        .exchange_declare(name.into(), kind, options, arguments)
        .await?)
}

async fn fetch_probe_endpoint(port: u16, path: &str) -> Result<String> {
    let response = build_http_client()
        .get(format!("http://127.0.0.1:{port}{path}"))
        .send()
        .await?;
    let status = response.status();
    let body = response.text().await?;
    ensure!(status.is_success(), "{path} returned {status}: {body}");
    Ok(body)
}
