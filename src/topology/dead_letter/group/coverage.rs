//! Evaluates each existing queue that a retry group selects.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    adoption::{Adoption, AdoptionPlanner},
    inputs::GroupInputs,
};
use crate::{
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    rabbitmq::{
        model::{Arguments, OWNER_ARGUMENT, Queue},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::queue_type,
        dead_letter::source_queue::{self, QueueDefinition},
        desired::{queues::build_dlq, state::DesiredObject},
        plan::diff::find_conflict,
    },
};

#[derive(Default)]
pub struct Coverage {
    /// By name, the policy definition that each covered queue needs.
    pub definitions: BTreeMap<String, Arguments>,
    pub unsupported_queues: BTreeSet<String>,
    pub adoptions: Vec<Adoption>,
    /// By name, for each queue that is listed or exists.
    pub findings: BTreeMap<String, Vec<Finding>>,
}

impl Coverage {
    pub fn list_sinks(&self) -> BTreeSet<String> {
        let find_sink = |adoption: &Adoption| match adoption {
            Adoption::Sink(name) => Some(name.clone()),
            Adoption::Binding(..) => None,
        };
        self.adoptions.iter().filter_map(find_sink).collect()
    }
}

/// True if a pattern can select `queue`. Only a listed queue of another kind is an error.
fn is_selectable(queue: &Queue) -> bool {
    [queue_type::QUORUM, queue_type::CLASSIC].contains(&queue.kind.as_str())
        && !queue.arguments.contains_key(OWNER_ARGUMENT)
}

pub fn evaluate_queues(inputs: &GroupInputs, snapshot: &VhostSnapshot) -> Coverage {
    let selector = &inputs.queues;
    let matched_queues = snapshot
        .queues
        .values()
        .filter(|queue| selector.matches_pattern(&queue.name) && is_selectable(queue));
    let mut names = selector.names.clone();
    names.extend(matched_queues.map(|queue| queue.name.clone()));

    let mut coverage = Coverage::default();
    let adoption_planner = inputs
        .should_adopt
        .then(|| AdoptionPlanner::new(inputs, snapshot));
    for name in names {
        let dlq = DesiredObject::Queue(build_dlq(&OwnerId::for_retries(&name)));
        let dlq_conflict =
            find_conflict(&dlq, snapshot).filter(|finding| finding.reason == Reason::ForeignObject);
        let mut result = match dlq_conflict {
            Some(finding) => QueueDefinition::Unsupported(finding),
            None => source_queue::build_queue_definition(
                &name,
                &inputs.owner.base_name,
                inputs.delivery_limit,
                inputs.should_adopt,
                snapshot,
            ),
        };
        if let (QueueDefinition::Supported(..), Some(planner)) = (&result, &adoption_planner) {
            match planner.plan_adoption(&snapshot.queues[&name]).transpose() {
                Ok(adoption) => coverage.adoptions.extend(adoption),
                Err(finding) => result = QueueDefinition::Unsupported(finding),
            }
        }
        let findings = match result {
            QueueDefinition::Supported(definition, findings) => {
                coverage.definitions.insert(name.clone(), definition);
                findings
            }
            QueueDefinition::Unsupported(finding) => {
                coverage.unsupported_queues.insert(name.clone());
                vec![finding]
            }
            QueueDefinition::Unknown(finding) => vec![finding],
        };
        coverage.findings.insert(name, findings);
    }
    coverage
}
