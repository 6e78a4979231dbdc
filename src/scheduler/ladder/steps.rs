//! Declares a step when a hop finds that it does not exist.
//!
//! The broker returns a hop that has no route, so a worker need not know which steps exist.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};
use tracing::Instrument;

use crate::{
    amqp::client::connection::{ChannelRequest, Connection, RequestChannel},
    rabbitmq::declaration::declare_queue,
    scheduler::{vhost::StepImportance, worker::Worker},
    topology::strategy::ladder,
    util::duration::DurationMs,
};

/// How long a step is avoided after its declaration has failed or has been postponed.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// An essential step is reported when this many consecutive attempts have not declared it.
const MIN_REPORTED_POSTPONEMENT_COUNT: u32 = 8;
/// A step is optional if another exists whose TTL is shorter by at most this factor.
const MAX_SUBSTITUTE_FACTOR: u64 = 3;

pub struct StepDeclarer {
    worker: Rc<Worker>,
    /// The last attempt for each step, by its TTL.
    attempts: RefCell<BTreeMap<DurationMs, Attempt>>,
    /// The TTLs of the steps that have accepted a hop from this worker.
    used_ttls: RefCell<BTreeSet<DurationMs>>,
    postponement_log: Rc<PostponementLog>,
}

/// Logs at most one of a worker's postponed steps per [`RETRY_DELAY`].
#[derive(Default)]
struct PostponementLog {
    last_logged_at: Cell<Option<Instant>>,
}

impl PostponementLog {
    fn log_postponement(&self, ttl: DurationMs) {
        let last_logged_at = self.last_logged_at.get();
        if last_logged_at.is_none_or(|logged_at| logged_at.elapsed() > RETRY_DELAY) {
            self.last_logged_at.set(Some(Instant::now()));
            tracing::info!("postponed the step for {ttl}, because the broker is overloaded");
        }
    }
}

/// One declaration, which any number of hops can wait for.
type Attempt = Shared<LocalBoxFuture<'static, AttemptResult>>;

#[derive(Clone, Copy)]
struct AttemptResult {
    /// The number of consecutive attempts, up to this one, that have not declared the step.
    failure_count: u32,
    finished_at: Instant,
}

impl AttemptResult {
    fn is_declared(self) -> bool {
        self.failure_count == 0
    }
}

impl StepDeclarer {
    pub fn new(worker: Rc<Worker>) -> Self {
        Self {
            worker,
            attempts: RefCell::default(),
            used_ttls: RefCell::default(),
            postponement_log: Rc::default(),
        }
    }

    /// False if the step with `ttl` could not be declared within the last [`RETRY_DELAY`].
    pub fn is_available(&self, ttl: DurationMs) -> bool {
        self.get_last_result(ttl)
            .is_none_or(|result| result.is_declared() || result.finished_at.elapsed() > RETRY_DELAY)
    }

    /// Records that the step with `ttl` has accepted a hop.
    pub fn record_use(&self, ttl: DurationMs) {
        self.used_ttls.borrow_mut().insert(ttl);
    }

    fn get_importance(&self, ttl: DurationMs) -> StepImportance {
        let min_substitute_ttl = DurationMs::from_millis(ttl.as_millis() / MAX_SUBSTITUTE_FACTOR);
        match self
            .used_ttls
            .borrow()
            .range(min_substitute_ttl..ttl)
            .next()
        {
            Some(_) => StepImportance::Optional,
            None => StepImportance::Essential,
        }
    }

    /// Returns `None` if there has been no attempt for `ttl`, or one is in progress.
    fn get_last_result(&self, ttl: DurationMs) -> Option<AttemptResult> {
        self.attempts.borrow().get(&ttl)?.peek().copied()
    }

    /// Declares and binds the step with `ttl`, for a hop from `published_at` that had no route.
    /// Returns whether that succeeded. Concurrent calls share one attempt, which continues if they
    /// are cancelled.
    pub async fn declare_step(&self, ttl: DurationMs, published_at: Instant) -> bool {
        let is_current = |attempt: &Attempt| {
            attempt
                .peek()
                .is_none_or(|result| result.finished_at > published_at)
        };
        let current_attempt = self.attempts.borrow().get(&ttl).cloned().filter(is_current);
        let attempt = current_attempt.unwrap_or_else(|| self.start_attempt(ttl));
        attempt.await.is_declared()
    }

    fn start_attempt(&self, ttl: DurationMs) -> Attempt {
        let worker = self.worker.clone();
        let postponement_log = self.postponement_log.clone();
        let previous_failure_count = self
            .get_last_result(ttl)
            .map_or(0, |result| result.failure_count);
        let importance = self.get_importance(ttl);
        let declare = async move {
            let is_declared = run_attempt(
                &worker,
                ttl,
                importance,
                previous_failure_count,
                &postponement_log,
            )
            .await;
            AttemptResult {
                failure_count: if is_declared {
                    0
                } else {
                    previous_failure_count + 1
                },
                finished_at: Instant::now(),
            }
        };
        let attempt = declare.in_current_span().boxed_local().shared();
        tokio::task::spawn_local(attempt.clone());
        self.attempts.borrow_mut().insert(ttl, attempt.clone());
        attempt
    }
}

/// Returns whether the step with `ttl` has been declared, and reports the cause if it has not.
async fn run_attempt(
    worker: &Worker,
    ttl: DurationMs,
    importance: StepImportance,
    previous_failure_count: u32,
    postponement_log: &PostponementLog,
) -> bool {
    let declare = async {
        let address = worker.read_broker_address()?;
        let declare_step =
            async |connection: &mut _| declare_and_bind(worker, ttl, connection).await;
        worker
            .vhost
            .step_guard
            .run_declaration(&address, importance, declare_step)
            .await
    };
    let is_reported = importance == StepImportance::Essential
        && previous_failure_count + 1 >= MIN_REPORTED_POSTPONEMENT_COUNT;
    let cause = match declare.await {
        Ok(true) => return true,
        Ok(false) if !is_reported => {
            postponement_log.log_postponement(ttl);
            return false;
        }
        Ok(false) => "the broker is overloaded".into(),
        Err(error) => format!("{error:#}"),
    };
    worker.health.record_warning(format!(
        "cannot declare the step for {ttl}, so messages take more hops: {cause}"
    ));
    false
}

async fn declare_and_bind(
    worker: &Worker,
    ttl: DurationMs,
    connection: &mut Connection,
) -> Result<()> {
    let queue = ladder::build_step_queue(&worker.owner, ttl);
    let binding = ladder::build_step_binding(&worker.owner, ttl, &queue.name);
    declare_queue(connection, &queue).await?;
    connection
        .send_and_receive_reply(&ChannelRequest::BindQueue {
            queue: &queue.name,
            exchange: &binding.source,
            routing_key: &binding.routing_key,
        })
        .await?;
    worker
        .declared_steps
        .borrow_mut()
        .insert(queue.name.clone());
    tracing::info!("declared queue {}", queue.name.escape_debug());
    Ok(())
}
