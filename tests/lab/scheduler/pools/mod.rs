//! DelayQueues that share the pods of a scheduler pool.

mod isolation;
mod steps;

use super::*;

test_both_stores!(
    adding_editing_and_removing_a_member_restarts_no_pod,
    members_share_connections_and_start_without_the_operator,
    member_moves_to_a_dedicated_pool_and_back_under_traffic,
);

/// The name of the second DelayQueue, and of its entry exchange.
const NEIGHBOUR: &str = "neighbour";
const NEIGHBOUR_TARGET: &str = "neighbour-target";

/// Applies the DelayQueue [`NEIGHBOUR`] with `changes` to its spec, and waits until it is ready.
async fn apply_neighbour(env: &TestEnvironment, store: Store, changes: Value) -> Result<()> {
    let target = json!({"queue": NEIGHBOUR_TARGET, "create": true});
    let spec = merge_json(
        store.build_spec(),
        json!({"exchange": NEIGHBOUR, "target": target}),
    );
    env.apply_named_delay_queue_and_wait(NEIGHBOUR, merge_json(spec, changes))
        .await
}

async fn list_process_ids(env: &TestEnvironment) -> Result<Vec<i32>> {
    let pods = env.wait_for_ready_pods(2).await?;
    Ok(pods.iter().map(|pod| pod.pid.as_raw()).collect())
}

/// Waits until the schedulers have `expected_count` connections to the test's vhost.
async fn wait_for_connection_count(env: &TestEnvironment, expected_count: usize) -> Result<()> {
    wait_until(&format!("{expected_count} connections"), async || {
        let path = ["connections", "username", &env.username];
        let connections = env.management.get(&path).await?;
        let count = connections.as_array().map_or(0, Vec::len);
        ensure!(count == expected_count, "there are {count} connections");
        Ok(())
    })
    .await
}

impl Store {
    /// Returns the number of broker connections that the two pods of an idle pool have.
    fn get_pool_connection_count(self) -> usize {
        match self {
            Self::Ladder => 12,
            Self::Redis => 10,
        }
    }
}

async fn adding_editing_and_removing_a_member_restarts_no_pod(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let process_ids = list_process_ids(&env).await?;
    let mut target = env.client.consume(TARGET_QUEUE).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(ENTRY_EXCHANGE, 1..5000);
    let change_neighbour = async {
        apply_neighbour(&env, store, json!({"delay": "1h"})).await?;
        assert_eq!(
            env.get_pool_name(NEIGHBOUR).await?,
            env.get_pool_name(RESOURCE_NAME).await?
        );

        apply_neighbour(
            &env,
            store,
            json!({"delay": "1s", "deletionPolicy": "Delete"}),
        )
        .await?;
        let published_at = env
            .client
            .publish(NEIGHBOUR, Message::new("edited"))
            .await?;
        assert_not_early(
            &env.receive_first(NEIGHBOUR_TARGET).await?,
            published_at,
            1000,
        );
        let pods = env.wait_for_ready_pods(2).await?;
        wait_for_series(
            &pods,
            r#"dormouse_released_total{name="neighbour"}"#,
            has_sum(1),
        )
        .await?;

        env.delete_resource("dq/neighbour").await?;
        for pod in &pods {
            let (_, metrics) = fetch_pod_endpoint(pod, "/metrics").await?;
            assert!(!metrics.contains(NEIGHBOUR), "{metrics}");
        }
        Ok(())
    };
    traffic
        .publish_during(&env.client, change_neighbour)
        .await?;
    assert_eq!(traffic.verify_at_least_once(&mut target).await?, 0);
    assert_eq!(list_process_ids(&env).await?, process_ids);
    Ok(())
}

async fn members_share_connections_and_start_without_the_operator(store: Store) -> Result<()> {
    let mut env = store.create_environment(json!({})).await?;
    apply_neighbour(&env, store, json!({})).await?;
    wait_for_connection_count(&env, store.get_pool_connection_count()).await?;

    env.kill_operator();
    env.kill_kubelet();
    env.start_kubelet().await?;
    for (exchange, queue) in [
        (ENTRY_EXCHANGE, TARGET_QUEUE),
        (NEIGHBOUR, NEIGHBOUR_TARGET),
    ] {
        let message = Message::new(exchange).with_delay_ms(5000);
        let published_at = env.client.publish(exchange, message).await?;
        let received = env.receive_first(queue).await?;
        assert_eq!(received.get_body(), exchange);
        assert_not_early(&received, published_at, 5000);
    }
    Ok(())
}

async fn member_moves_to_a_dedicated_pool_and_back_under_traffic(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    apply_neighbour(&env, store, json!({})).await?;
    let process_ids = list_process_ids(&env).await?;
    let mut target = env.client.consume(NEIGHBOUR_TARGET).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms(NEIGHBOUR, 1..5000);
    let move_neighbour = async {
        apply_neighbour(&env, store, json!({"scheduler": {"dedicated": true}})).await?;
        assert_contains(&env.get_pool_name(NEIGHBOUR).await?, "dormouse-neighbour-");
        env.wait_for_ready_pods(4).await?;
        apply_neighbour(&env, store, json!({})).await
    };
    traffic.publish_during(&env.client, move_neighbour).await?;
    assert_eq!(traffic.verify_at_least_once(&mut target).await?, 0);
    assert_eq!(list_process_ids(&env).await?, process_ids);
    Ok(())
}

#[tokio::test]
async fn deleted_config_map_is_restored_with_every_member() -> Result<()> {
    let env = Store::Ladder.create_environment(json!({})).await?;
    apply_neighbour(&env, Store::Ladder, json!({})).await?;
    let config_map = format!("configmap/{}", env.get_pool_name(RESOURCE_NAME).await?);
    env.run_kubectl(&["delete", &config_map]).await?;
    assert_contains(&env.wait_for_event("DriftCorrected").await?, "ConfigMap");

    for (exchange, queue) in [
        (ENTRY_EXCHANGE, TARGET_QUEUE),
        (NEIGHBOUR, NEIGHBOUR_TARGET),
    ] {
        env.client
            .publish(exchange, Message::new(exchange).with_delay_ms(100))
            .await?;
        assert_eq!(env.receive_first(queue).await?.get_body(), exchange);
    }
    Ok(())
}
