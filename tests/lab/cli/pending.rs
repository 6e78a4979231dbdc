//! `dormouse pending`.

use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use lapin::types::AMQPValue;
use serde_json::{Value, json};
use xtask::{
    amqp::{Message, to_long_string, to_unix_ms},
    lab::redis::run_redis_command,
    wait::wait_until,
};

use super::command::TERMINAL_CONTROL_SEQUENCES;
use crate::environment::*;

async fn create_redis_environment() -> Result<TestEnvironment> {
    let env = TestEnvironment::new().await?;
    env.apply_delay_queue_and_wait(merge_json(
        build_redis_spec("redis"),
        json!({"scheduler": {"replicas": 1}}),
    ))
    .await?;
    Ok(env)
}

/// Returns the JSON output of `pending list` for the page after `cursor`.
async fn list_page(env: &TestEnvironment, limit: usize, cursor: Option<&str>) -> Result<Value> {
    let limit_flag = format!("--limit={limit}");
    let cursor_flag = cursor.map(|cursor| format!("--after={cursor}"));
    let mut args = vec!["pending", "list", RESOURCE_NAME, "-o", "json", &limit_flag];
    args.extend(cursor_flag.as_deref());
    env.run_cli(&args).await?.assert_exit_code(0).parse_json()
}

#[tokio::test]
async fn compressed_messages_can_be_listed_modified_and_delivered_intact() -> Result<()> {
    const MESSAGE_COUNT: usize = 2500;
    let env = create_redis_environment().await?;
    // The bodies differ only in their number, so they compress well.
    let build_body = |number: usize| {
        format!(
            "{number:04} is the number of a reminder, which otherwise reads as each of the \
             others does"
        )
    };
    let started_at = Instant::now();
    // The extra millisecond compensates for the truncation in `to_unix_ms`.
    let due_at_unix_ms = to_unix_ms(SystemTime::now()) + 75_001;
    let messages = (0..MESSAGE_COUNT).map(|number| {
        Message::new(build_body(number))
            .with_routing_key("remind")
            .with_header("x-deliver-at", AMQPValue::LongLongInt(due_at_unix_ms))
    });
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;

    // The third page has the messages 2000 to 2003.
    let first_page = wait_until("all messages to be stored", async || {
        let page = list_page(&env, 1000, None).await?;
        ensure!(
            page["total"] == MESSAGE_COUNT,
            "the total is {}",
            page["total"]
        );
        Ok(page)
    })
    .await?;
    let second_page = list_page(&env, 1000, first_page["next"].as_str()).await?;
    let third_page = list_page(&env, 4, second_page["next"].as_str()).await?;
    let entries = &third_page["messages"];
    let [fetched_id, cancelled_id, released_id, replaced_id] =
        [0, 1, 2, 3].map(|index| entries[index]["id"].as_str().unwrap_or_default());
    let output = env
        .run_cli(&["pending", "get", RESOURCE_NAME, fetched_id, "-o", "json"])
        .await?;
    assert_eq!(
        output.assert_exit_code(0).parse_json()?["message"]["body"],
        build_body(2000)
    );
    assert_eq!(entries[0]["routingKey"], "remind");
    assert!(
        entries[0]["storedBytes"].as_u64() < Some(build_body(0).len() as u64),
        "{third_page}"
    );

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    env.run_cli(&["pending", "cancel", RESOURCE_NAME, cancelled_id])
        .await?
        .assert_exit_code(0);
    env.run_cli(&["pending", "get", RESOURCE_NAME, cancelled_id])
        .await?
        .assert_exit_code(3);

    env.run_cli(&["pending", "release", RESOURCE_NAME, released_id])
        .await?
        .assert_exit_code(0);
    let released = target.receive().await?;
    assert_eq!(released.get_body(), build_body(2002));
    assert_eq!(
        released.get_header("x-dormouse-id"),
        Some(&to_long_string(released_id))
    );

    env.run_cli(&[
        "send",
        RESOURCE_NAME,
        "instead",
        "--id",
        replaced_id,
        "--delay=1ms",
    ])
    .await?
    .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "instead");

    let remaining = target.receive_many(MESSAGE_COUNT - 3).await?;
    assert_not_early(&remaining[0], started_at, 75_000);
    let mut bodies = get_bodies(&remaining);
    bodies.sort();
    let expected_numbers = (0..MESSAGE_COUNT).filter(|number| !(2001..=2003).contains(number));
    assert_eq!(bodies, Vec::from_iter(expected_numbers.map(build_body)));

    let redis_id = env
        .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.redis.id}")
        .await?;
    let key_prefix = format!("dormouse:{{{redis_id}}}:");
    wait_until("deletion of every Redis key except meta", async || {
        let keys: Vec<String> =
            run_redis_command(&env.lab.redis_url, &["KEYS", &format!("{key_prefix}*")]).await?;
        ensure!(
            keys == [format!("{key_prefix}meta")],
            "the keys are {keys:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn redis_messages_can_be_paged_fetched_cancelled_released_and_rescheduled() -> Result<()> {
    let env = create_redis_environment().await?;
    // All 25 have one due time, so page boundaries fall between messages with equal scores.
    let due_at = AMQPValue::LongLongInt(to_unix_ms(SystemTime::now()) + 7_200_000);
    let format_id = |number: usize| format!("m{number:02}");
    let messages = (0..25).map(|number| {
        Message::new(format!("body {number}"))
            .with_header("x-delay-id", to_long_string(&format_id(number)))
            .with_header("x-deliver-at", due_at.clone())
    });
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    let control_text = TERMINAL_CONTROL_SEQUENCES;
    let args = [
        "send",
        RESOURCE_NAME,
        control_text,
        "--delay",
        "30m",
        "--id",
        control_text,
        "--routing-key",
        control_text,
    ];
    env.run_cli(&args).await?.assert_exit_code(0);
    env.wait_for_status_field("/pending", json!(26)).await?;

    let mut ids = Vec::new();
    let mut cursor = None;
    loop {
        let page = list_page(&env, 10, cursor.as_deref()).await?;
        assert_eq!(page["total"], 26);
        assert_eq!(page["histogram"][3]["messages"], 1);
        assert_eq!(page["histogram"][4]["messages"], 25);
        let entries = page["messages"].as_array().into_iter().flatten();
        ids.extend(entries.filter_map(|entry| entry["id"].as_str().map(str::to_owned)));
        cursor = page["next"].as_str().map(str::to_owned);
        if cursor.is_none() {
            break;
        }
    }
    let mut expected_ids = vec![control_text.to_owned()];
    expected_ids.extend((0..25).map(format_id));
    assert_eq!(ids, expected_ids);

    // Every format escapes control characters, and JSON and YAML do so losslessly.
    for format in ["text", "json", "yaml"] {
        let output = env
            .run_cli(&["pending", "list", RESOURCE_NAME, "-o", format])
            .await?;
        output.assert_exit_code(0).assert_no_control_characters();
        let output = env
            .run_cli(&["pending", "get", RESOURCE_NAME, control_text, "-o", format])
            .await?;
        let output = output.assert_exit_code(0).assert_no_control_characters();
        if format != "text" {
            assert_eq!(
                serde_saphyr::from_str::<Value>(&output.stdout)?["message"]["body"],
                control_text
            );
        }
    }

    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let output = env
        .run_cli(&["pending", "cancel", RESOURCE_NAME, "m00"])
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["m00 is cancelled"]);
    for subcommand in ["get", "cancel", "release"] {
        let output = env
            .run_cli(&["pending", subcommand, RESOURCE_NAME, "m00"])
            .await?;
        output
            .assert_exit_code(3)
            .assert_output_contains(&["is not waiting"]);
    }

    env.run_cli(&["pending", "release", RESOURCE_NAME, "m01"])
        .await?
        .assert_exit_code(0);
    assert_eq!(target.receive().await?.get_body(), "body 1");

    let started_at = Instant::now();
    let output = env
        .run_cli(&[
            "pending",
            "reschedule",
            RESOURCE_NAME,
            "m02",
            "--delay",
            "400d",
        ])
        .await?;
    output
        .assert_exit_code(1)
        .assert_output_contains(&["maxDelay"]);
    env.run_cli(&[
        "pending",
        "reschedule",
        RESOURCE_NAME,
        "m02",
        "--delay",
        "2s",
    ])
    .await?
    .assert_exit_code(0);
    let received = target.receive().await?;
    assert_not_early(&received, started_at, 2000);
    assert_eq!(received.get_body(), "body 2");
    env.wait_for_status_field("/pending", json!(23)).await
}
