//! Consumes the queues of the application to which a retry group's adopted queues dead-letter.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;

use super::{
    parser::{DeliverySource, MessageParser},
    pipeline::{IntakePipeline, MessageStore},
};
use crate::{
    amqp::Message,
    message::death_history,
    scheduler::{
        arrival_time::ArrivalTimeEstimator,
        components,
        consume::{ConsumeContext, OversizedAction},
        publisher::MessagePublisher,
        session::Session,
        worker::Worker,
    },
};

const SPEC_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub fn list_sinks(worker: &Worker) -> BTreeSet<String> {
    let spec = worker.spec.borrow();
    spec.retry
        .iter()
        .flat_map(|retry| retry.sinks.clone())
        .collect()
}

/// Completes when the worker's sinks are no longer `sinks`.
pub async fn wait_for_other_sinks(worker: &Worker, sinks: &BTreeSet<String>) {
    while list_sinks(worker) == *sinks {
        tokio::time::sleep(SPEC_CHECK_INTERVAL).await;
    }
}

/// True if a queue that `worker` covers was the last to dead-letter `message`.
fn is_from_covered_queue(worker: &Worker, message: &Message) -> bool {
    let Some(death) = death_history::list_deaths(&message.properties.headers).next() else {
        return false;
    };
    let spec = worker.spec.borrow();
    let is_covered = |name| {
        spec.retry
            .as_ref()
            .is_some_and(|retry| retry.queues.selects_queue(name))
    };
    str::from_utf8(&death.queue).is_ok_and(is_covered)
}

/// Moves the dead letters of covered queues from `sinks` to `store`, until the session has drained.
/// It leaves every other message unacknowledged, so that it stays in its queue.
pub async fn consume_sinks<'budget>(
    session: &'budget Session<'_>,
    publisher: &MessagePublisher<'_>,
    store: &impl MessageStore<'budget>,
    sinks: &BTreeSet<String>,
) -> Result<()> {
    let worker = session.worker;
    let context = ConsumeContext::new(session, publisher);
    let parser = MessageParser {
        publisher,
        arrival_estimator: &ArrivalTimeEstimator::default(),
        inbox_name: "",
    };
    let pipeline = &IntakePipeline {
        context,
        parser,
        store,
    };
    let consume_sink = async |name: &String| {
        let prefetch = RefCell::default();
        let mut consumer = session
            .open_consumer(components::INBOX_CONNECTION, name, &prefetch)
            .await?;
        // A new session would receive the other messages again, so the prefetch must not need one.
        consumer.disable_size_sampling();
        context
            .start_consumer(&mut consumer, components::ADOPTION)
            .await?;
        let is_selected = |message: &Message| is_from_covered_queue(worker, message);
        let handle_message = |message| {
            pipeline.submit_message(
                pipeline
                    .parser
                    .parse_message(message, DeliverySource::Inbox),
            )
        };
        context
            .consume_selected(
                &mut consumer,
                OversizedAction::LeaveUnacknowledged,
                is_selected,
                handle_message,
            )
            .await?;
        consumer.close().await
    };
    try_join_all(sinks.iter().map(&consume_sink))
        .await
        .map(drop)
}
