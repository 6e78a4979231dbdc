//! The tag and the password hash of a user that Dormouse creates.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::model::User,
};

/// Marks a user as Dormouse's. It grants no permission.
pub const MANAGED_BY_TAG: &str = "dormouse";
/// Passwords are random, so the salt need not be. With a fixed salt, equal hashes show that the
/// password is unchanged.
const PASSWORD_SALT: &[u8] = b"dorm";

/// True if Dormouse created `user`.
pub fn has_managed_by_tag(user: &User) -> bool {
    user.tags.iter().any(|tag| tag == MANAGED_BY_TAG)
}

/// Returns the finding for a user `name` for which [`has_managed_by_tag`] is false.
pub fn build_foreign_user_finding(name: &str) -> Finding {
    let object = format!("user {name}");
    let cause = format!("{object} exists without the tag {MANAGED_BY_TAG}, so it is not modified");
    let finding = Finding::new(Reason::ForeignObject, cause).with_remedy("delete it");
    finding.with_drift(object, "Dormouse's own", "somebody else's")
}

/// Returns the hash in RabbitMQ's format: the Base64 of the salt and SHA-256(salt, password).
pub fn hash_password(password: &SecretString) -> String {
    let salted_password = [PASSWORD_SALT, password.expose_secret().as_bytes()].concat();
    BASE64_STANDARD.encode([PASSWORD_SALT, digest(&SHA256, &salted_password).as_ref()].concat())
}
