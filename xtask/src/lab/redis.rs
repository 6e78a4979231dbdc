//! One Redis or Valkey server, or a Sentinel.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use redis::FromRedisValue;

use super::{
    pki::{Pki, generate_random_string},
    process::{ChildProcess, allocate_port},
    tools,
};
use crate::{management::encode_url_component, wait::WAIT_TIMEOUT};

/// Syncs each write to disk before the reply. Every acknowledged write survives a crash, so a
/// client need not wait for a later sync.
pub const DURABLE_CONFIG: &str = "appendonly yes\nappendfsync always\n";

#[derive(Clone, Copy, Default)]
pub enum RedisFlavor {
    #[default]
    Redis,
    Valkey,
    Sentinel,
}

#[derive(Default)]
pub struct RedisOptions<'a> {
    pub flavor: RedisFlavor,
    /// `None` selects a random password.
    pub password: Option<&'a str>,
    /// Additional lines for `redis.conf`.
    pub extra_config: &'a str,
}

impl RedisOptions<'_> {
    /// Returns the default options with [`DURABLE_CONFIG`].
    pub fn with_durable_config() -> Self {
        Self {
            extra_config: DURABLE_CONFIG,
            ..Self::default()
        }
    }
}

/// Its process is killed on drop.
pub struct RedisServer {
    pub port: u16,
    pub tls_port: u16,
    pub password: String,
    command: Command,
    process: Option<ChildProcess>,
}

impl RedisServer {
    /// Starts a server with its data in `directory`, and waits until it answers `PING`.
    pub async fn start(directory: &Path, pki: &Pki, options: RedisOptions<'_>) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let port = allocate_port()?;
        let tls_port = allocate_port()?;
        let password = options
            .password
            .map_or_else(|| generate_random_string(24), str::to_owned);
        let Pki {
            ca_path,
            cert_path,
            key_path,
        } = pki;
        let config = format!(
            "bind 127.0.0.1\n\
             port {port}\n\
             requirepass {password:?}\n\
             tls-port {tls_port}\n\
             tls-auth-clients no\n\
             tls-ca-cert-file {ca_path:?}\n\
             tls-cert-file {cert_path:?}\n\
             tls-key-file {key_path:?}\n\
             save \"\"\n\
             {}\n",
            options.extra_config
        );
        fs::write(directory.join("redis.conf"), config)?;
        let mut command = ChildProcess::build_command(match options.flavor {
            RedisFlavor::Redis => tools::REDIS.ensure_bin_directory()?.join("redis-server"),
            RedisFlavor::Valkey => tools::VALKEY.ensure_bin_directory()?.join("valkey-server"),
            RedisFlavor::Sentinel => tools::REDIS.ensure_bin_directory()?.join("redis-sentinel"),
        });
        command
            .arg(directory.join("redis.conf"))
            .current_dir(directory);
        let mut redis = Self {
            port,
            tls_port,
            password,
            command,
            process: None,
        };
        redis.start_process().await?;
        Ok(redis)
    }

    /// Returns the URL of the plain listener, with the default user's password.
    pub fn get_url(&self) -> String {
        format!(
            "redis://default:{}@127.0.0.1:{}",
            encode_url_component(&self.password),
            self.port
        )
    }

    /// Calls [`run_redis_command`] for this server.
    pub async fn run_command<T: FromRedisValue>(&self, args: &[&str]) -> Result<T> {
        run_redis_command(&self.get_url(), args).await
    }

    pub fn get_process(&self) -> Result<&ChildProcess> {
        self.process.as_ref().context("Redis is not running")
    }

    /// Sends SIGSTOP. The server's connections stay open, but it does not respond.
    pub fn suspend_process(&self) -> Result<()> {
        self.get_process()?
            .send_signal(nix::sys::signal::Signal::SIGSTOP)
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the server with its existing data and ports.
    pub async fn start_process(&mut self) -> Result<()> {
        let log_path = self
            .command
            .get_current_dir()
            .context("Redis has no data directory")?
            .join("redis.log");
        let url = self.get_url();
        let check_ready = async || run_redis_command::<String>(&url, &["PING"]).await.map(drop);
        let process = self
            .process
            .insert(ChildProcess::spawn(&mut self.command, &log_path)?);
        process.wait_until_ready("Redis", check_ready).await
    }
}

/// Runs one command on a new connection to `url`. `args` starts with the command's name.
pub async fn run_redis_command<T: FromRedisValue>(url: &str, args: &[&str]) -> Result<T> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(WAIT_TIMEOUT))
        .set_response_timeout(Some(WAIT_TIMEOUT));
    let mut connection = redis::Client::open(url)?
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    Ok(redis::Cmd::new()
        .arg(args)
        .query_async(&mut connection)
        .await?)
}
