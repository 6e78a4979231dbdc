//! Restarts a component's session when it ends, with a backoff after a failure.

use std::{
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::{session::Session, worker::Worker};
use crate::{
    amqp::client::multiplex::RESERVATION_DURATION, telemetry::health::STARTING,
    util::backoff::apply_jitter,
};

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(3);
/// The backoff is reset when a session fails after running for longer than this.
const STABLE_SESSION_DURATION: Duration = Duration::from_secs(30);
/// How often a session checks whether it still needs connections of its own.
const CONNECTION_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// When a session that drains is replaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Handover {
    /// At once, so that no message waits for the drain, which can take seconds.
    Overlapping,
    /// After it has ended, for a component that must keep the order of its messages.
    Sequential,
}

/// Runs the sessions of one component of a worker.
pub struct Supervisor<'a> {
    pub worker: &'a Worker,
    /// The name under which a failure is reported in the worker's health.
    pub component: &'static str,
    pub handover: Handover,
    pub stop_token: &'a CancellationToken,
}

impl Supervisor<'_> {
    /// Calls `run_session` repeatedly. Returns when `stop_token` is cancelled and every session has
    /// drained.
    pub async fn run_sessions(&self, run_session: impl AsyncFn(&Session) -> Result<()>) {
        self.worker.health.mark_not_ready(self.component, STARTING);
        let run_session = &run_session;
        let mut draining_sessions = FuturesUnordered::new();
        let mut backoff = MIN_BACKOFF;
        let mut isolated_until = None;
        while !self.stop_token.is_cancelled() {
            let started_at = Instant::now();
            let is_isolated = isolated_until.is_some_and(|until| started_at < until);
            let session = Rc::new(Session::new(self.worker, self.stop_token, is_isolated));
            let running_session = session.clone();
            let mut session_future = Box::pin(async move { run_session(&running_session).await });
            let wait_for_end = async {
                tokio::select! {
                    biased;
                    result = &mut session_future => Some(result),
                    () = self.wait_for_handover(&session) => None,
                }
            };
            let result = self
                .run_while_draining(&mut draining_sessions, wait_for_end)
                .await;
            if session.isolation_token.is_cancelled() {
                isolated_until = Some(Instant::now() + RESERVATION_DURATION);
            }
            match result {
                None => draining_sessions.push(session_future),
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    self.record_failure(&error);
                    backoff = compute_backoff(backoff, started_at.elapsed());
                    let sleep = tokio::time::sleep(apply_jitter(backoff));
                    let sleep = self.stop_token.run_until_cancelled(sleep);
                    self.run_while_draining(&mut draining_sessions, sleep).await;
                }
            }
        }
        while let Some(result) = draining_sessions.next().await {
            self.log_drain_result(result);
        }
    }

    /// Completes `future`, and meanwhile lets `draining_sessions` proceed.
    async fn run_while_draining<T>(
        &self,
        draining_sessions: &mut FuturesUnordered<impl Future<Output = Result<()>>>,
        future: impl Future<Output = T>,
    ) -> T {
        let mut future = pin!(future);
        loop {
            tokio::select! {
                output = &mut future => return output,
                Some(result) = draining_sessions.next() => self.log_drain_result(result),
            }
        }
    }

    /// Makes `session` drain when it needs other connections. Completes when the next session may
    /// start although this one has not ended.
    async fn wait_for_handover(&self, session: &Session<'_>) {
        let wait_for_unneeded_connections = async {
            loop {
                tokio::time::sleep(CONNECTION_CHECK_INTERVAL).await;
                if session.should_use_shared_connections() {
                    break;
                }
            }
        };
        let component = self.component;
        tokio::select! {
            () = session.drain_token.cancelled() => {}
            () = self.worker.services.endpoint_changed.notified() => {}
            () = session.isolation_token.cancelled() => {
                tracing::info!("{component}: moving to connections of its own");
            }
            () = wait_for_unneeded_connections => {
                tracing::info!("{component}: moving to the shared connections");
            }
        }
        session.drain_token.cancel();
        if self.handover == Handover::Sequential {
            std::future::pending().await
        }
    }

    fn record_failure(&self, error: &anyhow::Error) {
        let worker = self.worker;
        worker.broker_timeout.record_failure(error);
        let cause = format!("{error:#}");
        // Any other failure resets the limit, because it may be the restart that raises it.
        worker
            .max_body_bytes
            .set(parse_max_message_size(&cause).unwrap_or(usize::MAX));
        worker.health.mark_failed(self.component, cause);
    }

    /// The failure of a replaced session does not affect the worker's health.
    fn log_drain_result(&self, result: Result<()>) {
        if let Err(error) = result {
            tracing::warn!("{}: a draining session failed: {error:#}", self.component);
        }
    }
}

/// Returns the delay after a session that failed `session_duration` after its start.
fn compute_backoff(previous_backoff: Duration, session_duration: Duration) -> Duration {
    if session_duration > STABLE_SESSION_DURATION {
        MIN_BACKOFF
    } else {
        MAX_BACKOFF.min(previous_backoff * 2)
    }
}

/// Extracts `max_message_size` from an error that ends with the broker's reply to an oversized
/// publish. AMQP has no way to query the limit.
///
/// A stored message can exceed the limit, because it can be lowered, as RabbitMQ 4.0 did.
fn parse_max_message_size(error_text: &str) -> Option<usize> {
    let (_, comparison) = error_text.split_once("is larger than")?;
    let (_, max_size) = comparison.rsplit_once("max size ")?;
    max_size.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn max_message_size_is_parsed_only_from_an_oversized_publish_error() {
        let reply =
            "PRECONDITION_FAILED - message size 2048 is larger than configured max size 1024";
        assert_eq!(parse_max_message_size(reply), Some(1024));
        assert_eq!(parse_max_message_size("connection reset by peer"), None);
    }
}
