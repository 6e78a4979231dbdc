//! Content: the header frame and the body frames that follow a method such as `basic.publish`.

use std::collections::{HashMap, hash_map::Entry};

use bytes::{Buf, BufMut, Bytes};

use super::{
    frame::{self, FRAME_END, FRAME_OVERHEAD_BYTES, Frame, FrameType},
    method::Method,
    properties::Properties,
    wire::{DecodeError, WireRead},
};

/// The size of a content header frame without the properties: the frame's overhead, the class ID,
/// the weight and the body size.
pub const HEADER_FRAME_OVERHEAD_BYTES: usize = FRAME_OVERHEAD_BYTES + 2 + 2 + 8;
/// `basic` is the only class that has content.
const BASIC_CLASS_ID: u16 = 60;

/// Encodes `method` and its content on `channel`, and passes the frames to `send` in chunks.
///
/// The chunks share `body` instead of copying it. It is split into frames of at most `frame_max`
/// bytes. Properties cannot be split, so the caller must check that they do not exceed `frame_max`
/// minus [`HEADER_FRAME_OVERHEAD_BYTES`].
///
/// # Panics
///
/// If `frame_max` does not exceed [`FRAME_OVERHEAD_BYTES`]. A negotiated value of 0 means no limit,
/// and must be replaced by the caller.
pub fn encode_content(
    channel: u16,
    method: &Method,
    properties: &Properties,
    body: &Bytes,
    frame_max: usize,
    mut send: impl FnMut(Bytes),
) {
    let header_frame_size = HEADER_FRAME_OVERHEAD_BYTES + properties.encoded_len();
    let mut output =
        Vec::with_capacity(method.max_frame_len() + header_frame_size + FRAME_OVERHEAD_BYTES);
    method.encode_frame(channel, &mut output);
    frame::encode_frame(FrameType::ContentHeader, channel, &mut output, |output| {
        output.put_u16(BASIC_CLASS_ID);
        // The weight is unused.
        output.put_u16(0);
        output.put_u64(body.len() as u64);
        properties.encode(output);
    });
    for payload in body.chunks(frame_max.saturating_sub(FRAME_OVERHEAD_BYTES)) {
        frame::encode_prefix(FrameType::ContentBody, channel, payload.len(), &mut output);
        send(output.into());
        send(body.slice_ref(payload));
        output = vec![FRAME_END];
    }
    send(output.into());
}

/// A protocol violation by the peer. The connection must be closed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ContentError {
    #[error("unexpected AMQP {frame_type:?} frame on channel {channel}")]
    UnexpectedFrame { frame_type: FrameType, channel: u16 },
    #[error("the AMQP body frames exceed the declared body size of {body_size} bytes")]
    BodyTooLong { body_size: usize },
    #[error("cannot allocate {capacity} bytes for an AMQP message body")]
    AllocationFailed { capacity: usize },
    #[error("malformed AMQP content header")]
    MalformedHeader,
}

impl From<DecodeError> for ContentError {
    fn from(_: DecodeError) -> Self {
        Self::MalformedHeader
    }
}

/// Complete content.
#[derive(Debug, PartialEq)]
pub struct Content<T> {
    /// The value that was passed to [`ContentAssembler::start_content`].
    pub context: T,
    pub properties: Properties,
    pub body: Bytes,
}

/// Assembles the content of one direction of a connection. Channels may be interleaved.
///
/// `T` holds what the caller needs from the method that precedes the content. Payloads are copied,
/// so that a small message that is retained does not keep a whole read buffer allocated.
pub struct ContentAssembler<T> {
    max_preallocation_bytes: usize,
    incomplete_by_channel: HashMap<u16, IncompleteContent<T>>,
}

struct IncompleteContent<T> {
    context: T,
    /// `None` until the header frame arrives.
    header: Option<ContentHeader>,
    body: Vec<u8>,
}

pub struct ContentHeader {
    body_size: usize,
    pub properties: Properties,
}

impl<T> ContentAssembler<T> {
    /// A content header reserves at most `max_preallocation_bytes`, whatever body size it declares.
    /// The buffer of a larger body grows as its frames arrive.
    pub fn new(max_preallocation_bytes: usize) -> Self {
        Self {
            max_preallocation_bytes,
            incomplete_by_channel: HashMap::new(),
        }
    }

    /// Records that a method with content has arrived on `channel`. Fails if the previous content
    /// on that channel is incomplete.
    pub fn start_content(&mut self, channel: u16, context: T) -> Result<(), ContentError> {
        let Entry::Vacant(entry) = self.incomplete_by_channel.entry(channel) else {
            return Err(ContentError::UnexpectedFrame {
                frame_type: FrameType::Method,
                channel,
            });
        };
        entry.insert(IncompleteContent {
            context,
            header: None,
            body: Vec::new(),
        });
        Ok(())
    }

