//! A position in the list of pending messages.

use std::{fmt, str::FromStr};

use crate::store::redis::query::PendingMessage;

/// A position in the order of pending messages, which is by score and then by ID. A page starts
/// after its cursor. The default is the start of the list.
///
/// Its text form is `<score>-<ID in hexadecimal>`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// The sorted-set score: the due time, or a later time during a lease or a retry delay.
    pub(super) redis_score_micros: i64,
    pub(super) message_id: Vec<u8>,
}

/// The error for text that is not a [`Cursor`].
#[derive(Debug, thiserror::Error)]
#[error("pass the cursor that the previous page ended with")]
pub struct InvalidCursor;

impl Cursor {
    /// Returns the position before the messages that are due at `due_at_ms`, in epoch milliseconds.
    pub fn from_due_time(due_at_ms: i64) -> Self {
        Self {
            redis_score_micros: due_at_ms.saturating_mul(1000),
            message_id: Vec::new(),
        }
    }

    pub(super) fn from_message(message: &PendingMessage) -> Self {
        Self {
            redis_score_micros: message.score_micros,
            message_id: message.id.to_vec(),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}-{}",
            self.redis_score_micros,
            hex::encode(&self.message_id)
        )
    }
}

impl FromStr for Cursor {
    type Err = InvalidCursor;

    fn from_str(text: &str) -> Result<Self, InvalidCursor> {
        let (score, hex_id) = text.split_once('-').ok_or(InvalidCursor)?;
        Ok(Self {
            redis_score_micros: score.parse().map_err(|_| InvalidCursor)?,
            message_id: hex::decode(hex_id).map_err(|_| InvalidCursor)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursor_round_trips_through_its_text_form() {
        let cursor = Cursor {
            redis_score_micros: 1500,
            message_id: b"a-\xff".to_vec(),
        };
        assert_eq!(cursor.to_string(), "1500-612dff");
        assert_eq!("1500-612dff".parse::<Cursor>().unwrap(), cursor);
    }

    #[test]
    fn malformed_cursor_is_rejected() {
        for text in ["", "1500", "x-61", "1500-6", "1500-zz"] {
            assert!(text.parse::<Cursor>().is_err(), "{text:?}");
        }
    }
}
