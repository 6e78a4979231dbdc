//! The format of dead letters: building one, parsing its failure, and preparing it for a redrive.

use bytes::Bytes;

use super::{
    death_history, delay_request,
    envelope::Envelope,
    headers::{
        ARRIVAL_TIME_HEADER, DUE_HEADER, FAILED_AT_HEADER, ID_HEADER, LAST_DEATH_QUEUE_HEADER,
        LAST_DEATH_REASON_HEADER, NATIVE_DELIVERY_TIME_HEADER, ORIGINAL_DELIVERY_TIME_HEADER,
        ORIGINAL_EXPIRATION_HEADER, REASON_HEADER,
    },
    reject_reason::{self, ReasonCode, RejectReason},
};
use crate::{
    amqp::{
        Message,
        codec::{
            properties::{Properties, Property},
            table::{Field, FieldTable},
        },
    },
    naming::{
        DLQ_GATE_ROLE, GATE_ROLE_PREFIX, NO_X_DEATH_GATE_ROLE_PREFIX, OUTPUT_ROLE, OwnerId,
        OwnerKind, REDRIVE_ROLE, RETRY_ROLE_PREFIX, TTL_ROLE_PREFIX,
    },
    rabbitmq::model::CYCLE_DETECTION_REASONS,
};

/// The broker adds headers at delivery, and clients reject a frame that exceeds `frame_max`.
const BROKER_HEADER_RESERVE_BYTES: usize = 256;
const SPILLED_HEADERS_EXPLANATION: &str =
    "the body is the AMQP field table of the headers that did not fit in the message with this id";

/// Why, where and when a message was dead-lettered.
pub struct FailureDetails {
    /// A [`ReasonCode`], one of the broker's dead-letter reasons, or a code of a later Dormouse.
    pub reason: String,
    /// The name of the queue or exchange that dead-lettered the message, or `scheduler`.
    pub origin: String,
    /// Epoch milliseconds. The broker does not record when it failed to route a message.
    pub failed_at_ms: Option<i64>,
}

impl FailureDetails {
    fn new(code: ReasonCode, origin: &str, failed_at_ms: Option<i64>) -> Self {
        Self {
            reason: code.as_str().into(),
            origin: origin.into(),
            failed_at_ms,
        }
    }
}

/// Returns the message of `envelope` with headers for `reason` and `failed_at_ms`.
///
/// If its properties would then exceed `max_properties_bytes`, the largest headers are moved to the
/// body of a second message with the same id.
pub fn build_dead_letters(
    envelope: &Envelope,
    reason: &RejectReason,
    failed_at_ms: i64,
    max_properties_bytes: usize,
) -> Vec<Message> {
    let build_failure_headers = |header_value: String| {
        FieldTable::from_fields([
            (ID_HEADER, Field::from_text(envelope.id.clone())),
            (REASON_HEADER, Field::from_text(header_value)),
            (FAILED_AT_HEADER, Field::from_integer(failed_at_ms)),
        ])
    };
    let mut dead_letter = envelope.message.clone();
    let properties = &mut dead_letter.properties;
    properties.headers.remove(ID_HEADER);
    // From RabbitMQ 4.4, the DLQ would hide the message until that time.
    delay_request::rename_header(
        &mut properties.headers,
        NATIVE_DELIVERY_TIME_HEADER,
        ORIGINAL_DELIVERY_TIME_HEADER,
    );
    delay_request::move_to_header(properties, Property::Expiration, ORIGINAL_EXPIRATION_HEADER);

    let failure_headers = build_failure_headers(reason.to_string());
    let total_bytes =
        properties.encoded_len() + failure_headers.encoded_len() + BROKER_HEADER_RESERVE_BYTES;
    let excess_bytes = total_bytes.saturating_sub(max_properties_bytes);
    let spilled_headers = remove_largest_headers(&mut properties.headers, excess_bytes);
    properties.headers.0.extend(failure_headers.0);
    if spilled_headers.0.is_empty() {
        return vec![dead_letter];
    }

    let mut body = Vec::new();
    spilled_headers.encode(&mut body);
    let header_value = ReasonCode::SpilledHeaders
        .format_header(SPILLED_HEADERS_EXPLANATION)
        .to_string();
    let spill_message = Message {
        routing_key: dead_letter.routing_key.clone(),
        properties: Properties::new_persistent(build_failure_headers(header_value)),
        body: body.into(),
    };
    vec![dead_letter, spill_message]
}

