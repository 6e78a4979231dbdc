//! Deleting a DelayGateway, and removing a vhost from it.

use super::{environment::declare_topology, *};

#[tokio::test]
async fn drain_delivers_the_pending_message_and_keeps_only_the_applications_objects() -> Result<()>
{
    let env = TestEnvironment::new().await?;
    let client = env.start_gateway_with_topology(json!({})).await?;
    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(15_000))
        .await?;
    // Argo CD deletes in the foreground, which would stop pods that the resource owns.
    env.run_kubectl(&[
        "delete",
        GATEWAY_RESOURCE,
        "--cascade=foreground",
        "--wait=false",
    ])
    .await?;
    assert_not_early(&env.receive_first(QUEUE).await?, published_at, 15_000);
    env.wait_for_log_line(&["remove queue dormouse.orders.ladder-inbox"])
        .await?;
    env.wait_for_deletion(GATEWAY_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, ["orders.due", QUEUE]);
    assert_eq!(env.list_gateway_objects().await?, "");
    Ok(())
}

#[tokio::test]
async fn retained_messages_reach_a_new_gateway_and_delete_removes_everything() -> Result<()> {
    let env = TestEnvironment::new().await?;
    let client = env
        .start_gateway_with_topology(json!({"deletionPolicy": "Retain"}))
        .await?;
    env.delete_resource(GATEWAY_RESOURCE).await?;
    assert_contains(
        &env.wait_for_event("Retained").await?,
        "the delayed exchanges and their queues",
    );
    env.wait_for_ready_pods(0).await?;
    assert!(client.publish(EXCHANGE, Message::new("")).await.is_err());

    for delay_ms in [1000, 3_600_000] {
        env.client
            .publish(
                EXCHANGE,
                Message::new(delay_ms.to_string()).with_delay_ms(delay_ms),
            )
            .await?;
    }
    env.apply_gateway_and_wait(json!({"deletionPolicy": "Delete"}))
        .await?;
    assert_eq!(env.receive_first(QUEUE).await?.get_body(), "1000");
    env.delete_resource(GATEWAY_RESOURCE).await?;
    assert_eq!(env.list_broker_objects().await?, [QUEUE]);
    assert_eq!(env.list_gateway_objects().await?, "");
    Ok(())
}

#[tokio::test]
async fn vhost_that_is_removed_from_the_spec_is_drained() -> Result<()> {
    let env = TestEnvironment::new().await?;
    // The kubelet must not expand this name.
    let other_vhost = format!("{}-$(HOME)/$$", env.vhost);
    add_vhost(&env.lab.broker, &other_vhost, &env.username).await?;
    let rabbitmq = json!({"secretRef": {"name": "rabbitmq"}});
    let pod = env
        .apply_gateway_and_wait(json!({"rabbitmq": rabbitmq, "vhosts": [env.vhost, other_vhost]}))
        .await?;
    let client = env.connect_to_pod(&pod, &env.vhost).await?;
    declare_topology(&client).await?;
    declare_topology(&env.connect_to_pod(&pod, &other_vhost).await?).await?;
    env.wait_for_gateway_field("/exchangeCount", json!(2))
        .await?;

    let published_at = client
        .publish(EXCHANGE, Message::new("").with_delay_ms(15_000))
        .await?;
    env.apply_gateway(json!({"rabbitmq": rabbitmq, "vhosts": [other_vhost]}))
        .await?;
    env.wait_for_gateway_field("/exchanges/0/state", json!("Deleted"))
        .await?;
    assert_not_early(&env.receive_first(QUEUE).await?, published_at, 15_000);
    env.wait_for_log_line(&["remove queue dormouse.orders.ladder-inbox"])
        .await?;
    env.wait_for_gateway_field("/vhosts", json!([other_vhost]))
        .await?;
    env.wait_for_gateway_field("/exchanges/0/state", json!("Active"))
        .await?;
    assert_eq!(env.list_broker_objects().await?, ["orders.due", QUEUE]);
    Ok(())
}

#[tokio::test]
async fn objects_are_deleted_after_the_finalizer_is_removed_by_hand() -> Result<()> {
    let mut env = TestEnvironment::new().await?;
    env.apply_gateway_and_wait(json!({})).await?;
    env.kill_operator();
    env.start_deletion(GATEWAY_RESOURCE).await?;
    env.run_kubectl(&[
        "patch",
        GATEWAY_RESOURCE,
        "--type=merge",
        r#"--patch={"metadata":{"finalizers":null}}"#,
    ])
    .await?;
    env.start_operator().await?;
    wait_until("the objects to be deleted", async || {
        let names = env.list_gateway_objects().await?;
        ensure!(names.is_empty(), "these remain: {names}");
        Ok(())
    })
    .await
}
