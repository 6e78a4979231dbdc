//! Reading and filtering a DLQ, which must not consume or reorder its other messages.

use anyhow::Result;
use serde_json::json;

use super::{
    SIBLING_QUEUE, build_numbered_messages, create_environment_with_dead_letters, receive_numbers,
};
use crate::environment::*;

#[tokio::test]
async fn reading_consumes_nothing_and_filtered_redrive_keeps_the_order() -> Result<()> {
    let env = create_environment_with_dead_letters(build_numbered_messages(6000)).await?;

    let summary = env
        .run_cli(&["dlq", "peek", WORK_DLQ, "-o", "json"])
        .await?
        .assert_exit_code(0)
        .parse_json()?;
    let group = &summary["groups"][0];
    assert_eq!(group["reason"], "expired");
    assert_eq!(group["origin"], WORK_QUEUE);
    assert_eq!(group["routingKeys"], json!({"third": 2000, "other": 4000}));
    assert_eq!(summary["samples"][2]["body"], "2");
    let output = env
        .run_cli(&["dlq", "export", WORK_DLQ])
        .await?
        .assert_exit_code(0);
    assert_eq!(output.stdout.lines().count(), 6000);
    for (filter, expected) in [
        ("--since=1h", "would redrive 6000 of 6000"),
        ("--since=2100-01-01T00:00:00Z", "none of 6000"),
        ("--reason=rejected", "none of 6000"),
    ] {
        let output = env
            .run_cli(&["dlq", "redrive", WORK_DLQ, "--dry-run", filter])
            .await?;
        output
            .assert_exit_code(0)
            .assert_output_contains(&[expected]);
    }
    assert_eq!(env.client.get_queue_depth(WORK_DLQ).await?, 6000);
    assert_eq!(env.client.get_queue_depth(WORK_QUEUE).await?, 0);

    let output = env
        .run_cli(&[
            "dlq",
            "redrive",
            WORK_DLQ,
            "--routing-key=third",
            "--reason=expired",
        ])
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["redrove 2000 of 6000 messages to queue work"]);
    let output = env
        .run_cli(&["dlq", "redrive", WORK_DLQ, "--limit=5"])
        .await?;
    output
        .assert_exit_code(0)
        .assert_output_contains(&["redrove 5 of 4000"]);
    let (thirds, others): (Vec<_>, Vec<_>) = (0..6000).partition(|number| number % 3 == 0);
    assert_eq!(
        receive_numbers(&env, 2005).await?,
        [&thirds, &others[..5]].concat()
    );
    assert_eq!(env.client.get_queue_depth(SIBLING_QUEUE).await?, 0);
    let records = env
        .run_cli(&["dlq", "export", WORK_DLQ])
        .await?
        .parse_json_lines()?;
    let remaining_numbers = records
        .iter()
        .map(|record| record["body"].as_str().unwrap_or_default().parse());
    assert_eq!(
        remaining_numbers.collect::<Result<Vec<usize>, _>>()?,
        others[5..]
    );

    // An export to a closed pipe succeeds and requeues every message.
    let output = env
        .run_shell("$DORMOUSE dlq export work.dlq | head -n 1")
        .await?
        .assert_exit_code(0);
    assert_eq!(output.stderr, "");
    env.wait_for_queue_depth(WORK_DLQ, 3995).await
}
