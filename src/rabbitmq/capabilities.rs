//! The broker behaviours that depend on the RabbitMQ version.

use crate::util::version::Version;

/// A behaviour that RabbitMQ has from [`Capability::get_first_version`] on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// Cycle detection ignores the `x-death` header of a republished message.
    IgnoresRepublishedDeaths,
    /// A quorum queue's `delivery-limit` defaults to 20, and a negative value disables it.
    DefaultDeliveryLimit,
    /// The policy key `queue-leader-locator` also applies to classic queues.
    ClassicQueueLeaderLocator,
    /// A new policy with an `ha-*` key is rejected.
    RejectsMirroringKeys,
    /// A new policy with `queue-master-locator` is rejected.
    RejectsQueueMasterLocator,
    /// The feature flag `message_containers_deaths_v2` is always enabled.
    RequiresDeathsV2,
    /// In a quorum queue, a message with a high priority does not keep others from expiring.
    ExpiresMessagesOfAnyPriority,
    /// `basic.nack` with `requeue` does not count towards the delivery limit.
    NackBypassesDeliveryLimit,
    /// The policy key `consumer-disconnected-timeout` exists.
    ConsumerDisconnectedTimeout,
    /// A new `expires` also counts the time for which the queue was unused before it was set.
    RetroactiveQueueExpiry,
}

impl Capability {
    /// Returns the oldest version that has this behaviour.
    pub fn get_first_version(self) -> Version {
        match self {
            Self::IgnoresRepublishedDeaths
            | Self::DefaultDeliveryLimit
            | Self::ClassicQueueLeaderLocator
            | Self::RejectsMirroringKeys => Version::V4_0,
            Self::RejectsQueueMasterLocator
            | Self::RequiresDeathsV2
            | Self::ExpiresMessagesOfAnyPriority
            | Self::NackBypassesDeliveryLimit
            | Self::ConsumerDisconnectedTimeout => Version::V4_3,
            Self::RetroactiveQueueExpiry => Version::V4_4,
        }
    }

    /// True if a broker with `version` has this behaviour.
    pub fn is_present_in(self, version: Version) -> bool {
        version >= self.get_first_version()
    }
}
