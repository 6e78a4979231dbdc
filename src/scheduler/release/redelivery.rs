//! Retries a message that some queues behind the target may already have, without duplicating it.

use anyhow::Result;

use super::retry::RetryState;
use crate::{
    amqp::{Message, client::publisher::PublishOutcome, codec::table::Field},
    message::headers::DESTINATION_HEADER,
    scheduler::{destinations::BindOutcome, publisher::MessagePublisher},
};

/// Publishes `message` to each destination that still needs it, and returns the worst outcome.
/// Afterwards `state` lists the destinations that did not accept it.
pub async fn redeliver_message(
    publisher: &MessagePublisher<'_>,
    message: Message,
    state: &mut RetryState,
) -> Result<PublishOutcome> {
    let worker = publisher.worker;
    let destination_resolver = &worker.destination_resolver;
    if state.destination_ids.is_empty() {
        let destinations = destination_resolver
            .find_destinations(&worker.vhost, &message)
            .await;
        if destinations.len() < 2 {
            return publisher
                .channel
                .publish_message(&publisher.output_exchange, &message)
                .await;
        }
        state.destination_ids = destinations.into_keys().collect();
    }
    let mut worst_outcome = None;
    // The publishes are sequential, because returns of messages with the same id are
    // indistinguishable.
    for destination_id in std::mem::take(&mut state.destination_ids) {
        let Some(outcome) =
            publish_to_destination(publisher, message.clone(), &destination_id).await?
        else {
            continue;
        };
        if !matches!(outcome, PublishOutcome::Routed) {
            state.destination_ids.push(destination_id);
        }
        // A nack takes precedence over a return, and a return over a confirm.
        if matches!(worst_outcome, None | Some(PublishOutcome::Routed))
            || matches!(outcome, PublishOutcome::Nacked)
        {
            worst_outcome = Some(outcome);
        }
    }
    match worst_outcome {
        Some(outcome) => Ok(outcome),
        None => {
            publisher
                .channel
                .publish_message(&publisher.output_exchange, &message)
                .await
        }
    }
}

/// Publishes `message` through the redelivery exchange, and creates the binding if it is missing.
///
/// Returns `None` if the destination is an exclusive queue, which cannot be published to alone.
async fn publish_to_destination(
    publisher: &MessagePublisher<'_>,
    mut message: Message,
    destination_id: &str,
) -> Result<Option<PublishOutcome>> {
    let worker = publisher.worker;
    let destination_resolver = &worker.destination_resolver;
    let exchange = &destination_resolver.redelivery_exchange;
    message.properties.headers.set(
        DESTINATION_HEADER,
        Field::from_text(destination_id.to_owned()),
    );
    let outcome = publisher
        .channel
        .publish_message(exchange, &message)
        .await?;
    if !matches!(outcome, PublishOutcome::Returned(_)) {
        return Ok(Some(outcome));
    }
    let destinations = destination_resolver
        .find_destinations(&worker.vhost, &message)
        .await;
    let Some(destination) = destinations.get(destination_id) else {
        return Ok(Some(outcome));
    };
    match destination_resolver.bind_destination(destination).await {
        Ok(BindOutcome::Bound) => Ok(Some(
            publisher
                .channel
                .publish_message(exchange, &message)
                .await?,
        )),
        Ok(BindOutcome::Exclusive) => Ok(None),
        Err(error) => {
            // It counts as a missing route, so the message goes to the DLQ if the error persists.
            publisher.log_throttled_warning(&format!(
                "cannot bind a queue behind the target for a retry: {error:#}"
            ));
            Ok(Some(outcome))
        }
    }
}
