//! Builds the desired states of one DeadLetterPolicy, for the operator and for a preview.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::{
    capture,
    group::{self, GroupInputs, GroupState},
    ladder, retry,
    sources::SourceNode,
};
use crate::{
    api::{
        dead_letter_policy::{DeadLetterPolicy, ExistingDeadLetterExchange, RetryStrategy},
        pool::{RetrySettings, WorkerSpec},
        queue_selector::QueueSelector,
        retry::{MAX_TIERS_RETRY_COUNT, Retry},
    },
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::desired::{
        policies,
        state::{DesiredPolicy, DesiredState, ReconcileMode},
    },
    util::duration::DurationMs,
};

/// What the other DeadLetterPolicies in a vhost have.
#[derive(Default)]
pub struct PeerClaims {
    /// The names and patterns that those which are not deleted win against each other.
    pub queues: QueueSelector,
    pub group_names: BTreeSet<String>,
}

pub struct PolicyBuilder<'a> {
    pub resource: &'a DeadLetterPolicy,
    pub mode: ReconcileMode,
    pub retry_delays: &'a [DurationMs],
    /// The sources, names and patterns for which no other resource has a better claim.
    pub sources: &'a [SourceNode],
    pub queues: &'a QueueSelector,
    pub peers: &'a PeerClaims,
}

