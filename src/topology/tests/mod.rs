//! Tests of the planner against an in-memory model of the broker.

mod dead_letters;
mod examples;
mod fingerprint;
mod fixture;
mod incomplete_queues;
mod ladder_steps;
mod operator_policies;
mod ownership;
mod properties;
mod queue_faults;
mod queue_limit;
mod retry_groups;
mod settings;
mod shared_policies;
mod stalls;
mod targets;
mod ttl_queues;

use std::time::Duration;

use self::fixture::*;
use crate::{
    api::delay_queue::ValidatedSpec,
    diagnostic::Reason,
    rabbitmq::{
        model::{Arguments, Binding, Policy, Queue, TopologyNode, build_arguments},
        operation::Operation,
        snapshot::VhostSnapshot,
    },
    topology::{
        desired::state::ReconcileMode::{self, Active, Destroy, Drain},
        plan::Plan,
    },
};
