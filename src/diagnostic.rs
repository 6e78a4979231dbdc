//! The problems that Dormouse reports to users, with their reasons and severities.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The category of a [`Finding`]. It is a condition's `reason`, so the names are part of the API.
/// `docs/reference/status.md` describes all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Reason {
    SecretNotFound,
    ClusterNotFound,
    ClusterNotReady,
    VhostNotFound,
    TargetNotFound,
    BrokerUnreachable,
    BrokerError,
    KubernetesError,
    RedisUnreachable,
    SchedulerNotReady,
    GatewayNotReady,
    /// Another resource names the same exchange or queue, and its broker is not known yet.
    RivalPending,
    QueueNotFound,
    ExchangeNotFound,
    /// A change to a queue's overlay policy is postponed, because it could discard dead letters.
    HeldDeadLetters,
    Progressing,
    Draining,
    /// The operator is still determining which DelayQueue owns the Redis keys.
    RedisOwnerPending,

    InvalidSpec,
    SecretInvalid,
    CertificateRejected,
    AuthenticationFailed,
    PermissionDenied,
    /// The Secret's `uri` does not point to RabbitMQ's management API.
    NotManagementApi,
    BrokerTooOld,
    ForeignObject,
    /// A Dormouse object has different settings, and cannot be replaced safely.
    AlteredObject,
    UnsupportedTarget,
    Conflict,
    RedisTooOld,
    /// Redis has an `allkeys-*` eviction policy.
    RedisEvicts,
    /// The application has given a covered queue a dead-letter exchange.
    OwnDeadLetterExchange,
    /// The application has given a captured exchange an alternate exchange.
    OwnAlternateExchange,
    UnsupportedQueue,
    /// A foreign policy has a pattern that Dormouse cannot evaluate.
    UnreadablePolicy,
    /// The RabbitmqCluster does not allow this namespace and vhost.
    NotAllowed,
    PluginMissing,
    /// The spec names another Redis, and messages are pending in the previous one.
    RedisInUse,
    /// The spec leads to another broker, and messages may be pending on the previous one.
    BrokerInUse,
    QueueLimit,
    /// The scheduler pool has no space for another DelayQueue.
    PoolFull,
    /// An operator policy makes delayed messages or retries early, or can lose them.
    UnsafeOperatorPolicy,
    /// A queue ignores Dormouse's policy.
    PolicyNotInForce,

    /// An operator policy limits or can delete a Dormouse queue or a covered queue.
    OperatorPolicy,
    /// Messages that the target exchange cannot route would block others.
    UnguardedTarget,
    /// A queue has stalled dead-lettering, usually because its destination is full.
    TargetNotAccepting,
    /// One scheduler is not working for this DelayQueue, or a Ladder step cannot be declared.
    SchedulerImpaired,
    /// A gateway pod, or one of its workers, is not working.
    GatewayImpaired,
    RedisNotDurable,
    RedisFull,
    /// Redis lost the DelayQueue's keys, or was replaced.
    RedisEmptied,
    /// Messages may be pending in Redis keys that this resource no longer reads.
    RedisLeftBehind,
    MessagesOverdue,
    NoStatistics,
    /// A consumer of a covered queue acknowledges automatically, so it cannot reject a message.
    AutoAck,
    /// A covered queue is transient or auto-delete.
    NotDurable,
    /// A failover can lose a covered queue's dead letters.
    AtMostOnce,
    ForeignBinding,
    ForeignConsumer,
    BrokerAlarm,
    PluginInUse,
    ClockSkew,
    BrokerReplaced,
    DelayBypassed,
    /// Messages with a `priority` above 4 delay others in a TTL queue, on RabbitMQ 4.0 to 4.2.
    MixedPriorities,
    /// A covered queue keeps redelivering messages, more often than its delivery limit allows.
    NackLoop,
}

/// The effect of a [`Reason`] on a resource's conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The resource is not ready, and the cause is often transient.
    Waiting,
    /// The resource is not ready until a user intervenes.
    Stalled,
    /// The resource works, but a guarantee is weakened.
    Degraded,
}

impl Reason {
    /// Returns the severity of every finding with this reason.
    pub fn get_severity(self) -> Severity {
        use Reason::*;
        match self {
            SecretNotFound | ClusterNotFound | ClusterNotReady | VhostNotFound | TargetNotFound
            | BrokerUnreachable | BrokerError | KubernetesError | RedisUnreachable
            | SchedulerNotReady | GatewayNotReady | RivalPending | QueueNotFound
            | ExchangeNotFound | HeldDeadLetters | Progressing | Draining | RedisOwnerPending => {
                Severity::Waiting
            }
            InvalidSpec
            | SecretInvalid
            | CertificateRejected
            | AuthenticationFailed
            | PermissionDenied
            | NotManagementApi
            | BrokerTooOld
            | ForeignObject
            | AlteredObject
            | UnsupportedTarget
            | Conflict
            | RedisTooOld
            | RedisEvicts
            | OwnDeadLetterExchange
            | OwnAlternateExchange
            | UnsupportedQueue
            | UnreadablePolicy
            | NotAllowed
            | PluginMissing
            | RedisInUse
            | BrokerInUse
            | QueueLimit
            | PoolFull
            | UnsafeOperatorPolicy
            | PolicyNotInForce => Severity::Stalled,
            OperatorPolicy | UnguardedTarget | TargetNotAccepting | SchedulerImpaired
            | GatewayImpaired | RedisNotDurable | RedisFull | RedisEmptied | RedisLeftBehind
            | MessagesOverdue | NoStatistics | AutoAck | NotDurable | AtMostOnce
            | ForeignBinding | ForeignConsumer | BrokerAlarm | PluginInUse | ClockSkew
            | BrokerReplaced | DelayBypassed | MixedPriorities | NackLoop => Severity::Degraded,
        }
    }
}

/// One difference between the spec and the broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The exchange, queue, binding or policy.
    pub object: String,
    /// What the spec calls for.
    pub expected: String,
    /// What the broker has.
    pub found: String,
    /// What to do about it, where Dormouse cannot repair it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// A problem to report to the user. It is displayed as `<cause>; <remedy>`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    /// What is wrong, and on which object.
    pub cause: String,
    /// What the user can do about it. It is `None` if the problem needs no action.
    pub remedy: Option<String>,
    /// Set if the problem is also a difference on the broker that Dormouse cannot repair.
    pub drift: Option<Box<Drift>>,
}

impl Finding {
    /// Returns a finding without a remedy.
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self {
            reason,
            cause: cause.into(),
            remedy: None,
            drift: None,
        }
    }

    /// Sets the action that resolves the problem, as an imperative phrase.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }

    /// Also reports the problem as drift on `object`. Call it after [`Self::with_remedy`], whose
    /// text it copies.
    pub fn with_drift(
        self,
        object: impl fmt::Display,
        expected: impl Into<String>,
        found: impl Into<String>,
    ) -> Self {
        let remedy = self.remedy.clone();
        let drift = Drift {
            object: object.to_string(),
            expected: expected.into(),
            found: found.into(),
            remedy,
        };
        Self {
            drift: Some(drift.into()),
            ..self
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(formatter, "{}; {remedy}", self.cause),
            None => formatter.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Finding {}
