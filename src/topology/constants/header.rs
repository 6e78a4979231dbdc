//! Message headers that bindings match on.

pub const DELAY: &str = "x-delay";
pub const FIRST_DEATH_REASON: &str = "x-first-death-reason";
pub const LAST_DEATH_EXCHANGE: &str = "x-last-death-exchange";
pub const LAST_DEATH_QUEUE: &str = "x-last-death-queue";
pub const LAST_DEATH_REASON: &str = "x-last-death-reason";
