//! A connection with a task that reads its events and passes each to its channel.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::{sync::Notify, task::JoinSet, time::timeout};

use super::state::{Congestion, ConnectionState};
use crate::{
    amqp::client::{
        connection::{BrokerAddress, CONNECTION_CLOSED, Connection, READ_TIMEOUT},
        event::{CloseScope, Event},
        request::ChannelRequest,
        sender::FrameSender,
    },
    util::sync::lock_mutex,
};

/// How long the other channels wait for a congested one to read, before it must be isolated.
const CONGESTION_TIMEOUT: Duration = Duration::from_millis(5);

/// The part of a connection that its reader and its channels use.
pub struct ConnectionCore {
    state: Mutex<ConnectionState>,
    /// Notified when a channel has read its deliveries or has been dropped.
    pub low_watermark_reached: Notify,
    /// Notified when `channel.close-ok` arrives, and when the connection ends.
    close_ok_received: Notify,
    pub sender: FrameSender,
    pub channel_max: u16,
    pub min_round_trip_time: Duration,
}

impl ConnectionCore {
    pub fn lock_state(&self) -> MutexGuard<'_, ConnectionState> {
        lock_mutex(&self.state)
    }

    /// Reserves the connection for channel `number`, and returns true. If the connection has
    /// another channel, it requests isolation instead.
    pub fn reserve_or_request_isolation(&self, number: u16) -> bool {
        let mut state = self.lock_state();
        let is_reserved = state.try_reserve(Instant::now());
        if !is_reserved && let Some(channel) = state.get_channel(number) {
            channel.isolation_token.cancel();
        }
        is_reserved
    }

    async fn wait_for_low_watermark(&self, number: u16) {
        let is_below_low_watermark = || {
            let mut state = self.lock_state();
            let channel = state.get_channel(number);
            channel.is_none_or(|channel| channel.is_below_low_watermark())
        };
        while !is_below_low_watermark() {
            self.low_watermark_reached.notified().await;
        }
    }

    /// Waits until `is_closed` accepts the state, or the connection has ended.
    pub async fn wait_for_close(&self, is_closed: impl Fn(&ConnectionState) -> bool) -> Result<()> {
        let wait = async {
            loop {
                let close_ok_received = self.close_ok_received.notified();
                {
                    let state = self.lock_state();
                    if is_closed(&state) {
                        return Ok(());
                    }
                    if let Some(cause) = &state.failure {
                        bail!(cause.clone());
                    }
                }
                close_ok_received.await;
            }
        };
        match timeout(READ_TIMEOUT, wait).await {
            Ok(result) => result,
            Err(_) => bail!("the broker did not send close-ok within {READ_TIMEOUT:?}"),
        }
    }
}

/// Dropping it closes the socket without a handshake.
pub struct SharedConnection {
    pub core: Arc<ConnectionCore>,
    /// Aborts the task when the connection is dropped.
    _read_task: JoinSet<()>,
}

impl SharedConnection {
    /// Connects without opening a channel. See [`Connection::open`] for `purpose`.
    pub async fn open(address: &BrokerAddress, purpose: &str) -> Result<Arc<Self>> {
        let connection = Connection::open_without_channel(address, purpose).await?;
        let core = Arc::new(ConnectionCore {
            state: Mutex::default(),
            low_watermark_reached: Notify::new(),
            close_ok_received: Notify::new(),
            sender: connection.sender().clone(),
            channel_max: connection.channel_max,
            min_round_trip_time: connection.min_round_trip_time,
        });
        let reader = EventReader {
            connection,
            core: core.clone(),
        };
        Ok(Arc::new(Self {
            core,
            _read_task: JoinSet::from_iter([reader.run_until_failure()]),
        }))
    }

    /// True if a new channel may share this connection.
    pub fn accepts_channels(&self) -> bool {
        self.core
            .lock_state()
            .accepts_channels(self.core.channel_max, Instant::now())
    }

