//! What `dormouse dlq` prints: exported records, escaped text and the confirmation prompt.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use serde_json::json;
use xtask::amqp::{Message, to_long_string};

use super::create_environment_with_dead_letters;
use crate::{cli::command::TERMINAL_CONTROL_SEQUENCES, environment::*};

/// Builds a message with a binary body, properties, and headers of types that JSON lacks.
fn build_typed_message() -> Message {
    let table = FieldTable::from(BTreeMap::from([("inner".into(), AMQPValue::ShortInt(-2))]));
    let array = vec![AMQPValue::FieldTable(table), AMQPValue::Timestamp(7)];
    Message::new(vec![0xff, 0])
        .with_header("a", AMQPValue::Double(300.0))
        .with_header("b", AMQPValue::FieldArray(array.into()))
        .with_header(
            "c",
            AMQPValue::DecimalValue(DecimalValue {
                scale: 2,
                value: 150,
            }),
        )
        .with_properties(|properties| properties.with_message_id("m".into()).with_timestamp(9))
}

#[tokio::test]
async fn export_is_lossless_output_is_escaped_and_purge_requires_confirmation() -> Result<()> {
    const LARGE_BODY_BYTES: usize = 3 << 20;
    let control_message = Message::new(TERMINAL_CONTROL_SEQUENCES)
        .with_routing_key(TERMINAL_CONTROL_SEQUENCES)
        .with_header(
            TERMINAL_CONTROL_SEQUENCES,
            to_long_string(TERMINAL_CONTROL_SEQUENCES),
        );
    let large_message = Message::new(vec![b'x'; LARGE_BODY_BYTES]);
    let env = create_environment_with_dead_letters([
        build_typed_message(),
        control_message,
        large_message,
    ])
    .await?;

    let output = env.run_cli(&["dlq", "export", WORK_DLQ]).await?;
    let records = output
        .assert_exit_code(0)
        .assert_no_control_characters()
        .parse_json_lines()?;
    assert_eq!(records[0]["body"], json!({"base64": "/wA="}));
    assert_eq!(records[1]["body"], TERMINAL_CONTROL_SEQUENCES);
    assert_eq!(records[0]["properties"]["timestamp"], 9);
    assert_eq!(
        records[2]["body"].as_str().map(str::len),
        Some(LARGE_BODY_BYTES)
    );
    let expected_array = json!([
        {"type": "table", "value": [{"name": "inner", "type": "int16", "value": -2}]},
        {"type": "timestamp", "value": 7},
    ]);
    let headers = records[0]["headers"]
        .as_array()
        .context("the record has no headers")?;
    for expected_header in [
        json!({"name": "a", "type": "double", "value": 300.0}),
        json!({"name": "b", "type": "array", "value": expected_array}),
        json!({"name": "c", "type": "decimal", "value": {"scale": 2, "digits": 150}}),
    ] {
        assert!(
            headers.contains(&expected_header),
            "{expected_header} not found in {}",
            records[0]
        );
    }

    for format in ["text", "json", "yaml"] {
        let output = env
            .run_cli(&["dlq", "peek", WORK_DLQ, "-o", format])
            .await?;
        output.assert_exit_code(0).assert_no_control_characters();
    }
    let output = env
        .run_cli(&["dlq", "peek", TERMINAL_CONTROL_SEQUENCES])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["there are work.dlq"])
        .assert_no_control_characters();

    // Reading a queue with a delivery limit could discard its messages.
    env.declare_queue("theirs.dlq", json!({"x-delivery-limit": 3}))
        .await?;
    let output = env
        .run_cli(&[
            "dlq",
            "peek",
            "theirs.dlq",
            "--secret=rabbitmq",
            "--vhost",
            &env.vhost,
        ])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["after 3 redeliveries"]);

    let output = env.run_cli(&["dlq", "purge", WORK_DLQ]).await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["pass --yes"]);
    let output = env
        .run_in_terminal("$DORMOUSE dlq purge work.dlq", b"n\n")
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["Delete all 3 messages in work.dlq"]);
    let output = env
        .run_in_terminal(
            "stty cols 80; $DORMOUSE dlq purge work.dlq --limit 1",
            b"y\n",
        )
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["deleted 1 of 3", " left"]);

    // A DLQ can be purged after its resource is deleted.
    env.patch_spec(
        DEAD_LETTER_POLICY_RESOURCE,
        json!({"deletionPolicy": "Retain"}),
    )
    .await?;
    env.run_kubectl(&["delete", DEAD_LETTER_POLICY_RESOURCE])
        .await?;
    let output = env
        .run_cli(&[
            "dlq",
            "purge",
            WORK_DLQ,
            "--yes",
            "--secret=rabbitmq",
            "--vhost",
            &env.vhost,
        ])
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["deleted 2 of 2"]);
    assert_eq!(env.client.get_queue_depth(WORK_DLQ).await?, 0);
    Ok(())
}
