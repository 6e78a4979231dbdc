//! The benchmark's scenarios, and the subjects that each one compares.

use clap::ValueEnum;

use super::target::BenchmarkSubject;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Lateness of mixed delays at 1,000 messages a second
    Lateness,
    /// Lateness with 800,000 pending JSON orders
    Backlog,
    /// Lateness with 800,000 pending random bodies
    RandomBacklog,
    /// Lateness with 8,000,000 pending bodies of 10 B
    DeepBacklog,
    /// Lateness with 2,000 pending bodies of 1 MiB
    HeavyBacklog,
    /// 100,000 messages with delays of up to 30 minutes
    Classic,
    /// The highest rate that can be sustained for a minute
    Sustained,
    /// 100,000 messages that are due in the same millisecond
    Burst,
    /// Short delays that are published right after a flood of 200,000 long ones
    Flood,
    /// The cost and the lateness of 100 DelayQueues in one pool
    Pool,
    /// The cost of 1,000 DelayQueues in one pool
    LargePool,
    /// Lateness while a DelayQueue in the same pool, or in another, takes 500,000 messages
    NoisyNeighbour,
    /// Ordinary traffic through the gateway, through HAProxy and on a direct connection
    Gateway,
    /// A gateway with 10,000 idle connections, and another with 500 delayed exchanges
    LargeGateway,
    /// A DeadLetterPolicy with 500 listed queues, the lateness of its retries, and 5,000 by pattern
    Retries,
    /// The CLI's DLQ and lookup commands
    CommandLine,
    /// The operator with 1,000 resources
    ControlPlane,
}

impl Scenario {
    /// The first subject is the baseline for the report's ratios.
    pub fn list_subjects(self) -> &'static [BenchmarkSubject] {
        use BenchmarkSubject::*;
        match self {
            Self::Lateness => &[
                Plugin,
                NoDelay,
                Fixed,
                Tiers,
                Ladder,
                Redis,
                MessageTtl,
                BinaryLadder,
                PolledSet,
                BullMq,
            ],
            Self::Backlog => &[Plugin, Fixed, Tiers, Ladder, Redis, BullMq],
            Self::RandomBacklog | Self::DeepBacklog | Self::HeavyBacklog => &[Ladder, Redis],
            Self::Pool | Self::LargePool | Self::NoisyNeighbour => &[Ladder, Redis],
            Self::Flood => &[Tiers, Ladder, Redis],
            Self::Classic => &[NoDelay, Ladder, Redis],
            Self::Sustained => &[Plugin, Redis, Ladder, BinaryLadder, BullMq],
            Self::Burst => &[NoDelay, Plugin, Ladder, Redis, BullMq],
            Self::CommandLine
            | Self::ControlPlane
            | Self::Gateway
            | Self::LargeGateway
            | Self::Retries => &[],
        }
    }
}
