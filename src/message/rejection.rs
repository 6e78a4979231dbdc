//! Turns a dead letter of a covered queue into its retry, or into the message for its DLQ.
//!
//! Until it is released, the message's headers say where it goes: [`QUEUE_HEADER`] names the
//! covered queue, and only a retry has [`ATTEMPT_HEADER`].

use super::{
    death_history::{self, DeathEntry},
    delay_request::{self, DelayRequest, DeliveryTime},
    headers::{
        ATTEMPT_HEADER, BCC_HEADER, CC_HEADER, DEATH_HEADER, FAILED_AT_HEADER,
        FIRST_DEATH_HEADER_PREFIX, LAST_DEATH_QUEUE_HEADER, LAST_DEATH_REASON_HEADER, QUEUE_HEADER,
        REASON_HEADER,
    },
    reject_reason::{ReasonCode, RejectReason},
};
use crate::{
    amqp::{
        Message,
        codec::table::{Field, FieldTable},
    },
    api::pool::RetrySettings,
    naming::{OwnerId, RETRY_ROLE_PREFIX, RETURN_KEY_PREFIX, get_return_key},
};

/// The queue to which a worker releases a message.
#[derive(Debug, PartialEq)]
pub enum RetryDestination {
    /// The covered queue with this name.
    CoveredQueue(String),
    /// The DLQ of the covered queue with this name.
    Dlq(String),
}

impl RetryDestination {
    /// Reads what [`prepare_retry`] has written.
    pub fn from_headers(headers: &FieldTable) -> Option<Self> {
        let name = str::from_utf8(headers.get(QUEUE_HEADER)?.as_text()?)
            .ok()?
            .to_owned();
        Some(match headers.get(ATTEMPT_HEADER) {
            Some(_) => Self::CoveredQueue(name),
            None => Self::Dlq(name),
        })
    }

    pub fn get_queue_name(&self) -> String {
        match self {
            Self::CoveredQueue(name) => name.clone(),
            Self::Dlq(name) => OwnerId::for_retries(name).get_dlq_name(),
        }
    }
}

/// Rewrites the headers of `message`, which the retry group `group` has received, and returns when
/// to release it. `jitter_fraction` is a random number from 0 to 1.
pub fn prepare_retry(
    message: &mut Message,
    group: &OwnerId,
    settings: &RetrySettings,
    jitter_fraction: f64,
) -> Result<DelayRequest, RejectReason> {
    let received_headers = message.properties.headers.clone();
    delay_request::sanitize_properties(&mut message.properties);
    let group_prefix = group.get_name_prefix();
    let mut deaths = Vec::from_iter(death_history::list_deaths(&received_headers));
    deaths.retain(|death| !death.queue.starts_with(group_prefix.as_bytes()));
    let queue_name = deaths
        .first()
        .and_then(|death| String::from_utf8(death.queue.to_vec()).ok());
    let Some(queue_name) = queue_name else {
        return Err(RejectReason::UnreadableHeader(
            DEATH_HEADER,
            "the history of a dead letter",
        ));
    };

    // An `x-dead-letter-routing-key` has replaced it.
    if let Some(routing_key) = deaths[0].get_routing_key() {
        message.routing_key = routing_key;
    }
    let mut delay_ms = None;
    if deaths[0].is_rejection() {
        let rejection_count = count_rejections(&received_headers, &queue_name, &deaths);
        deaths[0].count = rejection_count;
        let retry_index = usize::try_from(rejection_count - 1).ok();
        delay_ms = retry_index.and_then(|index| settings.delays_ms.get(index).copied());
    }
    let headers = &mut message.properties.headers;
    let first_death_headers = received_headers
        .0
        .iter()
        .filter(|(name, _)| name.starts_with(FIRST_DEATH_HEADER_PREFIX.as_bytes()));
    headers.0.extend(first_death_headers.cloned());
    headers.set(DEATH_HEADER, death_history::encode_deaths(&deaths));
    headers.set(
        LAST_DEATH_QUEUE_HEADER,
        Field::from_text(queue_name.clone()),
    );
    headers.set(
        LAST_DEATH_REASON_HEADER,
        Field::from_text(deaths[0].reason.clone()),
    );
    headers.set(QUEUE_HEADER, Field::from_text(queue_name));
    if delay_ms.is_some() {
        headers.set(ATTEMPT_HEADER, Field::from_integer(deaths[0].count + 1));
    }
    let delay_ms = delay_ms.unwrap_or(0);
    let jitter_ms = delay_ms as f64 * f64::from(settings.jitter_percent) / 100.0 * jitter_fraction;
    Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(
        delay_ms + jitter_ms as u64,
    )))
}

/// Returns how often the queue `queue_name` has rejected the message, including this time.
///
/// RabbitMQ 4.x discards the `x-death` of a published message, so a worker keeps its own count.
fn count_rejections(headers: &FieldTable, queue_name: &str, deaths: &[DeathEntry]) -> i64 {
    let is_same_queue = RetryDestination::from_headers(headers)
        == Some(RetryDestination::CoveredQueue(queue_name.into()));
    let attempt_number = headers
        .get(ATTEMPT_HEADER)
        .and_then(Field::as_integer)
        .filter(|_| is_same_queue);
    let retry_queue_prefix = OwnerId::for_retries(queue_name).get_object_name(RETRY_ROLE_PREFIX);
    let was_retried_by_tiers = deaths
        .iter()
        .any(|death| death.queue.starts_with(retry_queue_prefix.as_bytes()));
    let broker_count = was_retried_by_tiers.then(|| deaths[0].count);
    attempt_number.or(broker_count).unwrap_or(1).max(1)
}

