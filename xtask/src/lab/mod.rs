//! The lab: Kubernetes, RabbitMQ and Redis as child processes on loopback.

pub mod clients;
mod environment;
pub mod gateway;
pub mod installation;
pub mod kubelet;
pub mod kubernetes;
mod manifests;
pub mod pki;
pub mod process;
pub mod rabbitmq;
pub mod rabbitmq_cluster;
pub mod redis;
mod stack;
pub mod tools;

pub use self::{
    environment::{LAB_ENV_VAR, get_lab_root, get_repository_root},
    manifests::{build_list_manifest, build_resource_manifest, build_secret_manifest},
    stack::{Lab, LabServers, LogExportGuard},
};
