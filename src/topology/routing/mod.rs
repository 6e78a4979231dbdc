//! Follows the routes that messages can take through a vhost.

pub mod dead_letters;
pub mod traversal;
