//! The Plugin strategy. No package registry has the plugin, so most of these tests need
//! `DORMOUSE_LAB_PLUGINS`.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::amqp::Message;

use crate::{
    edits::{apply_specs_under_traffic, build_strategy_specs},
    environment::*,
};

fn build_plugin_spec() -> Value {
    json!({"strategy": "Plugin"})
}

#[tokio::test]
async fn missing_plugin_stalls_the_resource_until_it_switches_to_ladder() -> Result<()> {
    let (env, _node) = TestEnvironment::with_dedicated_broker("").await?;

    env.apply_delay_queue(build_plugin_spec()).await?;

    let message = env
        .wait_for_condition("Stalled", "True", "PluginMissing")
        .await?;
    assert_contains(&message, "strategy: Ladder");
    assert_eq!(env.list_broker_objects().await?, [""; 0]);
    env.apply_delay_queue_and_wait(json!({"strategy": "Ladder"}))
        .await
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn plugin_delays_counts_warns_and_drains_after_a_switch_to_ladder() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let ladder_spec = json!({"target": {"exchange": "amq.direct", "routingKey": "new"}});
    env.apply_delay_queue_and_wait(merge_json(build_plugin_spec(), ladder_spec.clone()))
        .await?;
    let warning = env
        .wait_for_condition("Degraded", "True", "PluginInUse")
        .await?;
    assert_contains(&warning, "crash");
    assert_contains(&warning, "4.3");

    // If this policy applied to the plugin's exchange, `copies` would get undelayed duplicates.
    let policy = json!({
        "pattern": "^dormouse",
        "apply-to": "exchanges",
        "definition": {"alternate-exchange": "amq.fanout"},
    });
    env.put_broker_object("policies", "catch-all", policy)
        .await?;
    env.declare_queue("copies", json!({})).await?;
    env.bind_queue("amq.fanout", "copies", "").await?;

    // A mandatory message is not returned, and goes to the DLQ if the target cannot route it.
    env.client
        .publish(ENTRY_EXCHANGE, Message::new("no route").with_delay_ms(100))
        .await?;
    assert_eq!(env.receive_first(DLQ).await?.get_body(), "no route");

    env.declare_queue(TARGET_QUEUE, json!({})).await?;
    env.bind_queue("amq.direct", TARGET_QUEUE, "new").await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let sent_at = env
        .client
        .publish(
            ENTRY_EXCHANGE,
            Message::new("in the plugin").with_delay_ms(40_000),
        )
        .await?;
    env.wait_for_status_field("/pending", json!(1)).await?;

    env.apply_delay_queue_and_wait(ladder_spec).await?;
    env.wait_for_status_field(
        "/draining/0",
        json!({"queue": "dormouse.in.plugin", "messages": 1}),
    )
    .await?;
    assert_not_early(&target.receive().await?, sent_at, 40_000);
    assert_eq!(env.client.get_queue_depth("copies").await?, 0);
    env.wait_for_condition("Degraded", "False", "AsExpected")
        .await?;
    assert!(!env.has_broker_object("dormouse.in.plugin").await?);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the delayed-message plugin in DORMOUSE_LAB_PLUGINS"]
async fn plugin_switches_to_and_from_every_other_strategy_under_traffic() -> Result<()> {
    let mut specs: Vec<_> = build_strategy_specs()
        .into_iter()
        .flat_map(|spec| [spec, build_plugin_spec()])
        .collect();
    specs.push(specs[0].clone());
    apply_specs_under_traffic(&specs).await
}
