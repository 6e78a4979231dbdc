//! Lists the messages that are pending in Redis, or counts those in RabbitMQ.

use std::time::Duration;

use anyhow::Result;

use super::{cursor::Cursor, unsupported::explain_missing_redis};
use crate::{
    admin::{
        session::{AMQP_CONNECTION_PURPOSE, Session},
        target::DelayTarget,
    },
    amqp::client::connection::{BrokerAddress, Connection, RequestChannel},
    rabbitmq::model::TopologyNode,
    store::redis::{
        connection::RedisConnection,
        query::{PendingMessage, PendingPage},
    },
    topology::strategy::stores::StoreKind,
};

/// The label and upper bound of each histogram bucket except the last, in milliseconds from now.
const HISTOGRAM_BOUNDS: [(&str, u64); 7] = [
    ("overdue", 0),
    ("within 1m", 60_000),
    ("within 10m", 600_000),
    ("within 1h", 3_600_000),
    ("within 1d", 86_400_000),
    ("within 7d", 604_800_000),
    ("within 30d", 2_592_000_000),
];
const LAST_BUCKET_LABEL: &str = "later";

/// Bounds the wait for the broker, so that the messages in Redis can be listed while it is down.
const BROKER_QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// The input of [`list_messages`].
pub struct ListRequest {
    pub target: DelayTarget,
    /// The page starts after this position.
    pub cursor: Cursor,
    /// The maximum number of messages in the page.
    pub page_size: u32,
}

/// The pending messages of a delayed exchange, in as much detail as its store provides.
pub enum PendingListing {
    Redis(RedisListing),
    Queues(QueueListing),
}

/// One page of the messages in Redis, with totals for all of them.
pub struct RedisListing {
    pub page: PendingPage,
    /// `None` on the last page.
    pub next_cursor: Option<Cursor>,
    pub histogram: Vec<HistogramBucket>,
    /// The number of further messages in the inbox, the expired queue and the queues of a previous
    /// strategy, or `None` if it is unknown.
    pub broker_message_count: Option<i64>,
}

/// The number of messages that are due in one interval. The intervals do not overlap.
pub struct HistogramBucket {
    pub label: &'static str,
    pub message_count: u64,
}

/// The message counts of a delayed exchange that stores its messages in RabbitMQ.
pub struct QueueListing {
    /// `None` if the count of any queue is unknown.
    pub total_count: Option<i64>,
    /// The queues that are not known to be empty.
    pub queues: Vec<QueueDepth>,
    /// Why individual messages cannot be listed.
    pub explanation: String,
}

/// The number of messages in one queue, or in the exchange of the delayed-message plugin.
pub struct QueueDepth {
    pub name: String,
    /// `None` if the count is unknown.
    pub message_count: Option<i64>,
}

/// Returns a page of messages if the target uses Redis, and message counts otherwise.
pub async fn list_messages(session: &Session, request: &ListRequest) -> Result<PendingListing> {
    let target = &request.target;
    Ok(match target.connect_to_redis(session).await? {
        Some(redis) => {
            PendingListing::Redis(list_redis_messages(session, target, &redis, request).await?)
        }
        None => PendingListing::Queues(list_queue_depths(session, target).await?),
    })
}

async fn list_redis_messages(
    session: &Session,
    target: &DelayTarget,
    redis: &RedisConnection,
    request: &ListRequest,
) -> Result<RedisListing> {
    let broker_query = count_broker_messages(session, target);
    let broker_message_count = tokio::time::timeout(BROKER_QUERY_TIMEOUT, broker_query)
        .await
        .unwrap_or_default();

    let start = (
        request.cursor.redis_score_micros,
        request.cursor.message_id.as_slice(),
    );
    let bounds_ms = HISTOGRAM_BOUNDS.map(|(_, bound_ms)| bound_ms);
    // One extra message shows whether there is another page.
    let mut page = redis
        .fetch_page(start, request.page_size.saturating_add(1), &bounds_ms)
        .await?;
    let next_cursor = truncate_page(&mut page.messages, request.page_size as usize);
    let histogram = build_histogram(&page);
    Ok(RedisListing {
        page,
        next_cursor,
        histogram,
        broker_message_count,
    })
}

/// Removes the messages beyond `page_size`. Returns the cursor for them if there were any.
fn truncate_page(messages: &mut Vec<PendingMessage>, page_size: usize) -> Option<Cursor> {
    if messages.len() <= page_size {
        return None;
    }
    messages.truncate(page_size);
    messages.last().map(Cursor::from_message)
}

/// Converts the cumulative counts in `page` to a count for each bucket.
fn build_histogram(page: &PendingPage) -> Vec<HistogramBucket> {
    let labels = HISTOGRAM_BOUNDS
        .into_iter()
        .map(|(label, _)| label)
        .chain([LAST_BUCKET_LABEL]);
    let cumulative_counts = [&[0], &page.due_counts[..], &[page.total_count]].concat();
    labels
        .zip(cumulative_counts.array_windows())
        .map(|(label, [lower, upper])| HistogramBucket {
            label,
            message_count: upper - lower,
        })
        .collect()
}

/// Returns the number of messages in the inbox, the expired queue and the draining queues, if all
/// are known.
async fn count_broker_messages(session: &Session, target: &DelayTarget) -> Option<i64> {
    let broker = target.resolve_broker(session).await.ok()?;
    let address = broker.resolve_amqp_address().await.ok()?;
    let owner = target.get_owner();
    let intake_names = [
        StoreKind::Redis.get_inbox_role(),
        StoreKind::Redis.get_expired_role(),
    ]
    .map(|role| owner.get_object_name(&role));

    let mut total_count = 0;
    for queue_name in &intake_names {
        total_count += fetch_ready_count(&address, queue_name).await.ok()?;
    }
    for draining in target.list_draining_queues() {
        if draining.messages == Some(0) || intake_names.contains(&draining.queue) {
            continue;
        }
        // The count in the status comes from the broker's statistics, which lag by seconds. It is
        // the only count for the plugin's exchange.
        let current_count = fetch_ready_count(&address, &draining.queue).await;
        total_count += current_count.ok().or(draining.messages)?;
    }
    Some(total_count)
}

/// Uses a connection of its own, because the broker closes the channel if the queue is missing.
async fn fetch_ready_count(address: &BrokerAddress, queue_name: &str) -> Result<i64> {
    let mut connection = Connection::open(address, AMQP_CONNECTION_PURPOSE).await?;
    let counts = connection.fetch_queue_counts(queue_name).await?;
    connection.close().await?;
    Ok(counts.ready_count.into())
}

async fn list_queue_depths(session: &Session, target: &DelayTarget) -> Result<QueueListing> {
    let broker = target.resolve_broker(session).await?;
    let snapshot = broker.fetch_snapshot().await?;
    let owner = target.get_owner();
    let dlq = TopologyNode::Queue(owner.get_dlq_name());
    let queues = owner
        .list_owned_nodes(&snapshot)
        .into_iter()
        .filter(|node| snapshot.can_store_messages(node) && *node != dlq)
        .map(|node| QueueDepth {
            name: node.name().to_owned(),
            message_count: snapshot.get_message_count(&node),
        })
        .filter(|queue| queue.message_count != Some(0))
        .collect();
    let total_count = owner.get_pending_count(&snapshot);
    Ok(QueueListing {
        total_count,
        queues,
        explanation: explain_missing_redis(target),
    })
}
