//! Leader election on a Lease.
//!
//! Each replica measures the age of the Lease with its own monotonic clock, so clock skew between
//! replicas has no effect.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::ObjectReference,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, Resource, api::PostParams};

use crate::{
    diagnostic::{Finding, Reason},
    kubernetes::call_with_timeout,
    telemetry::health::{HealthState, STARTING},
    util::sync::lock_mutex,
};

/// How long a Lease must stay unchanged before another replica acquires it.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// How long a leader continues without a renewal. The remainder of [`LEASE_DURATION`] lets its last
/// request finish.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The interval between attempts to acquire or renew the Lease.
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// One replica's participation in the election.
pub struct LeaderElector {
    api: Api<Lease>,
    lease_name: String,
    identity: String,
    state: Mutex<ElectionState>,
}

struct ElectionState {
    /// The Lease as it was last read or written.
    observed_lease: Lease,
    /// When the spec of `observed_lease` was first observed.
    observed_at: Instant,
    /// This replica is the leader until this time.
    leadership_deadline: Instant,
}

impl LeaderElector {
    /// Creates a candidate named `identity` for a Lease in the default namespace of `client`.
    pub fn new(client: &Client, lease_name: &str, identity: &str) -> Self {
        let now = Instant::now();
        let state = ElectionState {
            observed_lease: Lease::default(),
            observed_at: now,
            leadership_deadline: now,
        };
        Self {
            api: Api::default_namespaced(client.clone()),
            lease_name: lease_name.into(),
            identity: identity.into(),
            state: state.into(),
        }
    }

    /// Returns once this replica is the leader. A standby replica is marked ready in `health`,
    /// because a rolling update could not finish otherwise.
    pub async fn wait_for_leadership(&self, health: &HealthState) {
        const COMPONENT: &str = "election";
        health.mark_not_ready(COMPONENT, STARTING);
        loop {
            match self.try_acquire_lease().await {
                Ok(is_leader) => {
                    health.mark_ready(COMPONENT);
                    if is_leader {
                        tracing::info!(
                            lease = self.lease_name,
                            identity = self.identity,
                            "leading"
                        );
                        return;
                    }
                }
                Err(finding) => health.mark_failed(COMPONENT, finding.to_string()),
            }
            tokio::time::sleep(RETRY_PERIOD).await;
        }
    }

    /// Renews the Lease until another replica holds it or `RENEW_DEADLINE` passes without a
    /// renewal. Returns the cause.
    pub async fn renew_until_lost(&self) -> anyhow::Error {
        let mut cause = "it was not renewed in time".to_owned();
        loop {
            let renewal = async {
                tokio::time::sleep(RETRY_PERIOD).await;
                self.check_leadership()?;
                self.try_acquire_lease().await
            };
            let deadline = lock_mutex(&self.state).leadership_deadline;
            match tokio::time::timeout_at(deadline.into(), renewal).await {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => {
                    cause = "another replica has it".into();
                    break;
                }
                Ok(Err(finding)) if self.check_leadership().is_ok() => cause = finding.to_string(),
                Ok(Err(_)) | Err(_) => break,
            }
        }
        anyhow::anyhow!(
            "stopping, because Lease {} is lost: {cause}",
            self.lease_name
        )
    }

    /// Fails if the leadership has expired. Call it before each write, because a suspended process
    /// can resume in the middle of a reconcile.
    pub fn check_leadership(&self) -> Result<(), Finding> {
        if Instant::now() < lock_mutex(&self.state).leadership_deadline {
            return Ok(());
        }
        Err(Finding::new(
            Reason::KubernetesError,
            "this replica is no longer the leader",
        ))
    }

    /// Clears the holder of the Lease, so that another replica can acquire it immediately.
    pub async fn release_lease(&self) {
        lock_mutex(&self.state).leadership_deadline = Instant::now();
        let release = async {
            let mut lease = self.api.get(&self.lease_name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.as_ref() == Some(&self.identity) {
                spec.holder_identity = None;
                self.api
                    .replace(&self.lease_name, &PostParams::default(), &lease)
                    .await?;
            }
            Ok(())
        };
        if let Err(error) = call_with_timeout(RETRY_PERIOD, "release the Lease", release).await {
            tracing::warn!(%error);
        }
    }

    /// Returns a reference to the Lease, which represents the operator in an Event.
    pub fn get_lease_reference(&self) -> ObjectReference {
        lock_mutex(&self.state).observed_lease.object_ref(&())
    }

    /// Acquires or renews the Lease. Returns false if another replica holds it.
    async fn try_acquire_lease(&self) -> Result<bool, Finding> {
        let started_at = Instant::now();
        let attempt = async {
            let mut lease = self
                .api
                .get_opt(&self.lease_name)
                .await?
                .unwrap_or_default();
            let lease_age = self.observe_lease(&lease);
            let current_spec = lease.spec.take().unwrap_or_default();
            let Some(next_spec) = build_next_spec(current_spec, lease_age, &self.identity) else {
                return Ok(false);
            };
            lease.metadata.name = Some(self.lease_name.clone());
            lease.spec = Some(next_spec);
            // Both requests fail with a conflict if another replica wrote the Lease first.
            let written_lease = match lease.metadata.resource_version {
                Some(_) => {
                    self.api
                        .replace(&self.lease_name, &PostParams::default(), &lease)
                        .await?
                }
                None => self.api.create(&PostParams::default(), &lease).await?,
            };
            *lock_mutex(&self.state) = ElectionState {
                observed_lease: written_lease,
                observed_at: Instant::now(),
                leadership_deadline: started_at + RENEW_DEADLINE,
            };
            Ok(true)
        };
        call_with_timeout(
            2 * RETRY_PERIOD,
            &format!("claim Lease {}", self.lease_name),
            attempt,
        )
        .await
    }

    /// Records `lease`, and returns how long its spec has been unchanged.
    fn observe_lease(&self, lease: &Lease) -> Duration {
        let mut state = lock_mutex(&self.state);
        if state.observed_lease.spec != lease.spec {
            state.observed_lease = lease.clone();
            state.observed_at = Instant::now();
        }
        state.observed_at.elapsed()
    }
}

/// Returns the spec that makes `identity` the holder, or `None` if another replica holds `current`
/// and `lease_age` is below `LEASE_DURATION`.
fn build_next_spec(current: LeaseSpec, lease_age: Duration, identity: &str) -> Option<LeaseSpec> {
    let holder = current.holder_identity.filter(|holder| !holder.is_empty());
    let is_renewal = holder.as_deref() == Some(identity);
    if holder.is_some() && !is_renewal && lease_age < LEASE_DURATION {
        return None;
    }
    let now = Some(MicroTime(Timestamp::now()));
    Some(LeaseSpec {
        holder_identity: Some(identity.into()),
        lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
        acquire_time: if is_renewal {
            current.acquire_time
        } else {
            now.clone()
        },
        lease_transitions: Some(
            current
                .lease_transitions
                .map_or(0, |count| count + i32::from(!is_renewal)),
        ),
        renew_time: now,
        ..LeaseSpec::default()
    })
}
