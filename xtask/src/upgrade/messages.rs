//! Decides which messages each resource gets, and what each one contains. It does no I/O.

use std::time::Duration;

use lapin::{message::Delivery, types::AMQPValue};
use xtask::{
    amqp::{Message, to_long_string},
    lab::pki::generate_random_string,
};

use super::{
    ledger::Outcome,
    resources::{
        BOUND_ROUTING_KEY, FIXED_DELAY_MS, LONGER_THAN_RUN_DELAY_MS, Mechanism, RETRY_DELAYS_MS,
        Resource, TIER_DELAYS_MS,
    },
};

/// No target exchange has a binding for this routing key, so a message with it ends in the DLQ.
const UNBOUND_ROUTING_KEY: &str = "unbound";
const APPLICATION_HEADER: &str = "tenant";
/// Redis stores a record inline and compresses it only if its delay is 20 s or more, so both delay
/// ranges extend past that.
const MAX_TRAFFIC_DELAY_MS: u64 = 25_000;
const BACKLOG_DELAYS_MS: std::ops::Range<u64> = 21_000..70_000;
/// A Redis scheduler builds its first compression dictionary after 1,024 messages.
const REDIS_BACKLOG_SIZE: usize = 1500;
const BACKLOG_SIZE: usize = 100;

/// A message before it is given an index and published.
#[derive(Clone)]
pub struct MessagePlan {
    pub expected_outcome: Outcome,
    /// See [`super::ledger::Record::delays`].
    pub delays: Vec<Duration>,
    routing_key: &'static str,
    delay_header_ms: Option<u64>,
    delay_id: Option<String>,
}

impl MessagePlan {
    pub fn with_delay(expected_outcome: Outcome, delay_ms: u64) -> Self {
        Self {
            expected_outcome,
            delays: vec![Duration::from_millis(delay_ms)],
            routing_key: BOUND_ROUTING_KEY,
            delay_header_ms: Some(delay_ms),
            delay_id: None,
        }
    }

    /// The consumer gets it once, and again after each of the first `retry_count` retry delays.
    fn with_retries(expected_outcome: Outcome, retry_count: usize) -> Self {
        let mut plan = Self::with_delay(expected_outcome, 0);
        plan.delay_header_ms = None;
        plan.delays.extend(
            RETRY_DELAYS_MS[..retry_count]
                .iter()
                .copied()
                .map(Duration::from_millis),
        );
        plan
    }

    pub fn with_delay_id(self, delay_id: String) -> Self {
        Self {
            delay_id: Some(delay_id),
            ..self
        }
    }

    pub fn build_message(&self, index: usize) -> Message {
        let mut message = Message::new(build_body(index))
            .with_routing_key(self.routing_key)
            .with_header(APPLICATION_HEADER, build_header_value(index))
            .with_properties(|properties| properties.with_message_id(index.to_string().into()));
        if let Some(delay_ms) = self.delay_header_ms {
            message = message.with_delay_ms(delay_ms.cast_signed());
        }
        if let Some(delay_id) = &self.delay_id {
            message = message.with_delay_id(delay_id);
        }
        message
    }
}

pub fn build_cancel_message(delay_id: &str) -> Message {
    Message::new("").with_delay_id(delay_id).with_delay_cancel()
}

/// Returns a message that ends in the DLQ, or `None` if `resource` routes every message.
pub fn plan_dead_letter(resource: &Resource) -> Option<MessagePlan> {
    if resource.overrides_routing_key() {
        return None;
    }
    if resource.mechanism == Mechanism::Retries {
        return Some(MessagePlan::with_retries(
            Outcome::DeadLettered,
            RETRY_DELAYS_MS.len(),
        ));
    }
    let plan = MessagePlan::with_delay(Outcome::DeadLettered, TIER_DELAYS_MS[0]);
    Some(MessagePlan {
        delays: Vec::new(),
        routing_key: UNBOUND_ROUTING_KEY,
        ..plan
    })
}

