//! Postpones the release of overdue messages after an outage. The inbox and the expired queue may
//! hold cancellations for them.

use std::time::Duration;

use anyhow::Result;

use crate::{
    amqp::client::connection::RequestChannel,
    scheduler::{components, worker::Worker},
    topology::strategy::stores::StoreKind,
};

/// The longest wait for intake to start or to fail.
const INTAKE_START_TIMEOUT: Duration = Duration::from_mins(1);
/// The longest wait for a started intake to empty its queues.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);
const START_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const BACKLOG_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Waits until intake has emptied its queues. It also returns after a timeout or an error, because
/// release must not depend on intake.
pub async fn wait_for_intake(worker: &Worker) {
    // A slow start does not count against `BACKLOG_TIMEOUT`, because intake has read nothing yet.
    let _ = tokio::time::timeout(INTAKE_START_TIMEOUT, wait_for_intake_start(worker)).await;
    let _ = tokio::time::timeout(BACKLOG_TIMEOUT, wait_for_empty_queues(worker)).await;
}

async fn wait_for_intake_start(worker: &Worker) {
    while worker.health.is_starting(components::INTAKE) {
        tokio::time::sleep(START_CHECK_INTERVAL).await;
    }
}

async fn wait_for_empty_queues(worker: &Worker) -> Result<()> {
    let owner = &worker.owner;
    let inbox = owner.get_object_name(&StoreKind::Redis.get_inbox_role());
    let expired_queue = owner.get_object_name(&StoreKind::Redis.get_expired_role());
    let mut channel = worker.open_maintenance_channel().await?;
    let mut was_empty = false;
    loop {
        let inbox_counts = channel.fetch_queue_counts(&inbox).await?;
        let mut is_empty = false;
        if inbox_counts.ready_count == 0 && inbox_counts.consumer_count > 0 {
            let expired_counts = channel.fetch_queue_counts(&expired_queue).await?;
            is_empty = expired_counts.ready_count == 0;
        }
        // A delivered message may not be in Redis yet, so two consecutive checks are required.
        if is_empty && was_empty {
            return channel.close().await;
        }
        was_empty = is_empty;
        tokio::time::sleep(BACKLOG_CHECK_INTERVAL).await;
    }
}
