//! Problems that a front end should show, although the request continues.

use std::{fmt, sync::Arc};

use super::inventory::UnreadableResource;
use crate::{diagnostic::Finding, util::text::to_single_line};

const MAX_PORT_FORWARD_ERROR_LENGTH: usize = 500;

/// Receives each warning when it occurs. It may be called from a background task.
pub type WarningHandler = Arc<dyn Fn(Warning) + Send + Sync>;

/// A problem that does not fail the request.
pub enum Warning {
    /// The request skipped a resource that this version cannot deserialize.
    UnreadableResource(UnreadableResource),
    /// One connection could not be forwarded through the API server.
    PortForwardFailed(Finding),
    /// The broker has blocked publishing.
    BrokerAlarm,
    /// The scanned queue has another consumer, whose unacknowledged messages the scan cannot read.
    OtherConsumers,
    /// A filter on the failure time excluded messages that have no such time.
    MissingFailureTimes { message_count: u32 },
    /// A scan ended before it had read as many messages as the queue had at the start.
    IncompleteScan {
        read_count: u32,
        initial_message_count: u32,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnreadableResource(resource) => write!(formatter, "{resource}"),
            Self::PortForwardFailed(error) => formatter.write_str(&to_single_line(
                &error.to_string(),
                MAX_PORT_FORWARD_ERROR_LENGTH,
            )),
            Self::BrokerAlarm => formatter.write_str(
                "the broker has a memory or disk alarm, and accepts no messages until that clears",
            ),
            Self::OtherConsumers => formatter.write_str(
                "this queue has another consumer, whose unacknowledged messages are not included",
            ),
            Self::MissingFailureTimes { message_count } => {
                write!(
                    formatter,
                    "{message_count} messages do not say when they failed, so --since excluded them"
                )
            }
            Self::IncompleteScan {
                read_count,
                initial_message_count,
            } => write!(
                formatter,
                "only {read_count} of {initial_message_count} messages were read; another \
                 consumer received the rest"
            ),
        }
    }
}
