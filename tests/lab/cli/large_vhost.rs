//! A vhost whose listings are each larger than the 64 MiB limit for one response.

use anyhow::Result;
use lapin::types::FieldTable;
use serde_json::json;
use xtask::amqp::to_long_string;

use crate::environment::*;

/// Together the arguments of each kind of object take 67 MiB.
const OBJECT_COUNT: usize = 70;
const ARGUMENT_BYTES: usize = 1_000_000;
/// The management API limits the size of a new binding, and AMQP limits it to one frame of 128 KiB.
const BINDINGS_PER_QUEUE: usize = 8;

#[tokio::test]
async fn listings_over_64_mib_are_read_completely() -> Result<()> {
    let (mut env, _node) = TestEnvironment::with_dedicated_broker("").await?;
    env.declare_exchange("events", "fanout").await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_fixed_spec("1h"),
        json!({"target": {"exchange": "events"}}),
    ))
    .await?;
    // Each reconciliation would transfer all listings again, which only slows this test down.
    env.kill_operator();

    // These names sort before Dormouse's own, which are therefore on the last page.
    let names = Vec::from_iter((0..OBJECT_COUNT).map(|index| format!("application-{index:02}")));
    let arguments = json!({"padding": "x".repeat(ARGUMENT_BYTES)});
    let mut binding_arguments = FieldTable::default();
    binding_arguments.insert(
        "padding".into(),
        to_long_string(&"x".repeat(ARGUMENT_BYTES / BINDINGS_PER_QUEUE)),
    );
    let channel = env.client.connection.create_channel().await?;
    for name in &names {
        let exchange = json!({"type": "fanout", "durable": true, "arguments": arguments});
        env.put_broker_object("exchanges", name, exchange).await?;
        env.put_broker_object(
            "queues",
            name,
            json!({"durable": true, "arguments": arguments}),
        )
        .await?;
        for index in 0..BINDINGS_PER_QUEUE {
            let routing_key = index.to_string().into();
            let options = Default::default();
            channel
                .queue_bind(
                    name.as_str().into(),
                    name.as_str().into(),
                    routing_key,
                    options,
                    binding_arguments.clone(),
                )
                .await?;
        }
        env.bind_queue("events", name, "").await?;
    }

    let status = env
        .run_cli(&["status", RESOURCE_NAME])
        .await?
        .assert_exit_code(0)
        .assert_output_contains(&["Ready", "queue dormouse.in.ttl-1h"]);
    assert!(!status.stdout.contains("missing"), "{}", status.stdout);
    status.assert_output_contains(&Vec::from_iter(names.iter().map(String::as_str)));
    Ok(())
}
