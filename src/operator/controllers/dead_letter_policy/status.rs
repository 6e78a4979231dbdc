//! Describes the queues and exchanges of a DeadLetterPolicy in its status.

use std::collections::{BTreeMap, BTreeSet};

use super::claims::Claims;
use crate::{
    api::dead_letter_policy::{DeadLetterPolicyDetail, DeadLetterPolicySpec, SourceStatus},
    diagnostic::{Finding, Severity},
    operator::outcome::ReconcileOutcome,
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::{
        dead_letter::{self, group::GroupState},
        desired::state::{DesiredState, ReconcileMode},
        plan::OwnerPlan,
    },
};

/// How many of the queues that only a pattern selects, or once selected, the status lists.
const MAX_MATCHED_ENTRY_COUNT: usize = 50;

/// The values of `state` in `status.queues` and `status.exchanges`, the most urgent first. The
/// names are part of the API.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum SourceState {
    /// It has a finding with [`Severity::Stalled`].
    Stalled,
    /// It has changes that `driftPolicy: Report` has left unapplied.
    Drifted,
    /// Its most severe finding is [`Severity::Waiting`].
    Waiting,
    /// Its objects are being removed.
    Draining,
    /// Its most severe finding is [`Severity::Degraded`].
    Degraded,
    /// The source has no finding.
    Active,
    /// The reconcile ended before the state was determined.
    Unknown,
}

/// What is known about one queue or exchange.
struct SourceEntry {
    node: TopologyNode,
    mode: ReconcileMode,
    /// True if the spec has never listed it by name, as far as the status shows.
    is_matched: bool,
    /// The findings that its plan does not have.
    findings: Vec<Finding>,
    pending_count: Option<i64>,
    dlq_depth: Option<i64>,
    /// False if it neither has nor gets objects. It then has no counts to add to the total.
    has_objects: bool,
}

impl SourceEntry {
    fn without_objects(node: TopologyNode, is_matched: bool, findings: Vec<Finding>) -> Self {
        Self {
            node,
            mode: ReconcileMode::Active,
            is_matched,
            findings,
            pending_count: None,
            dlq_depth: None,
            has_objects: false,
        }
    }
}

/// The entries of one reconcile. Those of the sources come first, in their order.
pub struct SourceReport {
    entries: Vec<SourceEntry>,
    /// The pending count and the DLQ depth of the retry group, if it has objects.
    group_counts: Option<(Option<i64>, Option<i64>)>,
    pattern_conflicts: Vec<Finding>,
}

impl SourceReport {
    /// `states` has the desired state of each of `claims.sources`.
    pub fn new(
        claims: &Claims,
        mode: ReconcileMode,
        states: &[DesiredState],
        group: Option<&GroupState>,
        snapshot: &VhostSnapshot,
    ) -> Self {
        let has_objects = |desired: &DesiredState| {
            desired.mode == ReconcileMode::Active
                || !desired.owner.list_owned_nodes(snapshot).is_empty()
        };
        let build_entry =
            |(source, desired): (&dead_letter::SourceNode, &DesiredState)| SourceEntry {
                node: source.node.clone(),
                mode: source.select_mode(mode),
                is_matched: source.is_matched,
                findings: Vec::new(),
                pending_count: desired.owner.get_pending_count(snapshot),
                dlq_depth: desired.owner.get_dlq_depth(snapshot),
                has_objects: has_objects(desired),
            };
        let mut entries = Vec::from_iter(claims.sources.iter().zip(states).map(build_entry));
        let source_nodes = BTreeSet::from_iter(claims.sources.iter().map(|source| &source.node));
        for (name, findings) in group.iter().flat_map(|group| &group.queue_findings) {
            let node = TopologyNode::Queue(name.clone());
            if !source_nodes.contains(&node) {
                entries.push(SourceEntry::without_objects(node, true, findings.clone()));
            }
        }
        let mut pattern_conflicts = Vec::new();
        if mode == ReconcileMode::Active {
            pattern_conflicts.clone_from(&claims.pattern_conflicts);
            for (node, finding) in &claims.lost_sources {
                entries.push(SourceEntry::without_objects(
                    node.clone(),
                    false,
                    vec![finding.clone()],
                ));
            }
        }
        let group_counts = group
            .filter(|group| has_objects(&group.desired))
            .map(|group| {
                let owner = &group.desired.owner;
                (
                    owner.get_pending_count(snapshot),
                    owner.get_dlq_depth(snapshot),
                )
            });
        Self {
            entries,
            group_counts,
            pattern_conflicts,
        }
    }

