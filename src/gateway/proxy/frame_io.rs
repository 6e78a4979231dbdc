//! Buffered reading and writing of frames. An idle connection holds no buffer.

use std::{future::poll_fn, io, pin::Pin};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWriteExt;
use tokio_util::io::poll_read_buf;

use crate::amqp::{
    client::transport::{BUFFER_BYTES, Reader, Writer},
    codec::{
        frame::{Frame, FrameError},
        method::Method,
    },
};

pub struct FrameReader {
    reader: Reader,
    buffer: BytesMut,
}

impl FrameReader {
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            buffer: BytesMut::new(),
        }
    }

    /// Returns the next frame without removing it, or `None` if more input is needed.
    pub fn peek_frame(&self, max_frame_bytes: usize) -> Result<Option<Frame<'_>>, FrameError> {
        Frame::decode(&self.buffer, max_frame_bytes)
    }

    pub fn advance(&mut self, byte_count: usize) {
        self.buffer.advance(byte_count);
    }

    pub fn get_buffered_byte_count(&self) -> usize {
        self.buffer.len()
    }

    /// Reads more input, and returns false at its end. It is cancellation-safe.
    pub async fn read_input(&mut self) -> io::Result<bool> {
        let read = poll_fn(|context| {
            self.buffer.reserve(BUFFER_BYTES);
            let poll = poll_read_buf(Pin::new(&mut self.reader), context, &mut self.buffer);
            if poll.is_pending() && self.buffer.is_empty() {
                self.buffer = BytesMut::new();
            }
            poll
        });
        Ok(read.await? > 0)
    }

    /// Reads until the input ends or fails.
    pub async fn discard_input(&mut self) {
        self.buffer.clear();
        while let Ok(true) = self.read_input().await {
            self.buffer.clear();
        }
    }
}

/// It sends nothing until [`Self::flush`] is called.
pub struct FrameWriter {
    writer: Writer,
    buffer: Vec<u8>,
}

impl FrameWriter {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            buffer: Vec::new(),
        }
    }

    pub fn reserve(&mut self, byte_count: usize) {
        self.buffer.reserve(byte_count);
    }

    pub fn write_frame(&mut self, frame: Frame<'_>) {
        frame.encode(&mut self.buffer);
    }

    pub fn write_method(&mut self, channel: u16, method: &Method<'_>) {
        method.encode_frame(channel, &mut self.buffer);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        self.writer.write_all(&buffer).await?;
        self.writer.flush().await
    }

    /// Sends the buffered frames, and ends the output.
    pub async fn shut_down(&mut self) {
        // A peer that has disconnected needs neither.
        let _ = self.flush().await;
        let _ = self.writer.shutdown().await;
    }
}
