//! The readiness of each component of the operator, or of one worker.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::util::sync::lock_mutex;

/// The state of a component that is not ready yet but has not failed.
pub const STARTING: &str = "starting";
/// The state of a component that finishes its work and then ends.
pub const STOPPING: &str = "stopping";
/// A warning is reported for this long after it was last recorded.
const WARNING_DURATION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct HealthState {
    /// The cause for each unready component.
    unready_components: Mutex<BTreeMap<&'static str, String>>,
    /// The last warning, and when it was recorded.
    warning: Mutex<Option<(String, Instant)>>,
}

/// The combined state of all components.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Starting,
    Stopping,
    /// It holds `<component>: <cause>` for the first failed component in alphabetical order.
    Failed(String),
}

impl HealthState {
    /// Marks `component` as unready. Logs `cause` only if it differs from the previous one, so that
    /// an outage does not fill the log.
    pub fn mark_failed(&self, component: &'static str, cause: String) {
        let previous_cause = lock_mutex(&self.unready_components).insert(component, cause.clone());
        if previous_cause.as_ref() != Some(&cause) {
            tracing::warn!("{component}: {cause}");
        }
    }

    /// Marks `component` as unready without logging. `state` is [`STARTING`] or [`STOPPING`].
    pub fn mark_not_ready(&self, component: &'static str, state: &str) {
        lock_mutex(&self.unready_components).insert(component, state.into());
    }

    /// Marks `component` as ready, and logs that if it was unready.
    pub fn mark_ready(&self, component: &'static str) {
        let previous_cause = lock_mutex(&self.unready_components).remove(component);
        if previous_cause.is_some() {
            tracing::info!("{component}: working");
        }
    }

    /// True if `component` has neither become ready nor failed since it was started.
    pub fn is_starting(&self, component: &str) -> bool {
        let unready = lock_mutex(&self.unready_components);
        unready
            .get(component)
            .is_some_and(|state| state == STARTING)
    }

    /// Records a problem that does not affect readiness. It is logged unless one is being reported.
    pub fn record_warning(&self, text: String) {
        if self.get_warning().is_none() {
            tracing::warn!("{text}");
        }
        *lock_mutex(&self.warning) = Some((text, Instant::now()));
    }

    /// Returns the last warning, if it was recorded within [`WARNING_DURATION`].
    pub fn get_warning(&self) -> Option<String> {
        let (text, recorded_at) = lock_mutex(&self.warning).clone()?;
        (recorded_at.elapsed() < WARNING_DURATION).then_some(text)
    }

    pub fn get_readiness(&self) -> Readiness {
        let unready = lock_mutex(&self.unready_components);
        if unready.values().any(|cause| cause == STOPPING) {
            return Readiness::Stopping;
        }
        match unready.iter().find(|(_, cause)| *cause != STARTING) {
            Some((component, cause)) => Readiness::Failed(format!("{component}: {cause}")),
            None if unready.is_empty() => Readiness::Ready,
            None => Readiness::Starting,
        }
    }

    /// Returns `<component>: <cause>` for the first unready component in alphabetical order.
    pub fn get_unready_reason(&self) -> Option<String> {
        let unready = lock_mutex(&self.unready_components);
        let (component, cause) = unready.first_key_value()?;
        Some(format!("{component}: {cause}"))
    }
}
