//! The inputs of a retry group.

use std::collections::BTreeSet;

use crate::{
    api::queue_selector::QueueSelector, naming::OwnerId, topology::desired::state::ReconcileMode,
};

/// What a retry group's objects depend on, apart from the broker's state.
pub struct GroupInputs {
    pub owner: OwnerId,
    /// The mode of the whole resource.
    pub resource_mode: ReconcileMode,
    /// The queues to cover. It is empty under Tiers, and for a deleted resource.
    pub queues: QueueSelector,
    /// Covered or not, the queues whose DLQ the resource has.
    pub dlq_sources: BTreeSet<String>,
    pub delivery_limit: Option<i32>,
    /// True under `existingDeadLetterExchange: Adopt`.
    pub should_adopt: bool,
    /// The sinks that the worker is configured to consume at present.
    pub consumed_sinks: BTreeSet<String>,
    /// The candidates for a sink that a client other than a scheduler consumes.
    pub queues_with_foreign_consumers: BTreeSet<String>,
    /// The queues that another resource, or strategy Tiers, covers or is about to.
    pub claimed_queues: QueueSelector,
    /// The names of the other resources' groups.
    pub claimed_group_names: BTreeSet<String>,
    /// True if the worker is required, or has not stopped yet.
    pub has_worker: bool,
    pub is_worker_ready: bool,
}
