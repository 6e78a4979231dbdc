//! Finds foreign bindings that receive a copy of each message before its delay has elapsed.

use crate::{
    diagnostic::{Finding, Reason},
    naming::{GRACE_EXCHANGE_ROLE, GRACE_ROLE},
    rabbitmq::{
        model::{Binding, TopologyNode},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::desired::state::{DesiredObject, DesiredState, ReconcileMode},
};

/// Returns the bindings in `snapshot` from the exchanges of `desired` that bypass its delay.
pub fn find_bypasses(desired: &DesiredState, snapshot: &VhostSnapshot) -> Vec<Binding> {
    if desired.mode != ReconcileMode::Active {
        return Vec::new();
    }
    let marker = desired.owner.to_marker();
    let is_owned = |node: &TopologyNode| snapshot.get_owner_marker(node) == Some(&marker);
    let mut bypasses = Vec::new();
    for object in &desired.objects {
        let DesiredObject::Exchange(exchange, expected_bindings) = object else {
            continue;
        };
        if snapshot.get_bindings_from(&exchange.name) == expected_bindings {
            continue;
        }
        let is_foreign = |binding: &&Binding| {
            !expected_bindings.contains(binding) && !is_owned(&binding.destination)
        };
        let mut foreign_bindings = snapshot
            .get_bindings_from(&exchange.name)
            .iter()
            .filter(is_foreign)
            .peekable();
        // The plugin's exchange routes a message only when it is due.
        if foreign_bindings.peek().is_some()
            && !exchange.is_plugin()
            && is_owned(&exchange.to_node())
            && leads_to_delay(expected_bindings, desired)
        {
            bypasses.extend(foreign_bindings.cloned());
        }
    }
    bypasses
}

/// True if one of `bindings` leads to an object of `desired` that precedes the end of the delay.
fn leads_to_delay(bindings: &[Binding], desired: &DesiredState) -> bool {
    let nodes_after_delay = [
        TopologyNode::Queue(desired.owner.get_dlq_name()),
        TopologyNode::Queue(desired.owner.get_object_name(GRACE_ROLE)),
        TopologyNode::Exchange(desired.owner.get_object_name(GRACE_EXCHANGE_ROLE)),
    ];
    let mut nodes_before_delay = desired
        .objects
        .iter()
        .map(DesiredObject::to_node)
        .filter(|node| !nodes_after_delay.contains(node));
    nodes_before_delay.any(|node| bindings.iter().any(|binding| binding.destination == node))
}

/// True if applying `operation` removes `binding`.
pub fn is_removed_by(binding: &Binding, operation: &Operation) -> bool {
    match operation {
        Operation::Unbind(removed) => removed == binding,
        Operation::DeleteNode(TopologyNode::Exchange(name)) => *name == binding.source,
        _ => false,
    }
}

/// Returns the incident message for a `binding` that the operator has removed.
pub fn describe_removed_bypass(binding: &Binding, remedy: &str) -> String {
    let Binding {
        source,
        destination,
        ..
    } = binding;
    format!(
        "the binding from exchange {source} to {destination} was removed, because it delivered \
         messages without their delay; {remedy}"
    )
}

/// Returns the finding for a `binding` that still exists.
pub fn build_existing_bypass_finding(binding: &Binding, remedy: &str) -> Finding {
    let Binding {
        source,
        destination,
        ..
    } = binding;
    let cause = format!(
        "the binding from exchange {source} to {destination} delivers messages without \
         their delay"
    );
    Finding::new(Reason::DelayBypassed, cause).with_remedy(format!("remove it, and {remedy}"))
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use serde_json::json;

    use super::*;
    use crate::{
        api::{delay_queue::DelayQueue, resource::AnyResource},
        topology::{
            inspect::preview,
            strategy::{self, stores::StoreTopologyInputs},
        },
        util::version::Version,
    };

    /// True if a foreign binding from exchange `source` bypasses the delay of a Fixed DelayQueue.
    fn is_bypass(source: &str) -> bool {
        let spec = json!({
            "rabbitmq": {"secretRef": {"name": "rabbitmq"}},
            "exchange": "in",
            "target": {"queue": "target", "create": true},
            "strategy": "Fixed",
            "delay": "1s",
        });
        let queue = DelayQueue::new("test", serde_json::from_value(spec).unwrap());
        let mut snapshot = VhostSnapshot {
            version: Version { major: 4, minor: 2 },
            ..VhostSnapshot::default()
        };
        let resource = AnyResource::DelayQueue(queue.clone().into());
        let plan = preview::preview_plan(&resource, &snapshot, Instant::now()).unwrap();
        plan.iter_operations()
            .for_each(|operation| snapshot.apply_operation(operation));
        assert!(
            snapshot.exchanges.contains_key(source),
            "exchange {source} does not exist"
        );

        snapshot.apply_operation(&Operation::Bind(Binding::new_match_all(
            source,
            TopologyNode::Queue("tasks".into()),
        )));
        let desired = strategy::build_desired_state(
            &queue.spec.validate().unwrap(),
            &StoreTopologyInputs::default(),
            ReconcileMode::Active,
            &snapshot,
        );
        !find_bypasses(&desired, &snapshot).is_empty()
    }

    #[test]
    fn binding_before_the_delay_is_a_bypass() {
        for source in ["in", "dormouse.in.entry-spare", "dormouse.in.route-1s"] {
            assert!(is_bypass(source), "{source}");
        }
    }

    #[test]
    fn binding_after_the_delay_is_not_a_bypass() {
        for source in [
            "dormouse.in.out",
            "dormouse.in.out-spare",
            "dormouse.in.out-expired",
            "dormouse.in.dead",
        ] {
            assert!(!is_bypass(source), "{source}");
        }
    }
}
