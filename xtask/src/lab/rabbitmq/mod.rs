//! A RabbitMQ node, with plain and TLS listeners.

mod broker_info;
mod port_mapper;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

pub use self::broker_info::BrokerInfo;
use self::{broker_info::build_config, port_mapper::PortMapper};
use super::{
    environment::LAB_ENV_VAR,
    installation::{RabbitMqInstallation, ReleaseVersion},
    pki::{Pki, generate_random_string},
    process::{ChildProcess, allocate_port, capture_stdout, check_port_listening},
    tools::RabbitMqVersion,
};
use crate::wait::wait_until;

/// The `advanced.config` that `docs/guides/avoid-message-loss.md` recommends. A broker that starts
/// slowly can dead-letter into a queue that it has not started yet, and by default retries only
/// after 3 minutes.
pub const FAST_DEAD_LETTER_RETRY_CONFIG: &str =
    "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].";

/// Names a directory of additional plugins for every broker. It has a subdirectory for each
/// version, with `.ez` files or unpacked plugins.
pub const PLUGINS_ENV_VAR: &str = "DORMOUSE_LAB_PLUGINS";

#[derive(Default)]
pub struct RabbitMqOptions<'a> {
    pub version: RabbitMqVersion,
    /// The value of `management.path_prefix`, or empty for none.
    pub management_path_prefix: &'a str,
    /// Additional lines for `rabbitmq.conf`.
    pub extra_config: &'a str,
    /// The contents of `advanced.config`, if any.
    pub advanced_config: Option<&'a str>,
    /// Bundled plugins to enable, in addition to `rabbitmq_management`.
    pub plugins: &'a [&'a str],
    /// Ignores the plugins in [`PLUGINS_ENV_VAR`].
    pub skip_extra_plugins: bool,
    /// Additional flags for the Erlang runtime.
    pub erlang_flags: &'a str,
}

/// Erlang's scheduler threads wait for each other whenever code is loaded. While other tests keep
/// every core busy, a node with one unbound thread starts about four times as fast.
const SINGLE_ERLANG_SCHEDULER_FLAGS: &str = "+S 1:1 +stbt u";
/// Disables CPU affinity for Erlang's scheduler threads, so the kernel can migrate them.
pub const UNBOUND_SCHEDULER_FLAGS: &str = "+stbt u";

const FIRST_NODE_NAME: &str = "lab";

/// Its processes are killed on drop.
pub struct RabbitMqNode {
    pub broker: BrokerInfo,
    command: Command,
    process: Option<ChildProcess>,
    port_mapper: PortMapper,
}

impl RabbitMqNode {
    /// Starts a node with its data in `directory`, and waits until it accepts connections.
    pub async fn start(directory: &Path, pki: &Pki, options: RabbitMqOptions<'_>) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let port_mapper = PortMapper::start(directory, options.version).await?;
        let password = generate_random_string(24);
        Self::configure_and_start(
            FIRST_NODE_NAME,
            directory,
            pki,
            options,
            password,
            port_mapper,
        )
        .await
    }

    /// Starts the node `name` and joins it to this node, which must be the first of its cluster.
    pub async fn add_node(
        &self,
        name: &str,
        directory: &Path,
        pki: &Pki,
        options: RabbitMqOptions<'_>,
    ) -> Result<Self> {
        fs::create_dir_all(directory)?;
        fs::copy(
            self.get_directory()?.join(".erlang.cookie"),
            directory.join(".erlang.cookie"),
        )?;
        let peer_lines = [FIRST_NODE_NAME, name].map(|node| {
            format!("cluster_formation.classic_config.nodes.{node} = {node}@localhost\n")
        });
        let extra_config = peer_lines.concat() + options.extra_config;
        let options = RabbitMqOptions {
            extra_config: &extra_config,
            ..options
        };
        let password = self.broker.password.clone();
        let port_mapper = self.port_mapper.to_non_owning_handle();
        Self::configure_and_start(name, directory, pki, options, password, port_mapper).await
    }