/// Removes and returns headers, the largest first, until at least `excess_bytes` are freed.
fn remove_largest_headers(headers: &mut FieldTable, mut excess_bytes: usize) -> FieldTable {
    if excess_bytes > 0 {
        headers
            .0
            .sort_by_key(|(name, field)| name.len() + field.encoded_len());
    }
    let mut removed = FieldTable::default();
    while let Some((name, field)) = headers.0.pop_if(|_| excess_bytes > 0) {
        excess_bytes = excess_bytes.saturating_sub(name.len() + field.encoded_len());
        removed.0.push((name, field));
    }
    removed
}

/// Determines from its headers why `message` is in the DLQ of `owner`.
pub fn parse_failure(owner: &OwnerId, message: &Message) -> FailureDetails {
    let headers = &message.properties.headers;
    if let Some(header_value) = find_scheduler_reason(owner, headers) {
        return FailureDetails {
            reason: reject_reason::extract_code(&header_value).into(),
            origin: "scheduler".into(),
            failed_at_ms: headers.get(FAILED_AT_HEADER).and_then(Field::as_integer),
        };
    }
    let last_death_seconds = death_history::list_deaths(headers)
        .filter_map(|death| death.first_death_unix_seconds)
        .max();
    let last_death_ms = last_death_seconds.map(|seconds| seconds.saturating_mul(1000));
    let last_queue = get_text_header(headers, LAST_DEATH_QUEUE_HEADER).unwrap_or_default();
    let last_reason = get_text_header(headers, LAST_DEATH_REASON_HEADER);
    let role = get_queue_role(owner, &last_queue);
    let build_queue_failure = |code| FailureDetails::new(code, &last_queue, last_death_ms);
    match owner.kind {
        OwnerKind::CaptureUnroutable => {
            let arrival_time_ms = headers.get(ARRIVAL_TIME_HEADER).and_then(Field::as_integer);
            FailureDetails::new(ReasonCode::Unroutable, &owner.base_name, arrival_time_ms)
        }
        OwnerKind::Retries if role.starts_with(RETRY_ROLE_PREFIX) => {
            build_queue_failure(ReasonCode::QueueMissing)
        }
        OwnerKind::Retries => match last_reason {
            Some(reason) => FailureDetails {
                reason,
                origin: last_queue,
                failed_at_ms: last_death_ms,
            },
            None => build_queue_failure(ReasonCode::Unknown),
        },
        OwnerKind::DelayQueue | OwnerKind::Gateway | OwnerKind::RetryGroup => {
            let has_cycle_reason = last_reason
                .is_some_and(|reason| CYCLE_DETECTION_REASONS.contains(&reason.as_str()));
            match infer_code_from_role(role) {
                Some(code) => build_queue_failure(code),
                None if role.is_empty() && has_cycle_reason => {
                    build_queue_failure(ReasonCode::DeadLetterCycle)
                }
                None => {
                    FailureDetails::new(ReasonCode::EntryExchangeUnbound, &owner.base_name, None)
                }
            }
        }
    }
}

/// Returns the value of the reason header, if it was a scheduler that dead-lettered the message.
fn find_scheduler_reason(owner: &OwnerId, headers: &FieldTable) -> Option<String> {
    let header_value = get_text_header(headers, REASON_HEADER)?;
    if !owner.kind.has_entry_exchange() {
        let is_queue_missing =
            reject_reason::extract_code(&header_value) == ReasonCode::QueueMissing.as_str();
        return (owner.kind == OwnerKind::Retries && is_queue_missing).then_some(header_value);
    }
    // A scheduler removes the broker's headers. If a message has both kinds, the scheduler's are
    // therefore from an earlier failure.
    let last_queue = get_text_header(headers, LAST_DEATH_QUEUE_HEADER).unwrap_or_default();
    infer_code_from_role(get_queue_role(owner, &last_queue))
        .is_none()
        .then_some(header_value)
}

/// Returns the role of `queue`, or an empty string if it does not belong to `owner`.
fn get_queue_role<'a>(owner: &OwnerId, queue: &'a str) -> &'a str {
    queue
        .strip_prefix(&owner.get_name_prefix())
        .unwrap_or_default()
}

/// Returns why a DelayQueue's queue with this `role` dead-letters to the DLQ, if it can do so.
fn infer_code_from_role(role: &str) -> Option<ReasonCode> {
    if role.starts_with(TTL_ROLE_PREFIX) {
        Some(ReasonCode::NoRoute)
    } else if role.starts_with(NO_X_DEATH_GATE_ROLE_PREFIX) {
        Some(ReasonCode::DeadLetterCycle)
    } else if role.starts_with(GATE_ROLE_PREFIX) || role == DLQ_GATE_ROLE {
        Some(ReasonCode::NotATier)
    } else {
        None
    }
}

