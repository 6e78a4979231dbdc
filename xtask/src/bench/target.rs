//! The delay mechanisms that the benchmark compares: Dormouse's strategies and the alternatives.

/// The delay of messages that stay pending for the whole benchmark.
pub const BACKLOG_DELAY_MS: u64 = 86_400_000;
/// The delay of every measured message under the Fixed strategy.
pub const FIXED_DELAY_MS: u64 = 5000;

// Doc comments on the variants would appear in `--help`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum BenchmarkSubject {
    // The control: a fanout exchange with no delay.
    NoDelay,
    // RabbitMQ's delayed-message exchange.
    Plugin,
    Fixed,
    Tiers,
    Ladder,
    Redis,
    // One queue with per-message TTL.
    MessageTtl,
    // A TTL queue for each power of two seconds, as in Celery and NServiceBus.
    BinaryLadder,
    // A Redis sorted set that is polled once a second.
    PolledSet,
    #[value(name = "bullmq")]
    BullMq,
}

impl BenchmarkSubject {
    /// True for Dormouse's own strategies.
    pub fn is_dormouse(self) -> bool {
        matches!(self, Self::Fixed | Self::Tiers | Self::Ladder | Self::Redis)
    }

    /// Returns the name of the subject's vhost, which is also the name of its DelayQueue.
    pub fn get_vhost(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the delay that a user of this subject would request instead of `delay_ms`.
    pub fn round_delay_ms(self, delay_ms: u64) -> u64 {
        match self {
            Self::NoDelay => 0,
            Self::Fixed if delay_ms < BACKLOG_DELAY_MS => FIXED_DELAY_MS,
            Self::Tiers => delay_ms.next_multiple_of(1000),
            _ => delay_ms,
        }
    }
}
