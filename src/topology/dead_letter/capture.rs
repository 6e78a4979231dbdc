//! Builds the objects for an exchange in `captureUnroutable`.

use crate::{
    diagnostic::{Finding, Reason},
    naming::{CAPTURE_ROLE, OwnerId},
    rabbitmq::snapshot::VhostSnapshot,
    topology::desired::{
        builder::TopologyBuilder,
        fallback, foreign_interference,
        state::{DesiredState, ReconcileMode, UnroutableFallback},
    },
};

/// Builds the state that captures the messages which `exchange` cannot route.
///
/// The fallback exchange is shared with the DelayQueues that target `exchange`. The capture
/// receives what their bindings do not match.
pub fn build_capture_state(
    exchange: &str,
    mode: ReconcileMode,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let owner = OwnerId::for_capture(exchange);
    let objects = TopologyBuilder::with_dlq(&owner, CAPTURE_ROLE).objects;
    let findings = foreign_interference::check_queue_risks(&owner, &objects, snapshot);
    let mut desired = DesiredState {
        findings,
        ..DesiredState::new(owner, mode, objects)
    };
    match build_capture_fallback(exchange, snapshot) {
        Ok(fallback) => desired.unroutable_fallback = Some(fallback),
        Err(finding) if mode == ReconcileMode::Active => {
            // An unreadable policy stalls the capture and leaves its objects. Any other cause ends
            // it.
            if finding.reason != Reason::UnreadablePolicy {
                desired.mode = ReconcileMode::Drain;
            }
            desired.findings.push(finding);
        }
        Err(_) => {}
    }
    desired
}

fn build_capture_fallback(
    name: &str,
    snapshot: &VhostSnapshot,
) -> Result<UnroutableFallback, Finding> {
    let Some(exchange) = snapshot.exchanges.get(name) else {
        let finding = Finding::new(
            Reason::ExchangeNotFound,
            format!("exchange {name} does not exist"),
        );
        return Err(finding.with_remedy("declare it, or remove it from captureUnroutable"));
    };
    if exchange.is_plugin() {
        let cause = format!(
            "exchange {name} belongs to the delayed-message plugin, which would pass on a copy of \
             every message at once"
        );
        return Err(Finding::new(Reason::UnsupportedTarget, cause)
            .with_remedy("remove it from captureUnroutable"));
    }
    if let Some(alternate) = fallback::find_foreign_alternate_exchange(name, snapshot) {
        let cause = format!(
            "exchange {name} already has the alternate exchange {alternate}, which is left alone"
        );
        let remedy = format!("remove that, or remove {name} from captureUnroutable");
        return Err(Finding::new(Reason::OwnAlternateExchange, cause).with_remedy(remedy));
    }
    fallback::build_unbound_fallback(name, snapshot)
}
