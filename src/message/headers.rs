//! The names of the headers that Dormouse reads and writes.

// Set by publishers.

/// A delay in milliseconds. A released message carries the negated value.
pub const DELAY_HEADER: &str = "x-delay";
/// An absolute delivery time. It takes precedence over [`DELAY_HEADER`].
pub const DELIVER_AT_HEADER: &str = "x-deliver-at";
/// The header of RabbitMQ's native delayed delivery, from version 4.4. It is parsed like
/// [`DELIVER_AT_HEADER`].
pub const NATIVE_DELIVERY_TIME_HEADER: &str = "x-opt-delivery-time";
/// The publisher's id for a message, by which a later message replaces or cancels it.
pub const DELAY_ID_HEADER: &str = "x-delay-id";
/// If true, the message is a command to cancel the pending message with its [`DELAY_ID_HEADER`].
pub const CANCEL_HEADER: &str = "x-delay-cancel";
/// Additional routing keys, which consumers see.
pub const CC_HEADER: &str = "CC";
/// Additional routing keys, which the broker removes before delivery.
pub const BCC_HEADER: &str = "BCC";

// Set by the broker.

/// The dead-letter history. See [`super::death_history`].
pub const DEATH_HEADER: &str = "x-death";
pub const FIRST_DEATH_HEADER_PREFIX: &str = "x-first-death-";
pub const LAST_DEATH_HEADER_PREFIX: &str = "x-last-death-";
pub const LAST_DEATH_QUEUE_HEADER: &str = "x-last-death-queue";
pub const LAST_DEATH_REASON_HEADER: &str = "x-last-death-reason";
pub const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";
pub const ACQUIRED_COUNT_HEADER: &str = "x-acquired-count";
/// The arrival time in epoch milliseconds, if the broker's timestamp interceptor is enabled.
pub const ARRIVAL_TIME_HEADER: &str = "timestamp_in_ms";
/// The encoded application properties of an AMQP 1.0 message, on RabbitMQ 3.13.
pub const AMQP_1_0_PROPERTIES_HEADER: &str = "x-amqp-1.0-app-properties";

// Set by Dormouse on released messages and dead letters.

/// Starts the name of each header that a scheduler removes at intake and sets itself.
pub const INTERNAL_HEADER_PREFIX: &str = "x-dormouse-";
pub use crate::amqp::client::publisher::ID_HEADER;
/// The due time in epoch milliseconds.
pub const DUE_HEADER: &str = "x-dormouse-due";
/// How often in a row the message has entered a gateway's inbox without a delay.
pub const PASS_COUNT_HEADER: &str = "x-dormouse-passes";
/// The number of this attempt to process a retried message. The first retry has 2.
pub const ATTEMPT_HEADER: &str = "x-dormouse-attempt";
/// The covered queue that has dead-lettered the message.
pub const QUEUE_HEADER: &str = "x-dormouse-queue";
/// Why a scheduler dead-lettered the message. See [`super::reject_reason`].
pub const REASON_HEADER: &str = "x-dormouse-reason";
/// When a scheduler dead-lettered the message, in epoch milliseconds.
pub const FAILED_AT_HEADER: &str = "x-dormouse-failed-at";

// Set by Dormouse to retry a release.

/// The ids of the destinations that still need a stored message, separated by spaces.
pub const DESTINATIONS_HEADER: &str = "x-dormouse-destinations";
/// When a stored message was first returned as unroutable, in epoch milliseconds.
pub const UNROUTABLE_SINCE_HEADER: &str = "x-dormouse-unroutable-since";
/// The destination id that selects one binding of the redelivery exchange.
pub const DESTINATION_HEADER: &str = "x-dormouse-destination";

// Set by Dormouse on a Ladder hop.

/// The version of the hop format.
pub const HOP_FORMAT_HEADER: &str = "x-dormouse-format";
/// The number of failed releases.
pub const HOP_ATTEMPTS_HEADER: &str = "x-dormouse-attempts";
/// Microseconds to add to [`DUE_HEADER`]. It is omitted if it is 0.
pub const HOP_MICROS_HEADER: &str = "x-dormouse-micros";
/// The publisher's routing key.
pub const HOP_ROUTING_KEY_HEADER: &str = "x-dormouse-key";
/// The publisher's properties, encoded.
pub const HOP_PROPERTIES_HEADER: &str = "x-dormouse-properties";

// Set by Dormouse to preserve a value that the broker would reject or act on.

pub const ORIGINAL_HEADER_PREFIX: &str = "x-original-";
/// Replaces [`NATIVE_DELIVERY_TIME_HEADER`] in the DLQ.
pub const ORIGINAL_DELIVERY_TIME_HEADER: &str = "x-original-delivery-time";
/// Replaces the `expiration` property in the DLQ.
pub const ORIGINAL_EXPIRATION_HEADER: &str = "x-original-expiration";
pub const ORIGINAL_USER_ID_HEADER: &str = "x-original-user-id";
pub const ORIGINAL_REPLY_TO_HEADER: &str = "x-original-reply-to";
pub const ORIGINAL_CC_HEADER: &str = "x-original-cc";
pub const ORIGINAL_BCC_HEADER: &str = "x-original-bcc";
