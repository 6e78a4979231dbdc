//! The kinds of resource that can have a worker in a pool.

use kube::ResourceExt;

use crate::{
    api::{
        dead_letter_policy::DeadLetterPolicy, delay_queue::DelayQueue, pool::RETRY_WORKER_PREFIX,
    },
    naming::OwnerId,
    operator::resource::ManagedResource,
    topology::desired::broker_user::get_legacy_user_name,
};

pub trait PoolMember: ManagedResource {
    /// Returns the key of the resource's entry in a pool's ConfigMap.
    fn get_worker_name(&self) -> String;

    /// Returns `status.pool`.
    fn get_status_pool(&self) -> Option<&String>;

    /// Returns the name of the broker user that commit 53e5cea may have created for the resource.
    fn get_legacy_user_name(&self) -> Option<String>;
}

impl PoolMember for DelayQueue {
    fn get_worker_name(&self) -> String {
        self.name_any()
    }

    fn get_status_pool(&self) -> Option<&String> {
        self.status.as_ref()?.detail.pool.as_ref()
    }

    fn get_legacy_user_name(&self) -> Option<String> {
        let owner = OwnerId::for_delay_queue(&self.spec.exchange);
        Some(get_legacy_user_name(&owner, &self.spec.rabbitmq.vhost))
    }
}

impl PoolMember for DeadLetterPolicy {
    fn get_worker_name(&self) -> String {
        format!("{RETRY_WORKER_PREFIX}{}", self.name_any())
    }

    fn get_status_pool(&self) -> Option<&String> {
        self.status.as_ref()?.detail.pool.as_ref()
    }

    fn get_legacy_user_name(&self) -> Option<String> {
        None
    }
}
