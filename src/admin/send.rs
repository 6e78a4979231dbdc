//! Publishes one delayed message to a DelayQueue or to an exchange of a gateway.

use anyhow::{Result, bail, ensure};

use super::{
    session::{AMQP_CONNECTION_PURPOSE, Session},
    target::{DelaySettings, DelayTarget},
    time::get_unix_millis,
};
use crate::{
    amqp::{
        Message,
        client::publisher::{PublishOutcome, Publisher},
        codec::{
            properties::{Properties, Property},
            table::{Field, FieldTable},
        },
    },
    api::delay_queue::Strategy,
    message::{
        delay_request::{DelayRequest, DeliveryTime, RequestLimits, parse_delay_request},
        headers::{DELAY_HEADER, DELAY_ID_HEADER, DELIVER_AT_HEADER},
    },
    util::{duration::DurationMs, random::generate_random_hex},
};

/// The maximum delay of the delayed-message plugin, about 49 days.
const MAX_PLUGIN_DELAY_MS: u64 = u32::MAX as u64;

/// The input of [`send_message`].
pub struct SendRequest {
    pub body: Vec<u8>,
    /// `None` uses the `delay` of the DelayQueue.
    pub delivery_time: Option<DeliveryTime>,
    /// The value of `x-delay-id`. Only strategy Redis accepts one.
    pub delay_id: Option<String>,
    /// At most 255 bytes.
    pub routing_key: String,
    /// At most 255 bytes.
    pub content_type: Option<String>,
}

/// Describes a message that the broker has confirmed. Times are in epoch milliseconds.
pub struct SendReport {
    /// The generated `message_id` property.
    pub message_id: String,
    pub published_at_ms: i64,
    pub due_at_ms: i64,
}

/// Publishes a persistent message to `target`, and waits for the confirm.
///
/// Fails without publishing if the message would be dead-lettered, or not delayed as requested.
pub async fn send_message(
    session: &Session,
    target: &DelayTarget,
    request: SendRequest,
) -> Result<SendReport> {
    let message_id = generate_random_hex::<16>();
    let requested_time = request.delivery_time;
    let message = build_message(request, &message_id);
    let delivery_time = validate_delivery_time(target.parse_settings()?, &message, requested_time)?;

    let entry_exchange = target.get_entry_exchange_name()?;
    let broker = target.resolve_broker(session).await?;
    let address = broker.resolve_amqp_address().await?;
    let (publisher, mut channel) = Publisher::connect(&address, AMQP_CONNECTION_PURPOSE).await?;
    let published_at_ms = get_unix_millis();
    let on_blocked = |is_blocked| session.report_connection_blocked(is_blocked);
    let outcome = tokio::select! {
        outcome = publisher.publish_message(&entry_exchange, &message) => outcome?,
        error = publisher.listen_for_confirms(&mut channel, on_blocked) => return Err(error),
    };
    channel.close().await?;
    ensure!(
        matches!(outcome, PublishOutcome::Routed),
        "the broker did not accept the message; see `dormouse status {}`",
        target.name()
    );

    let due_at_ms = match delivery_time {
        DeliveryTime::AfterMillis(delay_ms) => published_at_ms + delay_ms.cast_signed(),
        DeliveryTime::AtEpochMillis(time_ms) => time_ms.max(published_at_ms),
    };
    Ok(SendReport {
        message_id,
        published_at_ms,
        due_at_ms,
    })
}

fn build_message(request: SendRequest, message_id: &str) -> Message {
    let mut headers = FieldTable::default();
    match request.delivery_time {
        Some(DeliveryTime::AfterMillis(delay_ms)) => {
            headers.set(DELAY_HEADER, Field::from_integer(delay_ms.cast_signed()));
        }
        Some(DeliveryTime::AtEpochMillis(time_ms)) => {
            headers.set(DELIVER_AT_HEADER, Field::from_integer(time_ms));
        }
        None => {}
    }
    if let Some(delay_id) = request.delay_id {
        headers.set(DELAY_ID_HEADER, Field::from_text(delay_id));
    }
    let mut properties = Properties::new_persistent(headers);
    properties.set(Property::MessageId, Some(message_id.to_owned().into()));
    properties.set(Property::ContentType, request.content_type.map(Into::into));
    Message {
        routing_key: request.routing_key.into(),
        properties,
        body: request.body.into(),
    }
}

/// Returns when `message` will be delivered. Fails if the strategy cannot honor `requested_time`.
fn validate_delivery_time(
    settings: DelaySettings,
    message: &Message,
    requested_time: Option<DeliveryTime>,
) -> Result<DeliveryTime> {
    let DelaySettings {
        strategy,
        default_delay,
        max_delay,
    } = settings;
    let is_redis_store = matches!(strategy, Strategy::Redis);
    let has_delay_id = message.properties.headers.get(DELAY_ID_HEADER).is_some();
    ensure!(
        !has_delay_id || is_redis_store,
        "--id works only with strategy Redis"
    );

    match strategy {
        Strategy::Ladder | Strategy::Redis => {
            ensure!(
                requested_time.is_some() || default_delay.is_some(),
                "--delay or --at is required, because there is no spec.delay"
            );
            let limits = RequestLimits {
                default_delay,
                max_delay,
                max_properties_bytes: usize::MAX,
                is_redis_store,
            };
            match parse_delay_request(message, limits, get_unix_millis())? {
                DelayRequest::Deliver(delivery_time) => Ok(delivery_time),
                DelayRequest::Cancel => bail!("the headers request a cancellation, not a delivery"),
            }
        }
        Strategy::Fixed(delay) => {
            let fixed_time = DeliveryTime::AfterMillis(delay.as_millis());
            ensure!(
                requested_time.is_none_or(|time| time == fixed_time),
                "strategy Fixed delays every message by {delay}; omit --delay and --at"
            );
            Ok(fixed_time)
        }
        Strategy::Tiers(tiers) => match requested_time {
            Some(time @ DeliveryTime::AfterMillis(delay_ms))
                if delay_ms == 0 || tiers.contains(&DurationMs::from_millis(delay_ms)) =>
            {
                Ok(time)
            }
            _ => {
                let tier_names: Vec<_> = tiers.iter().map(DurationMs::to_string).collect();
                bail!(
                    "strategy Tiers needs --delay with one of {}",
                    tier_names.join(", ")
                )
            }
        },
        Strategy::Plugin => match requested_time {
            Some(time @ DeliveryTime::AfterMillis(..=MAX_PLUGIN_DELAY_MS)) => Ok(time),
            _ => bail!("strategy Plugin needs --delay, of up to 49d"),
        },
    }
}
