//! Limits on the number of queues in a vhost or a cluster.

use anyhow::{Context, Result};
use serde_json::json;

use crate::environment::*;

async fn set_max_queues(env: &TestEnvironment, limit: usize) -> Result<()> {
    env.put_broker_object("vhost-limits", "max-queues", json!({"value": limit}))
        .await
}

async fn count_queues(env: &TestEnvironment) -> Result<usize> {
    let queues = env.management.get(&["queues", &env.vhost]).await?;
    Ok(queues.as_array().map_or(0, Vec::len))
}

#[tokio::test]
async fn resource_over_the_limit_builds_nothing_until_the_limit_is_raised_as_advised() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    set_max_queues(&env, 5).await?;
    let spec = build_tiers_spec(&["1s", "2s", "3s", "4s"]);
    env.apply_delay_queue(spec.clone()).await?;
    let message = env
        .wait_for_condition("Stalled", "True", "QueueLimit")
        .await?;
    assert_contains(&message, "max-queues limit of 5");
    let (_, advice) = message
        .split_once("at least ")
        .context("no advised limit")?;
    let advised_limit: usize = advice.split(',').next().unwrap_or_default().parse()?;
    assert_eq!(env.list_broker_objects().await?, [""; 0]);

    let manifest_path = env.directory.join("manifest.json");
    std::fs::write(
        &manifest_path,
        env.build_delay_queue(RESOURCE_NAME, spec).to_string(),
    )?;
    let output = env
        .run_cli(&["plan", "-f", &manifest_path.to_string_lossy()])
        .await?;
    assert_contains(&output.stdout, &format!("QueueLimit: {message}"));

    set_max_queues(&env, advised_limit).await?;
    env.wait_until_ready().await?;
    assert_eq!(count_queues(&env).await?, advised_limit);
    Ok(())
}

#[tokio::test]
async fn dead_letter_policy_manages_only_the_queues_that_fit_within_the_limit() -> Result<()> {
    let env = TestEnvironment::new().await?;
    for queue in ["first", "second"] {
        env.declare_queue(queue, json!({})).await?;
    }
    set_max_queues(&env, 5).await?;
    let spec =
        json!({"strategy": "Tiers", "queues": ["first", "second"], "retry": {"delays": ["1s"]}});
    env.apply_dead_letter_policy(spec).await?;
    let message = env
        .wait_for_dead_letter_policy_condition("Stalled", "True", "QueueLimit")
        .await?;
    assert_contains(&message, "queue second");
    assert_contains(&message, "at least 6");

    let queues = env
        .wait_for_status(DEAD_LETTER_POLICY_RESOURCE, "the queues", |status| {
            Some(status["queues"].clone())
        })
        .await?;
    assert_eq!(
        [&queues[0]["state"], &queues[1]["state"]],
        ["Active", "Stalled"]
    );
    assert_eq!(count_queues(&env).await?, 4);
    Ok(())
}

#[tokio::test]
async fn cluster_limit_stalls_and_does_not_block_deletion() -> Result<()> {
    let (env, _node) = TestEnvironment::with_dedicated_broker("cluster_queue_limit = 3").await?;
    env.apply_delay_queue(merge_json(
        build_tiers_spec(&["1s", "2s"]),
        json!({"deletionPolicy": "Delete"}),
    ))
    .await?;
    let message = env
        .wait_for_condition("Stalled", "True", "QueueLimit")
        .await?;
    assert_contains(&message, "queue limit in cluster (3)");
    assert_contains(&message, " more queues");
    assert!(!env.has_broker_object(ENTRY_EXCHANGE).await?);

    env.delete_resource(DELAY_QUEUE_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [TARGET_QUEUE]);
    Ok(())
}