    /// Adds `finding` to the entry of `node`, if it has one.
    pub fn add_finding(&mut self, node: &TopologyNode, finding: Finding) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.node == *node) {
            entry.findings.push(finding);
        }
    }

    /// Returns the pending count and the DLQ depth of the whole resource.
    pub fn get_total_counts(&self) -> (Option<i64>, Option<i64>) {
        let entries = self.entries.iter().filter(|entry| entry.has_objects);
        let counts = entries
            .map(|entry| (entry.pending_count, entry.dlq_depth))
            .chain(self.group_counts);
        (
            counts.clone().map(|(pending_count, _)| pending_count).sum(),
            counts.map(|(_, dlq_depth)| dlq_depth).sum(),
        )
    }

    /// Writes the entries to the status in `outcome`, and adds their findings. `source_plans` has
    /// the plan of each source.
    pub fn record_in_outcome(
        self,
        source_plans: &[OwnerPlan],
        outcome: &mut ReconcileOutcome<DeadLetterPolicyDetail>,
    ) {
        let is_queue = |entry: &&SourceEntry| matches!(entry.node, TopologyNode::Queue(_));
        let has_one_queue = self.entries.iter().filter(is_queue).count() == 1;
        // The group does not count its messages by queue.
        let group_share = match self.group_counts {
            Some((pending_count, _)) => pending_count.filter(|count| *count == 0 || has_one_queue),
            None => Some(0),
        };
        outcome.findings.extend(self.pattern_conflicts);
        let detail = &mut outcome.status_detail;
        detail.queues.clear();
        detail.exchanges.clear();
        detail.queue_counts = BTreeMap::new();
        let mut matched_statuses = Vec::new();
        for (index, entry) in self.entries.into_iter().enumerate() {
            let plan = source_plans.get(index);
            let is_removed = entry.mode != ReconcileMode::Active
                && plan.is_some_and(|plan| plan.is_removal_complete);
            if is_removed && outcome.is_plan_applied {
                continue;
            }
            let plan_findings = plan.iter().flat_map(|plan| &plan.findings);
            let mut findings = Vec::from_iter(plan_findings.chain(&entry.findings));
            let mut state = select_state(entry.mode, &findings);
            if plan.is_some_and(|plan| plan.has_changes) && !outcome.is_plan_applied {
                state = SourceState::Drifted;
                findings.clear();
            }
            let mut status = SourceStatus {
                name: entry.node.name().into(),
                state: state.to_string(),
                reasons: findings
                    .iter()
                    .map(|finding| finding.reason.to_string())
                    .collect(),
                pending: entry.pending_count,
                dlq_depth: entry.dlq_depth,
            };
            outcome.findings.extend(entry.findings);
            if let TopologyNode::Exchange(_) = entry.node {
                detail.exchanges.push(status);
                continue;
            }
            status.pending = [status.pending, group_share].into_iter().sum();
            *detail.queue_counts.entry(status.state.clone()).or_default() += 1;
            let has_dead_letters = status.dlq_depth > Some(0);
            if !entry.is_matched {
                detail.queues.push(status);
            } else if state != SourceState::Active || has_dead_letters {
                matched_statuses.push((
                    (
                        state == SourceState::Stalled,
                        has_dead_letters,
                        std::cmp::Reverse(state),
                    ),
                    status,
                ));
            }
        }
        matched_statuses.sort_by_key(|(urgency, _)| std::cmp::Reverse(*urgency));
        let matched_statuses = matched_statuses.into_iter().take(MAX_MATCHED_ENTRY_COUNT);
        detail
            .queues
            .extend(matched_statuses.map(|(_, status)| status));
    }
}

fn select_state(mode: ReconcileMode, findings: &[&Finding]) -> SourceState {
    let has_severity = |severity| {
        findings
            .iter()
            .any(|finding| finding.reason.get_severity() == severity)
    };
    match mode {
        ReconcileMode::Active if has_severity(Severity::Stalled) => SourceState::Stalled,
        ReconcileMode::Active if has_severity(Severity::Waiting) => SourceState::Waiting,
        ReconcileMode::Active if has_severity(Severity::Degraded) => SourceState::Degraded,
        ReconcileMode::Active => SourceState::Active,
        ReconcileMode::Drain | ReconcileMode::Destroy => SourceState::Draining,
    }
}

/// True if `detail` has an entry for each queue and exchange that `spec` lists.
pub fn lists_spec_nodes(detail: &DeadLetterPolicyDetail, spec: &DeadLetterPolicySpec) -> bool {
    let status_nodes = BTreeSet::from_iter(dead_letter::list_status_nodes(detail));
    dead_letter::list_spec_nodes(spec).all(|node| status_nodes.contains(&node))
}

/// Returns `stored_detail` with an entry in the state `Unknown` for each of its nodes and of
/// `spec`.
pub fn build_unknown_detail(
    spec: &DeadLetterPolicySpec,
    stored_detail: &DeadLetterPolicyDetail,
) -> DeadLetterPolicyDetail {
    let mut detail = DeadLetterPolicyDetail {
        retry_exchange: stored_detail.retry_exchange.clone(),
        pool: stored_detail.pool.clone(),
        ..DeadLetterPolicyDetail::default()
    };
    for source in dead_letter::list_source_nodes(spec, Some(stored_detail)) {
        let entries = match source.node {
            TopologyNode::Queue(_) => &mut detail.queues,
            TopologyNode::Exchange(_) => &mut detail.exchanges,
        };
        entries.push(SourceStatus {
            name: source.node.name().into(),
            state: SourceState::Unknown.to_string(),
            reasons: Vec::new(),
            pending: None,
            dlq_depth: None,
        });
    }
    detail
}
