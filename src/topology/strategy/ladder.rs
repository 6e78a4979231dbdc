//! The steps of the Ladder strategy, and the selection of a message's next step.
//!
//! A step is a queue with a fixed TTL. A hop is one message's passage through one step.
//! A worker declares a step when a message first needs it.

use std::time::Duration;

use crate::{
    naming::{OwnerId, get_role},
    rabbitmq::model::{Binding, Queue, TopologyNode},
    topology::desired::queues,
    util::duration::DurationMs,
};

/// The role of the exchange that routes a message to a step. The routing key is the step's TTL.
pub const HOP_ROLE: &str = "ladder-hop";
/// The role of the exchange and the queue to which every step dead-letters.
pub const DUE_ROLE: &str = "ladder-due";
const STEP_ROLE_PREFIX: &str = "ladder-step-";

/// Commonly requested delays. Each has a coarse step, so it needs at most one hop.
const COMMON_DELAYS_SECONDS: [u64; 22] = [
    1, 2, 3, 5, 7, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400,
    259_200, 604_800, 2_592_000,
];
/// The TTL of a coarse step is shorter than its common delay by this much.
const COARSE_STEP_OFFSET_MS: u64 = 300;
/// A coarse hop must end this long before the due time, so that a busy broker does not make the
/// message late.
const COARSE_MARGIN_MS: u64 = 200;
/// The steps that are used only under memory pressure. They add hops and leave a smaller margin.
const FINE_STEP_TTLS_MS: [u64; 2] = [60, 250];
const FINE_MARGIN_MS: u64 = 60;
/// A shorter remaining delay is spent in the scheduler's memory, which costs far less than a hop
/// costs the broker.
const MAX_IN_MEMORY_DELAY: Duration = Duration::from_millis(3200);

fn list_coarse_step_ttls_ms() -> impl DoubleEndedIterator<Item = u64> {
    COMMON_DELAYS_SECONDS
        .into_iter()
        .map(|seconds| seconds * 1000 - COARSE_STEP_OFFSET_MS)
}

/// Returns the TTL of every step, shortest first.
pub fn list_step_ttls() -> impl DoubleEndedIterator<Item = DurationMs> {
    FINE_STEP_TTLS_MS
        .into_iter()
        .chain(list_coarse_step_ttls_ms())
        .map(DurationMs::from_millis)
}

/// Returns the name of the step with `ttl`.
pub fn get_step_name(owner: &OwnerId, ttl: DurationMs) -> String {
    owner.get_object_name(&format!("{STEP_ROLE_PREFIX}{ttl}"))
}

/// Returns the name that commit 53e5cea gave the step with `ttl`.
///
/// The operator drains and deletes those steps. A worker must never use one of their names, or it
/// could bind a step that is about to be deleted.
pub fn get_legacy_step_name(owner: &OwnerId, ttl: DurationMs) -> String {
    owner.get_object_name(&format!("ladder-{ttl}"))
}

/// Returns every name that a step of `owner` can have, including the legacy names.
pub fn list_possible_step_names(owner: &OwnerId) -> impl Iterator<Item = String> {
    list_step_ttls().flat_map(|ttl| [get_step_name(owner, ttl), get_legacy_step_name(owner, ttl)])
}

/// True if `queue_name`, which must be an internal name, is that of a step.
pub fn is_step_name(queue_name: &str) -> bool {
    get_role(queue_name).is_some_and(|role| role.starts_with(STEP_ROLE_PREFIX))
}

/// Builds the declaration of the step with `ttl`.
pub fn build_step_queue(owner: &OwnerId, ttl: DurationMs) -> Queue {
    queues::build_ttl_queue(owner, &format!("{STEP_ROLE_PREFIX}{ttl}"), ttl, DUE_ROLE)
}

/// Builds the binding that routes the hops for `ttl` to the queue `step_name`.
pub fn build_step_binding(owner: &OwnerId, ttl: DurationMs, step_name: &str) -> Binding {
    let step = TopologyNode::Queue(step_name.into());
    Binding {
        routing_key: ttl.to_string(),
        ..Binding::new_match_all(&owner.get_object_name(HOP_ROLE), step)
    }
}

/// Where a message that is not due yet waits next.
#[derive(Debug, PartialEq)]
pub enum NextHop {
    /// In the step with this TTL.
    Step(DurationMs),
    /// In memory, until it is due.
    InMemory,
    /// It needs a step, and none is available.
    Unavailable,
}

