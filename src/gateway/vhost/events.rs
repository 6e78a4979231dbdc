//! The recent events that the operator reads from a gateway's report.

use std::{collections::VecDeque, sync::Mutex};

use crate::{
    api::pool::{GatewayEvent, GatewayEventKind},
    util::{sync::lock_mutex, time::get_unix_micros},
};

const MAX_EVENT_COUNT: usize = 100;

#[derive(Default)]
pub struct EventLog(Mutex<VecDeque<GatewayEvent>>);

impl EventLog {
    /// Adds an event, and drops the oldest beyond [`MAX_EVENT_COUNT`].
    pub fn record_event(&self, kind: GatewayEventKind) {
        if let GatewayEventKind::Incident(_, message) = &kind {
            tracing::warn!("{}", message.escape_debug());
        }
        let mut events = lock_mutex(&self.0);
        // The operator skips the events up to the last time that it has read.
        let min_time_micros = events.back().map_or(0, |event| event.time_micros + 1);
        if events.len() == MAX_EVENT_COUNT {
            events.pop_front();
        }
        events.push_back(GatewayEvent {
            time_micros: get_unix_micros().max(min_time_micros),
            kind,
        });
    }

    /// Returns the events, oldest first.
    pub fn list_events(&self) -> Vec<GatewayEvent> {
        lock_mutex(&self.0).iter().cloned().collect()
    }
}
