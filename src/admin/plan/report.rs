//! The predicted effect of one manifest.

use serde::Serialize;

use super::manifest::Manifest;
use crate::{
    api::status::DrainingQueue,
    diagnostic::Severity,
    rabbitmq::{model::TopologyNode, operation::Operation, snapshot::VhostSnapshot},
    topology::{inspect::route::RouteNode, plan::Plan},
};

/// What applying one manifest would do.
#[derive(Default, Serialize)]
pub struct PlanReport {
    #[serde(rename = "file")]
    pub file_name: String,
    /// `<kind> <namespace>/<name>`.
    #[serde(rename = "resource")]
    pub resource_id: String,
    /// The reasons why the API server would reject the manifest, or the resource would stall.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub changes: Vec<ObjectChange>,
    /// Empty if the manifest is invalid.
    #[serde(skip)]
    pub vhost: String,
    /// The routes that messages would take after the changes.
    #[serde(skip)]
    pub routes: Vec<RouteNode>,
}

/// A change to one broker object.
#[derive(Serialize)]
pub struct ObjectChange {
    pub action: Action,
    #[serde(skip)]
    pub object_kind: ObjectKind,
    /// The kind and name of the object, for display.
    pub object: String,
    /// The new settings of the object, or the message count of a draining queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// What an [`ObjectChange`] does. The variant names appear in the output, in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    /// The object stops receiving messages, and is removed when it is empty.
    Drain,
    Remove,
}

/// The kind of a broker object, in alphabetical order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    Binding,
    Exchange,
    Permissions,
    Policy,
    Queue,
    User,
}

impl PlanReport {
    pub(super) fn new(manifest: &Manifest) -> Self {
        Self {
            file_name: manifest.file_name.clone(),
            resource_id: manifest.format_resource_id(),
            ..Self::default()
        }
    }

    /// Records the findings and changes of `plan`, and applies its operations to `snapshot`.
    pub(super) fn apply_plan(&mut self, plan: &Plan, snapshot: &mut VhostSnapshot) {
        for finding in plan.iter_findings() {
            let message = format!("{}: {finding}", finding.reason);
            match finding.reason.get_severity() {
                Severity::Stalled => self.errors.push(message),
                Severity::Waiting | Severity::Degraded => self.warnings.push(message),
            }
        }
        for operation in plan.changes.iter().chain(&plan.removals) {
            self.changes
                .push(ObjectChange::from_operation(operation, snapshot));
            snapshot.apply_operation(operation);
        }
        for draining in &plan.draining_queues {
            self.changes
                .push(ObjectChange::from_draining(draining, snapshot));
        }
    }
}

impl ObjectChange {
    /// `snapshot` is the state before `operation`.
    fn from_operation(operation: &Operation, snapshot: &VhostSnapshot) -> Self {
        let action = match operation {
            Operation::Unbind(_)
            | Operation::DeleteNode(_)
            | Operation::DeletePolicy(_)
            | Operation::DeletePermissions(_)
            | Operation::DeleteUser(_) => Action::Remove,
            _ if operation.is_creation(snapshot) => Action::Create,
            _ => Action::Change,
        };
        Self {
            action,
            object_kind: ObjectKind::from_operation(operation),
            object: operation.describe_object(),
            detail: operation.format_settings(),
        }
    }

    fn from_draining(draining: &DrainingQueue, snapshot: &VhostSnapshot) -> Self {
        // Under strategy Plugin, an exchange stores the messages.
        let name = draining.queue.clone();
        let node = if snapshot.queues.contains_key(&name) {
            TopologyNode::Queue(name)
        } else {
            TopologyNode::Exchange(name)
        };
        Self {
            action: Action::Drain,
            object_kind: ObjectKind::from_node(&node),
            object: node.to_string(),
            detail: draining
                .messages
                .map(|message_count| format!("{message_count} waiting")),
        }
    }
}

impl ObjectKind {
    fn from_operation(operation: &Operation) -> Self {
        match operation {
            Operation::DeclareExchange(_) => Self::Exchange,
            Operation::DeclareQueue(_) => Self::Queue,
            Operation::Bind(_) | Operation::Unbind(_) => Self::Binding,
            Operation::PutPolicy(_) | Operation::DeletePolicy(_) => Self::Policy,
            Operation::DeleteNode(node) => Self::from_node(node),
            Operation::PutUser(_) | Operation::DeleteUser(_) => Self::User,
            Operation::PutPermissions(_) | Operation::DeletePermissions(_) => Self::Permissions,
        }
    }

    fn from_node(node: &TopologyNode) -> Self {
        match node {
            TopologyNode::Exchange(_) => Self::Exchange,
            TopologyNode::Queue(_) => Self::Queue,
        }
    }
}