    /// Sends `connection.close`, and waits until the broker has answered or disconnected.
    pub async fn close(self) -> Result<()> {
        self.core.sender.send_connection_close();
        self.core
            .wait_for_close(|state| state.failure.is_some())
            .await
    }
}

struct EventReader {
    connection: Connection,
    core: Arc<ConnectionCore>,
}

impl Drop for EventReader {
    /// Fails the channels even if the task has panicked.
    fn drop(&mut self) {
        self.core
            .lock_state()
            .record_failure("the connection is closed".into());
        self.core.close_ok_received.notify_waiters();
    }
}

impl EventReader {
    async fn run_until_failure(mut self) {
        let Err(error) = self.dispatch_events().await;
        self.core.lock_state().record_failure(format!("{error:#}"));
    }

    async fn dispatch_events(&mut self) -> Result<Infallible> {
        loop {
            let (number, event) = self.connection.receive_channel_event().await?;
            match event {
                Event::ClosedByBroker(scope, cause) => self.handle_close(number, scope, cause)?,
                Event::CloseOk => bail!("the connection is closed"),
                Event::ChannelCloseOk => {
                    let mut state = self.core.lock_state();
                    state.closing_channels.retain(|closing| *closing != number);
                    self.core.close_ok_received.notify_waiters();
                }
                Event::Blocked(is_blocked) => self.core.lock_state().set_blocked(is_blocked),
                event => {
                    let congestion = self.core.lock_state().push_event(number, event);
                    match congestion {
                        Congestion::None => {}
                        Congestion::Started => self.handle_congestion(number).await?,
                        Congestion::Overflowing => self.pause_for_channel(number).await?,
                    }
                }
            }
        }
    }

    /// Fails if the broker has closed the whole connection.
    fn handle_close(&self, number: u16, scope: CloseScope, cause: String) -> Result<()> {
        let mut state = self.core.lock_state();
        if let CloseScope::Connection { is_forced } = scope {
            if !is_forced {
                state.isolate_requesting_channels();
            }
            bail!(cause);
        }
        match state.get_channel(number) {
            // `channel.close-ok` is sent when the channel is dropped. The broker ignores the
            // channel's frames until then, and would treat later ones as a connection error.
            Some(channel) => {
                channel.is_closed_by_broker |= matches!(scope, CloseScope::Channel { .. });
                if scope == CloseScope::Subscription {
                    // The queue is probably being deleted. The broker closes the whole connection
                    // of a client that subscribes to a quorum queue during its deletion.
                    channel.isolation_token.cancel();
                }
                channel.failure.get_or_insert(cause);
                channel.changed.notify_one();
            }
            // Both sides have sent `channel.close`, so each answers the other's.
            None if matches!(scope, CloseScope::Channel { .. }) => {
                let sender = &self.core.sender;
                sender.send_on_channel(number, &ChannelRequest::CloseChannelOk);
            }
            None => {}
        }
        Ok(())
    }

    /// Stops reading until channel `number` has caught up. If that takes long and other channels
    /// are waiting, it requests isolation for the channel instead.
    async fn handle_congestion(&mut self, number: u16) -> Result<()> {
        if timeout(CONGESTION_TIMEOUT, self.core.wait_for_low_watermark(number))
            .await
            .is_ok()
        {
            return Ok(());
        }
        if self.core.reserve_or_request_isolation(number) {
            self.pause_for_channel(number).await?;
            self.core.lock_state().try_reserve(Instant::now());
        }
        Ok(())
    }

    /// Stops reading the socket until channel `number` is below its low watermark or is dropped.
    async fn pause_for_channel(&mut self, number: u16) -> Result<()> {
        self.core.lock_state().is_paused = true;
        tokio::select! {
            () = self.core.wait_for_low_watermark(number) => {}
            () = self.core.sender.wait_until_closed() => bail!(CONNECTION_CLOSED),
        }
        self.core.lock_state().is_paused = false;
        Ok(())
    }
}