/// Selects the longest step that ends a margin before `remaining_delay` does, and that
/// `is_available` accepts.
pub fn select_next_hop(
    remaining_delay: Duration,
    is_under_memory_pressure: bool,
    is_available: impl Fn(DurationMs) -> bool,
) -> NextHop {
    let fits_in_memory = remaining_delay < MAX_IN_MEMORY_DELAY;
    if fits_in_memory && !is_under_memory_pressure {
        return NextHop::InMemory;
    }
    let ends_in_time = |ttl: &DurationMs| {
        let ttl_ms = ttl.as_millis();
        let margin_ms = if FINE_STEP_TTLS_MS.contains(&ttl_ms) {
            FINE_MARGIN_MS
        } else {
            COARSE_MARGIN_MS
        };
        u128::from(ttl_ms + margin_ms) <= remaining_delay.as_millis()
    };
    match list_step_ttls().rfind(|ttl| ends_in_time(ttl) && is_available(*ttl)) {
        Some(ttl) => NextHop::Step(ttl),
        None if fits_in_memory => NextHop::InMemory,
        None => NextHop::Unavailable,
    }
}

/// Returns how long a hop through the step with `ttl` can wait for that step to be declared, and
/// still end before `remaining_delay` does.
pub fn get_max_hop_postponement(remaining_delay: Duration, ttl: DurationMs) -> Duration {
    remaining_delay.saturating_sub(Duration::from_millis(ttl.as_millis() + FINE_MARGIN_MS))
}

/// Returns the TTL of the longest step within `backoff` that `is_available` accepts.
pub fn select_retry_step(
    backoff: Duration,
    is_available: impl Fn(DurationMs) -> bool,
) -> Option<DurationMs> {
    list_step_ttls()
        .rfind(|ttl| u128::from(ttl.as_millis()) <= backoff.as_millis() && is_available(*ttl))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// How much longer than its step's TTL a simulated hop takes.
    const HOP_LATENCY_MS: u64 = 5;

    struct Simulation {
        hop_count: usize,
        in_memory_ms: u64,
    }

    fn simulate_hops(delay_ms: u64, is_under_memory_pressure: bool) -> Simulation {
        let mut hop_count = 0;
        let mut remaining_ms = delay_ms;
        while let NextHop::Step(ttl) = select_next_hop(
            Duration::from_millis(remaining_ms),
            is_under_memory_pressure,
            |_| true,
        ) {
            assert!(list_step_ttls().any(|step_ttl| step_ttl == ttl));
            hop_count += 1;
            remaining_ms = remaining_ms
                .checked_sub(ttl.as_millis() + HOP_LATENCY_MS)
                .expect("hop ends after the due time");
        }
        Simulation {
            hop_count,
            in_memory_ms: remaining_ms,
        }
    }

    #[test]
    fn common_delays_take_one_hop() {
        for delay in ["5s", "30s", "5m", "15m", "30m", "1h", "1d", "7d", "30d"] {
            let delay_ms = delay.parse::<DurationMs>().unwrap().as_millis();
            assert_eq!(simulate_hops(delay_ms, false).hop_count, 1, "{delay}");
        }
    }

    #[test]
    fn unavailable_step_is_replaced_with_a_shorter_one() {
        let select_hop = |remaining_seconds, max_ttl_ms| {
            let is_available = |ttl: DurationMs| ttl.as_millis() <= max_ttl_ms;
            select_next_hop(Duration::from_secs(remaining_seconds), true, is_available)
        };
        assert_eq!(
            select_hop(3600, 5000),
            NextHop::Step(DurationMs::from_millis(4700))
        );
        assert_eq!(select_hop(3600, 0), NextHop::Unavailable);
        assert_eq!(select_hop(3, 0), NextHop::InMemory);
    }

    proptest! {
        #[test]
        fn hop_count_and_time_in_memory_are_bounded(
            delay_ms in prop_oneof![0..5000_u64, 0..30 * 86_400_000_u64],
        ) {
            let simulation = simulate_hops(delay_ms, false);
            prop_assert!(simulation.hop_count <= 20);
            prop_assert!(simulation.in_memory_ms < 3200);
            prop_assert!(simulate_hops(delay_ms, true).in_memory_ms < 120);
        }
    }
}
