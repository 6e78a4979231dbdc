//! The names of Dormouse's broker objects. Pending messages are found by these names, so they must
//! never change.
//!
//! An internal name has the form `dormouse.<base name>.<role>`. The base name identifies the
//! [owner](OwnerId), and the role identifies the object's function.

use crate::util::digest::compute_digest;

/// The prefix of every internal name.
pub const NAME_PREFIX: &str = "dormouse.";
/// The suffix of a DelayQueue's DLQ.
pub const UNDELIVERABLE_SUFFIX: &str = ".undeliverable";
/// The suffix of the DLQ for a queue that a DeadLetterPolicy lists.
pub const DLQ_SUFFIX: &str = ".dlq";
/// The suffix of the queue that captures the messages that an exchange cannot route.
pub const UNROUTABLE_SUFFIX: &str = ".unroutable";
/// The prefix of a fallback exchange's owner marker. The name of the exchange that it serves
/// follows.
pub const FALLBACK_MARKER_PREFIX: &str = "Unroutable/";
/// The name of the queue from which all schedulers in a vhost read the broker's clock, and of the
/// exchange that routes to it. The queue holds only probes, so its messages are never counted.
pub const CLOCK_NAME: &str = "dormouse.clock";
/// The name of the exclusive queue that a scheduler holds while it declares a step.
pub const STEP_LOCK_NAME: &str = "dormouse.step-lock";
/// The name of the temporary queue with which a scheduler times a declaration on a busy broker.
pub const STEP_PROBE_NAME: &str = "dormouse.step-probe";
/// The name of the exclusive queue that a gateway holds while it changes a vhost's topology.
pub const GATEWAY_LOCK_NAME: &str = "dormouse.gateway-lock";
/// The name of the exclusive queue that pauses a vhost's gateways while an exchange is replaced.
pub const GATEWAY_PAUSE_NAME: &str = "dormouse.gateway-pause";
/// The queues that exist only for a moment. They have no owner marker, and hold no message.
pub const TEMPORARY_QUEUE_NAMES: [&str; 4] = [
    STEP_LOCK_NAME,
    STEP_PROBE_NAME,
    GATEWAY_LOCK_NAME,
    GATEWAY_PAUSE_NAME,
];
/// The suffix of the exchange that has the type and the bindings of a gateway's delayed exchange.
pub const ROUTING_EXCHANGE_SUFFIX: &str = ".due";

// Roles for every strategy of a DelayQueue.

/// The standby exchange, which routes messages while the entry exchange is being rebound.
pub const ENTRY_STANDBY_ROLE: &str = "entry-spare";
/// The exchange without bindings that records that a gateway's exchange is still the plugin's.
pub const MIGRATION_MARKER_ROLE: &str = "migrating";
/// The exchange that routes due messages to the target.
pub const OUTPUT_ROLE: &str = "out";
/// The exchange that receives what the output exchange cannot route.
pub const OUTPUT_FALLBACK_ROLE: &str = "out-expired";
/// The exchange that routes to the DLQ.
pub const DLQ_EXCHANGE_ROLE: &str = "dead";
/// The exchange that receives what an exchange of the application cannot route.
pub const FALLBACK_ROLE: &str = "catch";

// Roles for Fixed, Tiers and Plugin.

/// The prefix of each TTL queue that dead-letters to the output exchange.
pub const TTL_ROLE_PREFIX: &str = "ttl-";
/// The grace queue. It starts with [`TTL_ROLE_PREFIX`] because it is such a TTL queue.
pub const GRACE_ROLE: &str = "ttl-grace";
/// The exchange that routes to the grace queue. Its alternate exchange routes to the DLQ.
pub const GRACE_EXCHANGE_ROLE: &str = "unrouted";
/// The prefix of each gate: a queue with a TTL of 0, which removes a message's `expiration`.
pub const GATE_ROLE_PREFIX: &str = "gate-";
/// The prefix of each gate on RabbitMQ 3.13, which only messages without `x-death` enter.
pub const NO_X_DEATH_GATE_ROLE_PREFIX: &str = "gate-fresh-";
/// The prefix of the dead-letter exchange of such a gate.
pub const NO_X_DEATH_ROUTE_ROLE_PREFIX: &str = "route-fresh-";
/// The prefix of each exchange that routes messages with `x-death` past such a gate.
pub const GATE_BYPASS_ROLE_PREFIX: &str = "bypass-";
/// The queue that removes `expiration` from a message with an unlisted delay, before the DLQ.
pub const DLQ_GATE_ROLE: &str = "strip";
/// The queue that discards a copy of each message, so that `mandatory` publishers get no return.
pub const PLUGIN_SINK_ROLE: &str = "plugin-sink";

