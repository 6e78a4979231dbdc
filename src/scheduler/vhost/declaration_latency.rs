//! Decides from the last declaration of a quorum queue whether the broker can take another. This
//! module does no I/O.
//!
//! On an overloaded broker, the duration of a declaration grows from under 1 s to the timeout of
//! 5 s within a few declarations.

use std::time::{Duration, Instant};

/// The longest sample that permits any step.
pub const MAX_FAST_DURATION: Duration = Duration::from_millis(500);
/// The longest sample that permits an essential step.
const MAX_SLOW_DURATION: Duration = Duration::from_secs(2);
/// How long a sample permits a declaration.
const PERMIT_VALIDITY: Duration = Duration::from_millis(500);
/// How long a sample postpones declarations, so that probes add little to the overload.
const POSTPONEMENT_VALIDITY: Duration = Duration::from_secs(3);

/// What postponing a step would cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepImportance {
    /// A few more hops, through a slightly shorter step.
    Optional,
    /// So many hops that they could keep the broker overloaded.
    Essential,
}

/// What a worker does before it declares a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeclarationDecision {
    Declare,
    Postpone,
    /// No sample is recent enough, so it must take one.
    Probe,
}

/// How long the declaration of a quorum queue took, and when it ended.
#[derive(Clone, Copy)]
pub struct LatencySample {
    pub duration: Duration,
    pub finished_at: Instant,
}

pub fn decide_declaration(
    last_sample: Option<LatencySample>,
    importance: StepImportance,
    now: Instant,
) -> DeclarationDecision {
    let Some(sample) = last_sample else {
        return DeclarationDecision::Probe;
    };
    let max_duration = match importance {
        StepImportance::Optional => MAX_FAST_DURATION,
        StepImportance::Essential => MAX_SLOW_DURATION,
    };
    let age = now - sample.finished_at;
    match sample.duration <= max_duration {
        true if age < PERMIT_VALIDITY => DeclarationDecision::Declare,
        false if age < POSTPONEMENT_VALIDITY => DeclarationDecision::Postpone,
        _ => DeclarationDecision::Probe,
    }
}

#[cfg(test)]
mod tests {
    use super::{DeclarationDecision::*, StepImportance::*, *};

    fn decide_after(
        duration_ms: u64,
        age_ms: u64,
        importance: StepImportance,
    ) -> DeclarationDecision {
        let sample = LatencySample {
            duration: Duration::from_millis(duration_ms),
            finished_at: Instant::now(),
        };
        decide_declaration(
            Some(sample),
            importance,
            sample.finished_at + Duration::from_millis(age_ms),
        )
    }

    #[test]
    fn slow_broker_gets_only_essential_steps_and_a_very_slow_one_gets_none() {
        assert_eq!(decide_after(300, 0, Optional), Declare);
        assert_eq!(decide_after(800, 0, Optional), Postpone);
        assert_eq!(decide_after(800, 0, Essential), Declare);
        assert_eq!(decide_after(2300, 0, Essential), Postpone);
    }

    #[test]
    fn decision_needs_a_recent_sample() {
        assert_eq!(decide_declaration(None, Essential, Instant::now()), Probe);
        assert_eq!(decide_after(30, 500, Optional), Probe);
        assert_eq!(decide_after(800, 500, Optional), Postpone);
        assert_eq!(decide_after(800, 3000, Optional), Probe);
    }
}
