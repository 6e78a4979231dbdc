//! Moves messages from the inbox to a store. A delivery is acknowledged only after the store or the
//! DLQ holds it durably.
//!
//! The inbox has a short TTL. A message that no scheduler consumes in time is dead-lettered to the
//! *expired queue*, and the broker records when. Its delay then counts from that time instead of
//! from its intake.

mod ack_order;
mod ordered;
mod parser;
mod pipeline;
mod sequencer;
pub mod sinks;

use std::cell::RefCell;

use anyhow::Result;

pub use self::pipeline::{MessageStore, StoreCommand};
use self::{
    parser::{DeliverySource, MessageParser},
    pipeline::IntakePipeline,
};
use super::{
    arrival_time::ArrivalTimeEstimator,
    components,
    consume::{ConsumeContext, OversizedAction},
    publisher::MessagePublisher,
    session::Session,
};
use crate::amqp::client::{
    consumer::Consumer, multiplex::OverflowAction, prefetch::PrefetchController,
};

/// With more ready messages in a queue, ordered intake does not share a connection.
const MAX_SHARED_BACKLOG: u32 = 256;

/// The state that intake keeps across sessions.
#[derive(Default)]
pub struct IntakeState {
    inbox_prefetch: RefCell<PrefetchController>,
    expired_prefetch: RefCell<PrefetchController>,
    arrival_estimator: ArrivalTimeEstimator,
}

/// Consumes the inbox and the expired queue into `store` until the session has drained.
pub async fn run_intake<'budget, S: MessageStore<'budget>>(
    session: &'budget Session<'_>,
    publisher: &MessagePublisher<'_>,
    store: &S,
    state: &IntakeState,
) -> Result<()> {
    let context = ConsumeContext::new(session, publisher);
    let worker = session.worker;
    let IntakeState {
        inbox_prefetch,
        expired_prefetch,
        arrival_estimator,
    } = state;
    let inbox_name = worker.owner.get_object_name(&S::KIND.get_inbox_role());
    let expired_name = worker.owner.get_object_name(&S::KIND.get_expired_role());
    let (mut inbox, mut expired) = tokio::try_join!(
        session.open_consumer(components::INBOX_CONNECTION, &inbox_name, inbox_prefetch),
        session.open_consumer(
            components::EXPIRED_QUEUE_CONNECTION,
            &expired_name,
            expired_prefetch
        ),
    )?;
    arrival_estimator.probe_broker(publisher).await?;
    // The arrival time of an expired message cannot be computed before the broker's clock is known.
    worker.vhost.clock.get_time_bounds().await;
    if S::KIND.requires_ordered_intake() {
        inbox.disable_size_sampling();
        for consumer in [&mut inbox, &mut expired] {
            consumer.channel().set_overflow_action(OverflowAction::Wait);
            // An overflow would make the other workers wait, so a backlog is isolated in advance.
            if !session.is_isolated
                && consumer.fetch_queue_counts().await?.ready_count > MAX_SHARED_BACKLOG
                && !consumer.channel().handle().reserve_or_request_isolation()
            {
                return Ok(());
            }
        }
    }
    context
        .start_consumer(&mut inbox, components::INTAKE)
        .await?;

    let parser = MessageParser {
        publisher,
        arrival_estimator,
        inbox_name: &inbox_name,
    };
    let pipeline = IntakePipeline {
        context,
        parser,
        store,
    };
    let consume_queues = async {
        if S::KIND.requires_ordered_intake() {
            ordered::consume_in_order(&pipeline, &mut inbox, &mut expired).await
        } else {
            consume_in_any_order(&pipeline, &mut inbox, &mut expired).await
        }
    };
    tokio::select! {
        result = consume_queues => result?,
        result = arrival_estimator.run_probe_loop(publisher) => result?,
    }
    expired.close().await?;
    inbox.close().await
}

async fn consume_in_any_order<'budget, S: MessageStore<'budget>>(
    pipeline: &IntakePipeline<'_, 'budget, S>,
    inbox: &mut Consumer<'_>,
    expired: &mut Consumer<'_>,
) -> Result<()> {
    let IntakePipeline {
        context, parser, ..
    } = pipeline;
    context
        .publisher
        .worker
        .broker_timeout
        .run_with_timeout(expired.subscribe())
        .await?;
    let consume_queue = async |consumer: &mut Consumer<'_>, source, oversized_action| {
        let handle_message =
            |message| pipeline.submit_message(parser.parse_message(message, source));
        context
            .consume_queue(consumer, oversized_action, handle_message)
            .await
    };
    tokio::try_join!(
        consume_queue(inbox, DeliverySource::Inbox, OversizedAction::Reject),
        consume_queue(
            expired,
            DeliverySource::ExpiredQueue,
            OversizedAction::LeaveUnacknowledged
        ),
    )?;
    Ok(())
}