// Roles for Ladder and Redis.

/// The exchange through which a scheduler retries a message for one queue behind the target.
pub const REDELIVER_ROLE: &str = "redeliver";

// Roles for a DeadLetterPolicy.

/// The exchange that receives every unroutable message for `captureUnroutable`.
pub const CAPTURE_ROLE: &str = "capture";
/// The prefix of each TTL queue in which a rejected message waits for its retry.
pub const RETRY_ROLE_PREFIX: &str = "retry-";
/// The prefix of each exchange that returns a message from a retry queue to the source queue.
pub const RETURN_ROLE_PREFIX: &str = "return-";
/// The exchange that routes only to the source queue, and resets a message's retry count.
pub const REDRIVE_ROLE: &str = "redrive";

/// The exchange through which a retry group's worker releases a message to one queue.
pub const RETURN_EXCHANGE_ROLE: &str = "ladder-return";
/// The prefix of the key with which a queue is bound to that exchange.
pub const RETURN_KEY_PREFIX: &str = "dormouse.return.";

/// The temporary policy that makes stalled queues redeliver their dead letters.
pub const REDELIVERY_POLICY_ROLE: &str = "nudge";

/// The longest base name that leaves space for the longest role within AMQP's 255 bytes.
pub const MAX_BASE_NAME_BYTES: usize = 200;
/// How much of a longer base name is kept, before its digest.
const TRUNCATED_BASE_NAME_BYTES: usize = 170;

/// Returns the part of `name` after the last dot, which in an internal name is the role.
pub fn get_role(name: &str) -> Option<&str> {
    name.rsplit_once('.').map(|(_, role)| role)
}

/// Returns `dormouse.<base_name>.<role>`. No role contains a dot, so different base names never
/// produce the same name.
pub fn build_internal_name(base_name: &str, role: &str) -> String {
    if base_name.len() <= MAX_BASE_NAME_BYTES {
        return format!("{NAME_PREFIX}{base_name}.{role}");
    }
    let truncated_name = &base_name[..base_name.floor_char_boundary(TRUNCATED_BASE_NAME_BYTES)];
    format!(
        "{NAME_PREFIX}{truncated_name}~{}.{role}",
        compute_digest([base_name])
    )
}

/// Returns the key with which the queue `queue_name` is bound to a return exchange.
pub fn get_return_key(queue_name: &str) -> String {
    format!("{RETURN_KEY_PREFIX}{}", compute_digest([queue_name]))
}

/// Returns whether `marker`, a value of `x-dormouse-owner`, names an owner with an entry exchange.
pub fn is_delay_marker(marker: &str) -> bool {
    OwnerId::from_marker(marker).is_some_and(|owner| owner.kind.has_entry_exchange())
}

/// Identifies the owner of a set of broker objects. It does not depend on Kubernetes metadata, so
/// a renamed or restored resource finds its messages.
#[derive(Clone, Debug)]
pub struct OwnerId {
    pub kind: OwnerKind,
    /// An entry exchange, or a queue or exchange that a DeadLetterPolicy lists.
    pub base_name: String,
}

/// Owners of different kinds can have the same base name, so no role is used by two kinds. The
/// exceptions are the kinds with an entry exchange, which cannot share that exchange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerKind {
    DelayQueue,
    /// An entry in a DeadLetterPolicy's `queues`.
    Retries,
    /// An entry in a DeadLetterPolicy's `captureUnroutable`.
    CaptureUnroutable,
    /// A delayed exchange that an application has declared through a gateway.
    Gateway,
    /// What the queues of a DeadLetterPolicy share under strategy Ladder.
    RetryGroup,
}

impl OwnerKind {
    /// True if publishers send delayed messages to the exchange with the owner's base name.
    pub fn has_entry_exchange(self) -> bool {
        matches!(self, Self::DelayQueue | Self::Gateway | Self::RetryGroup)
    }
}