impl PolicyBuilder<'_> {
    fn is_active_under(&self, strategy: RetryStrategy) -> bool {
        self.mode == ReconcileMode::Active && self.resource.spec.strategy == strategy
    }

    /// Returns the name of the resource's retry group, if it has or needs one.
    pub fn select_group_name(
        &self,
        recorded_name: Option<&str>,
        snapshot: &VhostSnapshot,
    ) -> Option<String> {
        if recorded_name.is_some() || self.mode != ReconcileMode::Active {
            return recorded_name.map(str::to_owned);
        }
        let claimed_names = &self.peers.group_names;
        group::find_adoptable_group(self.queues, claimed_names, snapshot).or_else(|| {
            let namespace = self.resource.namespace().unwrap_or_default();
            let is_needed = self.is_active_under(RetryStrategy::Ladder) && !self.queues.is_empty();
            is_needed.then(|| {
                group::generate_group_name(&namespace, &self.resource.name_any(), claimed_names)
            })
        })
    }

    /// Returns the inputs for the group `name`, with a worker that is running and ready.
    pub fn build_group_inputs(&self, name: &str, snapshot: &VhostSnapshot) -> GroupInputs {
        let mut queues = QueueSelector::default();
        let mut claimed_queues = self.peers.queues.clone();
        if self.is_active_under(RetryStrategy::Ladder) {
            queues.clone_from(self.queues);
            // A pattern that is lost in a conflict keeps the queues that no other resource takes.
            claimed_queues
                .patterns
                .extend(self.resource.spec.build_queue_selector().patterns);
        } else if self.is_active_under(RetryStrategy::Tiers) {
            claimed_queues.add_selector(self.queues.clone());
        }
        let queue_names = self.sources.iter().filter_map(|source| match &source.node {
            TopologyNode::Queue(name) => Some(name.clone()),
            TopologyNode::Exchange(_) => None,
        });
        GroupInputs {
            owner: OwnerId::for_retry_group(name),
            resource_mode: self.mode,
            queues,
            dlq_sources: queue_names
                .filter(|name| ladder::has_dlq(name, snapshot))
                .collect(),
            delivery_limit: self.resource.spec.delivery_limit,
            should_adopt: self.resource.spec.existing_dead_letter_exchange
                == ExistingDeadLetterExchange::Adopt,
            consumed_sinks: BTreeSet::new(),
            queues_with_foreign_consumers: BTreeSet::new(),
            claimed_queues,
            claimed_group_names: self.peers.group_names.clone(),
            has_worker: true,
            is_worker_ready: true,
        }
    }

    /// Returns the settings of the worker for the group `name`, without its sinks.
    pub fn build_worker_spec(&self, name: &str) -> WorkerSpec {
        let spec = &self.resource.spec;
        let settings = RetrySettings {
            queues: self.queues.clone(),
            sinks: BTreeSet::new(),
            delays_ms: self
                .retry_delays
                .iter()
                .map(|delay| delay.as_millis())
                .collect(),
            jitter_percent: spec.retry.as_ref().map_or(0, Retry::get_jitter_percent),
        };
        WorkerSpec {
            vhost: spec.rabbitmq.vhost.clone(),
            exchange: name.into(),
            retry: Some(settings),
            ..WorkerSpec::default()
        }
    }

    /// Returns the desired state of each of `self.sources`.
    pub fn build_source_states(
        &self,
        group: Option<&GroupState>,
        snapshot: &VhostSnapshot,
    ) -> Vec<DesiredState> {
        let build_state = |source: &SourceNode| match (&source.node, group) {
            (TopologyNode::Queue(_), Some(group))
                if !self.is_active_under(RetryStrategy::Tiers) || !source.is_in_spec =>
            {
                self.build_group_source_state(source, group, snapshot)
            }
            _ => self.build_standalone_state(&source.node, source.select_mode(self.mode), snapshot),
        };
        self.sources.iter().map(build_state).collect()
    }

    fn build_standalone_state(
        &self,
        node: &TopologyNode,
        mode: ReconcileMode,
        snapshot: &VhostSnapshot,
    ) -> DesiredState {
        let delay_count = self.retry_delays.len().min(MAX_TIERS_RETRY_COUNT);
        let delivery_limit = self.resource.spec.delivery_limit;
        build_standalone_state(
            node,
            &self.retry_delays[..delay_count],
            delivery_limit,
            mode,
            snapshot,
        )
    }

    /// Builds the state of a queue that `group` covers, has covered or is about to cover.
    fn build_group_source_state(
        &self,
        source: &SourceNode,
        group: &GroupState,
        snapshot: &VhostSnapshot,
    ) -> DesiredState {
        let name = source.node.name();
        let mut mode = source.select_mode(self.mode);
        let findings = group.queue_findings.get(name).cloned().unwrap_or_default();
        let has_dlq = ladder::has_dlq(name, snapshot);
        let has_tiers_overlay = snapshot
            .policies
            .contains_key(&policies::get_overlay_name(&source.node));
        let has_never_existed =
            !has_dlq && !has_tiers_overlay && !snapshot.contains_node(&source.node);
        // Without a pending retry, no further message can come from a queue that has been deleted.
        let is_abandoned = source.is_matched
            && !snapshot.contains_node(&source.node)
            && snapshot.is_reported_empty(&OwnerId::for_retries(name).get_dlq_node())
            && group.desired.owner.get_pending_count(snapshot) == Some(0);
        if mode == ReconcileMode::Active
            && (has_never_existed || is_abandoned || group.unsupported_queues.contains(name))
        {
            mode = ReconcileMode::Drain;
        }
        if mode == ReconcileMode::Active && (!has_tiers_overlay || group.stored_policies.is_some())
        {
            let mut desired = ladder::build_ladder_state(source, group, snapshot);
            desired.findings.splice(0..0, findings);
            return desired;
        }
        let mut desired = self.build_standalone_state(&source.node, mode, snapshot);
        if mode == ReconcileMode::Active {
            let cause =
                format!("queue {name} moves to strategy Ladder once its scheduler is ready");
            desired
                .findings
                .push(Finding::new(Reason::SchedulerNotReady, cause));
            return desired;
        }
        desired.findings.splice(0..0, findings);
        let dlq = desired.owner.get_dlq_node();
        // A DLQ needs a policy of its own only if its messages make it outlive the group.
        let has_messages = snapshot.get_message_count(&dlq) > Some(0);
        desired
            .policies
            .retain(|policy| has_messages || snapshot.policies.contains_key(&policy.name));
        if has_dlq && group.has_worker && source.is_in_spec && self.mode == ReconcileMode::Drain {
            desired.in_use_nodes.push(dlq);
        }
        desired
    }
}

/// Builds the desired state for a `source` that needs no retry group: the retries of a queue under
/// strategy Tiers, or the capture for an exchange. `retry_delays` and `delivery_limit` apply only
/// to a queue.
pub fn build_standalone_state(
    source: &TopologyNode,
    retry_delays: &[DurationMs],
    delivery_limit: Option<i32>,
    mode: ReconcileMode,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let mut desired = match source {
        TopologyNode::Queue(name) => {
            retry::build_retry_state(name, retry_delays, delivery_limit, mode, snapshot)
        }
        TopologyNode::Exchange(name) => capture::build_capture_state(name, mode, snapshot),
    };
    // The shared override policy cannot match these DLQs by suffix, because applications use the
    // same suffixes.
    let owner = &desired.owner;
    let name = policies::get_dlq_policy_name(owner);
    let policy = policies::build_override_policy(
        snapshot,
        &name,
        policies::build_exact_pattern(&owner.get_dlq_name()),
    );
    desired.policies.push(DesiredPolicy {
        name,
        policy: Some(policy),
        depends_on: owner.get_dlq_node(),
    });
    desired
}
