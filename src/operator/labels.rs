//! The Kubernetes labels and annotations that the operator reads and writes.

/// With [`MANAGER_NAME`] as its value, this label selects the objects that the operator created.
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// The operator's name in labels, in Events, and as the field manager for server-side apply.
pub const MANAGER_NAME: &str = "dormouse";
/// The label that selects the objects of one pool. Its value is the name of the Deployment.
pub const SCHEDULER_LABEL: &str = "dormouse.dev/scheduler";
/// The label that selects the objects of one gateway. Its value is the name of the Deployment.
pub const GATEWAY_LABEL: &str = "dormouse.dev/gateway";

/// The name of the DelayGateway that an object belongs to.
pub const GATEWAY_ANNOTATION: &str = "dormouse.dev/delay-gateway";
/// The name of the DelayQueue that owns a legacy scheduler object. Versions without pools, such as
/// commit 53e5cea, set it instead of [`POOL_ANNOTATION`].
pub const DELAY_QUEUE_ANNOTATION: &str = "dormouse.dev/delay-queue";
/// A digest of the applied manifest. It reveals a field that was removed from the manifest, which a
/// comparison with the live object cannot.
pub const CHECKSUM_ANNOTATION: &str = "dormouse.dev/checksum";
/// The name of the pool that an object belongs to.
pub const POOL_ANNOTATION: &str = "dormouse.dev/pool";
/// The operator changes this annotation of a pod, so that its ConfigMap volume is refreshed.
pub const REFRESH_ANNOTATION: &str = "dormouse.dev/refresh";

/// A user changes this annotation on a resource to trigger a reconcile.
pub const RECONCILE_ANNOTATION: &str = "dormouse.dev/reconcile";
/// A user sets this annotation to a broker's identity to let the resource leave that broker
/// although messages are pending there.
pub const ABANDON_BROKER_ANNOTATION: &str = "dormouse.dev/abandon-broker";
