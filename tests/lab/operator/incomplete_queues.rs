//! The queues that the broker leaves if the operator is killed during a declaration or a deletion.

use anyhow::Result;
use serde_json::json;
use xtask::{amqp::Message, lab::rabbitmq::RabbitMqNode};

use crate::environment::*;

/// Deletes the only replica of `queue`, and keeps its entry in the listing. Then evaluates
/// `next_expression`, in which `Config` is the configuration of that replica.
async fn delete_replica(
    env: &TestEnvironment,
    node: &RabbitMqNode,
    queue: &str,
    next_expression: &str,
) -> Result<()> {
    let vhost = &env.vhost;
    let script = format!(
        r#"Name = rabbit_misc:r(<<"{vhost}">>, queue, <<"{queue}">>),
        {{ok, Queue}} = rabbit_amqqueue:lookup(Name),
        Replica = amqqueue:get_pid(Queue),
        Uid = ra_directory:uid_of(quorum_queues, element(1, Replica)),
        {{ok, Config}} = ra_log:read_config(ra_env:server_data_dir(quorum_queues, Uid)),
        ok = ra:force_delete_server(quorum_queues, Replica),
        {next_expression}."#
    );
    node.run_rabbitmqctl(&["eval", &script]).await.map(drop)
}

#[tokio::test]
async fn queue_without_a_leader_is_declared_again_before_it_is_bound() -> Result<()> {
    let (mut env, node) = TestEnvironment::with_dedicated_broker("").await?;
    env.apply_delay_queue_and_wait(build_tiers_spec(&["1s", "2s"]))
        .await?;
    env.wait_for_status_field("/pending", json!(0)).await?;
    env.kill_operator();

    for exchange in ["dormouse.in.route-1s", "dormouse.in.route-2s"] {
        env.delete_broker_object("exchanges", exchange).await?;
    }
    // An interrupted deletion leaves no replica.
    delete_replica(&env, &node, "dormouse.in.ttl-1s", "ok").await?;
    // An interrupted declaration leaves a replica that never starts an election.
    let start_replica = "ok = ra:start_server(quorum_queues, Config)";
    delete_replica(&env, &node, "dormouse.in.ttl-2s", start_replica).await?;
    env.start_operator().await?;

    env.wait_for_event("DriftCorrected").await?;
    let messages =
        [1000, 2000].map(|delay_ms| Message::new(delay_ms.to_string()).with_delay_ms(delay_ms));
    env.client.publish_all(ENTRY_EXCHANGE, messages).await?;
    let received_messages = env.receive_many(TARGET_QUEUE, 2).await?;
    assert_eq!(get_bodies(&received_messages), ["1000", "2000"]);
    Ok(())
}

#[tokio::test]
async fn target_queue_without_a_replica_is_reported_until_it_is_deleted() -> Result<()> {
    let (mut env, node) = TestEnvironment::with_dedicated_broker("").await?;
    env.kill_operator();
    env.declare_queue(TARGET_QUEUE, json!({"x-queue-type": "quorum"}))
        .await?;
    delete_replica(&env, &node, TARGET_QUEUE, "ok").await?;
    env.apply_delay_queue(build_fixed_spec("1s")).await?;
    env.start_operator().await?;

    let message = env
        .wait_for_condition("Ready", "False", "BrokerError")
        .await?;
    assert_contains(&message, "queue target has no running replica");
    assert!(env.has_broker_object(TARGET_QUEUE).await?);

    env.delete_broker_object("queues", TARGET_QUEUE).await?;
    env.wait_until_ready().await
}
