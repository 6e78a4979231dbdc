//! The broker user of a scheduler pool, which can access only the objects of the pool's members.

use secrecy::SecretString;
use serde_json::{Value, json};

use super::{
    account::{MANAGED_BY_TAG, build_foreign_user_finding, has_managed_by_tag, hash_password},
    permissions,
};
use crate::{
    api::pool::WorkerSpec,
    diagnostic::Finding,
    naming::{OwnerId, build_internal_name},
    rabbitmq::{model::User, operation::Operation, snapshot::VhostSnapshot},
    util::digest::compute_digest,
};

/// Lets a scheduler read the bindings behind its target, and the policy on its queues.
const MANAGEMENT_TAG: &str = "management";

/// Returns the name of the user of the pool `pool_name` in `namespace`.
pub fn get_pool_user_name(namespace: &str, pool_name: &str) -> String {
    let digest = compute_digest([namespace, pool_name]);
    build_internal_name(namespace, &format!("pool-{}", &digest[..12]))
}

/// Returns the name of the user that commit 53e5cea created for the schedulers of `owner`.
pub fn get_legacy_user_name(owner: &OwnerId, vhost: &str) -> String {
    let digest = compute_digest([vhost, &owner.base_name]);
    owner.get_object_name(&format!("scheduler-{}", &digest[..12]))
}

/// The desired state of a scheduler's broker user.
#[derive(Clone, Debug)]
pub struct SchedulerUser {
    pub name: String,
    /// With `None`, the user must not exist.
    account: Option<Account>,
    /// If false, permissions that Dormouse has written are left unchanged. Updating them takes time
    /// for each member, so one member does it for all.
    pub should_update_permissions: bool,
}

/// The credentials and the access of a user that must exist.
#[derive(Clone, Debug)]
struct Account {
    user: User,
    /// The workers whose objects the user may access.
    members: Vec<WorkerSpec>,
}

impl SchedulerUser {
    /// Returns the state in which the user has `password`, and access to the objects of `members`.
    pub fn new(name: String, password: &SecretString, members: Vec<WorkerSpec>) -> Self {
        let user = User {
            name: name.clone(),
            password_hash: hash_password(password),
            tags: vec![MANAGED_BY_TAG.into(), MANAGEMENT_TAG.into()],
        };
        Self {
            name,
            account: Some(Account { user, members }),
            should_update_permissions: true,
        }
    }

    /// Returns the state in which the user does not exist.
    pub fn new_absent(name: String) -> Self {
        Self {
            name,
            account: None,
            should_update_permissions: false,
        }
    }

    /// Returns whether the names of all members fit in a permission pattern.
    pub fn fits_pattern_limit(&self) -> bool {
        self.account
            .as_ref()
            .is_none_or(|account| permissions::fits_pattern_limit(&account.members))
    }

    /// Serialises the user for the fingerprint of a desired state.
    pub(in crate::topology::desired) fn to_json(&self) -> Value {
        let user = self.account.as_ref().map(|account| &account.user);
        json!([
            self.name,
            user.map(|user| json!([user.password_hash, user.tags]))
        ])
    }

    /// Returns a `ForeignObject` finding if the user is required and a foreign user has its name.
    pub(in crate::topology) fn find_conflict(&self, snapshot: &VhostSnapshot) -> Option<Finding> {
        (self.account.is_some() && self.is_foreign(snapshot))
            .then(|| build_foreign_user_finding(&self.name))
    }

    /// Returns the operations that create the user, or repair its drift.
    pub(in crate::topology) fn plan_changes(&self, snapshot: &VhostSnapshot) -> Vec<Operation> {
        let Some(account) = self.account.as_ref().filter(|_| !self.is_foreign(snapshot)) else {
            return Vec::new();
        };
        let mut operations = Vec::new();
        if snapshot.users.get(&self.name) != Some(&account.user) {
            operations.push(Operation::PutUser(account.user.clone()));
        }
        let actual_permissions = snapshot.permissions.get(&self.name);
        if !actual_permissions.is_some_and(permissions::matches_permission_template) {
            let expected = permissions::build_permissions(&self.name, &account.members, snapshot);
            operations.push(Operation::PutPermissions(expected));
        }
        operations
    }

    /// Returns the operation that adapts the permissions to the pool's members, and to the objects
    /// behind their targets. Those change without an edit to this resource, so it is not drift.
    pub(in crate::topology) fn plan_permission_update(
        &self,
        snapshot: &VhostSnapshot,
    ) -> Option<Operation> {
        let account = self.account.as_ref()?;
        let actual = snapshot.permissions.get(&self.name)?;
        if !self.should_update_permissions
            || self.is_foreign(snapshot)
            || !permissions::matches_permission_template(actual)
        {
            return None;
        }
        let expected = permissions::build_permissions(&self.name, &account.members, snapshot);
        (*actual != expected).then_some(Operation::PutPermissions(expected))
    }

    /// Returns the operation that deletes the user, if it exists and is no longer required.
    pub(in crate::topology) fn plan_removal(&self, snapshot: &VhostSnapshot) -> Option<Operation> {
        let is_obsolete = self.account.is_none()
            && snapshot.users.contains_key(&self.name)
            && !self.is_foreign(snapshot);
        is_obsolete.then(|| Operation::DeleteUser(self.name.clone()))
    }

    fn is_foreign(&self, snapshot: &VhostSnapshot) -> bool {
        snapshot
            .users
            .get(&self.name)
            .is_some_and(|user| !has_managed_by_tag(user))
    }
}
