//! Helpers for tests in which no scheduler runs for a while.

use super::*;

/// Stops all schedulers, runs `action`, and starts them again.
pub async fn run_with_schedulers_stopped<T>(
    env: &mut TestEnvironment,
    store: Store,
    action: impl AsyncFnOnce(&TestEnvironment) -> Result<T>,
) -> Result<T> {
    env.kill_kubelet();
    wait_until("the consumers to disconnect", async || {
        let queue = env
            .management
            .get(&[
                "queues",
                &env.vhost,
                &format!("dormouse.in.{}-inbox", store.get_name()),
            ])
            .await?;
        ensure!(
            queue["consumer_details"] == json!([]),
            "the inbox still has consumers"
        );
        Ok(())
    })
    .await?;
    let result = action(env).await?;
    env.start_kubelet().await.map(|()| result)
}

/// Waits until exactly `count` messages are ready in the expired queue of `store`.
pub async fn wait_for_expired_count(env: &TestEnvironment, store: Store, count: u32) -> Result<()> {
    wait_until("messages to expire", async || {
        ensure!(
            env.client
                .get_queue_depth(&format!("dormouse.in.{}-expired", store.get_name()))
                .await?
                == count,
            "the expired queue does not have {count} messages"
        );
        Ok(())
    })
    .await
}