/// Returns a message that outlasts the run, or `None` if `resource` has no such delay.
pub fn plan_pending_message(resource: &Resource) -> Option<MessagePlan> {
    let has_long_delay = resource.is_delay_queue() && resource.mechanism != Mechanism::Fixed;
    has_long_delay.then(|| MessagePlan::with_delay(Outcome::Pending, LONGER_THAN_RUN_DELAY_MS))
}

/// Returns the messages that are published just before the upgrade, and become due during and
/// after it.
pub fn plan_backlog(resource: &Resource, random: &mut fastrand::Rng) -> Vec<MessagePlan> {
    let message_count = if resource.mechanism == Mechanism::Redis {
        REDIS_BACKLOG_SIZE
    } else {
        BACKLOG_SIZE
    };
    (0..message_count)
        .map(|_| plan_delivery(resource, random.u64(BACKLOG_DELAYS_MS), random))
        .collect()
}

/// Returns the next message of the continuous traffic.
pub fn plan_traffic_message(resource: &Resource, random: &mut fastrand::Rng) -> MessagePlan {
    let dead_letter = plan_dead_letter(resource).filter(|_| random.u8(..20) == 0);
    dead_letter
        .unwrap_or_else(|| plan_delivery(resource, random.u64(..=MAX_TRAFFIC_DELAY_MS), random))
}

/// `delay_ms` applies only if `resource` accepts any delay.
fn plan_delivery(resource: &Resource, delay_ms: u64, random: &mut fastrand::Rng) -> MessagePlan {
    let delayed = |delay_ms| MessagePlan::with_delay(Outcome::Delivered, delay_ms);
    match resource.mechanism {
        Mechanism::Fixed => delayed(FIXED_DELAY_MS),
        Mechanism::Tiers => delayed(TIER_DELAYS_MS[random.usize(..TIER_DELAYS_MS.len())]),
        // The id is not drawn from `random`: generators with equal seeds would repeat it, and
        // replace a message.
        Mechanism::Redis if random.u8(..5) == 0 => {
            delayed(delay_ms).with_delay_id(generate_random_string(20))
        }
        Mechanism::Ladder | Mechanism::Redis | Mechanism::Plugin => delayed(delay_ms),
        Mechanism::Retries => {
            MessagePlan::with_retries(Outcome::Delivered, random.usize(..=RETRY_DELAYS_MS.len()))
        }
        Mechanism::Capture => MessagePlan::with_retries(Outcome::Delivered, 0),
    }
}

/// Returns the index that [`MessagePlan::build_message`] stored in `message_id`.
pub fn parse_index(delivery: &Delivery) -> Option<usize> {
    delivery
        .properties
        .message_id()
        .as_ref()?
        .as_str()
        .parse()
        .ok()
}

/// True if `delivery` has the body and the application header of message `index`, and a key that
/// was published.
pub fn has_expected_content(delivery: &Delivery, index: usize) -> bool {
    let has_header = get_header(delivery, APPLICATION_HEADER) == Some(&build_header_value(index));
    let has_routing_key =
        [BOUND_ROUTING_KEY, UNBOUND_ROUTING_KEY].contains(&delivery.routing_key.as_str());
    has_header && has_routing_key && delivery.data == build_body(index).as_bytes()
}

pub fn get_dlq_reason(delivery: &Delivery) -> String {
    let reason = get_header(delivery, "x-dormouse-reason").and_then(AMQPValue::as_long_string);
    reason.map(ToString::to_string).unwrap_or_default()
}

fn get_header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

/// The text that all bodies share lets a Redis scheduler compress them.
fn build_body(index: usize) -> String {
    let suffix = r#""channel":"email","template":"first-notice""#;
    format!(r#"{{"event":"order.payment.reminder","order":{index},{suffix}}}"#)
}

fn build_header_value(index: usize) -> AMQPValue {
    to_long_string(&format!("tenant-{}", index % 7))
}
