//! Access to the Kubernetes API server, shared by the operator and the administrative commands.

pub mod credentials;
pub mod kubeconfig;
mod pods;
pub mod port_forward;
pub mod rabbitmq_cluster;
pub mod read_cache;
mod request;
pub mod secrets;

pub use self::{
    pods::is_pod_ready,
    request::{build_scoped_api, call_with_timeout, ignore_conflict_or_not_found, send_request},
};
