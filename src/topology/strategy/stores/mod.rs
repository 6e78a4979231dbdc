//! The stores in which a scheduler keeps pending messages, and their objects on the broker.

mod broker_objects;
mod kind;
pub(in crate::topology) mod recovery;
mod selection;

pub use self::{
    broker_objects::list_legacy_step_bindings,
    kind::{StoreKind, find_redis_id},
    selection::{IdleStartTimes, StoreSelectionInputs, StoreTopologyInputs},
};
