//! `dormouse gateway`: runs a gateway, with or without Kubernetes.

use std::{
    collections::BTreeMap,
    net::{AddrParseError, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use crate::{
    admin::session::DEFAULT_VHOST,
    api::delay_gateway::{DEFAULT_MAX_EXCHANGES, GatewayStrategy},
    cli::{
        args::{broker::BrokerUrlArgs, daemon::DaemonArgs, redis::RedisUrlArgs},
        exit_status::ExitStatus,
    },
    gateway::{GatewaySettings, ServerCertificate, run_gateway},
    scheduler::{SecretSource, SecretSources},
    topology::{gateway::VhostSpec, strategy::stores::StoreKind},
};

#[derive(clap::Args)]
#[command(mut_arg("url", |argument| argument.required_unless_present("rabbitmq_secret")))]
pub struct GatewayArgs {
    #[command(flatten)]
    broker: BrokerUrlArgs,
    /// Instead of --url, a directory with one file for each key of the RabbitMQ Secret
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "url")]
    rabbitmq_secret: Option<PathBuf>,
    /// A virtual host in which applications may declare delayed exchanges. Repeat it for several.
    /// Connections to other virtual hosts are relayed unchanged [default: /]
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// A virtual host whose delayed exchanges are closed, and are removed once their messages are
    /// delivered
    #[arg(long = "drain-vhost", value_name = "NAME")]
    draining_vhosts: Vec<String>,
    /// Where new messages wait
    #[arg(
        long,
        value_name = "NAME",
        default_value = "Ladder",
        ignore_case = true
    )]
    #[arg(value_parser = build_strategy_parser())]
    strategy: GatewayStrategy,
    #[command(flatten)]
    redis: RedisUrlArgs,
    /// Instead of --redis-url, a directory with one file for each key of the Redis Secret
    #[arg(long, value_name = "DIRECTORY")]
    redis_secret: Option<PathBuf>,
    /// Identifies this gateway and its replicas as the owner of Redis keys. The operator sets it
    #[arg(long, value_name = "TEXT", hide = true)]
    instance_id: Option<String>,
    /// The address to which applications connect. :PORT means all interfaces
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:5673")]
    #[arg(value_parser = parse_listen_addresses)]
    amqp_listen: ListenAddresses,
    /// Require TLS from applications, with this PEM certificate chain. It is read for each
    /// connection
    #[arg(long, value_name = "FILE", requires = "amqp_tls_key")]
    amqp_tls_cert: Option<PathBuf>,
    /// The private key of --amqp-tls-cert, as a PEM file
    #[arg(long, value_name = "FILE", requires = "amqp_tls_cert")]
    amqp_tls_key: Option<PathBuf>,
    /// The maximum number of delayed exchanges in each virtual host
    #[arg(long = "max-exchanges", value_name = "COUNT", default_value_t = DEFAULT_MAX_EXCHANGES)]
    max_exchange_count: u16,
    #[command(flatten)]
    daemon: DaemonArgs,
}

fn build_strategy_parser() -> impl TypedValueParser<Value = GatewayStrategy> {
    PossibleValuesParser::new(GatewayStrategy::VARIANTS)
        .try_map(|name| name.parse::<GatewayStrategy>())
}

/// The first of these that can be bound is used.
#[derive(Clone)]
struct ListenAddresses(Vec<SocketAddr>);

fn parse_listen_addresses(text: &str) -> Result<ListenAddresses, AddrParseError> {
    let addresses = match text.strip_prefix(':').map(str::parse::<u16>) {
        // An IPv6 socket also accepts IPv4.
        Some(Ok(port)) => vec![
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ],
        _ => vec![text.parse()?],
    };
    Ok(ListenAddresses(addresses))
}

impl GatewayArgs {
    fn load_secrets(&self) -> Result<SecretSources> {
        let rabbitmq = match &self.rabbitmq_secret {
            Some(directory) => SecretSource::Directory(directory.clone()),
            None => {
                let credentials = self.broker.load_credentials()?;
                SecretSource::Fixed(credentials.context("--url is required")?.into())
            }
        };
        let redis = match &self.redis_secret {
            Some(directory) => Some(SecretSource::Directory(directory.clone())),
            None => self
                .redis
                .parse_config()?
                .map(|config| SecretSource::Fixed(config.into())),
        };
        ensure!(
            redis.is_some() || self.strategy != GatewayStrategy::Redis,
            "--strategy Redis needs --redis-url"
        );
        Ok(SecretSources { rabbitmq, redis })
    }

    /// A vhost that both flags name is served.
    fn list_vhost_specs(&self) -> Vec<VhostSpec> {
        let mut is_draining_by_vhost = BTreeMap::new();
        is_draining_by_vhost.extend(
            self.draining_vhosts
                .iter()
                .map(|name| (name.as_str(), true)),
        );
        is_draining_by_vhost.extend(self.vhosts.iter().map(|name| (name.as_str(), false)));
        if is_draining_by_vhost.is_empty() {
            is_draining_by_vhost.insert(DEFAULT_VHOST, false);
        }
        let build_spec = |(vhost, is_draining): (&str, bool)| VhostSpec {
            vhost: vhost.into(),
            store: StoreKind::from_gateway_strategy(self.strategy),
            is_draining,
            max_exchange_count: self.max_exchange_count.into(),
        };
        is_draining_by_vhost.into_iter().map(build_spec).collect()
    }
}

/// Runs the gateway until it is signalled to stop, or fails.
pub fn run_command(args: GatewayArgs) -> Result<ExitStatus> {
    let secrets = args.load_secrets()?;
    let vhosts = args.list_vhost_specs();
    let certificate_paths = args.amqp_tls_cert.zip(args.amqp_tls_key);
    let settings = GatewaySettings {
        secrets,
        vhosts,
        instance_id: args.instance_id,
        amqp_addresses: args.amqp_listen.0,
        certificate: certificate_paths.map(|(chain_path, key_path)| ServerCertificate {
            chain_path,
            key_path,
        }),
    };
    args.daemon.run_daemon(async |probe_addresses, shutdown| {
        run_gateway(settings, probe_addresses, shutdown).await
    })?;
    Ok(ExitStatus::Success)
}
