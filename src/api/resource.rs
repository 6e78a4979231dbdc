//! A resource of any kind.

use std::fmt;

use kube::{Resource as _, api::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::{
    dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
    shared_fields::RabbitMq, status::Status,
};

/// A resource of any kind. It is displayed as `<kind> <namespace>/<name>`.
#[derive(Clone, Debug)]
pub enum AnyResource {
    DelayQueue(Box<DelayQueue>),
    DeadLetterPolicy(Box<DeadLetterPolicy>),
    DelayGateway(Box<DelayGateway>),
}

/// The `detail` of a [`Status`] that has only the fields common to all kinds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NoDetail {}

impl AnyResource {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::DelayQueue(_) => "DelayQueue",
            Self::DeadLetterPolicy(_) => "DeadLetterPolicy",
            Self::DelayGateway(_) => "DelayGateway",
        }
    }

    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::DelayQueue(delay_queue) => delay_queue.meta(),
            Self::DeadLetterPolicy(policy) => policy.meta(),
            Self::DelayGateway(gateway) => gateway.meta(),
        }
    }

    pub fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    /// Returns `spec.rabbitmq`.
    pub fn rabbitmq(&self) -> &RabbitMq {
        match self {
            Self::DelayQueue(delay_queue) => &delay_queue.spec.rabbitmq,
            Self::DeadLetterPolicy(policy) => &policy.spec.rabbitmq,
            Self::DelayGateway(gateway) => &gateway.spec.rabbitmq,
        }
    }

    /// Returns a copy for each vhost that the resource uses, with that vhost in `spec.rabbitmq`.
    /// Only a DelayGateway can use several.
    pub fn split_by_vhost(&self) -> Vec<Self> {
        let Self::DelayGateway(gateway) = self else {
            return vec![self.clone()];
        };
        let copy_for_vhost = |vhost: String| {
            let mut copy = gateway.clone();
            copy.select_vhost(&vhost);
            Self::DelayGateway(copy)
        };
        gateway
            .list_used_vhosts()
            .into_iter()
            .map(copy_for_vhost)
            .collect()
    }

    /// Serializes the whole resource, including its status.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::DelayQueue(delay_queue) => serde_json::json!(delay_queue),
            Self::DeadLetterPolicy(policy) => serde_json::json!(policy),
            Self::DelayGateway(gateway) => serde_json::json!(gateway),
        }
    }

    /// Returns the status fields that all kinds have, or their defaults if there is no status.
    pub fn get_common_status(&self) -> Status<NoDetail> {
        serde_json::from_value(self.to_json()["status"].take()).unwrap_or_default()
    }
}

impl fmt::Display for AnyResource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} {}/{}",
            self.kind(),
            self.namespace(),
            self.name()
        )
    }
}
