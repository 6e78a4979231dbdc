//! Raw frames: a type, a channel and a payload that is not parsed.

use bytes::{Buf, BufMut};

/// The bytes that a client sends before its first frame.
pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// An encoded heartbeat frame.
pub const HEARTBEAT_FRAME: &[u8] = &[FrameType::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];
/// The channel of heartbeats and of the methods of class `connection`.
pub const CONTROL_CHANNEL: u16 = 0;
/// The smallest `frame_max` that the protocol allows.
pub const MIN_FRAME_MAX: usize = 4096;
/// The size of a frame without its payload. `frame_max` includes it.
pub const FRAME_OVERHEAD_BYTES: usize = PREFIX_BYTES + 1;
/// The last byte of every frame.
pub(super) const FRAME_END: u8 = 0xCE;
/// The size of the type, the channel and the payload size.
const PREFIX_BYTES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum FrameType {
    Method = 1,
    ContentHeader = 2,
    ContentBody = 3,
    Heartbeat = 8,
}

/// A framing error. The rest of the stream cannot be decoded, so the connection must be closed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("unknown AMQP frame type {0}")]
    UnknownType(u8),
    #[error("an AMQP frame of {frame_size} bytes exceeds the limit of {frame_max} bytes")]
    TooLarge { frame_size: usize, frame_max: usize },
    #[error("an AMQP frame ends with {0:#04x} instead of {FRAME_END:#04x}")]
    InvalidEnd(u8),
}

/// A frame that borrows its payload. Encoding a decoded frame reproduces the input exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub frame_type: FrameType,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Decodes the frame at the start of `input`, or returns `None` if it is incomplete. The caller
    /// then advances its buffer by [`Self::encoded_len`].
    ///
    /// A frame larger than `frame_max` is rejected from its first 7 bytes, so it is never buffered.
    /// RabbitMQ exceeds the negotiated value when it adds headers to a message, so pass a higher
    /// `frame_max` for input from a broker.
    pub fn decode(input: &'a [u8], frame_max: usize) -> Result<Option<Self>, FrameError> {
        let Some((mut prefix, remainder)) = input.split_at_checked(PREFIX_BYTES) else {
            return Ok(None);
        };
        let type_code = prefix.get_u8();
        let frame_type =
            FrameType::from_repr(type_code).ok_or(FrameError::UnknownType(type_code))?;
        let channel = prefix.get_u16();
        let payload_size = prefix.get_u32() as usize;
        let frame_size = payload_size.saturating_add(FRAME_OVERHEAD_BYTES);
        if frame_size > frame_max {
            return Err(FrameError::TooLarge {
                frame_size,
                frame_max,
            });
        }
        match remainder.get(payload_size) {
            None => Ok(None),
            Some(&FRAME_END) => Ok(Some(Self {
                frame_type,
                channel,
                payload: &remainder[..payload_size],
            })),
            Some(&last_byte) => Err(FrameError::InvalidEnd(last_byte)),
        }
    }

    /// Appends the frame to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        encode_frame(self.frame_type, self.channel, output, |output| {
            output.put_slice(self.payload)
        });
    }

    /// Returns the size of the whole frame in bytes.
    pub fn encoded_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

/// Appends a frame to `output`. `encode_payload` appends the payload, whose size is then filled in.
pub(super) fn encode_frame(
    frame_type: FrameType,
    channel: u16,
    output: &mut Vec<u8>,
    encode_payload: impl FnOnce(&mut Vec<u8>),
) {
    encode_prefix(frame_type, channel, 0, output);
    let payload_offset = output.len();
    encode_payload(output);
    let payload_size = (output.len() - payload_offset) as u32;
    output[payload_offset - size_of::<u32>()..payload_offset]
        .copy_from_slice(&payload_size.to_be_bytes());
    output.put_u8(FRAME_END);
}

/// Appends the part of a frame that precedes its payload.
pub(super) fn encode_prefix(
    frame_type: FrameType,
    channel: u16,
    payload_size: usize,
    output: &mut Vec<u8>,
) {
    output.put_u8(frame_type as u8);
    output.put_u16(channel);
    output.put_u32(payload_size as u32);
}
