//! The arguments and the startup sequence that the long-running commands share.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use tokio_util::sync::CancellationToken;

use crate::telemetry::{
    logging::{LogFormat, init_logging},
    server::PROBE_PORT,
    shutdown::cancel_on_signal,
};

#[derive(clap::Args)]
pub struct DaemonArgs {
    /// The address that serves /healthz, /readyz and /metrics [default: port 8080 on all
    /// interfaces]
    #[arg(long, value_name = "ADDRESS:PORT", env = "DORMOUSE_LISTEN")]
    listen: Option<SocketAddr>,
    /// The format of the log. RUST_LOG sets the log level
    #[arg(
        long,
        value_name = "FORMAT",
        env = "DORMOUSE_LOG_FORMAT",
        default_value = "text"
    )]
    #[arg(value_parser = build_log_format_parser())]
    pub log_format: LogFormat,
}

fn build_log_format_parser() -> impl TypedValueParser<Value = LogFormat> {
    PossibleValuesParser::new(LogFormat::VARIANTS).try_map(|name| name.parse::<LogFormat>())
}

impl DaemonArgs {
    /// Initializes logging, and runs `daemon` on a new runtime. `daemon` receives the candidate
    /// addresses of the probe server, and a token that SIGTERM and SIGINT cancel.
    pub fn run_daemon(
        &self,
        daemon: impl AsyncFnOnce(&[SocketAddr], CancellationToken) -> Result<()>,
    ) -> Result<()> {
        init_logging(self.log_format);
        let listen_addresses = self.get_listen_addresses();
        // The daemons are I/O-bound, and a single thread uses less memory.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build_local(Default::default())?;
        runtime.block_on(async {
            let shutdown = CancellationToken::new();
            cancel_on_signal(&shutdown)?;
            daemon(&listen_addresses, shutdown).await
        })
    }

    fn get_listen_addresses(&self) -> Vec<SocketAddr> {
        match self.listen {
            Some(address) => vec![address],
            // The first address that can be bound is used. An IPv6 socket also accepts IPv4.
            None => vec![
                (Ipv6Addr::UNSPECIFIED, PROBE_PORT).into(),
                (Ipv4Addr::UNSPECIFIED, PROBE_PORT).into(),
            ],
        }
    }
}
