//! Describes the difference that an operation removes.

use crate::{
    diagnostic::Drift,
    rabbitmq::{operation::Operation, snapshot::VhostSnapshot},
    topology::policy_match,
};

impl Operation {
    /// For an operation in `Plan::changes`, returns whether it creates an object that `snapshot`
    /// lacks, rather than updating or deleting an existing one.
    pub fn is_creation(&self, snapshot: &VhostSnapshot) -> bool {
        self.describe_existing_object(snapshot).is_none()
    }

    /// For an operation in `Plan::changes`, returns the difference between it and `snapshot`.
    pub fn describe_drift(&self, snapshot: &VhostSnapshot) -> Drift {
        let found = self.describe_existing_object(snapshot);
        let expected = match self {
            Self::PutPolicy(policy) => policy.format_summary(),
            Self::PutPermissions(permissions) => permissions.format_summary(),
            Self::PutUser(_) if found.is_some() => "the scheduler's password and tag".into(),
            Self::DeleteNode(_) if found.is_some() => "as Dormouse declares it".into(),
            Self::Unbind(_) | Self::DeletePolicy(_) => "absent".into(),
            _ => "present".into(),
        };
        Drift {
            object: self.describe_object(),
            expected,
            found: found.unwrap_or("missing".into()),
            remedy: None,
        }
    }

    /// Describes the broker's copy of this operation's object. Returns `None` if it is missing.
    fn describe_existing_object(&self, snapshot: &VhostSnapshot) -> Option<String> {
        match self {
            Self::PutPolicy(policy) => {
                let stored_policy = snapshot.policies.get(&policy.name)?;
                Some(
                    match policy_match::find_outranking_policy(stored_policy, snapshot) {
                        Some(foreign_policy) => {
                            format!("outranked by policy {}", foreign_policy.name)
                        }
                        None => stored_policy.format_summary(),
                    },
                )
            }
            Self::PutPermissions(permissions) => Some(
                snapshot
                    .permissions
                    .get(&permissions.user)?
                    .format_summary(),
            ),
            Self::PutUser(user) => snapshot
                .users
                .contains_key(&user.name)
                .then(|| "changed".into()),
            // A change deletes a node only to declare it again.
            Self::DeleteNode(node) => snapshot.contains_node(node).then(|| "altered".into()),
            Self::Unbind(_) | Self::DeletePolicy(_) => Some("present".into()),
            Self::DeclareExchange(_)
            | Self::DeclareQueue(_)
            | Self::Bind(_)
            | Self::DeletePermissions(_)
            | Self::DeleteUser(_) => None,
        }
    }
}
