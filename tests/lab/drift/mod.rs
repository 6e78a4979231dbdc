//! Periodic reconciliation: idempotence, and the detection and correction of drift.

mod correction;
mod delay_bypass;
mod reconciliation;
mod stalls;
mod uncorrectable;

use anyhow::Result;
use serde_json::{Value, json};

use crate::environment::*;

/// Runs `change` while the operator is stopped, so that it cannot observe an intermediate state.
async fn change_while_operator_is_stopped(
    env: &mut TestEnvironment,
    change: impl AsyncFnOnce(&TestEnvironment) -> Result<()>,
) -> Result<()> {
    env.kill_operator();
    change(env).await?;
    env.start_operator().await
}

/// Deletes an exchange or queue, and declares it again with `modify` applied to its definition.
async fn redeclare_object(
    env: &TestEnvironment,
    collection: &str,
    name: &str,
    modify: impl FnOnce(&mut Value),
) -> Result<()> {
    let object = env.get_broker_object(collection, name).await?;
    let mut body =
        json!({"type": object["type"], "durable": true, "arguments": object["arguments"]});
    modify(&mut body);
    env.delete_broker_object(collection, name).await?;
    env.put_broker_object(collection, name, body).await
}
