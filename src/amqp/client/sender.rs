//! The sending half of a connection: a queue of encoded frames, and the task that writes them.

use std::{io, time::Duration};

use bytes::Bytes;
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    sync::mpsc,
    time::timeout,
};

use super::{
    request,
    transport::{BUFFER_BYTES, Writer},
};
use crate::amqp::{
    Message,
    codec::{
        content::{HEADER_FRAME_OVERHEAD_BYTES, encode_content},
        frame::{CONTROL_CHANNEL, HEARTBEAT_FRAME, MIN_FRAME_MAX, PROTOCOL_HEADER},
        method::Method,
    },
};

/// The channel that `Connection::open` opens.
pub const DEFAULT_CHANNEL: u16 = 1;
/// It is short, because the deliveries of a failed consumer are not requeued until it expires.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CHUNKS_PER_FLUSH: usize = 1024;

/// Queues frames without waiting. A write error is reported only by the `Connection`.
#[derive(Clone)]
pub struct FrameSender {
    chunks: mpsc::UnboundedSender<Bytes>,
    pub(super) frame_max: usize,
}

impl FrameSender {
    /// Returns a sender and the task that writes to `writer`, starting with the protocol header.
    pub(super) fn new(writer: Writer) -> (Self, impl Future<Output = io::Result<()>>) {
        let (chunks, receiver) = mpsc::unbounded_channel();
        let sender = Self {
            chunks,
            frame_max: MIN_FRAME_MAX,
        };
        sender.send_chunk(Bytes::from_static(PROTOCOL_HEADER));
        (sender, run_write_loop(writer, receiver))
    }

    /// Sends `request` on `channel`.
    pub fn send_on_channel(&self, channel: u16, request: &request::ChannelRequest) {
        self.send_method_frame(channel, &Method::from(*request));
    }

    pub(super) fn send_method_frame(&self, channel: u16, method: &Method) {
        let mut frame = Vec::with_capacity(method.max_frame_len());
        method.encode_frame(channel, &mut frame);
        self.send_chunk(frame.into());
    }

    pub(super) fn send_connection_close(&self) {
        let method = Method::ConnectionClose {
            reply_code: request::REPLY_SUCCESS,
            reply_text: b"",
            class_id: 0,
            method_id: 0,
        };
        self.send_method_frame(CONTROL_CHANNEL, &method);
    }

    /// Publishes `message` on `channel`, with `mandatory` set.
    pub fn publish_message(&self, channel: u16, exchange: &str, message: &Message) {
        let Message {
            routing_key,
            properties,
            body,
        } = message;
        let method = Method::BasicPublish {
            ticket: 0,
            exchange: exchange.as_bytes(),
            routing_key,
            mandatory: true,
            immediate: false,
        };
        encode_content(
            channel,
            &method,
            properties,
            body,
            self.frame_max,
            |chunk| self.send_chunk(chunk),
        );
    }

    /// Returns the largest encoded size of the properties that fits in one frame. They cannot be
    /// split, and the broker closes the connection if they are larger.
    pub fn get_max_properties_size(&self) -> usize {
        self.frame_max - HEADER_FRAME_OVERHEAD_BYTES
    }

    /// Completes when the write task has ended. This detects a lost connection without reading.
    pub(super) async fn wait_until_closed(&self) {
        self.chunks.closed().await;
    }

    fn send_chunk(&self, chunk: Bytes) {
        // This fails only after a write error, which the connection reports.
        let _ = self.chunks.send(chunk);
    }
}

/// Writes the chunks from `receiver`, and a heartbeat when there has been none for half the
/// timeout.
async fn run_write_loop(
    writer: Writer,
    mut receiver: mpsc::UnboundedReceiver<Bytes>,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
    let mut chunks = Vec::new();
    loop {
        // The chunks of a publish are queued without yielding, so no heartbeat falls inside a
        // frame.
        match timeout(
            HEARTBEAT_TIMEOUT / 2,
            receiver.recv_many(&mut chunks, MAX_CHUNKS_PER_FLUSH),
        )
        .await
        {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(_) => chunks.push(Bytes::from_static(HEARTBEAT_FRAME)),
        }
        for chunk in chunks.drain(..) {
            writer.write_all(&chunk).await?;
        }
        writer.flush().await?;
    }
}