/// Redirects a retry whose queue is missing to that queue's DLQ.
pub fn mark_queue_missing(headers: &mut FieldTable, now_ms: i64) {
    let reason =
        ReasonCode::QueueMissing.format_header("the queue did not exist when its retry was due");
    headers.remove(ATTEMPT_HEADER);
    headers.set(REASON_HEADER, Field::from_text(reason.to_string()));
    headers.set(FAILED_AT_HEADER, Field::from_integer(now_ms));
}

/// Makes a return exchange route `message` to the queue `queue_name`, and to no other.
///
/// The broker routes by the keys in `BCC` too, and removes that header. So the message keeps its
/// routing key, and routing takes constant time.
pub fn address_to_queue(message: &mut Message, queue_name: &str) {
    let has_return_key = |bytes: &[u8]| {
        bytes
            .windows(RETURN_KEY_PREFIX.len())
            .any(|window| window == RETURN_KEY_PREFIX.as_bytes())
    };
    let cc_keys = message.properties.headers.get(CC_HEADER);
    if has_return_key(&message.routing_key)
        || cc_keys.is_some_and(|field| has_return_key(field.as_raw_parts().1))
    {
        delay_request::replace_routing_key(message, "");
    }
    let keys = Field::from_array([Field::from_text(get_return_key(queue_name))]);
    message.properties.headers.set(BCC_HEADER, keys);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::codec::properties::Properties;

    /// Each death is a queue, a reason and a count. The most recent is first.
    fn build_dead_letter(deaths: &[(&'static str, &'static str, i64)]) -> Message {
        let build_entry = |&(queue, reason, count): &(&'static str, &'static str, i64)| {
            Field::from_table(&FieldTable::from_fields([
                ("queue", Field::from_text(queue)),
                ("reason", Field::from_text(reason)),
                ("count", Field::from_integer(count)),
            ]))
        };
        let headers = FieldTable::from_fields([(
            DEATH_HEADER,
            Field::from_array(deaths.iter().map(build_entry)),
        )]);
        Message {
            routing_key: "key".into(),
            properties: Properties::new_persistent(headers),
            body: "".into(),
        }
    }

    fn prepare_message(message: &mut Message, jitter_fraction: f64) -> (u64, String) {
        let settings = RetrySettings {
            delays_ms: vec![100, 200],
            jitter_percent: 50,
            ..RetrySettings::default()
        };
        let request = prepare_retry(
            message,
            &OwnerId::for_retry_group("group"),
            &settings,
            jitter_fraction,
        );
        let Ok(DelayRequest::Deliver(DeliveryTime::AfterMillis(delay_ms))) = request else {
            panic!("unexpected request {request:?}");
        };
        (
            delay_ms,
            RetryDestination::from_headers(&message.properties.headers)
                .unwrap()
                .get_queue_name(),
        )
    }

    /// Replaces the history, as RabbitMQ 4.x does for a published message.
    fn reject_again(message: &mut Message, queue: &'static str) {
        let history = build_dead_letter(&[(queue, "rejected", 1)])
            .properties
            .headers;
        message
            .properties
            .headers
            .set(DEATH_HEADER, history.get(DEATH_HEADER).unwrap().clone());
    }

    #[test]
    fn each_rejection_takes_the_next_delay_and_the_last_goes_to_the_dlq() {
        let mut message = build_dead_letter(&[
            ("dormouse.group.ladder-inbox", "expired", 1),
            ("work", "rejected", 1),
        ]);
        assert_eq!(prepare_message(&mut message, 0.0), (100, "work".into()));
        reject_again(&mut message, "work");
        assert_eq!(prepare_message(&mut message, 1.0), (300, "work".into()));
        assert_eq!(
            message.properties.headers.get(ATTEMPT_HEADER),
            Some(&Field::from_integer(3))
        );
        reject_again(&mut message, "work");
        assert_eq!(prepare_message(&mut message, 1.0), (0, "work.dlq".into()));
        let counts =
            death_history::list_deaths(&message.properties.headers).map(|death| death.count);
        assert_eq!(Vec::from_iter(counts), [3]);
    }

    #[test]
    fn retry_that_is_forwarded_to_another_queue_starts_over() {
        let mut message = build_dead_letter(&[("work", "rejected", 1)]);
        prepare_message(&mut message, 0.0);
        reject_again(&mut message, "other");
        assert_eq!(prepare_message(&mut message, 0.0), (100, "other".into()));
    }

    #[test]
    fn retries_under_tiers_are_counted_and_an_expired_message_gets_none() {
        let mut retried = build_dead_letter(&[
            ("work", "rejected", 2),
            ("dormouse.work.retry-1-1s", "expired", 1),
        ]);
        assert_eq!(prepare_message(&mut retried, 0.0), (200, "work".into()));
        let mut expired = build_dead_letter(&[("work", "expired", 1)]);
        assert_eq!(prepare_message(&mut expired, 0.0), (0, "work.dlq".into()));
    }

    #[test]
    fn publisher_cannot_address_another_queue() {
        let mut message = build_dead_letter(&[]);
        message.properties.headers.set(
            CC_HEADER,
            Field::from_array([Field::from_text(get_return_key("other"))]),
        );
        address_to_queue(&mut message, "work");
        assert_eq!(message.properties.headers.get(CC_HEADER), None);
    }
}
