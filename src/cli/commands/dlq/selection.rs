//! The arguments that select a dead-letter queue and its messages.

use crate::{
    admin::dlq::MessageFilter,
    cli::args::{broker::BrokerArgs, time::parse_timestamp_or_age},
};

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// The name of the dead-letter queue: <queue>.dlq, <exchange>.undeliverable or
    /// <exchange>.unroutable
    pub queue: String,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub broker: BrokerArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Message filters")]
pub struct FilterArgs {
    /// Select messages with this failure reason, as `dlq peek` shows it. Separate several reasons
    /// with commas
    #[arg(long = "reason", value_name = "REASON", value_delimiter = ',')]
    reasons: Vec<String>,
    /// Select messages that failed at or after this time. A duration such as 2h means that long ago
    #[arg(long = "since", value_name = "WHEN", value_parser = parse_timestamp_or_age)]
    min_failure_time_ms: Option<i64>,
    /// Select messages with exactly this routing key
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// Select at most this many messages
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl FilterArgs {
    pub fn to_message_filter(&self) -> MessageFilter {
        MessageFilter {
            reasons: self.reasons.clone(),
            min_failure_time_ms: self.min_failure_time_ms,
            routing_key: self.routing_key.clone(),
            max_count: self.limit,
        }
    }
}
