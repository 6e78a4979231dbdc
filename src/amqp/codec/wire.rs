//! Reads and writes AMQP's length-prefixed strings.

use bytes::{Buf, BufMut, Bytes, TryGetError};

/// The input is truncated, has trailing bytes, or contains an unknown type code.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed AMQP data")]
pub struct DecodeError;

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// Removes strings from the front of a buffer without copying them.
pub trait WireRead: Buf + Sized {
    /// Removes the first `length` bytes.
    fn take_bytes(&mut self, length: usize) -> Result<Self, DecodeError>;

    /// Removes a string with an 8-bit length prefix.
    fn take_short_string(&mut self) -> Result<Self, DecodeError> {
        let length = self.try_get_u8()?;
        self.take_bytes(length.into())
    }

    /// Removes a string with a 32-bit length prefix.
    fn take_long_string(&mut self) -> Result<Self, DecodeError> {
        let length = self.try_get_u32()?;
        self.take_bytes(length as usize)
    }
}

impl WireRead for Bytes {
    fn take_bytes(&mut self, length: usize) -> Result<Self, DecodeError> {
        if length <= self.len() {
            Ok(self.split_to(length))
        } else {
            Err(DecodeError)
        }
    }
}

impl WireRead for &[u8] {
    fn take_bytes(&mut self, length: usize) -> Result<Self, DecodeError> {
        self.split_off(..length).ok_or(DecodeError)
    }
}

/// Appends length-prefixed strings to a buffer.
pub trait WireWrite: BufMut {
    /// Appends `value` with an 8-bit length prefix, truncated to 255 bytes.
    ///
    /// Callers pass no longer value: it was either decoded as a short string or validated by a CRD.
    fn put_short_string(&mut self, value: &[u8]) {
        let length = u8::try_from(value.len()).unwrap_or(u8::MAX);
        self.put_u8(length);
        self.put_slice(&value[..length.into()]);
    }

    /// Appends `value` with a 32-bit length prefix.
    fn put_long_string(&mut self, value: &[u8]) {
        self.put_u32(value.len() as u32);
        self.put_slice(value);
    }
}

impl<B: BufMut> WireWrite for B {}
