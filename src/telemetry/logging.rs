//! Configures the log, which goes to standard output.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// The filter that applies if `RUST_LOG` is unset or invalid.
const DEFAULT_FILTER: &str = "warn,dormouse=info";

/// The format of a log line. It parses from and displays as the value of `--log-format`.
#[derive(Clone, Copy, Debug, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// Installs the global `tracing` subscriber. Panics if one is already installed.
pub fn init_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false);
    match format {
        LogFormat::Text => subscriber.with_ansi(io::stdout().is_terminal()).init(),
        LogFormat::Json => subscriber
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .init(),
    }
}
