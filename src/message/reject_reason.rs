//! The reasons why a message is in a DLQ, and the format of the `x-dormouse-reason` header.
//!
//! The header's value is `<code>: <explanation>`. Only the code is meant for programs.

use std::fmt;

use crate::util::duration::DurationMs;

const CODE_SEPARATOR: char = ':';

/// The code that appears in the reason header, in metric labels and in the CLI's output.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum ReasonCode {
    // A scheduler writes these to the reason header.
    #[strum(serialize = "unreadable-header")]
    UnreadableHeader,
    #[strum(serialize = "delay-too-long")]
    DelayTooLong,
    #[strum(serialize = "deliver-at-in-seconds")]
    DeliverAtInSeconds,
    #[strum(serialize = "id-needs-redis")]
    IdRequiresRedis,
    #[strum(serialize = "cancel-without-id")]
    CancelWithoutId,
    #[strum(serialize = "headers-too-large")]
    HeadersTooLarge,
    /// The body holds the headers that did not fit in the dead letter with the same id.
    #[strum(serialize = "spilled-headers")]
    SpilledHeaders,
    #[strum(serialize = "body-too-large")]
    BodyTooLarge,
    /// The message was due, and the target was missing or had no binding for it.
    #[strum(serialize = "no-route")]
    NoRoute,
    /// Bindings lead from a gateway's routing exchange back to its entry exchange.
    #[strum(serialize = "routing-cycle")]
    RoutingCycle,
    /// This version cannot decode the stored message: a Ladder hop or a Redis record.
    #[strum(serialize = "unreadable-record")]
    UnreadableRecord,

    // These are inferred from the broker's dead-letter headers.
    /// An exchange with `captureUnroutable` had no binding for the message.
    #[strum(serialize = "unroutable")]
    Unroutable,
    /// The application's queue did not exist when a retry was due.
    #[strum(serialize = "queue-missing")]
    QueueMissing,
    /// The message was dead-lettered in a loop that no consumer ended.
    #[strum(serialize = "dead-letter-cycle")]
    DeadLetterCycle,
    /// The requested delay matches no tier.
    #[strum(serialize = "not-a-tier")]
    NotATier,
    /// The DelayQueue's entry exchange had no binding to a delay queue.
    #[strum(serialize = "no-path")]
    EntryExchangeUnbound,
    /// The broker recorded no reason.
    #[strum(serialize = "unknown")]
    Unknown,
}

impl ReasonCode {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Returns the value of the reason header for this code.
    pub fn format_header(self, explanation: impl fmt::Display) -> impl fmt::Display {
        fmt::from_fn(move |formatter| {
            write!(formatter, "{}{CODE_SEPARATOR} {explanation}", self.as_str())
        })
    }
}

/// Returns the code in `header_value`. It is text, because a later version may add codes.
pub fn extract_code(header_value: &str) -> &str {
    header_value
        .split_once(CODE_SEPARATOR)
        .map_or(header_value, |(code, _)| code)
}

/// Why a scheduler sends a message to the DLQ. It is displayed as the value of the reason header.
#[derive(Debug, PartialEq)]
pub enum RejectReason {
    /// Holds the header's name, and a description of its valid values.
    UnreadableHeader(&'static str, &'static str),
    /// Holds `scheduler.maxDelay`.
    DelayTooLong(DurationMs),
    DeliverAtInSeconds,
    IdRequiresRedis,
    CancelWithoutId,
    /// Holds the limit in bytes.
    HeadersTooLarge(usize),
    BodyTooLarge,
    NoRoute,
    RoutingCycle,
    UnreadableRecord,
}

impl RejectReason {
    pub fn get_code(&self) -> ReasonCode {
        match self {
            Self::UnreadableHeader(..) => ReasonCode::UnreadableHeader,
            Self::DelayTooLong(_) => ReasonCode::DelayTooLong,
            Self::DeliverAtInSeconds => ReasonCode::DeliverAtInSeconds,
            Self::IdRequiresRedis => ReasonCode::IdRequiresRedis,
            Self::CancelWithoutId => ReasonCode::CancelWithoutId,
            Self::HeadersTooLarge(_) => ReasonCode::HeadersTooLarge,
            Self::BodyTooLarge => ReasonCode::BodyTooLarge,
            Self::NoRoute => ReasonCode::NoRoute,
            Self::RoutingCycle => ReasonCode::RoutingCycle,
            Self::UnreadableRecord => ReasonCode::UnreadableRecord,
        }
    }

    fn write_explanation(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnreadableHeader(name, expected) => {
                write!(formatter, "{name} must be {expected}")
            }
            Self::DelayTooLong(max_delay) => write!(
                formatter,
                "the delay is over scheduler.maxDelay, which is {max_delay}; check its unit, or \
                 raise the limit"
            ),
            Self::DeliverAtInSeconds => {
                formatter.write_str("x-deliver-at looks like seconds; send milliseconds since 1970")
            }
            Self::IdRequiresRedis => {
                formatter.write_str("x-delay-id and x-delay-cancel work only with strategy Redis")
            }
            Self::CancelWithoutId => {
                formatter.write_str("x-delay-cancel needs x-delay-id, to say which message")
            }
            Self::HeadersTooLarge(max_bytes) => {
                write!(
                    formatter,
                    "headers and properties must stay under {max_bytes} bytes"
                )
            }
            Self::RoutingCycle => formatter.write_str(
                "bindings lead from the delayed exchange back to it; remove one of them",
            ),
            Self::BodyTooLarge => {
                formatter.write_str("strategy Redis takes bodies of up to 16 MiB")
            }
            Self::NoRoute => {
                formatter.write_str("the target is missing, or has no binding for this message")
            }
            Self::UnreadableRecord => {
                formatter.write_str("this version of Dormouse cannot read the stored message")
            }
        }
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let explanation = fmt::from_fn(|formatter| self.write_explanation(formatter));
        write!(formatter, "{}", self.get_code().format_header(explanation))
    }
}

impl std::error::Error for RejectReason {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_recovered_from_the_header_value() {
        let header_value = RejectReason::HeadersTooLarge(3072).to_string();
        assert_eq!(
            header_value,
            "headers-too-large: headers and properties must stay under 3072 bytes"
        );
        assert_eq!(
            extract_code(&header_value).parse(),
            Ok(ReasonCode::HeadersTooLarge)
        );
    }
}
