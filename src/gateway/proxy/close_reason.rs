//! The errors with which the gateway closes a client's channel or connection.

use std::{fmt::Display, io};

use crate::{amqp::codec::method::Method, diagnostic::Finding};

/// A reply text is a short string.
const MAX_TEXT_BYTES: usize = 255;

/// The names and numbers are those of the AMQP 0-9-1 specification.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    PreconditionFailed = 406,
    FrameError = 501,
    InternalError = 541,
}

/// The reply code and text of a `channel.close` or a `connection.close`.
#[derive(Clone, Debug, PartialEq)]
pub struct CloseReason {
    pub code: u16,
    text: String,
}

impl CloseReason {
    /// The text starts with the name of `code`, as the broker's do.
    pub fn new(code: ReplyCode, cause: impl Display) -> Self {
        Self::from_reply(code as u16, format!("{code} - {cause}").as_bytes())
    }

    pub fn new_shutdown() -> Self {
        Self::new(ReplyCode::ConnectionForced, "the gateway is stopping")
    }

    pub fn from_reply(code: u16, text: &[u8]) -> Self {
        let mut text = String::from_utf8_lossy(text).into_owned();
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        Self { code, text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the `channel.close` that refuses the method with the class and method ID
    /// `request_id`.
    pub fn to_channel_close(&self, request_id: (u16, u16)) -> Method<'_> {
        let (class_id, method_id) = request_id;
        Method::ChannelClose {
            reply_code: self.code,
            reply_text: self.text.as_bytes(),
            class_id,
            method_id,
        }
    }

    pub fn to_connection_close(&self) -> Method<'_> {
        Method::ConnectionClose {
            reply_code: self.code,
            reply_text: self.text.as_bytes(),
            class_id: 0,
            method_id: 0,
        }
    }

    /// Rewrites the broker's error about `substitute_name`, for a client that asked for
    /// `exchange_name`.
    ///
    /// An error about permissions keeps the real name, because that is the one to grant access to.
    pub fn rename_exchange(&self, substitute_name: &str, exchange_name: &str) -> Self {
        let quoted_name = format!("exchange '{substitute_name}'");
        if !self.text.contains(&quoted_name) {
            return self.clone();
        }
        let text = if self.code == ReplyCode::AccessRefused as u16 {
            format!(
                "{}; through the gateway, a user needs the same permissions on it as on '{exchange_name}'",
                self.text
            )
        } else {
            self.text
                .replace(&quoted_name, &format!("exchange '{exchange_name}'"))
        };
        Self::from_reply(self.code, text.as_bytes())
    }
}

/// Why a client's request was not relayed.
#[derive(Debug)]
pub enum RelayError {
    /// The client's channel is to be closed.
    Channel(CloseReason),
    /// The client's connection is to be closed.
    Connection(CloseReason),
    /// A socket has failed.
    Disconnected,
}

impl RelayError {
    /// Returns the error for a failure of the gateway itself. Clients reconnect after it.
    pub fn new_internal(cause: impl Display) -> Self {
        Self::Connection(CloseReason::new(
            ReplyCode::InternalError,
            format!("the gateway failed: {cause}"),
        ))
    }

    pub fn new_precondition_failure(cause: impl Display) -> Self {
        Self::Channel(CloseReason::new(ReplyCode::PreconditionFailed, cause))
    }
}

impl From<io::Error> for RelayError {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

impl From<Finding> for RelayError {
    /// Only the findings about the requested exchange close a channel.
    fn from(finding: Finding) -> Self {
        use crate::diagnostic::Reason::*;
        match finding.reason {
            ForeignObject | AlteredObject | PoolFull | QueueLimit | UnsafeOperatorPolicy
            | Draining => Self::new_precondition_failure(finding),
            _ => Self::new_internal(finding),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routing_exchange_is_renamed_except_in_an_error_about_permissions() {
        let rename = |code, text: &str| {
            CloseReason::from_reply(code, text.as_bytes())
                .rename_exchange("a.due", "a")
                .text
        };
        assert_eq!(rename(404, "no exchange 'a.due'"), "no exchange 'a'");
        assert_eq!(rename(404, "no queue 'a.due'"), "no queue 'a.due'");
        assert!(rename(403, "access to exchange 'a.due' refused").ends_with("'a.due' refused; through the gateway, a user needs the same permissions on it as on 'a'"));
    }

    #[test]
    fn long_text_is_truncated_between_characters() {
        let reason = CloseReason::from_reply(406, "é".repeat(200).as_bytes());
        assert_eq!(reason.text(), "é".repeat(127));
    }
}
