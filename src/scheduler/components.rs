//! The names of a worker's components, and of the connections that workers share. Users see them in
//! logs, in `/readyz` and in the broker's list of connections.

/// Moves messages from the inbox to the store.
pub const INTAKE: &str = "intake";
/// Publishes due messages to the target.
pub const RELEASE: &str = "release";
/// Moves the dead letters of adopted queues from their sinks to the store.
pub const ADOPTION: &str = "adoption";
/// Returns messages that an operator policy has expired.
pub const RECOVERY: &str = "recovery";
/// The worker as a whole, which is unready while it stops and after a panic.
pub const WORKER: &str = "worker";

// Each kind of queue is consumed on its own connection, so that a pool with one worker can stop
// reading one queue and continue with the others. Intake and release publish on connections that
// have the component's name.

pub const INBOX_CONNECTION: &str = "inbox";
pub const EXPIRED_QUEUE_CONNECTION: &str = "expired";
pub const DUE_QUEUE_CONNECTION: &str = "due";
pub const RECOVERY_QUEUE_CONNECTION: &str = "recovery-queue";
pub const CLOCK_CONNECTION: &str = "clock";
/// For occasional requests: declaring, counting and renewing queues.
pub const MAINTENANCE_CONNECTION: &str = "maintenance";
/// For declaring the steps of the Ladder strategy, while it holds the lock `STEP_LOCK_NAME`.
pub const STEP_CONNECTION: &str = "step declaration";
