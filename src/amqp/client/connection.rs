//! A client connection: the handshake, synchronous requests, and the reading of events.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::BytesMut;
use secrecy::ExposeSecret;
use tokio::{
    io::AsyncReadExt,
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

pub use super::{
    event::Event,
    queue_counts::{QueueCounts, RequestChannel},
    request::{CONSUMER_TAG_PREFIX, ChannelRequest},
    sender::{DEFAULT_CHANNEL, FrameSender},
};
use super::{
    event::EventDecoder,
    sender::HEARTBEAT_TIMEOUT,
    transport::{BUFFER_BYTES, BrokerStream, Reader, open_stream},
};
use crate::{
    amqp::codec::{
        frame::{CONTROL_CHANNEL, MIN_FRAME_MAX},
        method::{EncodedTable, LongString, Method},
        table::{Field, FieldTable},
    },
    config::{client_identity::find_certificate_rejection, rabbitmq::Credentials},
};

/// Limits the time between two reads, and the duration of the opening and closing handshakes.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// The `frame_max` to use if the broker has no limit.
const DEFAULT_FRAME_MAX: u32 = 16 << 20;
pub(super) const CONNECTION_CLOSED: &str = "the broker closed the connection";

/// The broker, credentials and vhost to connect to.
#[derive(Clone)]
pub struct BrokerAddress {
    pub credentials: Credentials,
    pub vhost: String,
}

/// A connection whose caller reads all its events. Dropping it closes the socket without a
/// handshake.
pub struct Connection {
    reader: Reader,
    read_buffer: BytesMut,
    decoder: EventDecoder,
    last_read_at: Instant,
    pub(super) min_round_trip_time: Duration,
    /// The highest channel number that may be opened.
    pub(super) channel_max: u16,
    sender: FrameSender,
    /// Aborts the task when the connection is dropped.
    _write_task: JoinSet<std::io::Result<()>>,
}

impl Connection {
    /// Connects and opens channel 1. The broker lists the connection as `dormouse {purpose}`.
    pub async fn open(address: &BrokerAddress, purpose: &str) -> Result<Self> {
        let mut connection = Self::open_without_channel(address, purpose).await?;
        connection
            .send_and_receive_reply(&ChannelRequest::OpenChannel)
            .await?;
        Ok(connection)
    }

    pub(super) async fn open_without_channel(
        address: &BrokerAddress,
        purpose: &str,
    ) -> Result<Self> {
        timeout(READ_TIMEOUT, Self::perform_handshake(address, purpose))
            .await
            .with_context(|| format!("the AMQP handshake did not complete within {READ_TIMEOUT:?}"))
            .flatten()
            .map_err(|error| match find_certificate_rejection(error.as_ref()) {
                Some(rejection) => anyhow!("the broker {}; {}", rejection.cause, rejection.remedy),
                None => error,
            })
            .with_context(|| {
                format!(
                    "cannot connect to RabbitMQ at {}",
                    address.credentials.amqp_url
                )
            })
    }

    async fn perform_handshake(address: &BrokerAddress, purpose: &str) -> Result<Self> {
        let BrokerStream { reader, writer, .. } = open_stream(&address.credentials).await?;
        let (sender, write_task) = FrameSender::new(writer);
        let mut connection = Self {
            reader,
            read_buffer: BytesMut::new(),
            decoder: EventDecoder::new(),
            last_read_at: Instant::now(),
            min_round_trip_time: READ_TIMEOUT,
            channel_max: 1,
            sender,
            _write_task: JoinSet::from_iter([write_task]),
        };
        let _connection_start = connection.receive_event().await?;
        connection.send_start_ok(&address.credentials, purpose);
        let Event::Tune {
            channel_max,
            frame_max,
        } = connection.wait_for_reply().await?
        else {
            bail!("the server did not send connection.tune, so it is not an AMQP 0-9-1 broker")
        };
        connection.negotiate_limits(channel_max, frame_max);
        connection.send_control_method(&Method::ConnectionOpen {
            virtual_host: address.vhost.as_bytes(),
            capabilities: b"",
            insist: false,
        });
        connection.wait_for_reply().await?;
        Ok(connection)
    }

    fn send_start_ok(&self, credentials: &Credentials, purpose: &str) {
        let capabilities = [
            "authentication_failure_close",
            "consumer_cancel_notify",
            "connection.blocked",
        ];
        let capabilities =
            FieldTable::from_fields(capabilities.map(|name| (name, Field::new_true())));
        let client_properties = FieldTable::from_fields([
            ("product", Field::from_text("Dormouse")),
            ("version", Field::from_text(env!("CARGO_PKG_VERSION"))),
            (
                "connection_name",
                Field::from_text(format!("dormouse {purpose}")),
            ),
            ("capabilities", Field::from_table(&capabilities)),
        ]);
        let sasl_response = format!(
            "\0{}\0{}",
            credentials.username,
            credentials.password.expose_secret()
        );
        self.send_control_method(&Method::ConnectionStartOk {
            client_properties: EncodedTable(&client_properties.encode_to_vec()),
            mechanism: b"PLAIN",
            response: LongString(sasl_response.as_bytes()),
            locale: b"en_US",
        });
    }

    /// Accepts the limits from `connection.tune`, in which 0 means no limit.
    fn negotiate_limits(&mut self, channel_max: u16, frame_max: u32) {
        let frame_max = if frame_max == 0 {
            DEFAULT_FRAME_MAX
        } else {
            frame_max.max(MIN_FRAME_MAX as u32)
        };
        self.sender.frame_max = frame_max as usize;
        self.channel_max = if channel_max == 0 {
            u16::MAX
        } else {
            channel_max
        };
        let heartbeat = HEARTBEAT_TIMEOUT.as_secs() as u16;
        self.send_control_method(&Method::ConnectionTuneOk {
            channel_max,
            frame_max,
            heartbeat,
        });
    }

    fn send_control_method(&self, method: &Method) {
        self.sender.send_method_frame(CONTROL_CHANNEL, method);
    }

    pub fn sender(&self) -> &FrameSender {
        &self.sender
    }

    /// Like [`Self::wait_for_reply_or_close`], but [`Event::ClosedByBroker`] is an error.
    async fn wait_for_reply(&mut self) -> Result<Event> {
        convert_close_to_error(self.wait_for_reply_or_close().await?)
    }

    /// Returns the next event, and records the wait as a round-trip time. Fails if none arrives
    /// within [`REPLY_TIMEOUT`].
    pub(super) async fn wait_for_reply_or_close(&mut self) -> Result<Event> {
        let sent_at = Instant::now();
        let (_, event) = timeout(REPLY_TIMEOUT, self.receive_channel_event())
            .await
            .with_context(|| format!("the broker did not reply within {REPLY_TIMEOUT:?}"))??;
        self.min_round_trip_time = self.min_round_trip_time.min(sent_at.elapsed());
        Ok(event)
    }

    /// Returns the next event, or an error for [`Event::ClosedByBroker`]. It is cancellation-safe.
    ///
    /// The socket is read only during this call, so not calling it applies backpressure.
    pub async fn receive_event(&mut self) -> Result<Event> {
        let (_, event) = self.receive_channel_event().await?;
        convert_close_to_error(event)
    }

    /// Returns the next event with the number of its channel. It is cancellation-safe.
    pub(super) async fn receive_channel_event(&mut self) -> Result<(u16, Event)> {
        loop {
            if let Some(channel_event) = self.decoder.decode(&mut self.read_buffer)? {
                return Ok(channel_event);
            }
            self.read_buffer.reserve(BUFFER_BYTES);
            let byte_count = timeout_at(
                self.last_read_at + READ_TIMEOUT,
                self.reader.read_buf(&mut self.read_buffer),
            )
            .await
            .with_context(|| {
                format!("no AMQP frame received from the broker for {READ_TIMEOUT:?}")
            })??;
            ensure!(byte_count > 0, CONNECTION_CLOSED);
            self.last_read_at = Instant::now();
        }
    }

    /// Closes the connection. It returns when the broker has processed every earlier frame.
    pub async fn close(mut self) -> Result<()> {
        self.sender.send_connection_close();
        let close_ok = async {
            while !matches!(self.receive_event().await?, Event::CloseOk) {}
            Ok(())
        };
        timeout(READ_TIMEOUT, close_ok).await.with_context(|| {
            format!("the broker did not send connection.close-ok within {READ_TIMEOUT:?}")
        })?
    }
}

/// Returns `event`, or its cause as an error if it is [`Event::ClosedByBroker`].
fn convert_close_to_error(event: Event) -> Result<Event> {
    match event {
        Event::ClosedByBroker(_, cause) => bail!(cause),
        event => Ok(event),
    }
}

/// The requests are sent on channel 1.
impl RequestChannel for Connection {
    fn send_request(&self, request: &ChannelRequest) {
        self.sender.send_on_channel(DEFAULT_CHANNEL, request);
    }

    async fn send_and_receive_reply(&mut self, request: &ChannelRequest<'_>) -> Result<Event> {
        self.send_request(request);
        self.wait_for_reply().await
    }

    fn get_min_round_trip_time(&self) -> Duration {
        self.min_round_trip_time
    }
}
