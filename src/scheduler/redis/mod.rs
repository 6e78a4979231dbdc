//! Runs the Redis store's intake and release sessions.

mod catch_up;
mod claims;
mod monitor;
mod poll_timer;
mod writer;

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use self::{
    monitor::monitor_redis,
    poll_timer::{POLL_INTERVAL, PollTimer},
    writer::BatchWriter,
};
use super::{
    components,
    intake::{self, IntakeState},
    publisher::MessagePublisher,
    session::Session,
    supervisor::{Handover, Supervisor},
    worker::Worker,
};
use crate::store::redis::{
    compression::DictionaryCompressor, ownership::SchedulerIdentity, shared::SharedRedis,
};

/// At shutdown, release continues for this long after intake has stopped. Other replicas find the
/// last messages that this one stored only at their next poll.
const RELEASE_SHUTDOWN_DELAY: Duration = POLL_INTERVAL.saturating_add(Duration::from_millis(100));

/// The state that the intake and release sessions share.
struct RedisStore<'a> {
    worker: &'a Worker,
    /// The id in the names of the Redis keys, which is `redis_id` in the worker's spec.
    store_id: &'a str,
    identity: SchedulerIdentity<'a>,
    poll_timer: PollTimer,
    intake_state: IntakeState,
    compressor: RefCell<DictionaryCompressor>,
}

/// Runs intake and release until `stop_token` is cancelled and both have drained.
pub async fn run_redis_store(worker: &Worker, stop_token: &CancellationToken) {
    let spec = worker.spec.borrow().clone();
    let store = RedisStore {
        worker,
        store_id: spec.redis_id.as_deref().unwrap_or_default(),
        identity: SchedulerIdentity {
            vhost: &spec.vhost,
            exchange: &spec.exchange,
            generation: spec.redis_owner_generation.unwrap_or(0),
        },
        poll_timer: PollTimer::default(),
        intake_state: IntakeState::default(),
        compressor: RefCell::new(
            DictionaryCompressor::new(Vec::new()).expect("an empty dictionary is valid"),
        ),
    };
    let release_stop_token = CancellationToken::new();
    let intake = Supervisor {
        worker,
        component: components::INTAKE,
        handover: Handover::Sequential,
        stop_token,
    };
    let release = Supervisor {
        worker,
        component: components::RELEASE,
        handover: Handover::Overlapping,
        stop_token: &release_stop_token,
    };
    let run_intake = async {
        intake
            .run_sessions(async |session| store.run_intake_session(session).await)
            .await;
        tokio::time::sleep(RELEASE_SHUTDOWN_DELAY).await;
        release_stop_token.cancel();
    };
    let run_release = release.run_sessions(async |session| {
        let result = store.run_release_session(session).await;
        result.inspect_err(|_| worker.metrics.clear_backlog())
    });
    tokio::join!(run_intake, run_release);
}

impl RedisStore<'_> {
    async fn connect_to_redis(&self) -> Result<SharedRedis> {
        let services = &self.worker.services;
        let address = services.secrets.read_redis_address()?;
        let redis = services
            .redis_servers
            .connect(&address, self.store_id)
            .await?;
        redis.connection.check_permissions().await?;
        redis.connection.check_ownership(&self.identity).await?;
        Ok(redis)
    }

    async fn run_intake_session(&self, session: &Session<'_>) -> Result<()> {
        let worker = self.worker;
        // Redis is checked first, so that nothing is consumed from the inbox while it is down.
        let redis = self.connect_to_redis().await?;
        let info = redis.connection.fetch_info().await?;
        info.check_eviction_policy()?;
        ensure!(!info.is_out_of_memory(), writer::OUT_OF_MEMORY_MESSAGE);
        drop(info);
        let (writer, command_receiver) = BatchWriter::new(worker, &redis, &self.poll_timer).await?;
        let (publisher, channel) = MessagePublisher::connect(session, components::INTAKE).await?;
        let intake = intake::run_intake(session, &publisher, &writer, &self.intake_state);
        let drain_token = Some(&session.drain_token);
        tokio::select! {
            result = publisher.run_with_confirm_listener(channel, intake) => result,
            result = writer.run_write_loop(command_receiver, &self.compressor) => result,
            result = monitor_redis(worker, &redis, &self.identity, drain_token) => result,
        }
    }

    async fn run_release_session(&self, session: &Session<'_>) -> Result<()> {
        let worker = self.worker;
        let redis = self.connect_to_redis().await?;
        let (publisher, channel) = MessagePublisher::connect(session, components::RELEASE).await?;
        worker.health.mark_ready(components::RELEASE);
        let overdue_age = redis.connection.fetch_stats().await?.oldest_overdue_age;
        if overdue_age.is_some_and(|age| age > POLL_INTERVAL * 2) {
            let wait = catch_up::wait_for_intake(worker);
            session.drain_token.run_until_cancelled(wait).await;
        }
        let release =
            claims::run_release_loop(session, &publisher, &redis.connection, &self.poll_timer);
        tokio::select! {
            result = publisher.run_with_confirm_listener(channel, release) => result,
            result = monitor_redis(worker, &redis, &self.identity, None) => result,
        }
    }
}
