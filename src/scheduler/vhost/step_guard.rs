//! Prevents the two faults that a slow declaration of a step can cause.
//!
//! If a new quorum queue has no leader after 5 s, the broker deletes it with its messages.
//!
//! - Until then, a second declaration of that queue succeeds, so another scheduler could bind it
//!   and publish to it. Therefore a declaration needs a lock.
//! - If the leader is elected during that deletion, the queue's dead-letter worker restarts in a
//!   loop. On RabbitMQ 4.2.5, that stops at-least-once dead-lettering on the whole node. Therefore
//!   an overloaded broker gets no declaration.

use std::time::Instant;

use anyhow::Result;
use tokio::sync::Mutex;

use super::declaration_latency::{
    DeclarationDecision, LatencySample, MAX_FAST_DURATION, StepImportance, decide_declaration,
};
use crate::{
    amqp::{
        client::{
            connection::{BrokerAddress, ChannelRequest, Connection, RequestChannel},
            lock::acquire_lock,
        },
        codec::{
            method::EncodedTable,
            table::{Field, FieldTable},
        },
    },
    naming::{STEP_LOCK_NAME, STEP_PROBE_NAME},
    scheduler::components,
};

/// The broker deletes a probe queue that a stopped scheduler has left after this time.
const PROBE_EXPIRY_MS: i64 = 60_000;

/// Lets the workers of one pod in one vhost declare one step at a time.
#[derive(Default)]
pub struct StepGuard {
    last_sample: Mutex<Option<LatencySample>>,
}

impl StepGuard {
    /// Calls `declare_step` with a connection that holds the vhost's lock. Returns false without
    /// calling it if the broker is overloaded.
    pub async fn run_declaration(
        &self,
        address: &BrokerAddress,
        importance: StepImportance,
        declare_step: impl AsyncFnOnce(&mut Connection) -> Result<()>,
    ) -> Result<bool> {
        let mut last_sample = self.last_sample.lock().await;
        let decide = |sample| decide_declaration(sample, importance, Instant::now());
        if decide(*last_sample) == DeclarationDecision::Postpone {
            return Ok(false);
        }
        let mut connection =
            acquire_lock(address, STEP_LOCK_NAME, components::STEP_CONNECTION).await?;
        let mut decision = decide(*last_sample);
        if decision == DeclarationDecision::Probe {
            *last_sample = Some(probe_latency(&mut connection).await?);
            decision = decide(*last_sample);
        }
        let may_declare = decision == DeclarationDecision::Declare;
        if may_declare {
            let started_at = Instant::now();
            let result = declare_step(&mut connection).await;
            let duration = started_at.elapsed();
            // A fast declaration is not a sample, because it may have found that the step exists.
            if duration > MAX_FAST_DURATION {
                *last_sample = Some(LatencySample {
                    duration,
                    finished_at: Instant::now(),
                });
            }
            result?;
        }
        // A connection that fails to close releases the lock too.
        let _ = connection.close().await;
        Ok(may_declare)
    }
}

/// Creates and deletes a quorum queue, and returns the duration of its creation. The queue does not
/// dead-letter, so its declaration can time out harmlessly.
async fn probe_latency(connection: &mut Connection) -> Result<LatencySample> {
    let arguments = FieldTable::from_fields([
        ("x-queue-type", Field::from_text("quorum")),
        ("x-expires", Field::from_integer(PROBE_EXPIRY_MS)),
    ]);
    let delete_request = ChannelRequest::DeleteQueue {
        queue: STEP_PROBE_NAME,
    };
    connection.send_and_receive_reply(&delete_request).await?;
    let started_at = Instant::now();
    connection
        .send_and_receive_reply(&ChannelRequest::DeclareQueue {
            queue: STEP_PROBE_NAME,
            arguments: EncodedTable(&arguments.encode_to_vec()),
        })
        .await?;
    let duration = started_at.elapsed();
    connection.send_and_receive_reply(&delete_request).await?;
    Ok(LatencySample {
        duration,
        finished_at: Instant::now(),
    })
}
