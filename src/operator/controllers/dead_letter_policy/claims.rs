//! Determines which queues, patterns and exchanges belong to a DeadLetterPolicy instead of another.

use crate::{
    api::{
        dead_letter_policy::{DeadLetterPolicy, DeadLetterPolicyDetail},
        queue_selector::QueueSelector,
        shared_fields::DeletionPolicy,
    },
    diagnostic::{Finding, Reason},
    operator::conflicts::ConflictDetector,
    rabbitmq::{model::TopologyNode, snapshot::VhostSnapshot},
    topology::dead_letter::{self, PeerClaims, SourceNode},
};

#[derive(Default)]
pub struct Claims {
    /// The sources for which no other resource has a better claim.
    pub sources: Vec<SourceNode>,
    /// The names and patterns of the spec for which no other resource has a better claim.
    pub queues: QueueSelector,
    /// Each other source of the spec, with its `Conflict`.
    pub lost_sources: Vec<(TopologyNode, Finding)>,
    /// The `Conflict` of each other pattern.
    pub pattern_conflicts: Vec<Finding>,
    pub peers: PeerClaims,
}

/// Returns the `Conflict` in `result`, and fails with any other finding.
fn extract_conflict(result: Result<(), Finding>) -> Result<Option<Finding>, Finding> {
    match result {
        Err(finding) if finding.reason == Reason::Conflict => Ok(Some(finding)),
        result => result.map(|()| None),
    }
}

impl Claims {
    /// Fails if another resource has a better claim, and its broker is not known yet.
    pub fn resolve(
        detector: &ConflictDetector<DeadLetterPolicy>,
        resource: &DeadLetterPolicy,
        stored_detail: &DeadLetterPolicyDetail,
        snapshot: &VhostSnapshot,
    ) -> Result<Self, Finding> {
        let mut claims = Self::default();
        let mut requested_queues = QueueSelector::default();
        for peer in detector.list_peers_by_rank() {
            let group_name = peer
                .status
                .as_ref()
                .and_then(|status| status.detail.retry_exchange.clone());
            let is_deleted = peer.metadata.deletion_timestamp.is_some();
            // Its successor must adopt a retained group, even before the resource has disappeared.
            if !(is_deleted && peer.spec.deletion_policy == DeletionPolicy::Retain) {
                claims.peers.group_names.extend(group_name);
            }
            if !is_deleted {
                let mut selector = peer.spec.build_queue_selector();
                let requested = selector.clone();
                selector
                    .names
                    .retain(|name| !requested_queues.selects_queue(name));
                selector
                    .patterns
                    .retain(|pattern| !requested_queues.overlaps_with(pattern));
                claims.peers.queues.add_selector(selector);
                requested_queues.add_selector(requested);
            }
        }
        for pattern in resource.spec.build_queue_selector().patterns {
            let object = format!("a queue that the pattern {} can match", pattern.0);
            let result = detector.check_claim(&object, |peer| {
                peer.spec.build_queue_selector().overlaps_with(&pattern)
            });
            match extract_conflict(result)? {
                Some(finding) => claims.pattern_conflicts.push(finding),
                None => claims.queues.patterns.push(pattern),
            }
        }
        for mut source in
            dead_letter::list_existing_sources(&resource.spec, stored_detail, snapshot)
        {
            let node = source.node.clone();
            if source.is_matched {
                source.is_in_spec = claims.queues.matches_pattern(node.name());
            }
            let claims_node =
                |peer: &DeadLetterPolicy| dead_letter::selects_node(&peer.spec, &node);
            let result = if source.is_in_spec {
                detector.check_claim(&node.to_string(), claims_node)
            } else {
                detector.check_unclaimed(&node.to_string(), claims_node)
            };
            let is_listed = source.is_in_spec && !source.is_matched;
            match extract_conflict(result)? {
                Some(finding) if is_listed => claims.lost_sources.push((node, finding)),
                Some(_) => {}
                None => {
                    if let (true, TopologyNode::Queue(name)) = (is_listed, node) {
                        claims.queues.names.insert(name);
                    }
                    claims.sources.push(source);
                }
            }
        }
        Ok(claims)
    }
}
