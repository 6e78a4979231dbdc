//! The resources under test: one DelayQueue for each strategy, and one DeadLetterPolicy.

use serde_json::{Value, json};
use xtask::lab::build_resource_manifest;

const FIXED_DELAY_MS: u64 = 3000;
const TIER_DELAYS_MS: [u64; 3] = [1000, 5000, 20_000];
const RETRY_DELAY_MS: u64 = 2000;
/// For Ladder and Redis, four in five delays are at most this long.
const MAX_SHORT_DELAY_MS: u64 = 8000;
const MAX_DELAY_MS: u64 = 25_000;

/// One resource, and the messages that pass through it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Fixed,
    Tiers,
    Ladder,
    Redis,
    /// A DeadLetterPolicy with one retry.
    Retries,
}

impl Workload {
    pub const ALL: [Self; 5] = [
        Self::Fixed,
        Self::Tiers,
        Self::Ladder,
        Self::Redis,
        Self::Retries,
    ];
    pub const DELAY_QUEUES: [Self; 4] = [Self::Fixed, Self::Tiers, Self::Ladder, Self::Redis];
    pub const WITH_SCHEDULERS: [Self; 2] = [Self::Ladder, Self::Redis];

    /// Returns the name of the resource, of its target exchange, and of that exchange's queue.
    pub fn get_name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the exchange that the application publishes to.
    pub fn get_entry_exchange(self) -> String {
        if self == Self::Retries {
            self.get_name()
        } else {
            format!("{}.delay", self.get_name())
        }
    }

    pub fn get_dlq_name(self) -> String {
        let suffix = if self == Self::Retries {
            ".dlq"
        } else {
            ".undeliverable"
        };
        self.get_entry_exchange() + suffix
    }

    /// Returns a random delay that the resource supports.
    pub fn sample_delay_ms(self, random: &mut fastrand::Rng) -> u64 {
        match self {
            Self::Fixed => FIXED_DELAY_MS,
            Self::Tiers => TIER_DELAYS_MS[random.usize(..TIER_DELAYS_MS.len())],
            Self::Retries => RETRY_DELAY_MS,
            Self::Ladder | Self::Redis => {
                let max_delay_ms = if random.u8(..5) == 0 {
                    MAX_DELAY_MS
                } else {
                    MAX_SHORT_DELAY_MS
                };
                random.u64(..=max_delay_ms)
            }
        }
    }

    /// Returns the manifest of the resource.
    pub fn build_manifest(self) -> Value {
        let format_delay = |milliseconds: u64| format!("{milliseconds}ms");
        let name = self.get_name();
        let mut spec = json!({
            "exchange": self.get_entry_exchange(),
            "target": {"exchange": name},
            "strategy": format!("{self:?}"),
        });
        match self {
            Self::Fixed => spec["delay"] = format_delay(FIXED_DELAY_MS).into(),
            Self::Tiers => spec["tiers"] = json!(TIER_DELAYS_MS.map(format_delay)),
            Self::Ladder => {}
            Self::Redis => spec["redis"] = json!({"secretRef": {"name": "redis"}}),
            Self::Retries => {
                let retry = json!({"delays": [format_delay(RETRY_DELAY_MS)]});
                spec = json!({"queues": [name], "retry": retry});
            }
        }
        spec["rabbitmq"] = json!({"secretRef": {"name": "rabbitmq"}});
        let kind = if self == Self::Retries {
            "DeadLetterPolicy"
        } else {
            "DelayQueue"
        };
        build_resource_manifest(kind, &name, &spec)
    }
}
