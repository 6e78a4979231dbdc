//! Reads the broker's clock over AMQP.
//!
//! The clock queue dead-letters to itself. A rejected probe returns with an `x-death` timestamp,
//! which the queue's leader wrote. All replicas therefore read the clock of one broker node.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::{
    amqp::{
        Message,
        client::connection::{ChannelRequest, Connection, DEFAULT_CHANNEL, Event, RequestChannel},
    },
    message::death_history,
    naming::CLOCK_NAME,
    scheduler::{components, services::SharedServices},
};

const CONSUMER_TAG: &str = "clock";
const PREFETCH: u16 = 256;
/// How long to wait for replies after the last probe was sent.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// The subscription begins this long before the first probe. A short one rarely overlaps with
/// another replica's.
const SUBSCRIBE_LEAD_TIME: Duration = Duration::from_millis(50);
/// Another replica's probe is rejected again, so that its sender can receive it, until it has been
/// rejected this often. Its sender is then assumed to have stopped.
const MAX_REJECTION_COUNT: i64 = 32;

/// The broker's clock read `unix_seconds` at some instant in `interval`.
pub struct ClockSample {
    pub unix_seconds: i64,
    pub interval: Range<Instant>,
}

/// A connection for probing the clock queue.
pub struct ClockProbe<'a> {
    services: &'a SharedServices,
    connection: Connection,
}

impl<'a> ClockProbe<'a> {
    /// Connects to the broker. It subscribes only while it collects samples.
    pub async fn connect(services: &'a SharedServices, vhost: &str) -> Result<Self> {
        let address = services.secrets.read_broker_address(vhost)?;
        let mut connection = Connection::open(&address, components::CLOCK_CONNECTION).await?;
        connection
            .send_and_receive_reply(&ChannelRequest::Qos {
                prefetch_count: PREFETCH,
            })
            .await?;
        Ok(Self {
            services,
            connection,
        })
    }

    /// Sends one probe at each of `send_times`, and returns a sample for each that returns in time.
    pub async fn collect_samples(&mut self, send_times: Vec<Instant>) -> Result<Vec<ClockSample>> {
        let deadline = send_times.last().copied().unwrap_or_else(Instant::now) + REPLY_TIMEOUT;
        if let Some(subscribe_time) = send_times
            .first()
            .and_then(|time| time.checked_sub(SUBSCRIBE_LEAD_TIME))
        {
            tokio::time::sleep_until(subscribe_time.into()).await;
        }
        let mut send_times = VecDeque::from(send_times);
        // By probe id, an instant before which the broker cannot have written the timestamp.
        let mut pending_probes = HashMap::new();
        let mut samples = Vec::new();
        self.connection
            .send_and_receive_reply(&ChannelRequest::Consume {
                queue: CLOCK_NAME,
                consumer_tag: CONSUMER_TAG,
            })
            .await?;
        while !send_times.is_empty() || !pending_probes.is_empty() {
            let wake_time = send_times.front().copied().unwrap_or(deadline);
            tokio::select! {
                event = self.connection.receive_event() => {
                    samples.extend(self.handle_event(event?, &mut pending_probes));
                }
                () = self.services.timer.sleep_until(wake_time) => {
                    if send_times.pop_front().is_none() {
                        break;
                    }
                    let id = self.services.id_generator.generate_id();
                    pending_probes.insert(id.clone(), Instant::now());
                    let probe = Message { body: id, ..Message::default() };
                    self.connection.sender().publish_message(DEFAULT_CHANNEL, CLOCK_NAME, &probe);
                }
            }
        }
        self.connection.send_request(&ChannelRequest::Cancel {
            consumer_tag: CONSUMER_TAG,
        });
        loop {
            match self.connection.receive_event().await? {
                Event::CancelOk => return Ok(samples),
                event => samples.extend(self.handle_event(event, &mut pending_probes)),
            }
        }
    }

    /// Rejects a probe on its first delivery, and returns a sample when one of `pending_probes` is
    /// delivered again with its `x-death` entry.
    fn handle_event(
        &self,
        event: Event,
        pending_probes: &mut HashMap<Bytes, Instant>,
    ) -> Option<ClockSample> {
        let Event::Delivered {
            delivery_tag,
            message,
            ..
        } = event
        else {
            return None;
        };
        let Some(death) = death_history::find_death(&message.properties.headers, CLOCK_NAME) else {
            pending_probes
                .entry(message.body)
                .and_modify(|earliest| *earliest = Instant::now());
            self.connection
                .send_request(&ChannelRequest::Reject { delivery_tag });
            return None;
        };
        let earliest = pending_probes.remove(&message.body);
        if earliest.is_none() && death.count < MAX_REJECTION_COUNT {
            self.connection
                .send_request(&ChannelRequest::Reject { delivery_tag });
        } else {
            self.connection.send_request(&ChannelRequest::Ack {
                delivery_tag,
                multiple: false,
            });
        }
        Some(ClockSample {
            unix_seconds: death.first_death_unix_seconds?,
            interval: earliest?..Instant::now(),
        })
    }

    /// Reads heartbeats and late probes until the connection fails.
    pub async fn wait_for_failure(&mut self) -> Result<()> {
        loop {
            let event = self.connection.receive_event().await?;
            ensure!(
                !matches!(event, Event::Returned(_)),
                "exchange {CLOCK_NAME} has no binding"
            );
            self.handle_event(event, &mut HashMap::new());
        }
    }
}
