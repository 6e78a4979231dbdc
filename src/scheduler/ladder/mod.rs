//! Runs the Ladder store. A message hops through TTL queues until it is nearly due, and waits for
//! the remaining time in memory.

mod router;
mod steps;

use std::{cell::RefCell, rc::Rc};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use self::{router::LadderRouter, steps::StepDeclarer};
use super::{
    components,
    consume::{ConsumeContext, OversizedAction},
    intake::{self, IntakeState, sinks},
    publisher::MessagePublisher,
    session::Session,
    supervisor::{Handover, Supervisor},
    worker::Worker,
};
use crate::{
    amqp::client::prefetch::PrefetchController,
    naming::OwnerKind,
    topology::strategy::{ladder::DUE_ROLE, stores::StoreKind},
};

/// Runs intake and release until `stop_token` is cancelled and they have drained.
pub async fn run_ladder_store(worker: &Rc<Worker>, stop_token: &CancellationToken) {
    let steps = StepDeclarer::new(worker.clone());
    let intake_state = IntakeState::default();
    let due_queue_prefetch = RefCell::default();
    let [intake, release, adoption] = [
        components::INTAKE,
        components::RELEASE,
        components::ADOPTION,
    ]
    .map(|component| Supervisor {
        worker,
        component,
        handover: Handover::Overlapping,
        stop_token,
    });
    let run_adoption = async {
        if worker.owner.kind == OwnerKind::RetryGroup {
            Box::pin(
                adoption.run_sessions(async |session| run_adoption_session(session, &steps).await),
            )
            .await;
        }
    };
    tokio::join!(
        run_adoption,
        intake
            .run_sessions(async |session| run_intake_session(session, &steps, &intake_state).await),
        release.run_sessions(async |session| {
            run_release_session(session, &steps, &due_queue_prefetch).await
        }),
        stop_token.run_until_cancelled(update_pending_count(worker)),
    );
}

async fn run_intake_session(
    session: &Session<'_>,
    steps: &StepDeclarer,
    state: &IntakeState,
) -> Result<()> {
    let (publisher, channel) = MessagePublisher::connect(session, components::INTAKE).await?;
    let router = LadderRouter::new(&publisher, steps);
    let task = intake::run_intake(session, &publisher, &router, state);
    publisher.run_with_confirm_listener(channel, task).await
}

/// Consumes the worker's sinks, until they change.
async fn run_adoption_session(session: &Session<'_>, steps: &StepDeclarer) -> Result<()> {
    let sinks = sinks::list_sinks(session.worker);
    let drain_token = &session.drain_token;
    let drain_after_change = async {
        drain_token
            .run_until_cancelled(sinks::wait_for_other_sinks(session.worker, &sinks))
            .await;
        drain_token.cancel();
        Ok(())
    };
    if sinks.is_empty() {
        session.worker.health.mark_ready(components::ADOPTION);
        return drain_after_change.await;
    }
    let (publisher, channel) = MessagePublisher::connect(session, components::ADOPTION).await?;
    let router = LadderRouter::new(&publisher, steps);
    let task = sinks::consume_sinks(session, &publisher, &router, &sinks);
    tokio::try_join!(
        publisher.run_with_confirm_listener(channel, task),
        drain_after_change
    )
    .map(drop)
}

/// Consumes the queue into which every step dead-letters.
async fn run_release_session(
    session: &Session<'_>,
    steps: &StepDeclarer,
    prefetch: &RefCell<PrefetchController>,
) -> Result<()> {
    let worker = session.worker;
    let (publisher, channel) = MessagePublisher::connect(session, components::RELEASE).await?;
    let router = LadderRouter::new(&publisher, steps);
    let context = ConsumeContext::new(session, &publisher);
    let queue_name = worker.owner.get_object_name(DUE_ROLE);
    let consume_due_queue = async {
        // No message is consumed until the broker's clock is known.
        worker.vhost.clock.get_time_bounds().await;
        let mut consumer = session
            .open_consumer(components::DUE_QUEUE_CONNECTION, &queue_name, prefetch)
            .await?;
        context
            .start_consumer(&mut consumer, components::RELEASE)
            .await?;
        let handle_message = |message| router.handle_due_delivery(&session.budget, message);
        context
            .consume_queue(
                &mut consumer,
                OversizedAction::LeaveUnacknowledged,
                handle_message,
            )
            .await?;
        consumer.close().await
    };
    publisher
        .run_with_confirm_listener(channel, consume_due_queue)
        .await
}

/// Sets the `pending` metric from each listing of the vhost's queues. It never returns.
async fn update_pending_count(worker: &Worker) {
    let mut listings = worker.vhost.listing.subscribe();
    while listings.changed().await.is_ok() {
        let pending_count = listings.borrow().as_ref().and_then(|listing| {
            let queues = listing.list_store_queues(&worker.owner, StoreKind::Ladder);
            let counts = queues.iter().map(|(_, queue)| queue.messages);
            counts.sum::<Option<u64>>().filter(|_| !queues.is_empty())
        });
        match pending_count {
            Some(count) => worker.metrics.set_backlog(count.cast_signed(), None),
            None => worker.metrics.clear_backlog(),
        }
    }
}