    async fn configure_and_start(
        name: &str,
        directory: &Path,
        pki: &Pki,
        options: RabbitMqOptions<'_>,
        password: String,
        port_mapper: PortMapper,
    ) -> Result<Self> {
        let installation = RabbitMqInstallation::find_or_install(options.version)?;
        let broker = BrokerInfo {
            requested_version: options.version,
            installed_version: installation.release,
            amqp_port: allocate_port()?,
            amqps_port: allocate_port()?,
            http_port: allocate_port()?,
            https_port: allocate_port()?,
            management_path_prefix: options.management_path_prefix.into(),
            username: "admin".into(),
            password,
        };
        fs::write(
            directory.join("rabbitmq.conf"),
            build_config(&broker, pki) + options.extra_config + "\n",
        )?;
        fs::write(
            directory.join("advanced.config"),
            options.advanced_config.unwrap_or("[]."),
        )?;
        let mut plugin_directories = vec![installation.plugin_directory.clone()];
        let mut plugins = vec!["rabbitmq_management".to_owned()];
        plugins.extend(options.plugins.iter().map(ToString::to_string));
        if let Some(extra_directory) = find_extra_plugin_directory(options.version)
            && !options.skip_extra_plugins
        {
            for entry in fs::read_dir(&extra_directory)? {
                // The file name is `<plugin>-<version>`.
                let file_name = entry?.file_name();
                plugins.extend(
                    file_name
                        .to_string_lossy()
                        .split('-')
                        .next()
                        .map(str::to_owned),
                );
            }
            plugin_directories.push(extra_directory);
        }
        fs::write(
            directory.join("enabled_plugins"),
            format!("[{}].\n", plugins.join(",")),
        )?;

        let is_started_by_test = std::env::var_os(LAB_ENV_VAR).is_some();
        let erlang_flags = if is_started_by_test {
            SINGLE_ERLANG_SCHEDULER_FLAGS
        } else {
            options.erlang_flags
        };
        let mut command =
            ChildProcess::build_command(installation.script_directory.join("rabbitmq-server"));
        command
            .current_dir(directory)
            .env("PATH", installation.build_search_path()?)
            .env("HOME", directory)
            .env("ERL_EPMD_PORT", port_mapper.port.to_string())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_CRASH_DUMP_SECONDS", "0")
            // Makes the start script `exec` the Erlang runtime, so that signals reach the node.
            .env("RUNNING_UNDER_SYSTEMD", "true")
            .env("RABBITMQ_NODENAME", format!("{name}@localhost"))
            .env("RABBITMQ_DIST_PORT", allocate_port()?.to_string())
            .env(
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                format!("-kernel inet_dist_use_interface {{127,0,0,1}} {erlang_flags}"),
            )
            .env(
                "RABBITMQ_CTL_ERL_ARGS",
                "-kernel inet_dist_use_interface {127,0,0,1}",
            )
            // An external installation's own rabbitmq-env.conf must not apply to this node.
            .env(
                "RABBITMQ_CONF_ENV_FILE",
                directory.join("rabbitmq-env.conf"),
            )
            .env("RABBITMQ_CONFIG_FILE", directory.join("rabbitmq.conf"))
            .env(
                "RABBITMQ_ADVANCED_CONFIG_FILE",
                directory.join("advanced.config"),
            )
            .env(
                "RABBITMQ_PLUGINS_DIR",
                std::env::join_paths(plugin_directories)?,
            )
            .env(
                "RABBITMQ_ENABLED_PLUGINS_FILE",
                directory.join("enabled_plugins"),
            )
            .env("RABBITMQ_MNESIA_BASE", directory.join("data"))
            .env("RABBITMQ_LOG_BASE", directory);
        let mut node = Self {
            broker,
            command,
            process: None,
            port_mapper,
        };
        node.start_process().await?;
        Ok(node)
    }

    pub fn get_process(&self) -> Result<&ChildProcess> {
        self.process.as_ref().context("the broker is not running")
    }

