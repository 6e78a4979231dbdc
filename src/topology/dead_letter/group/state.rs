//! Builds the desired state of a retry group.

use std::collections::{BTreeMap, BTreeSet};

use super::{adoption, coverage, identity, inputs::GroupInputs, overlays::OverlaySet};
use crate::{
    diagnostic::Finding,
    naming::{DLQ_EXCHANGE_ROLE, OUTPUT_FALLBACK_ROLE, RETURN_EXCHANGE_ROLE},
    rabbitmq::{model::Policy, snapshot::VhostSnapshot},
    topology::{
        constants::exchange_type,
        desired::{
            builder::TopologyBuilder,
            foreign_interference,
            state::{DesiredPolicy, DesiredState, ReconcileMode},
        },
        policy_match,
        strategy::stores::{StoreKind, recovery},
    },
};

pub struct GroupState {
    pub desired: DesiredState,
    /// By name, the problems of each selected queue that is listed or exists.
    pub queue_findings: BTreeMap<String, Vec<Finding>>,
    /// The queues of the application that the worker must consume.
    pub sinks: BTreeSet<String>,
    /// The selected queues that Dormouse must leave alone.
    pub(in crate::topology::dead_letter) unsupported_queues: BTreeSet<String>,
    /// The group's policies, if the broker has all of them.
    pub(in crate::topology::dead_letter) stored_policies: Option<Vec<Policy>>,
    pub(in crate::topology::dead_letter) has_worker: bool,
}

impl GroupInputs {
    /// Returns `Active` while a queue dead-letters to the group, or is to.
    pub fn select_mode(&self, snapshot: &VhostSnapshot) -> ReconcileMode {
        let is_used = !self.queues.is_empty()
            || identity::iter_overlays(&self.owner, snapshot)
                .next()
                .is_some();
        match self.resource_mode {
            ReconcileMode::Destroy => ReconcileMode::Destroy,
            _ if is_used => ReconcileMode::Active,
            _ => ReconcileMode::Drain,
        }
    }

    pub fn build_state(&self, snapshot: &VhostSnapshot) -> GroupState {
        let owner = &self.owner;
        let mut desired = self.build_objects(snapshot);
        let coverage = coverage::evaluate_queues(self, snapshot);
        let overlay_set = OverlaySet::new(self, &coverage, snapshot);
        desired.findings.extend(overlay_set.findings);
        let policies = overlay_set.policies;

        let is_stored = |policy| policy_match::is_policy_stored(policy, snapshot);
        let is_in_force = !overlay_set.is_postponed && policies.iter().all(is_stored);
        let build_desired_policy = |name: &String, policy: Option<&Policy>| DesiredPolicy {
            name: name.clone(),
            policy: policy.cloned(),
            depends_on: owner.get_dlq_node(),
        };
        let required_names = BTreeSet::from_iter(policies.iter().map(|policy| &policy.name));
        let mut obsolete_policies = Vec::from_iter(identity::iter_policies(owner, snapshot));
        obsolete_policies.retain(|policy| !required_names.contains(&policy.name));
        // An exception outlives the policy from which it exempts a queue.
        obsolete_policies.sort_by_key(|policy| policy.priority);
        desired.policies.extend(
            obsolete_policies
                .iter()
                .map(|policy| build_desired_policy(&policy.name, None)),
        );
        // An exception for a new queue is not a repair. With a new class, it must be written first.
        let (exceptions, classes): (Vec<_>, Vec<_>) = policies
            .iter()
            .partition(|policy| policy.priority >= overlay_set.exception_priority);
        if classes.into_iter().all(is_stored) {
            desired.maintained_policy_names = exceptions
                .iter()
                .map(|policy| policy.name.clone())
                .collect();
        }
        desired.source_policies = policies.clone();
        let mut sinks = BTreeSet::new();
        if desired.mode == ReconcileMode::Active && !overlay_set.is_postponed {
            desired.adoption_operations =
                adoption::plan_operations(&coverage.adoptions, self, snapshot);
            sinks = coverage.list_sinks();
        }
        GroupState {
            desired,
            sinks,
            queue_findings: coverage.findings,
            unsupported_queues: coverage.unsupported_queues,
            stored_policies: is_in_force.then_some(policies),
            has_worker: self.has_worker,
        }
    }

    fn build_objects(&self, snapshot: &VhostSnapshot) -> DesiredState {
        let owner = &self.owner;
        let store = StoreKind::Ladder;
        let mut builder = TopologyBuilder::with_dlq(owner, DLQ_EXCHANGE_ROLE);
        let probe_exchange =
            builder.add_exchange(OUTPUT_FALLBACK_ROLE, exchange_type::HEADERS, None, |_| {
                Vec::new()
            });
        let return_exchange = builder.add_scheduler_bound_exchange(
            RETURN_EXCHANGE_ROLE,
            exchange_type::DIRECT,
            snapshot,
        );
        let redis_id = "";
        let mut worker_nodes = builder.add_store_objects(store, redis_id, snapshot);
        worker_nodes.extend([probe_exchange, return_exchange]);
        builder.add_entry_exchange_pair(&owner.get_queue_node(&store.get_inbox_role()));

        let mut desired =
            DesiredState::new(owner.clone(), self.select_mode(snapshot), builder.objects);
        if self.has_worker {
            desired.in_use_nodes = worker_nodes;
        }
        desired
            .policies
            .push(recovery::build_recovery_policy(owner, store, snapshot));
        desired.findings =
            foreign_interference::check_queue_risks(owner, &desired.objects, snapshot);
        desired
    }
}
