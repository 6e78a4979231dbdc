//! Returns to their queue the messages that an operator policy's `message-ttl` has expired from it.
//!
//! Under such a policy, the queues that a scheduler consumes dead-letter to the recovery exchange.
//! It normally has no binding, so the broker holds those dead letters without a TTL. The broker's
//! cycle detection keeps it from routing them back, so a scheduler binds the recovery queue,
//! publishes each message to its origin, and unbinds the queue again.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{
    components,
    consume::{ConsumeContext, OversizedAction},
    publisher::MessagePublisher,
    session::Session,
    worker::Worker,
};
use crate::{
    amqp::{Message, codec::table::Field},
    message::{
        death_history, delay_request,
        headers::{DEATH_HEADER, LAST_DEATH_QUEUE_HEADER},
    },
    rabbitmq::{
        management::ManagementClient,
        model::{Binding, TopologyNode},
        operation::Operation,
    },
    topology::strategy::ladder,
};

/// The interval of the broker's statistics.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Returns the name of the recovery exchange, which is also that of the recovery queue.
fn get_recovery_name(worker: &Worker) -> String {
    worker
        .owner
        .get_object_name(&worker.get_store_kind().get_recovery_role())
}

/// Whether a queue holds dead letters, or the recovery queue has messages or is still bound after
/// an interrupted recovery.
pub async fn is_recovery_needed(worker: &Worker, management: &ManagementClient) -> Result<bool> {
    let recovery_name = get_recovery_name(worker);
    let routing_table = management.fetch_routing_table(&recovery_name).await?;
    let is_bound = routing_table
        .0
        .get(&recovery_name)
        .is_some_and(|exchange| !exchange.bindings.is_empty());
    let has_messages = management
        .fetch_queue_details(&recovery_name)
        .await?
        .is_some_and(|queue| queue.messages > Some(0));
    Ok(is_bound || has_messages || has_held_dead_letters(worker, management).await?)
}

async fn has_held_dead_letters(worker: &Worker, management: &ManagementClient) -> Result<bool> {
    for role in worker.get_store_kind().list_collector_roles() {
        let details = management
            .fetch_queue_details(&worker.owner.get_object_name(&role))
            .await?;
        if details.is_some_and(|queue| queue.messages_dlx > Some(0)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Republishes the held dead letters. Returns when there are no more, or after `stop_token` is
/// cancelled.
pub async fn recover_messages(
    worker: &Worker,
    management: &ManagementClient,
    stop_token: &CancellationToken,
) -> Result<()> {
    // A recovery is rare and can move a large backlog, so it does not share connections.
    let is_isolated = true;
    let session = Session::new(worker, stop_token, is_isolated);
    let recovery_name = get_recovery_name(worker);
    let (publisher, channel) = MessagePublisher::connect(&session, components::RECOVERY).await?;
    let prefetch = RefCell::default();
    let mut consumer = session
        .open_consumer(
            components::RECOVERY_QUEUE_CONNECTION,
            &recovery_name,
            &prefetch,
        )
        .await?;
    consumer.disable_size_sampling();
    consumer.subscribe().await?;

    let drain_token = &session.drain_token;
    let binding =
        Binding::new_match_all(&recovery_name, TopologyNode::Queue(recovery_name.clone()));
    let bind_until_empty = async {
        management
            .apply_operation(&Operation::Bind(binding.clone()))
            .await?;
        while !drain_token.is_cancelled() && has_held_dead_letters(worker, management).await? {
            drain_token
                .run_until_cancelled(tokio::time::sleep(POLL_INTERVAL))
                .await;
        }
        management
            .apply_operation(&Operation::Unbind(binding.clone()))
            .await?;
        drain_token.cancel();
        anyhow::Ok(())
    };
    let handle_message = |message: Message| {
        let reservation = session.budget.reserve_bytes(&message);
        reservation.hold_during(republish_message(&publisher, message))
    };
    let context = ConsumeContext::new(&session, &publisher);
    let recovery = async {
        let consume_queue = context.consume_queue(
            &mut consumer,
            OversizedAction::LeaveUnacknowledged,
            handle_message,
        );
        tokio::try_join!(bind_until_empty, consume_queue)?;
        Ok(())
    };
    publisher
        .run_with_confirm_listener(channel, recovery)
        .await?;
    consumer.close().await
}

/// Publishes `message` to the queue that it expired from.
async fn republish_message(publisher: &MessagePublisher<'_>, mut message: Message) -> Result<()> {
    let worker = publisher.worker;
    let store_kind = worker.get_store_kind();
    let headers = &message.properties.headers;
    let due_queue = worker.owner.get_object_name(ladder::DUE_ROLE);
    let is_hop = headers
        .get(LAST_DEATH_QUEUE_HEADER)
        .and_then(Field::as_text)
        .is_some_and(|queue| *queue == due_queue);
    if is_hop {
        // RabbitMQ 3.13 would interpret the earlier entries as a cycle.
        message.properties.headers.remove(DEATH_HEADER);
        return publisher.publish_with_retry(&due_queue, &message).await;
    }
    // The other entries give the message's arrival time, and show whether an application's queue
    // dead-lettered it.
    let expired_queue = worker.owner.get_object_name(&store_kind.get_expired_role());
    let earlier_deaths = death_history::remove_queue_entries(headers, &expired_queue);
    delay_request::sanitize_properties(&mut message.properties);
    message.properties.headers.set(DEATH_HEADER, earlier_deaths);
    publisher.publish_with_retry(&expired_queue, &message).await
}
