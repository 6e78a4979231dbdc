//! Watches for an operator policy on a worker's queues, and starts the work that protects messages
//! from it.

use anyhow::Result;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{queue_expiry::QueueExpiryRenewer, recovery, vhost::QueueListing, worker::Worker};

/// Runs until `stop_token` is cancelled. A failure does not affect readiness, because messages flow
/// without the management API.
pub async fn watch_operator_policy(worker: &Worker, stop_token: &CancellationToken) {
    let recovery_requested = Notify::new();
    let recovery_loop = async {
        while stop_token
            .run_until_cancelled(recovery_requested.notified())
            .await
            .is_some()
        {
            if let Err(error) = Box::pin(recover_if_needed(worker, stop_token)).await {
                tracing::warn!("cannot return expired messages to their queue: {error:#}");
            }
        }
    };
    tokio::select! {
        () = follow_listings(worker, &recovery_requested) => {}
        () = recovery_loop => {}
    }
}

/// Reads the effective policy from each listing, requests a recovery if one may be needed, and
/// renews the queues when that is due. It never returns.
async fn follow_listings(worker: &Worker, recovery_requested: &Notify) {
    let mut listings = worker.vhost.listing.subscribe();
    let mut renewer = QueueExpiryRenewer::default();
    let mut has_requested_recovery = false;
    if listings.borrow().is_some() {
        listings.mark_changed();
    }
    loop {
        let wait_for_renewal = async {
            match renewer.get_next_renewal() {
                Some(time) => tokio::time::sleep_until(time.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = listings.changed() => {
                let listing = listings.borrow().clone();
                renewer.update_from_listing(worker, listing.as_deref());
                if let Some(listing) = listing
                    && may_need_recovery(worker, &listing, !has_requested_recovery)
                {
                    has_requested_recovery = true;
                    recovery_requested.notify_one();
                }
            }
            () = wait_for_renewal => {
                if let Err(error) = Box::pin(renewer.renew_queues(worker)).await {
                    tracing::warn!("cannot renew the expiry time of the queues: {error:#}");
                }
            }
        }
    }
}

/// True if a recovery policy applies, and a queue of the worker holds messages to recover. At
/// `is_first_check`, the policy suffices, because a recovery may have been interrupted.
fn may_need_recovery(worker: &Worker, listing: &QueueListing, is_first_check: bool) -> bool {
    let store = worker.get_store_kind();
    let find_queue = |role: &String| listing.queues.get(&worker.owner.get_object_name(role));
    let collector_roles = store.list_collector_roles();
    let mut collectors_with_recovery_policy = collector_roles
        .iter()
        .filter_map(find_queue)
        .filter(|queue| queue.policy.dead_letter_exchange.is_some());
    let recovery_queue = find_queue(&store.get_recovery_role());
    recovery_queue.is_some_and(|queue| queue.messages > Some(0))
        || collectors_with_recovery_policy
            .any(|queue| is_first_check || queue.messages_dlx > Some(0))
}

async fn recover_if_needed(worker: &Worker, stop_token: &CancellationToken) -> Result<()> {
    let management = worker.create_management_client()?;
    if recovery::is_recovery_needed(worker, &management).await? {
        recovery::recover_messages(worker, &management, stop_token).await?;
    }
    Ok(())
}
