//! Applies a vhost's plan, and reports the drift that it corrects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::events::EventLog;
use crate::{
    api::{pool::GatewayEventKind, status::IncidentReason},
    rabbitmq::{
        gateway_lock::GatewayLock, model::Binding, operation::Operation, snapshot::VhostSnapshot,
    },
    topology::gateway::{VhostPlan, exchanges::find_affected_exchange},
};

/// How long an exchange is left out of the plans after one of its operations has failed, so that
/// it does not block the operations for the others.
const RETRY_DELAY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct RepairHistory {
    /// By exchange name.
    failure_times: BTreeMap<String, Instant>,
    /// The exchanges that have needed no change at some time. A later change is drift.
    completed_names: BTreeSet<String>,
}

impl RepairHistory {
    /// Returns the exchanges whose last operation failed within [`RETRY_DELAY`].
    pub fn list_postponed_exchanges(&mut self) -> BTreeSet<String> {
        self.failure_times
            .retain(|_, time| time.elapsed() < RETRY_DELAY);
        self.failure_times.keys().cloned().collect()
    }

    pub fn record_complete_exchanges(&mut self, vhost_plan: &VhostPlan) {
        self.completed_names
            .retain(|name| vhost_plan.worker_stores.contains_key(name));
        self.completed_names
            .extend(vhost_plan.complete_exchange_names.iter().cloned());
    }

    /// Applies the operations of `vhost_plan` to the broker and to `snapshot`, until one fails.
    pub async fn apply_plan(
        &mut self,
        vhost_plan: &VhostPlan,
        snapshot: &mut VhostSnapshot,
        lock: &mut GatewayLock<'_>,
        event_log: &EventLog,
    ) -> Result<()> {
        let plan = &vhost_plan.plan;
        let repair_count = plan.changes.len() - vhost_plan.migration_operation_count;
        for (index, operation) in plan.iter_operations().enumerate() {
            let exchange_name = find_affected_exchange(operation, snapshot);
            if let Err(error) = lock.apply_operation(operation).await {
                self.failure_times
                    .extend(exchange_name.map(|name| (name, Instant::now())));
                return Err(error);
            }
            let was_complete = match &exchange_name {
                Some(name) => self.completed_names.contains(name),
                None => self.completed_names.len() == vhost_plan.worker_stores.len(),
            };
            if index < repair_count && was_complete {
                let drift = operation.describe_drift(snapshot);
                event_log.record_event(GatewayEventKind::DriftCorrected(drift));
            }
            if let Operation::Unbind(binding) = operation
                && vhost_plan.bypass_bindings.contains(binding)
            {
                let message = describe_bypass(binding);
                event_log.record_event(GatewayEventKind::Incident(
                    IncidentReason::DelayBypassed,
                    message,
                ));
            }
            snapshot.apply_operation(operation);
        }
        Ok(())
    }
}

fn describe_bypass(binding: &Binding) -> String {
    format!(
        "exchange {} was bound to {} without the gateway, and delivered messages without their \
         delay until that was repaired; connect the application that binds it through the gateway",
        binding.source, binding.destination
    )
}
