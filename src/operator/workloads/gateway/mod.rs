//! The Deployment, Service and PodDisruptionBudget of a DelayGateway.

pub mod health;
pub mod manifests;
