//! Determines the id, the request and the arrival time of a delivery.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    amqp::{
        Message,
        codec::{properties::Property, table::Field},
    },
    api::pool::RetrySettings,
    message::{
        death_history,
        delay_request::{self, DelayRequest, RequestLimits},
        envelope::Envelope,
        headers::ID_HEADER,
        reject_reason::RejectReason,
        rejection, routing_cycle,
    },
    naming::{OwnerId, OwnerKind},
    scheduler::{
        arrival_time::{ArrivalTimeEstimator, CLOCK_SKEW_MARGIN},
        publisher::MessagePublisher,
    },
    util::time::get_unix_micros,
};

/// The queue that delivered a message to intake.
#[derive(Clone, Copy, PartialEq)]
pub enum DeliverySource {
    Inbox,
    ExpiredQueue,
}

/// A delivery whose headers have been parsed and sanitised.
pub struct ParsedMessage {
    pub envelope: Envelope,
    pub request: Result<DelayRequest, RejectReason>,
    /// The earliest time at which the message is known to have been in the broker.
    pub arrival_time: Instant,
}

/// Parses the deliveries of one session.
pub struct MessageParser<'session> {
    pub publisher: &'session MessagePublisher<'session>,
    pub arrival_estimator: &'session ArrivalTimeEstimator,
    pub inbox_name: &'session str,
}

impl MessageParser<'_> {
    /// Parses a `message` from `source`, and generates an id if it has no valid `x-delay-id`.
    pub fn parse_message(&self, mut message: Message, source: DeliverySource) -> ParsedMessage {
        let worker = self.publisher.worker;
        let now = Instant::now();
        let mut age = Duration::ZERO;
        let mut is_dead_letter = false;
        for death in Vec::from_iter(death_history::list_deaths(&message.properties.headers)) {
            if source == DeliverySource::ExpiredQueue && death.queue == self.inbox_name {
                message
                    .properties
                    .set(Property::Expiration, death.original_expiration);
                let death_age = death
                    .first_death_unix_seconds
                    .map(|seconds| worker.vhost.clock.get_min_age(seconds, now));
                age = death_age
                    .unwrap_or_default()
                    .saturating_sub(CLOCK_SKEW_MARGIN);
            } else {
                is_dead_letter = true;
            }
        }
        // A dead letter from an application's queue still has the `timestamp_in_ms` of its first
        // arrival.
        if !is_dead_letter {
            age = age.max(
                self.arrival_estimator
                    .estimate_min_age(&message.properties.headers, now),
            );
        }
        let limits = worker.build_request_limits(self.publisher.channel.get_max_properties_size());
        let (id, request) = match &worker.spec.borrow().retry {
            Some(settings) => parse_dead_letter(&mut message, &worker.owner, settings, limits),
            None => parse_publication(&mut message, &worker.owner, is_dead_letter, limits),
        };
        let envelope = Envelope {
            has_delay_id: id.is_some() && worker.owner.kind != OwnerKind::RetryGroup,
            id: id.unwrap_or_else(|| worker.services.id_generator.generate_id()),
            message,
        };
        ParsedMessage {
            envelope,
            request,
            arrival_time: now.checked_sub(age).unwrap_or(now),
        }
    }
}

/// Returns the `x-delay-id` and the request of a `message` that was sent to a delayed exchange.
fn parse_publication(
    message: &mut Message,
    owner: &OwnerId,
    is_dead_letter: bool,
    limits: RequestLimits,
) -> (Option<Bytes>, Result<DelayRequest, RejectReason>) {
    let pass_count = routing_cycle::get_pass_count(&message.properties.headers);
    delay_request::sanitize_properties(&mut message.properties);
    if is_dead_letter && limits.default_delay.is_some() {
        delay_request::remove_negated_delay(&mut message.properties.headers);
    }
    let mut request = delay_request::parse_delay_request(message, limits, get_unix_micros() / 1000);
    let headers = &mut message.properties.headers;
    if owner.kind == OwnerKind::Gateway {
        request = routing_cycle::record_pass(headers, pass_count).and(request);
    }
    let delay_id = delay_request::parse_delay_id(headers).ok().flatten();
    if request.is_ok() {
        delay_request::strip_delay_headers(headers);
    }
    (delay_id, request)
}

/// Returns the earlier id and the request of a `message` that a covered queue has dead-lettered.
fn parse_dead_letter(
    message: &mut Message,
    group: &OwnerId,
    settings: &RetrySettings,
    limits: RequestLimits,
) -> (Option<Bytes>, Result<DelayRequest, RejectReason>) {
    let id = message
        .properties
        .headers
        .get(ID_HEADER)
        .and_then(Field::as_text);
    let id = id.filter(|id| id.len() <= u8::MAX.into()).cloned();
    let request = rejection::prepare_retry(message, group, settings, fastrand::f64());
    (id, delay_request::check_size(message, limits).and(request))
}