    fn get_directory(&self) -> Result<&Path> {
        self.command
            .get_current_dir()
            .context("the broker has no data directory")
    }

    fn get_environment(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)))
    }

    /// Returns a command whose `PATH` has the broker's CLI tools, configured for this node.
    pub fn build_tool_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.get_environment());
        command
    }

    /// Runs `rabbitmqctl` against this node, and returns its stdout.
    pub async fn run_rabbitmqctl(&self, args: &[&str]) -> Result<String> {
        let mut command = self.build_tool_command("rabbitmqctl");
        command.args(args);
        tokio::task::spawn_blocking(move || capture_stdout(&mut command)).await?
    }

    /// Starts a stopped node as `version`, with its existing data and ports, and with only the
    /// plugins that `version` bundles.
    pub async fn upgrade(&mut self, version: RabbitMqVersion) -> Result<()> {
        let installation = RabbitMqInstallation::find_or_install(version)?;
        let mut command =
            ChildProcess::build_command(installation.script_directory.join("rabbitmq-server"));
        command
            .current_dir(self.get_directory()?)
            .envs(self.get_environment())
            .env("PATH", installation.build_search_path()?);
        command.env("RABBITMQ_PLUGINS_DIR", &installation.plugin_directory);
        self.broker.installed_version = installation.release;
        self.broker.requested_version = version;
        self.command = command;
        self.start_process().await
    }

    /// Sends `signal`, and waits until the node exits.
    pub async fn stop(&mut self, signal: Signal) -> Result<()> {
        let mut process = self.process.take().context("the broker is not running")?;
        process.send_signal(signal)?;
        process.wait_for_exit().await.map(drop)
    }

    /// Replaces `from` with `to` in `rabbitmq.conf`. The change applies at the next start.
    pub fn replace_in_config(&self, from: &str, to: &str) -> Result<()> {
        let path = self.get_directory()?.join("rabbitmq.conf");
        Ok(fs::write(
            &path,
            fs::read_to_string(&path)?.replace(from, to),
        )?)
    }

    /// Kills the node with SIGKILL, once the name of `newest_queue` is on disk. The broker saves
    /// its registry of quorum queues lazily, and a queue that is missing from it does not recover.
    pub async fn kill_after_queue_is_persisted(&mut self, newest_queue: &str) -> Result<()> {
        let registry_path = self
            .get_directory()?
            .join("data/lab@localhost/quorum/lab@localhost/names.dets");
        let check_saved = async || {
            let registry = fs::read(&registry_path)?;
            let is_saved = String::from_utf8_lossy(&registry).contains(newest_queue);
            ensure!(is_saved, "names.dets does not contain {newest_queue}");
            Ok(())
        };
        wait_until("the broker to save its registry", check_saved).await?;
        self.process = None;
        Ok(())
    }

    /// Starts the node with its existing data and ports.
    pub async fn start_process(&mut self) -> Result<()> {
        let log_path = self.get_directory()?.join("rabbitmq.log");
        let management = self.broker.build_management_client();
        let amqp_port = self.broker.amqp_port;
        let check_ready = async || {
            management.get(&["overview"]).await?;
            check_port_listening(amqp_port).await
        };
        let process = self
            .process
            .insert(ChildProcess::spawn(&mut self.command, &log_path)?);
        process.wait_until_ready("RabbitMQ", check_ready).await
    }
}

/// Returns the subdirectory of [`PLUGINS_ENV_VAR`] for `version`, such as
/// `$DORMOUSE_LAB_PLUGINS/4.2`, if it exists.
pub fn find_extra_plugin_directory(version: RabbitMqVersion) -> Option<PathBuf> {
    let root_directory = PathBuf::from(std::env::var_os(PLUGINS_ENV_VAR)?);
    let ReleaseVersion { major, minor, .. } =
        RabbitMqInstallation::find_or_install(version).ok()?.release;
    root_directory
        .join(format!("{major}.{minor}"))
        .canonicalize()
        .ok()
}
