//! Holds clients' requests while `dormouse migrate` replaces an exchange.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::broker::VhostBroker;
use crate::{naming::GATEWAY_PAUSE_NAME, rabbitmq::gateway_lock::PAUSE_CHECK_INTERVAL};

/// How long a pause continues while the management API cannot confirm it.
const UNCONFIRMED_PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, PartialEq)]
enum PauseState {
    #[default]
    Inactive,
    Active,
    /// The command has ended. Requests are held until the gateway has read and repaired the vhost.
    Ending,
}

#[derive(Default)]
pub struct MigrationPause {
    /// False unless the broker has the plugin, or the vhost has one of its exchanges.
    is_possible: AtomicBool,
    state: watch::Sender<PauseState>,
}

/// Proof that a pause was ending before a read of the vhost started.
pub(super) struct EndingPause(watch::Receiver<PauseState>);

impl MigrationPause {
    pub fn is_active(&self) -> bool {
        *self.state.borrow() != PauseState::Inactive
    }

    pub async fn wait_until_ended(&self) {
        self.wait_for_state(PauseState::Inactive).await;
    }

    pub(super) async fn wait_until_ending(&self) {
        self.wait_for_state(PauseState::Ending).await;
    }

    async fn wait_for_state(&self, expected: PauseState) {
        let mut receiver = self.state.subscribe();
        // It cannot fail, because `self` holds the sender.
        let _ = receiver.wait_for(|state| *state == expected).await;
    }

    pub(super) fn find_ending_pause(&self) -> Option<EndingPause> {
        let mut receiver = self.state.subscribe();
        let is_ending = *receiver.borrow_and_update() == PauseState::Ending;
        is_ending.then_some(EndingPause(receiver))
    }

    /// Releases the held requests, unless another pause has started since `pause` was found.
    pub(super) fn end_pause(&self, pause: EndingPause) {
        if pause.0.has_changed().is_ok_and(|has_changed| !has_changed) {
            self.state.send_replace(PauseState::Inactive);
        }
    }

    pub(super) fn set_possible(&self, is_possible: bool) {
        self.is_possible.store(is_possible, Ordering::Relaxed);
    }

    /// Checks whether the queue that signals a pause exists. It never returns.
    pub(super) async fn run_check_loop(&self, broker: &VhostBroker) {
        let mut confirmed_at = Instant::now();
        loop {
            tokio::time::sleep(PAUSE_CHECK_INTERVAL).await;
            if !self.is_active() && !self.is_possible.load(Ordering::Relaxed) {
                continue;
            }
            let management = broker.get_management_client();
            match management.fetch_queue_details(GATEWAY_PAUSE_NAME).await {
                Ok(Some(_)) => {
                    confirmed_at = Instant::now();
                    self.state.send_replace(PauseState::Active);
                }
                Err(_) if confirmed_at.elapsed() < UNCONFIRMED_PAUSE_TIMEOUT => {}
                _ => {
                    let was_active = *self.state.borrow() == PauseState::Active;
                    if was_active {
                        self.state.send_replace(PauseState::Ending);
                    }
                }
            }
        }
    }
}
