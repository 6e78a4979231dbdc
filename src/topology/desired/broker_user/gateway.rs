//! The broker user that a DelayGateway has under `clusterRef`.

use secrecy::SecretString;

use super::account::{
    MANAGED_BY_TAG, build_foreign_user_finding, has_managed_by_tag, hash_password,
};
use crate::{
    diagnostic::Finding,
    naming::build_internal_name,
    rabbitmq::{
        model::{Permissions, User},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    util::digest::compute_digest,
};

/// Lets a gateway write the policies for its queues.
const POLICYMAKER_TAG: &str = "policymaker";

/// Returns the name of the user of the gateway Deployment `workload_name` in `namespace`.
pub fn get_gateway_user_name(namespace: &str, workload_name: &str) -> String {
    let digest = compute_digest([namespace, workload_name]);
    build_internal_name(namespace, &format!("gateway-{}", &digest[..12]))
}

/// Returns the operations that give the user `name` this `password`, and access to the whole vhost
/// of `snapshot`. Applications choose the names of the exchanges, so no pattern can be narrower.
pub fn plan_gateway_user(
    name: &str,
    password: &SecretString,
    snapshot: &VhostSnapshot,
) -> Result<Vec<Operation>, Finding> {
    let actual_user = snapshot.users.get(name);
    if actual_user.is_some_and(|user| !has_managed_by_tag(user)) {
        return Err(build_foreign_user_finding(name));
    }
    let user = User {
        name: name.into(),
        password_hash: hash_password(password),
        tags: vec![MANAGED_BY_TAG.into(), POLICYMAKER_TAG.into()],
    };
    let permissions = Permissions {
        user: name.into(),
        configure: ".*".into(),
        write: ".*".into(),
        read: ".*".into(),
    };
    let mut operations = Vec::new();
    if actual_user != Some(&user) {
        operations.push(Operation::PutUser(user));
    }
    if snapshot.permissions.get(name) != Some(&permissions) {
        operations.push(Operation::PutPermissions(permissions));
    }
    Ok(operations)
}
