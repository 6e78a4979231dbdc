//! The broker users that the operator creates for its pods under `clusterRef`.

mod account;
mod gateway;
mod permissions;
mod scheduler;

pub use self::{
    account::has_managed_by_tag,
    gateway::{get_gateway_user_name, plan_gateway_user},
    scheduler::{SchedulerUser, get_legacy_user_name, get_pool_user_name},
};