    /// Adds a header frame or a body frame, and returns the content if `frame` completes it.
    pub fn add_frame(&mut self, frame: Frame<'_>) -> Result<Option<Content<T>>, ContentError> {
        let Frame {
            frame_type,
            channel,
            payload,
        } = frame;
        let unexpected_frame = ContentError::UnexpectedFrame {
            frame_type,
            channel,
        };
        let Entry::Occupied(mut entry) = self.incomplete_by_channel.entry(channel) else {
            return Err(unexpected_frame);
        };
        let IncompleteContent { header, body, .. } = entry.get_mut();
        let body_size = match (frame_type, header.as_ref()) {
            (FrameType::ContentHeader, None) => {
                let body_size = header.insert(ContentHeader::decode(payload)?).body_size;
                reserve_capacity(body, body_size.min(self.max_preallocation_bytes))?;
                body_size
            }
            (FrameType::ContentBody, Some(&ContentHeader { body_size, .. })) => {
                append_payload(body, payload, body_size)?;
                body_size
            }
            _ => return Err(unexpected_frame),
        };
        if body.len() < body_size {
            return Ok(None);
        }
        let IncompleteContent {
            context,
            header,
            body,
        } = entry.remove();
        Ok(header.map(|header| Content {
            context,
            properties: header.properties,
            body: body.into(),
        }))
    }

    /// Drops the incomplete content of `channel`, if there is any. Call it when the channel closes.
    pub fn discard_content(&mut self, channel: u16) {
        self.incomplete_by_channel.remove(&channel);
    }
}

impl ContentHeader {
    /// Decodes the payload of a content header frame.
    pub fn decode(mut payload: &[u8]) -> Result<Self, DecodeError> {
        let _class_id_and_weight = payload.take_bytes(4)?;
        let body_size = usize::try_from(payload.try_get_u64()?).map_err(|_| DecodeError)?;
        let properties = Properties::decode(&mut Bytes::copy_from_slice(payload))?;
        Ok(Self {
            body_size,
            properties,
        })
    }
}

/// Appends `payload` to `body`. The capacity doubles as needed, but never exceeds `body_size`.
fn append_payload(
    body: &mut Vec<u8>,
    payload: &[u8],
    body_size: usize,
) -> Result<(), ContentError> {
    let new_length = body.len() + payload.len();
    if new_length > body_size {
        return Err(ContentError::BodyTooLong { body_size });
    }
    if new_length > body.capacity() {
        reserve_capacity(body, (2 * body.capacity()).clamp(new_length, body_size))?;
    }
    body.extend_from_slice(payload);
    Ok(())
}

fn reserve_capacity(body: &mut Vec<u8>, capacity: usize) -> Result<(), ContentError> {
    body.try_reserve_exact(capacity - body.len())
        .map_err(|_| ContentError::AllocationFailed { capacity })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANNEL: u16 = 7;
    const MAX_PREALLOCATION_BYTES: usize = 16;
    type AddResult = Result<Option<Content<()>>, ContentError>;

    fn start_assembler() -> ContentAssembler<()> {
        let mut assembler = ContentAssembler::new(MAX_PREALLOCATION_BYTES);
        assembler.start_content(CHANNEL, ()).unwrap();
        assembler
    }

    fn add_header(assembler: &mut ContentAssembler<()>, body_size: u64) -> AddResult {
        let payload = [&[0, 60, 0, 0][..], &body_size.to_be_bytes(), &[0, 0]].concat();
        assembler.add_frame(Frame {
            frame_type: FrameType::ContentHeader,
            channel: CHANNEL,
            payload: &payload,
        })
    }

    fn add_body(assembler: &mut ContentAssembler<()>, payload: &[u8]) -> AddResult {
        assembler.add_frame(Frame {
            frame_type: FrameType::ContentBody,
            channel: CHANNEL,
            payload,
        })
    }

    fn get_capacity(assembler: &ContentAssembler<()>) -> usize {
        assembler.incomplete_by_channel[&CHANNEL].body.capacity()
    }

    #[test]
    fn buffer_grows_with_the_received_bytes_instead_of_the_declared_size() {
        let mut assembler = start_assembler();
        assert_eq!(add_header(&mut assembler, u32::MAX.into()), Ok(None));
        assert_eq!(get_capacity(&assembler), MAX_PREALLOCATION_BYTES);
        for frame_count in 1..100 {
            assert_eq!(add_body(&mut assembler, &[0; 10]), Ok(None));
            assert!(get_capacity(&assembler) <= 2 * 10 * frame_count);
        }
    }

    #[test]
    fn buffer_never_exceeds_the_declared_size() {
        let mut assembler = start_assembler();
        add_header(&mut assembler, 20).unwrap();
        add_body(&mut assembler, &[0; 19]).unwrap();
        assert_eq!(get_capacity(&assembler), 20);
        assert_eq!(
            add_body(&mut assembler, &[0; 2]),
            Err(ContentError::BodyTooLong { body_size: 20 })
        );
    }

    #[test]
    fn frames_out_of_order_are_rejected() {
        let build_error = |frame_type| ContentError::UnexpectedFrame {
            frame_type,
            channel: CHANNEL,
        };
        let mut assembler = start_assembler();
        assert_eq!(
            add_body(&mut assembler, b"a"),
            Err(build_error(FrameType::ContentBody))
        );
        assert_eq!(add_header(&mut assembler, 1), Ok(None));
        assert_eq!(
            add_header(&mut assembler, 1),
            Err(build_error(FrameType::ContentHeader))
        );
        assert_eq!(
            assembler.start_content(CHANNEL, ()),
            Err(build_error(FrameType::Method))
        );
    }

    #[test]
    fn channel_is_reusable_after_its_content_is_discarded() {
        let mut assembler = start_assembler();
        add_header(&mut assembler, 1).unwrap();
        assembler.discard_content(CHANNEL);
        assert!(add_body(&mut assembler, b"a").is_err());
        assert_eq!(assembler.start_content(CHANNEL, ()), Ok(()));
    }
}
