//! Synchronous requests on one channel, and the reading of a queue's counts with them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{event::Event, request::ChannelRequest};

/// The broker reports 0 messages for a quorum queue that has not responded within this time.
const QUORUM_QUEUE_STATS_TIMEOUT: Duration = Duration::from_millis(250);
/// A round-trip time up to this one may be caused by load instead of by network distance.
const MAX_LOCAL_ROUND_TRIP_TIME: Duration = Duration::from_millis(100);
const MAX_COUNT_ATTEMPTS: usize = 20;

/// The reply to a passive `queue.declare`.
#[derive(Clone, Copy)]
pub struct QueueCounts {
    /// Excludes the messages that are delivered and not acknowledged yet.
    pub ready_count: u32,
    pub consumer_count: u32,
}

/// An open channel. Call its asynchronous methods only while no other event can arrive.
pub trait RequestChannel {
    /// Sends `request` without waiting.
    fn send_request(&self, request: &ChannelRequest);

    /// Sends `request`, and returns the next event as its reply.
    fn send_and_receive_reply(
        &mut self,
        request: &ChannelRequest<'_>,
    ) -> impl Future<Output = Result<Event>>;

    /// Returns the shortest round-trip time that was measured on the connection.
    fn get_min_round_trip_time(&self) -> Duration;

    /// Declares `queue` passively.
    fn fetch_queue_counts(&mut self, queue: &str) -> impl Future<Output = Result<QueueCounts>> {
        async move {
            for _ in 0..MAX_COUNT_ATTEMPTS {
                let sent_at = Instant::now();
                let request = ChannelRequest::DeclareQueuePassive { queue };
                let Event::QueueDeclareOk {
                    message_count,
                    consumer_count,
                } = self.send_and_receive_reply(&request).await?
                else {
                    bail!("the broker gave an unexpected reply to queue.declare for queue {queue}")
                };
                if message_count > 0
                    || !may_have_timed_out(sent_at.elapsed(), self.get_min_round_trip_time())
                {
                    return Ok(QueueCounts {
                        ready_count: message_count,
                        consumer_count,
                    });
                }
            }
            bail!("queue {queue} did not report its message count in {MAX_COUNT_ATTEMPTS} attempts")
        }
    }

    /// Gets one message from `queue`, and requeues it. Returns false if no message is ready.
    fn get_and_requeue_message(&mut self, queue: &str) -> impl Future<Output = Result<bool>> {
        async move {
            let request = ChannelRequest::Get { queue };
            let Event::Delivered { delivery_tag, .. } =
                self.send_and_receive_reply(&request).await?
            else {
                return Ok(false);
            };
            self.send_request(&ChannelRequest::Requeue { delivery_tag });
            Ok(true)
        }
    }
}

/// True if a reply that took `reply_time` may follow the expiry of `QUORUM_QUEUE_STATS_TIMEOUT`.
/// Only the part of `min_round_trip_time` above `MAX_LOCAL_ROUND_TRIP_TIME` is discounted.
fn may_have_timed_out(reply_time: Duration, min_round_trip_time: Duration) -> bool {
    let network_delay = min_round_trip_time.saturating_sub(MAX_LOCAL_ROUND_TRIP_TIME);
    reply_time >= QUORUM_QUEUE_STATS_TIMEOUT + network_delay
}
