//! Runs the Erlang port mapper on loopback.

use std::path::Path;

use anyhow::Result;

use crate::lab::{
    installation::RabbitMqInstallation,
    process::{ChildProcess, allocate_port, check_port_listening},
    tools::RabbitMqVersion,
};

/// The Erlang port mapper (`epmd`), which all nodes of a cluster share.
pub(super) struct PortMapper {
    pub port: u16,
    /// Only the first node of a cluster owns the process.
    _process: Option<ChildProcess>,
}

impl PortMapper {
    /// Without this, Erlang starts an `epmd` that listens on every interface and outlives the node.
    pub async fn start(directory: &Path, version: RabbitMqVersion) -> Result<Self> {
        let port = allocate_port()?;
        let installation = RabbitMqInstallation::find_or_install(version)?;
        let mut command = ChildProcess::build_command(installation.erlang_directory.join("epmd"));
        command.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
        let mut process = ChildProcess::spawn(&mut command, &directory.join("epmd.log"))?;
        process
            .wait_until_ready("epmd", async || check_port_listening(port).await)
            .await?;
        Ok(Self {
            port,
            _process: Some(process),
        })
    }

    /// Returns a handle for another node of the cluster. It does not own the process.
    pub fn to_non_owning_handle(&self) -> Self {
        Self {
            port: self.port,
            _process: None,
        }
    }
}
