//! Lists the queues of a vhost once for all its workers.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::watch;

use crate::{
    naming::OwnerId, rabbitmq::management::QueueDetails, scheduler::secrets::SecretSources,
    topology::strategy::stores::StoreKind, util::version::Version,
};

/// The interval of the broker's statistics.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// Half of the shortest `expires` against which the queues are protected in every vhost.
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A listing costs the broker time for each queue, so the interval grows with their number.
const INTERVAL_PER_QUEUE: Duration = Duration::from_millis(75);
/// How long the broker's RabbitMQ version is cached.
const MAX_VERSION_AGE: Duration = Duration::from_secs(60);

pub struct QueueListing {
    /// The broker's RabbitMQ version.
    pub version: Version,
    version_read_at: Instant,
    /// By name.
    pub queues: BTreeMap<String, QueueDetails>,
}

impl QueueListing {
    /// Returns the queues that `owner` has for `store`, with their names.
    pub fn list_store_queues(
        &self,
        owner: &OwnerId,
        store: StoreKind,
    ) -> Vec<(&String, &QueueDetails)> {
        let prefix = store.get_name_prefix(owner);
        self.queues
            .range(prefix.clone()..)
            .take_while(|(name, _)| name.starts_with(&prefix))
            // A role has no dot. With one, the queue belongs to an exchange with a longer name.
            .filter(|(name, _)| !name[prefix.len()..].contains('.'))
            .collect()
    }
}

/// Sends each result to `listing_sender`. It never returns.
pub async fn run_listing_loop(
    secrets: &SecretSources,
    vhost: &str,
    listing_sender: &watch::Sender<Option<Rc<QueueListing>>>,
) {
    let mut has_failed = false;
    loop {
        let previous = listing_sender.borrow().clone();
        let result = fetch_listing(secrets, vhost, previous.as_deref()).await;
        drop(previous);
        if let Err(error) = &result
            && !has_failed
        {
            tracing::warn!("cannot list the queues: {error:#}");
        }
        has_failed = result.is_err();
        let queue_count = result.as_ref().map_or(0, |listing| listing.queues.len());
        listing_sender.send_replace(result.ok().map(Rc::new));
        let interval = INTERVAL_PER_QUEUE * queue_count as u32;
        tokio::time::sleep(interval.clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
    }
}

async fn fetch_listing(
    secrets: &SecretSources,
    vhost: &str,
    previous: Option<&QueueListing>,
) -> Result<QueueListing> {
    let management = secrets.create_management_client(vhost)?;
    let queues = management.list_queue_details().await?;
    if let Some(previous) = previous
        && previous.version_read_at.elapsed() < MAX_VERSION_AGE
    {
        return Ok(QueueListing {
            queues,
            ..*previous
        });
    }
    Ok(QueueListing {
        version: management.fetch_version().await?,
        version_read_at: Instant::now(),
        queues,
    })
}