impl OwnerId {
    /// Returns the owner for a DelayQueue whose `spec.exchange` is `exchange`.
    pub fn for_delay_queue(exchange: &str) -> Self {
        Self {
            kind: OwnerKind::DelayQueue,
            base_name: exchange.into(),
        }
    }

    /// Returns the owner for a gateway's delayed exchange `exchange`.
    pub fn for_gateway(exchange: &str) -> Self {
        Self {
            kind: OwnerKind::Gateway,
            base_name: exchange.into(),
        }
    }

    /// Returns the owner for the retry group whose entry exchange is `exchange`.
    pub fn for_retry_group(exchange: &str) -> Self {
        Self {
            kind: OwnerKind::RetryGroup,
            base_name: exchange.into(),
        }
    }

    /// Returns the owner for `queue` in a DeadLetterPolicy's `queues`.
    pub fn for_retries(queue: &str) -> Self {
        Self {
            kind: OwnerKind::Retries,
            base_name: queue.into(),
        }
    }

    /// Returns the owner for `exchange` in a DeadLetterPolicy's `captureUnroutable`.
    pub fn for_capture(exchange: &str) -> Self {
        Self {
            kind: OwnerKind::CaptureUnroutable,
            base_name: exchange.into(),
        }
    }

    /// Parses the result of [`Self::to_marker`].
    pub fn from_marker(marker: &str) -> Option<Self> {
        let (_, base_name) = marker.split_once('/')?;
        Self::iter_all_kinds(base_name).find(|owner| owner.to_marker() == marker)
    }

    /// Parses the result of [`Self::get_dlq_name`]. A gateway's DLQ yields kind `DelayQueue`.
    pub fn from_dlq_name(name: &str) -> Option<Self> {
        let (base_name, _) = name.rsplit_once('.')?;
        Self::iter_all_kinds(base_name).find(|owner| owner.get_dlq_name() == name)
    }

    fn iter_all_kinds(base_name: &str) -> impl Iterator<Item = Self> {
        let kinds = [
            OwnerKind::DelayQueue,
            OwnerKind::Retries,
            OwnerKind::CaptureUnroutable,
            OwnerKind::Gateway,
            OwnerKind::RetryGroup,
        ];
        kinds.into_iter().map(move |kind| Self {
            kind,
            base_name: base_name.into(),
        })
    }

    /// Returns the name of this owner's object with `role`.
    pub fn get_object_name(&self, role: &str) -> String {
        build_internal_name(&self.base_name, role)
    }

    /// Returns the prefix that all of this owner's internal names share.
    pub fn get_name_prefix(&self) -> String {
        self.get_object_name("")
    }

    /// Returns the name for a `role` that owners of every kind have. It includes the kind.
    pub fn get_kind_scoped_name(&self, role: &str) -> String {
        self.get_object_name(&format!(
            "{role}{}",
            self.get_dlq_suffix().replace('.', "-")
        ))
    }

    /// Returns the suffix that follows the base name in the name of the DLQ.
    pub fn get_dlq_suffix(&self) -> &'static str {
        match self.kind {
            OwnerKind::DelayQueue | OwnerKind::Gateway | OwnerKind::RetryGroup => {
                UNDELIVERABLE_SUFFIX
            }
            OwnerKind::Retries => DLQ_SUFFIX,
            OwnerKind::CaptureUnroutable => UNROUTABLE_SUFFIX,
        }
    }

    /// Returns the name of the DLQ. Applications consume it, so it is not an internal name.
    pub fn get_dlq_name(&self) -> String {
        format!("{}{}", self.base_name, self.get_dlq_suffix())
    }

    /// Returns the owner marker, which is the value of `x-dormouse-owner` on this owner's objects.
    pub fn to_marker(&self) -> String {
        let kind = match self.kind {
            OwnerKind::DelayQueue => "DelayQueue",
            OwnerKind::Retries => "Retries",
            OwnerKind::CaptureUnroutable => "Capture",
            OwnerKind::Gateway => "Gateway",
            OwnerKind::RetryGroup => "RetryGroup",
        };
        format!("{kind}/{}", self.base_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_base_names_are_truncated_and_stay_distinct() {
        let build_name =
            |suffix| build_internal_name(&("é".repeat(120) + suffix), "ttl-999d23h59m59s999ms");
        assert_ne!(build_name("1"), build_name("2"));
        assert!(build_name("1").len() <= 255);
    }
}
