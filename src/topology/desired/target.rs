//! Resolves the target of a DelayQueue against the broker.

use crate::{
    api::delay_queue::{Destination, Target},
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    rabbitmq::{
        model::{Arguments, Exchange, Queue, TopologyNode},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::constants::exchange_type,
};

/// A target that exists, or that `declaration` creates.
pub struct ResolvedTarget {
    pub node: TopologyNode,
    pub declaration: Option<Operation>,
}

/// Fails if `target` is an exchange of the delayed-message plugin, or is missing and may not be
/// created.
pub fn resolve_target(
    target: &Target,
    owner: &OwnerId,
    snapshot: &VhostSnapshot,
) -> Result<ResolvedTarget, Finding> {
    let node = get_target_node(target);
    if let TopologyNode::Exchange(name) = &node
        && snapshot
            .exchanges
            .get(name)
            .is_some_and(Exchange::is_plugin)
    {
        let cause = format!(
            "exchange {name} belongs to the delayed-message plugin, which would delay messages a \
             second time"
        );
        let remedy = "create a plain exchange with the same bindings and make that the target";
        return Err(Finding::new(Reason::UnsupportedTarget, cause).with_remedy(remedy));
    }
    if snapshot.contains_node(&node) {
        return Ok(ResolvedTarget {
            node,
            declaration: None,
        });
    }
    if !target.should_create {
        let dlq_name = owner.get_dlq_name();
        let cause = format!(
            "the target, {node}, does not exist, so messages that fall due go to {dlq_name}"
        );
        return Err(Finding::new(Reason::TargetNotFound, cause)
            .with_remedy("declare it, or set target.create"));
    }
    Ok(ResolvedTarget {
        declaration: Some(build_default_declaration(&node)),
        node,
    })
}

pub fn get_target_node(target: &Target) -> TopologyNode {
    match &target.destination {
        Destination::Exchange(name) => TopologyNode::Exchange(name.clone()),
        Destination::Queue(name) => TopologyNode::Queue(name.clone()),
    }
}

/// Returns the operation that declares `node` as a topic exchange or a quorum queue, without an
/// owner marker.
pub fn build_default_declaration(node: &TopologyNode) -> Operation {
    match node {
        TopologyNode::Exchange(name) => {
            Operation::DeclareExchange(Exchange::new(name, exchange_type::TOPIC, Arguments::new()))
        }
        TopologyNode::Queue(name) => {
            Operation::DeclareQueue(Queue::new_quorum(name, Arguments::new()))
        }
    }
}
