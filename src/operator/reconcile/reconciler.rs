//! The stages of a reconcile that each kind of resource implements.

use super::run::ReconcileRun;
use crate::{
    diagnostic::Finding,
    operator::{cache::CachedResource, context::Context},
};

/// What happens to the schedulers' broker user when they are stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BrokerAccess {
    Keep,
    /// Delete the user from the broker.
    Revoke,
}

/// The reconcile logic that is specific to one kind of resource.
pub trait Reconciler: CachedResource {
    /// Observes the broker, builds the desired state, and applies the difference. It records the
    /// results in `run.outcome`, and fails with the finding that ends the reconcile early.
    fn reconcile_topology(
        run: &mut ReconcileRun<'_, Self>,
    ) -> impl Future<Output = Result<(), Finding>> + Send;

    /// Deletes the objects that the resource has in Kubernetes. By default it has none.
    fn stop_workloads(
        &self,
        _context: &Context,
        _access: BrokerAccess,
    ) -> impl Future<Output = Result<(), Finding>> + Send {
        async { Ok(()) }
    }
}
