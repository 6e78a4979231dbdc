//! Selects when a resource is reconciled next.

use std::time::Duration;

use kube::runtime::controller::Action;

use crate::{
    diagnostic::{Reason, Severity},
    operator::{context::Context, outcome::ReconcileOutcome, resource::ManagedResource},
};

/// The interval between reconciles while a change is expected.
pub const SHORT_REQUEUE_DELAY: Duration = Duration::from_secs(2);
/// The time that a newer version of the resource needs to reach the cache.
const CACHE_UPDATE_DELAY: Duration = Duration::from_millis(100);
/// The maximum delay between reconciles while the cached resource stays stale.
const MAX_CONFLICT_BACKOFF: Duration = Duration::from_secs(10);

/// Schedules the next reconcile after `outcome` has been written to the status.
pub fn requeue_after_outcome<K: ManagedResource>(
    context: &Context,
    resource: &K,
    outcome: &ReconcileOutcome<K::Detail>,
) -> Action {
    if outcome.has_finding(Reason::Progressing) {
        return Action::requeue(CACHE_UPDATE_DELAY);
    }
    let is_waiting = outcome
        .findings
        .iter()
        .any(|finding| finding.reason.get_severity() == Severity::Waiting);
    let mut period = context.settings.resync_interval;
    if is_waiting || outcome.needs_short_requeue {
        period = period.min(SHORT_REQUEUE_DELAY);
    }
    context.state_store.requeue_at_next_tick(resource, period)
}

/// Schedules the next reconcile after a write conflict. The delay doubles with each consecutive
/// conflict, because an unresponsive watch keeps the cached resource stale.
pub fn requeue_after_conflict(context: &Context, resource: &impl ManagedResource) -> Action {
    context.state_store.with_state(resource, |state| {
        let delay = CACHE_UPDATE_DELAY.saturating_mul(2_u32.saturating_pow(state.conflict_count));
        state.conflict_count = state.conflict_count.saturating_add(1);
        Action::requeue(delay.min(MAX_CONFLICT_BACKOFF))
    })
}
