//! The fixture and helpers that the lab tests share.

mod assertions;
mod broker;
mod consumer;
mod fixture;
mod kubernetes;
mod manifests;
mod provisioning;
mod status;

pub use assertions::{assert_contains, assert_not_early};
pub use consumer::get_bodies;
pub use fixture::{DORMOUSE_BINARY, TestEnvironment, http_get};
pub use kubernetes::read_kubeconfig;
pub use manifests::*;
pub use provisioning::{add_vhost, start_dedicated_broker};
