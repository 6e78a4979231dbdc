//! The changes that Dormouse makes to a broker.

use std::fmt;

use super::model::{
    Binding, Exchange, Permissions, Policy, Queue, TopologyNode, User, arguments_to_json,
};

/// One write to the management API. It is displayed as a verb and an object: `create queue jobs`.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    DeclareExchange(Exchange),
    DeclareQueue(Queue),
    Bind(Binding),
    Unbind(Binding),
    PutPolicy(Policy),
    DeletePolicy(String),
    DeleteNode(TopologyNode),
    PutUser(User),
    PutPermissions(Permissions),
    /// Removes the permissions in the vhost of the user with this name.
    DeletePermissions(String),
    DeleteUser(String),
}

impl Operation {
    /// Returns the type and name of the affected object, such as `queue jobs`.
    pub fn describe_object(&self) -> String {
        match self {
            Self::DeclareExchange(exchange) => exchange.to_node().to_string(),
            Self::DeclareQueue(queue) => queue.to_node().to_string(),
            Self::Bind(binding) | Self::Unbind(binding) => binding.to_string(),
            Self::PutPolicy(Policy { name, .. }) | Self::DeletePolicy(name) => {
                format!("policy {name}")
            }
            Self::DeleteNode(node) => node.to_string(),
            Self::PutUser(User { name, .. }) | Self::DeleteUser(name) => format!("user {name}"),
            Self::PutPermissions(Permissions { user, .. }) | Self::DeletePermissions(user) => {
                format!("permissions of user {user}")
            }
        }
    }

    /// Returns the settings of the exchange, queue, policy or permissions that the operation
    /// writes.
    pub fn format_settings(&self) -> Option<String> {
        match self {
            Self::DeclareExchange(exchange) => Some(format!(
                "{} {}",
                exchange.kind,
                arguments_to_json(&exchange.arguments)
            )),
            Self::DeclareQueue(queue) => Some(arguments_to_json(&queue.arguments).to_string()),
            Self::PutPolicy(policy) => Some(policy.format_summary()),
            Self::PutPermissions(permissions) => Some(permissions.format_summary()),
            _ => None,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self {
            Self::DeclareExchange(_) | Self::DeclareQueue(_) | Self::Bind(_) => "create",
            Self::PutPolicy(_) | Self::PutUser(_) | Self::PutPermissions(_) => "set",
            Self::Unbind(_)
            | Self::DeletePolicy(_)
            | Self::DeleteNode(_)
            | Self::DeletePermissions(_)
            | Self::DeleteUser(_) => "remove",
        };
        write!(formatter, "{verb} {}", self.describe_object())
    }
}