/// Prepares `message` for a redrive. Returns the exchange that routes it only to where it failed,
/// or `None` if the dead letter is incomplete and cannot be redriven.
///
/// `fallback_id` is used if the message has no id. `target_routing_key` is the DelayQueue's
/// override of the routing key.
pub fn prepare_redrive(
    owner: &OwnerId,
    failure: &FailureDetails,
    message: &mut Message,
    fallback_id: Bytes,
    target_routing_key: Option<&str>,
) -> Option<String> {
    let exchange = match (owner.kind, failure.reason.parse().ok()) {
        (OwnerKind::Retries, _) => owner.get_object_name(REDRIVE_ROLE),
        (OwnerKind::RetryGroup, _) => return None,
        (
            OwnerKind::DelayQueue | OwnerKind::Gateway,
            Some(
                ReasonCode::HeadersTooLarge
                | ReasonCode::SpilledHeaders
                | ReasonCode::UnreadableRecord,
            ),
        ) => return None,
        // Its delay has elapsed. For every other reason, the delay never started.
        (OwnerKind::DelayQueue | OwnerKind::Gateway, Some(ReasonCode::NoRoute)) => {
            if let Some(routing_key) = target_routing_key {
                delay_request::replace_routing_key(message, routing_key);
            }
            owner.get_object_name(OUTPUT_ROLE)
        }
        (OwnerKind::DelayQueue | OwnerKind::Gateway | OwnerKind::CaptureUnroutable, _) => {
            owner.base_name.clone()
        }
    };
    let properties = &mut message.properties;
    let is_from_scheduler = find_scheduler_reason(owner, &properties.headers).is_some();
    let previous_id = properties
        .headers
        .get(ID_HEADER)
        .filter(|id| id.as_text().is_some())
        .cloned();
    let due_time = properties.headers.get(DUE_HEADER).cloned();
    delay_request::sanitize_properties(properties);
    properties.headers.set(
        ID_HEADER,
        previous_id.unwrap_or_else(|| Field::from_text(fallback_id)),
    );
    if let Some(due_time) = due_time {
        properties.headers.set(DUE_HEADER, due_time);
    }
    if is_from_scheduler
        && let Some(expiration) =
            delay_request::parse_expiration(properties.headers.get(ORIGINAL_EXPIRATION_HEADER))
    {
        properties.headers.remove(ORIGINAL_EXPIRATION_HEADER);
        properties.set(Property::Expiration, Some(expiration));
    }
    delay_request::rename_header(
        &mut properties.headers,
        ORIGINAL_DELIVERY_TIME_HEADER,
        NATIVE_DELIVERY_TIME_HEADER,
    );
    Some(exchange)
}

fn get_text_header(headers: &FieldTable, name: &str) -> Option<String> {
    let bytes = headers.get(name)?.as_text()?;
    Some(String::from_utf8_lossy(bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::envelope::fixtures::create_envelope;

    #[test]
    fn redrive_of_a_rejected_request_restores_its_expiration() {
        let owner = OwnerId::for_delay_queue("reminders");
        let envelope = create_envelope();
        let mut dead_letter =
            build_dead_letters(&envelope, &RejectReason::CancelWithoutId, 7, 4096).remove(0);
        assert_eq!(dead_letter.properties.get(Property::Expiration), None);

        let failure = parse_failure(&owner, &dead_letter);
        assert_eq!(failure.reason, "cancel-without-id");
        assert_eq!(failure.origin, "scheduler");
        assert_eq!(failure.failed_at_ms, Some(7));

        let exchange = prepare_redrive(&owner, &failure, &mut dead_letter, "unused".into(), None);
        assert_eq!(exchange.as_deref(), Some("reminders"));
        let expiration = envelope.message.properties.get(Property::Expiration);
        assert_eq!(dead_letter.properties.get(Property::Expiration), expiration);
    }

    #[test]
    fn oversized_headers_spill_into_a_second_message_and_neither_is_redriven() {
        let owner = OwnerId::for_delay_queue("reminders");
        let mut envelope = create_envelope();
        envelope
            .message
            .properties
            .headers
            .set("large", Field::from_text("x".repeat(4000)));
        let dead_letters =
            build_dead_letters(&envelope, &RejectReason::HeadersTooLarge(3072), 7, 4096);
        assert_eq!(dead_letters.len(), 2);
        for (mut dead_letter, expected) in dead_letters
            .into_iter()
            .zip(["headers-too-large", "spilled-headers"])
        {
            assert!(dead_letter.properties.encoded_len() + BROKER_HEADER_RESERVE_BYTES <= 4096);
            let failure = parse_failure(&owner, &dead_letter);
            assert_eq!(failure.reason, expected);
            assert_eq!(
                prepare_redrive(&owner, &failure, &mut dead_letter, "unused".into(), None),
                None
            );
        }
    }
}
