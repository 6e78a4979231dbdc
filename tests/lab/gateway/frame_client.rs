//! A client that sends exactly the frames that a test specifies, and exposes exact replies.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BytesMut};
use dormouse::amqp::codec::{
    content::encode_content,
    frame::{CONTROL_CHANNEL, Frame, FrameType, PROTOCOL_HEADER},
    method::{EncodedTable, LongString, Method},
    properties::Properties,
    table::{Field, FieldTable},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use xtask::{lab::rabbitmq::BrokerInfo, wait::WAIT_TIMEOUT};

use super::requests::Request;

pub const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 131_072;

pub struct FrameClient {
    stream: TcpStream,
    input: BytesMut,
}

/// The answer to a request on [`CHANNEL`].
#[derive(Debug, PartialEq)]
pub enum Reply {
    /// It holds the class and method ID of the reply.
    Accepted((u16, u16)),
    /// A `channel.close`. The client has opened the channel again.
    Refused {
        code: u16,
        text: String,
        request_id: (u16, u16),
    },
    ConnectionClosed {
        code: u16,
        text: String,
    },
}

impl Reply {
    /// Asserts that the channel was closed with `expected_code`, and a text that has
    /// `expected_text`.
    #[track_caller]
    pub fn assert_refused(&self, expected_code: u16, expected_text: &str) {
        let is_match = matches!(self, Self::Refused { code, text, .. } if *code == expected_code && text.contains(expected_text));
        assert!(
            is_match,
            "expected {expected_code} with {expected_text:?}, got {self:?}"
        );
    }
}

impl FrameClient {
    /// Logs in as the user in `broker` without heartbeats, and opens [`CHANNEL`].
    pub async fn connect(broker: &BrokerInfo, vhost: &str) -> Result<Self> {
        let heartbeat_seconds = 0;
        Self::connect_with_heartbeat(broker, vhost, heartbeat_seconds).await
    }

    /// The client negotiates `heartbeat`, but does not send any heartbeat itself.
    pub async fn connect_with_heartbeat(
        broker: &BrokerInfo,
        vhost: &str,
        heartbeat: u16,
    ) -> Result<Self> {
        let mut client = Self::start_handshake(broker).await?;
        let response = format!("\0{}\0{}", broker.username, broker.password);
        ensure!(matches!(
            client.send_login("PLAIN", response.as_bytes()).await?,
            Reply::Accepted(_)
        ));
        let tune_ok = Method::ConnectionTuneOk {
            channel_max: 16,
            frame_max: FRAME_MAX,
            heartbeat,
        };
        client.send_method(CONTROL_CHANNEL, &tune_ok).await?;
        let open = Method::ConnectionOpen {
            virtual_host: vhost.as_bytes(),
            capabilities: b"",
            insist: false,
        };
        client.send_method(CONTROL_CHANNEL, &open).await?;
        client.receive_method_payload().await?;
        client.open_channel().await?;
        Ok(client)
    }

    /// Sends the protocol header, and receives `connection.start`.
    pub async fn start_handshake(broker: &BrokerInfo) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", broker.amqp_port)).await?;
        stream.set_nodelay(true)?;
        let mut client = Self {
            stream,
            input: BytesMut::new(),
        };
        client.send_bytes(PROTOCOL_HEADER).await?;
        client.receive_method_payload().await?;
        Ok(client)
    }

    /// Sends `connection.start-ok`.
    pub async fn send_login(&mut self, mechanism: &str, response: &[u8]) -> Result<Reply> {
        let capabilities = FieldTable::from_fields(
            ["authentication_failure_close", "connection.blocked"]
                .map(|name| (name, Field::new_true())),
        );
        let properties =
            FieldTable::from_fields([("capabilities", Field::from_table(&capabilities))]);
        let start_ok = Method::ConnectionStartOk {
            client_properties: EncodedTable(&properties.encode_to_vec()),
            mechanism: mechanism.as_bytes(),
            response: LongString(response),
            locale: b"en_US",
        };
        self.send_method(CONTROL_CHANNEL, &start_ok).await?;
        self.receive_reply().await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes).await?)
    }

    pub async fn send_method(&mut self, channel: u16, method: &Method<'_>) -> Result<()> {
        let mut frame = Vec::new();
        method.encode_frame(channel, &mut frame);
        self.send_bytes(&frame).await
    }

    /// Sends `requests` in one write, without waiting for a reply.
    pub async fn send_requests(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<()> {
        let mut frames = Vec::new();
        for request in requests {
            request.encode_frame(CHANNEL, &mut frames);
        }
        self.send_bytes(&frames).await
    }

    pub async fn send_and_receive_reply(&mut self, request: Request) -> Result<Reply> {
        self.send_requests([request]).await?;
        self.receive_reply().await
    }

    /// Sends each of `requests` after the reply to the previous one. Fails if one is refused.
    pub async fn send_accepted(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<()> {
        for request in requests {
            let reply = self.send_and_receive_reply(request.clone()).await?;
            ensure!(
                matches!(reply, Reply::Accepted(_)),
                "{request:?} got {reply:?}"
            );
        }
        Ok(())
    }

    /// Publishes `body` without `mandatory`, and does not wait.
    pub async fn publish_message(
        &mut self,
        exchange: &str,
        routing_key: &str,
        headers: FieldTable,
        body: &str,
    ) -> Result<()> {
        let method = Method::BasicPublish {
            ticket: 0,
            exchange: exchange.as_bytes(),
            routing_key: routing_key.as_bytes(),
            mandatory: false,
            immediate: false,
        };
        let mut frames = Vec::new();
        let properties = Properties::new_persistent(headers);
        encode_content(
            CHANNEL,
            &method,
            &properties,
            &body.to_owned().into(),
            FRAME_MAX as usize,
            |chunk| frames.extend(chunk),
        );
        self.send_bytes(&frames).await
    }

    /// Subscribes with `nowait`, so the next reply is a delivery.
    pub async fn consume_with_auto_ack(&mut self, queue: &str) -> Result<()> {
        let consume = Method::BasicConsume {
            ticket: 0,
            queue: queue.as_bytes(),
            consumer_tag: b"test",
            no_local: false,
            no_ack: true,
            exclusive: false,
            nowait: true,
            arguments: EncodedTable::default(),
        };
        self.send_method(CHANNEL, &consume).await
    }

    /// Receives the next method, and opens [`CHANNEL`] again if that method closes it.
    pub async fn receive_reply(&mut self) -> Result<Reply> {
        let payload = self.receive_method_payload().await?;
        let decode_text = |text| String::from_utf8_lossy(text).into_owned();
        Ok(match Method::decode(&payload)? {
            Method::ChannelClose {
                reply_code,
                reply_text,
                class_id,
                method_id,
            } => {
                self.send_method(CHANNEL, &Method::ChannelCloseOk).await?;
                self.open_channel().await?;
                Reply::Refused {
                    code: reply_code,
                    text: decode_text(reply_text),
                    request_id: (class_id, method_id),
                }
            }
            Method::ConnectionClose {
                reply_code,
                reply_text,
                ..
            } => Reply::ConnectionClosed {
                code: reply_code,
                text: decode_text(reply_text),
            },
            method => Reply::Accepted(method.id()),
        })
    }

    async fn open_channel(&mut self) -> Result<()> {
        self.send_method(CHANNEL, &Method::ChannelOpen { out_of_band: b"" })
            .await?;
        match Method::decode(&self.receive_method_payload().await?)? {
            Method::ChannelOpenOk { .. } => Ok(()),
            method => bail!("expected channel.open-ok, got {method:?}"),
        }
    }

    /// Skips all other frames. Fails for a frame on a channel that this client has not opened.
    async fn receive_method_payload(&mut self) -> Result<Vec<u8>> {
        loop {
            while let Some(frame) = Frame::decode(&self.input, FRAME_MAX as usize)? {
                ensure!(frame.channel <= CHANNEL, "unexpected {frame:?}");
                let payload =
                    (frame.frame_type == FrameType::Method).then(|| frame.payload.to_vec());
                self.input.advance(frame.encoded_len());
                if let Some(payload) = payload {
                    return Ok(payload);
                }
            }
            let read = timeout(WAIT_TIMEOUT, self.stream.read_buf(&mut self.input));
            ensure!(
                read.await.context("no reply")?? > 0,
                "the connection was closed"
            );
        }
    }
}

pub fn build_delay_headers(delay_ms: i64) -> FieldTable {
    FieldTable::from_fields([("x-delay", Field::from_integer(delay_ms))])
}
